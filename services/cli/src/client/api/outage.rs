//! Waiting for a gateway to come back.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{ApiError, RECONNECT_PAUSE};
use crate::client::output::note;

const OUTAGE_LIMIT: Duration = Duration::from_secs(60);

/// Lets a command that is under way ride out a gateway's restart.
#[derive(Debug, Default)]
pub struct Outage {
    since: Option<Instant>,
}

impl Outage {
    /// Pauses before another try, or gives the error back if that is pointless.
    pub fn bear(&mut self, error: anyhow::Error) -> Result<()> {
        let cause = match error.downcast_ref() {
            Some(ApiError::Unreachable { cause, .. } | ApiError::BrokeOff { cause, .. }) => cause,
            Some(ApiError::Refused { status: 429 | 502..=504, message }) => message,
            _ => return Err(error),
        };
        let since = self.since.get_or_insert_with(|| {
            note(format_args!("Interrupted: {cause}. Trying again for {}s", OUTAGE_LIMIT.as_secs()));
            Instant::now()
        });
        if since.elapsed() > OUTAGE_LIMIT {
            return Err(error);
        }
        std::thread::sleep(RECONNECT_PAUSE);
        Ok(())
    }

    pub fn end(&mut self) {
        self.since = None;
    }

    /// Tries `read` until the gateway answers it.
    pub fn ride_out<T>(mut read: impl FnMut() -> Result<T>) -> Result<T> {
        let mut outage = Self::default();
        loop {
            match read() {
                Ok(value) => return Ok(value),
                Err(error) => outage.bear(error)?,
            }
        }
    }
}
