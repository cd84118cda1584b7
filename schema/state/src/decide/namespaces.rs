use std::collections::BTreeMap;

use drayman_events::{
    Job, JobKey, Namespace, NamespaceLimits,
    event::{NamespaceApplied, NamespaceDeleted, NamespaceLimited},
};

use super::{
    Decision, Refusal,
    refusal::{bytes_of, check_bytes, check_name, check_size},
};
use crate::{JobStatus, State};

const MAX_DESCRIPTION_BYTES: usize = 256;
const MAX_META_BYTES: usize = 16 * 1024;

pub(super) fn apply(
    state: &State,
    namespace: Namespace,
    description: String,
    meta: BTreeMap<String, String>,
    out: &mut Decision,
) -> Result<(), Refusal> {
    check_name("namespace", &namespace)?;
    check_bytes("the namespace's description", description.len(), MAX_DESCRIPTION_BYTES)?;
    check_bytes("the namespace's metadata", bytes_of(&meta), MAX_META_BYTES)?;
    let known = state.registers.namespaces.get(&namespace);
    if known.is_none_or(|known| (&known.description, &known.meta) != (&description, &meta)) {
        out.record(NamespaceApplied { namespace, description, meta });
    }
    Ok(())
}

pub(super) fn limit(
    state: &State,
    namespace: Namespace,
    limits: NamespaceLimits,
    out: &mut Decision,
) -> Result<(), Refusal> {
    check_size("the namespace's capabilities", &limits, MAX_META_BYTES)?;
    if state.registers.namespaces.get(&namespace).map_or(!limits.is_empty(), |known| known.limits != limits) {
        out.record(NamespaceLimited { namespace, limits });
    }
    Ok(())
}

pub(super) fn check_limits(state: &State, job: &Job) -> Result<(), Refusal> {
    let Some(limits) = state.registers.namespaces.get(&job.namespace).map(|entry| &entry.limits) else { return Ok(()) };
    let mut drivers = job.groups.iter().flat_map(|group| &group.tasks).map(|task| task.driver.name());
    if let Some(driver) = drivers.find(|driver| !limits.drivers.allows(driver)) {
        return Err(Refusal::NamespaceForbids(job.namespace.clone(), "task driver", driver));
    }
    // Ports are always the host's.
    if job.groups.iter().any(|group| !group.ports.is_empty()) && !limits.network_modes.allows("host") {
        return Err(Refusal::NamespaceForbids(job.namespace.clone(), "group network mode", "host"));
    }
    Ok(())
}

pub(super) fn delete(state: &State, namespace: Namespace, out: &mut Decision) -> Result<(), Refusal> {
    if namespace == Namespace::default() {
        return Err(Refusal::DefaultNamespace);
    }
    if !state.has_namespace(&namespace) {
        return Err(Refusal::NoSuchNamespace(namespace));
    }
    let mut jobs = state.jobs(JobKey::new(&namespace, &"".into())..).take_while(|job| job.spec.namespace == namespace);
    if let Some(job) = jobs.find(|job| state.job_status(job) != JobStatus::Dead) {
        return Err(Refusal::NamespaceInUse(namespace.clone(), job.spec.id.clone()));
    }
    super::variables::check_none_in(state, &namespace)?;
    out.record(NamespaceDeleted { namespace: namespace.clone() });
    Ok(())
}
