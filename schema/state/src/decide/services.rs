//! An agent reports all that an allocation offers, and only what differs is recorded.

use std::collections::BTreeSet;

use drayman_events::{
    AllocId, NodeId, Timestamp,
    catalogue::{Instance, MAX_INSTANCES_BYTES},
};

use super::{Decision, Refusal, refusal::check_size, reports};
use crate::State;

pub(super) fn report(
    state: &State,
    node: NodeId,
    id: AllocId,
    at: Timestamp,
    instances: Vec<Instance>,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let alloc = reports::find(state, node, id)?;
    check_size("the list of services", &instances, MAX_INSTANCES_BYTES)?;
    let keys: BTreeSet<_> = instances.iter().map(|instance| instance.key.as_str()).collect();
    if keys.len() < instances.len() {
        return Err(Refusal::AllocState(id, "has two services with one key"));
    }
    if alloc.has_ended() && !instances.is_empty() {
        return Err(Refusal::AllocState(id, "has ended"));
    }
    let cause = alloc.stop.map_or(alloc.created.index, |stop| stop.index);
    for instance in &instances {
        let known = alloc.registration(&instance.key).map(|registration| &registration.instance);
        let changed: Vec<_> = match known.filter(|known| known.is_defined_like(instance)) {
            Some(known) => instance.checks.iter().zip(&known.checks).filter(|(new, old)| new != old).collect(),
            None => Vec::new(),
        };
        if changed.is_empty() && known != Some(instance) {
            out.because(cause, of_alloc!(alloc, ServiceRegistered { at, instance: instance.clone().into() }));
        }
        for (check, _) in changed {
            let (key, service, check) = (instance.key.clone(), instance.name.clone(), check.clone());
            let health = instance.health;
            out.because(cause, of_alloc!(alloc, ServiceCheckChanged { at, key, service, check, health }));
        }
    }
    // Last, so that a service whose key has changed is never without an instance.
    for gone in alloc.services.iter().map(|it| &it.instance).filter(|it| !keys.contains(it.key.as_str())) {
        let (key, service) = (gone.key.clone(), gone.name.clone());
        out.because(cause, of_alloc!(alloc, ServiceDeregistered { at, key, service }));
    }
    Ok(())
}

pub(super) fn delete(state: &State, id: AllocId, key: String, out: &mut Decision) -> Result<(), Refusal> {
    let alloc = state.allocs.get(id).ok_or(Refusal::NoSuchInstance)?;
    let registration = alloc.registration(&key).filter(|it| !it.is_deleted).ok_or(Refusal::NoSuchInstance)?;
    out.record(of_alloc!(alloc, ServiceDeleted { key, service: registration.instance.name.clone() }));
    Ok(())
}
