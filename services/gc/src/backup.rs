//! Scheduled backups.

use std::convert::Infallible;

use drayman_bus::Bus;
use drayman_config::Backup;

/// Runs for as long as this process holds the role.
pub async fn keep_backing_up(_: &Bus, _: Option<&Backup>) -> Infallible {
    std::future::pending().await
}
