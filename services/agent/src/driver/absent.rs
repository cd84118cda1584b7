//! Stands for a driver that this agent does not have, so that its tasks fail and are run in no other way.

use std::{future::ready, io, sync::Arc};

use drayman_events::{DriverHealth, Exit, Signal};
use futures_util::{FutureExt, future::BoxFuture};

use super::{
    Driver, Fingerprint, Launch, Link, Usage,
    guest::{Guest, Visit},
};
use crate::core::{Observation, RunId, StartError};

pub struct Absent(pub &'static str);

impl Absent {
    fn description(&self) -> String {
        format!("the {} driver is not enabled on this node", self.0)
    }
}

impl Driver for Absent {
    fn fingerprint(&self) -> BoxFuture<'_, Fingerprint> {
        let health = DriverHealth { detected: false, healthy: false, description: self.description() };
        ready(Fingerprint { health, attributes: Default::default() }).boxed()
    }

    fn start(self: Arc<Self>, _: Launch, _: Link) -> BoxFuture<'static, Observation> {
        ready(Observation::StartFailed(StartError::lasting(self.description()))).boxed()
    }

    fn adopt(self: Arc<Self>, _: Link, _: bool) -> BoxFuture<'static, Observation> {
        ready(Observation::Exited { at: drayman_bus::now(), exit: Exit::Unknown(self.description()) }).boxed()
    }

    fn signal<'a>(&'a self, _: &'a RunId, _: Signal) -> BoxFuture<'a, Result<(), String>> {
        ready(Err(self.description())).boxed()
    }

    fn enter<'a>(&'a self, _: &'a RunId, _: Visit) -> BoxFuture<'a, Result<Guest, String>> {
        ready(Err(self.description())).boxed()
    }

    fn forget(&self, _: &RunId) {}

    fn forget_all_but(&self, _: &[RunId]) -> io::Result<()> {
        Ok(())
    }

    fn usage(&self, _: &RunId) -> io::Result<Option<Usage>> {
        Ok(None)
    }
}
