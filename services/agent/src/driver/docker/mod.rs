//! Runs a task as a container.

use std::sync::Arc;

use drayman_config::Config;
use drayman_events::NodeId;

use super::{Driver, Engine};
use crate::layout::DataDir;

/// `None` if the configuration turns it off.
pub fn driver(_: &Config, _: &DataDir, _: NodeId) -> Option<(Arc<dyn Driver>, Arc<dyn Engine>)> {
    None
}
