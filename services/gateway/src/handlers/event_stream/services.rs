//! The topic `Service`. It tells of instances as they begin and cease to serve, whichever event brings that about.

use std::collections::BTreeMap;

use drayman_events::{AllocId, Event};
use drayman_state::State;
use serde_json::{Value, json};

use super::heading::{Heading, Topic};
use crate::shapes::service::{self, Listed};

/// The instances that serve, of the allocations that one event bears on.
pub struct Serving {
    allocs: Vec<AllocId>,
    by_id: BTreeMap<String, Listed>,
}

impl Serving {
    /// For an event that has yet to be applied.
    pub fn before(state: &State, event: &Event) -> Self {
        let about = event.about();
        let allocs = match (about.alloc, about.node) {
            _ if !state.bears_on_catalogue(event) => Vec::new(),
            (Some(alloc), _) => vec![alloc],
            (None, node) => node.into_iter().flat_map(|node| state.live_allocs_on(node)).map(|it| it.id).collect(),
        };
        Self { by_id: serving(state, &allocs), allocs }
    }

    /// The headings and payloads for what differs now.
    pub fn changes(self, state: &State) -> Vec<(Heading, Value)> {
        let (before, after) = (self.by_id, serving(state, &self.allocs));
        let is_new = |(id, listed): &(&String, &Listed)| {
            before.get(*id).is_none_or(|earlier| !earlier.instance().is_defined_like(listed.instance()))
        };
        let come = after.iter().filter(is_new).map(|(_, listed)| told("ServiceRegistration", listed));
        let gone = before.iter().filter(|(id, _)| !after.contains_key(*id));
        come.chain(gone.map(|(_, listed)| told("ServiceDeregistration", listed))).collect()
    }
}

fn serving(state: &State, allocs: &[AllocId]) -> BTreeMap<String, Listed> {
    let instances = allocs.iter().filter_map(|id| state.allocs().get(*id)).flat_map(|it| state.instances_of(it));
    instances.filter(|it| it.instance.is_serving()).map(Listed::from).map(|it| (it.id(), it)).collect()
}

fn told(kind: &'static str, listed: &Listed) -> (Heading, Value) {
    let (job, service) = (Some(listed.alloc.job.clone()), Some(listed.instance().name.clone()));
    let heading = Heading { topic: Topic::Service, kind, key: listed.id(), job, service };
    (heading, json!({"Service": service::registration(listed)}))
}
