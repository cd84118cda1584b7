//! Plans a job that runs on every suitable node: system and sysbatch. Only the nodes that changed are looked at.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{Filter, GroupName, NodeId, Shortfall, StopReason, job::Group};
use drayman_state::{Alloc, JobStatus, Node};

use crate::{
    agenda::Reach,
    draft::{Draft, Outcome},
    slot::Need,
};

/// How a group stands on one node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Served,
    MakingWay,
    Excluded(Filter),
}

/// How each group stands on each node, kept between looks so that the totals need no scan.
#[derive(Debug, Default)]
pub(crate) struct Coverage {
    standings: BTreeMap<(NodeId, GroupName), Standing>,
    totals: BTreeMap<GroupName, BTreeMap<Standing, u32>>,
}

impl Coverage {
    fn set(&mut self, node: NodeId, group: &GroupName, standing: Option<Standing>) {
        let totals = self.totals.entry(group.clone()).or_default();
        if let Some(earlier) = self.standings.remove(&(node, group.clone())) {
            totals.entry(earlier).and_modify(|total| *total -= 1);
            totals.retain(|_, total| *total > 0);
        }
        if let Some(standing) = standing {
            *totals.entry(standing.clone()).or_default() += 1;
            self.standings.insert((node, group.clone()), standing);
        }
    }

    fn excluded(&self, group: &GroupName) -> impl Iterator<Item = (&Filter, u32)> {
        self.totals.get(group).into_iter().flatten().filter_map(|(standing, nodes)| match standing {
            Standing::Excluded(filter) => Some((filter, *nodes)),
            Standing::Served | Standing::MakingWay => None,
        })
    }

    fn has(&self, group: &GroupName, standing: &Standing) -> bool {
        self.totals.get(group).is_some_and(|totals| totals.contains_key(standing))
    }

    /// A node that does not suit is no failure, unless none does.
    fn missing(&self, group: &GroupName) -> u32 {
        let full = self.excluded(group).filter(|(filter, _)| matches!(filter, Filter::Exhausted(_)));
        full.map(|(_, nodes)| nodes).sum::<u32>().max((!self.has(group, &Standing::Served)).into())
    }

    pub fn explain(&self, group: &GroupName, missing: u32) -> Shortfall {
        let nodes = self.totals.get(group).map_or(0, |totals| totals.values().sum());
        let excluded = self.excluded(group).map(|(filter, nodes)| (filter.clone(), nodes)).collect();
        Shortfall { group: group.clone(), missing, nodes, excluded }
    }
}

pub(crate) fn plan(draft: &mut Draft, coverage: &mut Coverage, reach: &Reach) -> Outcome {
    let (state, job, key) = (draft.state, draft.job, draft.job.spec.key());
    let mut outcome = Outcome::default();
    // A sysbatch job that has finished does not come back to life for a node that joins.
    let finished =
        job.stopped.is_none() && job.spec.kind.runs_to_completion() && state.job_status(job) == JobStatus::Dead;
    let groups: Vec<_> =
        job.spec.groups.iter().filter(|group| job.stopped.is_none() && !finished && group.count > 0).collect();

    let (mut nodes, allocs): (BTreeSet<NodeId>, Vec<_>) = match reach {
        Reach::Nodes(nodes) if !draft.rules.has_limits() && !finished => (
            nodes.clone(),
            nodes.iter().flat_map(|node| state.allocs_on(*node)).filter(|alloc| alloc.job == key).collect(),
        ),
        _ => {
            *coverage = Coverage::default();
            (state.nodes().values().map(|node| node.id).collect(), state.present_allocs_of(&key).collect())
        }
    };
    let mut slots = BTreeMap::<_, Vec<&Alloc>>::new();
    for alloc in allocs.into_iter().filter(|alloc| !alloc.has_ended() || alloc.replaced_by.is_none()) {
        // A purged node's allocations outlast it.
        nodes.insert(alloc.node);
        slots.entry((alloc.node, &alloc.group, alloc.slot)).or_default().push(alloc);
    }

    let mut needs = Vec::new();
    for (id, group) in nodes.iter().flat_map(|node| groups.iter().map(move |group| (*node, *group))) {
        let allocs = slots.remove(&(id, &group.name, 0)).unwrap_or_default();
        let Some(node) = draft.node(id) else {
            draft.judge(&allocs, true);
            coverage.set(id, &group.name, None);
            continue;
        };
        // A driver's health comes and goes, and what it has started runs on.
        let bears_on_work = |objection: &Filter| !matches!(objection, Filter::Driver(_));
        if let Some(objection) = draft.rules.objection(group, node).filter(bears_on_work) {
            draft.clear_slot(&allocs, StopReason::NodeUnsuitable);
            coverage.set(id, &group.name, Some(Standing::Excluded(objection)));
            continue;
        }
        match draft.tend_slot(group, 0, Some(id), &allocs) {
            Need::Filled(alloc) if draft.stop_if_due(alloc) => needs.push((node, group, Need::MakingWay)),
            Need::Filled(alloc) if draft.keep(group, alloc) => coverage.set(id, &group.name, Some(Standing::Served)),
            need => needs.push((node, group, need)),
        }
    }
    slots.values().for_each(|allocs| draft.clear_slot(allocs, StopReason::NotNeeded));
    // Only now, when all that stays has been counted against the job's limits.
    for (node, group, need) in needs {
        let standing = meet(draft, node, group, need).unwrap_or_else(Standing::Excluded);
        coverage.set(node.id, &group.name, Some(standing));
    }

    for group in groups {
        outcome.making_way |= coverage.has(&group.name, &Standing::MakingWay);
        outcome
            .missing
            .extend(Some((group.name.clone(), coverage.missing(&group.name))).filter(|(_, missing)| *missing > 0));
    }
    outcome
}

fn meet<'a>(draft: &mut Draft<'a>, node: &'a Node, group: &Group, need: Need<'a>) -> Result<Standing, Filter> {
    match need {
        Need::Nothing => Ok(Standing::Served),
        Need::MakingWay => Ok(Standing::MakingWay),
        Need::Placement { replaces, .. } => {
            let room = draft.fit(group, node)?;
            draft.take(&room);
            draft.place(room, 0, replaces);
            Ok(Standing::Served)
        }
        // It is outdated, and stays unless its successor would fit.
        Need::Filled(alloc) => {
            let Some(old) = draft.room_of(alloc) else { return Ok(Standing::Served) };
            draft.give_back(&old);
            let successor = draft.fit(group, node);
            draft.take(&old);
            match successor {
                Ok(_) => draft.stop(alloc, StopReason::JobChanged),
                Err(limit @ Filter::Constraint(_)) => {
                    draft.stop(alloc, StopReason::NodeUnsuitable);
                    draft.crowding.count(&group.name, node, -1);
                    return Err(limit);
                }
                Err(filter) => return Err(filter),
            }
            Ok(Standing::MakingWay)
        }
    }
}
