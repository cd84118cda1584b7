//! A cluster is one region, whose name the gateway's configuration gives.

use drayman_events::job::DEFAULT_REGION;
use drayman_hcl::quote;

use crate::http::Failure;

#[derive(Debug)]
pub struct Region(pub String);

impl Region {
    /// `global` is what clients and job files say when they mean none in particular.
    pub fn check(&self, asked: &str) -> Result<(), Failure> {
        if ["", DEFAULT_REGION, &self.0].contains(&asked) {
            return Ok(());
        }
        let (asked, own) = (quote(asked), quote(&self.0));
        Err(Failure::invalid(format!(
            "the region {asked} does not exist here: this cluster is {own}; \
             leave the region out, or set `region = {asked}` in the configuration of the servers and agents"
        )))
    }
}
