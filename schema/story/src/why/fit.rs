//! Which test each node fails for one more allocation of a group.

use std::collections::BTreeMap;

use drayman_events::{Filter, NodeId, job::Group};
use drayman_state::{
    Alloc, JobVersion, Node, State, Usage,
    suitability::{Crowding, Rules, away_from_volume, lacking_volume},
};

/// The nodes by the first test that each fails, in the scheduler's order, with what is taken on them.
pub(super) fn verdicts<'s>(
    state: &'s State,
    job: &JobVersion,
    group: &Group,
    rules: &Rules,
) -> BTreeMap<Option<Filter>, Vec<(&'s Node, Usage)>> {
    let (mut crowding, mut own) = (Crowding::new(rules), BTreeMap::<NodeId, Vec<&Alloc>>::new());
    // One from an earlier version gives its room to its successor.
    let is_outdated = |alloc: &Alloc| alloc.job_index != job.job_index && alloc.fills_slot();
    for alloc in state.present_allocs_of(&job.spec.key()) {
        if let Some(node) = state.nodes().get(alloc.node).filter(|_| alloc.fills_slot() && !is_outdated(alloc)) {
            crowding.count(&alloc.group, node, 1);
        }
        own.entry(alloc.node).or_default().extend((alloc.group == group.name).then_some(&**alloc));
    }
    let key = job.spec.key();
    let vacant = (0..group.count).find(|slot| state.filling(&key, &group.name, *slot, None).next().is_none());
    let mut verdicts = BTreeMap::<_, Vec<_>>::new();
    for node in state.nodes().values() {
        let own = own.get(&node.id).map_or(&[][..], Vec::as_slice);
        let serves = |alloc: &&Alloc| alloc.job_index == job.job_index && alloc.stop.is_none();
        if job.spec.kind.runs_on_every_node() && own.iter().any(serves) {
            continue;
        }
        let mut usage = state.usage(node.id).clone();
        for alloc in own.iter().filter(|alloc| is_outdated(alloc)) {
            usage.resources = usage.resources - alloc.resources;
            alloc.ports.iter().for_each(|assigned| _ = usage.ports.remove(&assigned.port));
        }
        let objection = node.closed_to_work().or_else(|| rules.objection(group, node));
        let objection = objection.or_else(|| lacking_volume(group, vacant, node));
        let objection = objection.or_else(|| away_from_volume(state, job, (group, vacant?), node));
        let objection = objection.or_else(|| crowding.objection(&group.name, node));
        let lack = || node.fit(group, usage.resources, |port| usage.ports.contains(&port), 0).err();
        let filter = objection.or_else(|| lack().map(Filter::Exhausted));
        verdicts.entry(filter).or_default().push((&**node, usage));
    }
    verdicts.values_mut().for_each(|nodes| nodes.sort_by_key(|(node, _)| &node.profile.name));
    verdicts
}
