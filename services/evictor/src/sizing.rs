//! Measures the tenants' directories, a moment at a time.

use std::time::{Duration, Instant};

use drayman_events::evictor::Tenant;
use rustix::io::Errno;
use tracing::warn;

use crate::{
    Holding, Lane, Unit,
    measure::{unlinked::Search, walk::Walk},
};

/// The longest that a warning of memory waits for a walk.
const MOMENT: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub struct Sizing {
    pub lane: Lane,
    unit: Unit,
    holdings: Vec<Holding>,
    measured: usize,
    /// It comes first, so that a file that is deleted meanwhile is not counted twice.
    unlinked: Search,
    walk: Option<Walk>,
}

pub fn unmeasured(tenants: Vec<Tenant>) -> Vec<Holding> {
    tenants.into_iter().map(|tenant| Holding { tenant, directory_usage: None }).collect()
}

impl Sizing {
    pub fn new(lane: Lane, unit: Unit, tenants: Vec<Tenant>) -> Self {
        let unlinked = Search::start(tenants.iter().map(|tenant| tenant.directory.as_path()));
        Self { lane, unit, holdings: unmeasured(tenants), measured: 0, unlinked, walk: None }
    }

    /// Gives the result, once there is one.
    pub fn go_on(&mut self) -> Option<Vec<Holding>> {
        let began = Instant::now();
        while let Some(Holding { tenant, directory_usage }) = self.holdings.get_mut(self.measured) {
            if began.elapsed() > MOMENT {
                return None;
            }
            if self.unlinked.step() {
                continue;
            }
            match self.walk.take().map_or_else(|| Walk::start(&tenant.directory), Ok) {
                Ok(mut walk) => {
                    if walk.step() {
                        self.walk = Some(walk);
                        continue;
                    }
                    let unlinked = self.unlinked.total(&tenant.directory, self.unit);
                    *directory_usage = Some(walk.total(self.unit).saturating_add(unlinked));
                }
                // It has not been made yet, or has been removed already.
                Err(Errno::NOENT) => *directory_usage = Some(0),
                Err(error) => warn!("cannot measure {}: {error}", tenant.directory.display()),
            }
            self.measured += 1;
        }
        Some(std::mem::take(&mut self.holdings))
    }
}
