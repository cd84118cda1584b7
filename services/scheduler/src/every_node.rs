//! Plans a job that runs on every suitable node: system and sysbatch. Only the nodes that changed are looked at.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{Filter, GroupName, NodeId, Shortfall, StopReason, job::Group};
use drayman_state::{Alloc, JobStatus, Node};

use crate::{
    agenda::Reach,
    draft::{Draft, Outcome},
    rollout::{Cast, Pace, Stage},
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
    has_every_node: bool,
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

    let is_rolling = draft.courses.values().any(|course| course.stage != Stage::Failed);
    let (mut nodes, allocs): (BTreeSet<NodeId>, Vec<_>) = match reach {
        Reach::Nodes(nodes) if coverage.has_every_node && !draft.rules.has_limits() && !finished && !is_rolling => {
            draft.release_holds(Some(nodes));
            (
                nodes.clone(),
                nodes.iter().flat_map(|node| state.allocs_on(*node)).filter(|alloc| alloc.job == key).collect(),
            )
        }
        _ => {
            *coverage = Coverage { has_every_node: !finished, ..Coverage::default() };
            draft.release_holds(None);
            (state.nodes().values().map(|node| node.id).collect(), state.present_allocs_of(&key).collect())
        }
    };
    let mut slots = BTreeMap::<_, Vec<&Alloc>>::new();
    for alloc in allocs.into_iter().filter(|alloc| !alloc.has_ended() || alloc.replaced_by.is_none()) {
        // A purged node's allocations outlast it.
        nodes.insert(alloc.node);
        slots.entry((alloc.node, &alloc.group, alloc.slot)).or_default().push(alloc);
    }

    let (mut needs, mut paces) = (Vec::new(), BTreeMap::<_, Pace>::new());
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
        let (pace, mut newest) =
            (paces.entry(&group.name).or_default(), allocs.iter().copied().max_by_key(|it| it.created.index));
        match draft.tend_slot(group, 0, Some(id), &allocs) {
            Need::Filled(alloc) if draft.stop_if_due(alloc) => needs.push((node, group, Need::MakingWay)),
            Need::Filled(alloc) if draft.keep(group, alloc) => {
                coverage.set(id, &group.name, Some(Standing::Served));
                newest = Some(alloc);
            }
            need => needs.push((node, group, need)),
        }
        // A node that takes no work holds up no rollout.
        let counts = |alloc: &&Alloc| node.closed_to_work().is_none() || (alloc.fills_slot() && node.is_ready());
        if let Some(newest) = newest.filter(|alloc| is_rolling && draft.is_reached(alloc)).filter(counts) {
            gauge(draft, pace, group, newest);
        }
    }
    slots.values().for_each(|allocs| draft.clear_slot(allocs, StopReason::NotNeeded));
    // Only now, when all that stays has been counted against the job's limits.
    if is_rolling {
        needs.sort_by_cached_key(|(.., need)| matches!(need, Need::Filled(alloc) if !draft.is_idle(alloc)));
    }
    for (node, group, need) in needs {
        let pace = paces.entry(&group.name).or_default();
        let outdated = if let Need::Filled(alloc) = need { Some(alloc) } else { None };
        let allowance = draft.allowance(group, pace);
        let waits = outdated.is_some_and(|it| allowance.turns == 0 && !(allowance.spares_idle && draft.is_idle(it)));
        let standing =
            if waits { Standing::Served } else { meet(draft, node, group, need).unwrap_or_else(Standing::Excluded) };
        if outdated.is_some() && node.closed_to_work().is_none() {
            outcome.unfinished.insert(group.name.clone());
            let turn = u32::from(standing == Standing::MakingWay);
            (pace.unsettled, pace.canaries) = (pace.unsettled + turn, pace.canaries + turn);
        }
        coverage.set(node.id, &group.name, Some(standing));
    }

    for group in groups {
        if paces.get(&group.name).is_some_and(|pace| pace.unsettled > 0)
            || !coverage.has(&group.name, &Standing::Served)
        {
            outcome.unfinished.insert(group.name.clone());
        }
        outcome.making_way |= coverage.has(&group.name, &Standing::MakingWay);
        outcome
            .missing
            .extend(Some((group.name.clone(), coverage.missing(&group.name))).filter(|(_, missing)| *missing > 0));
    }
    outcome
}

/// Counts in a node that the rollout has reached.
fn gauge(draft: &mut Draft, pace: &mut Pace, group: &Group, newest: &Alloc) {
    let Some(course) = draft.course(group) else { return };
    let unsettled = pace.unsettled;
    draft.gauge(pace, group, Some(newest));
    pace.canaries += u32::from(matches!(draft.cast_after(group, Some(newest)), Cast::Canary));
    let is_replacement = newest.replaces.is_some() && newest.created.index > draft.job.job_index;
    let rested = newest.created.time + course.policy.stagger;
    if is_replacement && pace.unsettled == unsettled && draft.now < rested {
        pace.resting += 1;
        draft.wake_at(Some(rested), newest.modified.index);
    }
}

fn meet<'a>(draft: &mut Draft<'a>, node: &'a Node, group: &Group, need: Need<'a>) -> Result<Standing, Filter> {
    match need {
        Need::Nothing if draft.job.spec.kind.runs_to_completion() => Ok(Standing::Served),
        // Whether it is to be tried again changes with no event about the node, so that must make no difference here.
        Need::Nothing => node.closed_to_work().map_or(Ok(Standing::Served), Err),
        Need::MakingWay => Ok(Standing::MakingWay),
        Need::Placement { replaces, .. } => {
            let cast = draft.cast_after(group, replaces.and_then(|id| draft.state.allocs().get(id)).map(AsRef::as_ref));
            let group = match cast {
                Cast::Earlier(version) => version.spec.group(&group.name).unwrap_or(group),
                Cast::Current | Cast::Canary => group,
            };
            draft.casting(cast, |draft| {
                let room = match draft.fit(group, node) {
                    Err(Filter::Exhausted(_)) if draft.preempt_on(group, node) => return Ok(Standing::MakingWay),
                    room => room?,
                };
                draft.take(&room);
                draft.place(room, 0, replaces);
                Ok(Standing::Served)
            })
        }
        // It is outdated, and stays unless its successor would fit.
        Need::Filled(alloc) => {
            let Some(old) = draft.room_of(alloc) else { return Ok(Standing::Served) };
            draft.give_back(&old);
            let successor = draft.fit(group, node);
            let preempts = matches!(successor, Err(Filter::Exhausted(_))) && draft.preempt_on(group, node);
            draft.take(&old);
            match successor {
                Err(_) if preempts => {}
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
