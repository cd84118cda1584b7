//! One job's plan while it is being made.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{
    AllocId, AssignedPort, Filter, GroupName, Index, NodeId, Placement, Resources, Shortfall, Step, StopReason,
    Timestamp, job::Group,
};
use drayman_state::{
    Alloc, JobVersion, Node, State,
    suitability::{Crowding, Rules, away_from_volume, lacking_volume},
};
use fastrand::Rng;

use crate::{
    board::Board,
    holds::Hold,
    rollout::{Cast, Course},
};

pub(crate) struct Draft<'a> {
    pub state: &'a State,
    pub job: &'a JobVersion,
    pub rules: &'a Rules,
    pub now: Timestamp,
    pub board: &'a mut Board,
    pub crowding: Crowding<'a>,
    pub rng: &'a mut Rng,
    /// The replica that room is being sought for, or else the first that found none. It may need a volume of its own.
    pub sought: BTreeMap<GroupName, u32>,
    pub steps: Vec<Step>,
    /// When to look again, and because of which event.
    pub alarm: Option<(Timestamp, Index)>,
    /// Something is held back until one of the job's tasks has started.
    pub awaits_start: bool,
    /// Allocations that are no longer wanted have yet to free their room.
    pub clearing: bool,
    /// Taken to be draining, for a preview.
    pub closed: Option<NodeId>,
    /// The groups whose deployment has not succeeded.
    pub courses: BTreeMap<GroupName, Course<'a>>,
    /// Of the versions that a deployment holds back.
    pub earlier_rules: BTreeMap<Index, Rules>,
    pub cast: Cast<'a>,
    /// The room that was held for the job until this look, and that it has yet to use or to hold again.
    pub released: BTreeMap<NodeId, Vec<Hold>>,
    /// Those that this plan stops or replaces.
    leaving: BTreeSet<AllocId>,
}

/// How a look at a job came out, besides its steps.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    /// Old allocations have yet to end before their successors can be placed, so it is too early to conclude.
    pub making_way: bool,
    /// How many replicas of each group fit nowhere.
    pub missing: BTreeMap<GroupName, u32>,
    /// The groups that their deployment has more to do for.
    pub unfinished: BTreeSet<GroupName>,
    /// The outdated allocations whose successors are missing.
    pub outgrown: Vec<AllocId>,
    /// How many of the missing are of the version that a rollout holds back.
    pub missing_earlier: BTreeMap<GroupName, u32>,
}

/// Room on a node that has been found but not yet given to an allocation.
#[derive(Debug)]
pub(crate) struct Room<'a> {
    pub node: &'a Node,
    pub group: GroupName,
    pub resources: Resources,
    pub ports: Vec<AssignedPort>,
}

impl<'a> Draft<'a> {
    pub fn new(
        state: &'a State,
        job: &'a JobVersion,
        rules: &'a Rules,
        now: Timestamp,
        board: &'a mut Board,
        rng: &'a mut Rng,
    ) -> Self {
        let (steps, alarm, awaits_start, clearing, closed, leaving) = Default::default();
        Self {
            state,
            job,
            rules,
            now,
            board,
            crowding: Crowding::new(rules),
            rng,
            sought: BTreeMap::new(),
            steps,
            alarm,
            awaits_start,
            clearing,
            closed,
            released: BTreeMap::new(),
            leaving,
            courses: BTreeMap::new(),
            earlier_rules: BTreeMap::new(),
            cast: Cast::Current,
        }
    }

    /// Does nothing to one that has ended or is already on its way out.
    pub fn stop(&mut self, alloc: &Alloc, reason: StopReason) {
        if !alloc.has_ended() && alloc.stop.is_none() && self.leaving.insert(alloc.id) {
            self.steps.push(Step::Stop(alloc.id, reason));
        }
    }

    pub fn is_stopping(&self, alloc: &Alloc) -> bool {
        alloc.stop.is_some() || self.leaving.contains(&alloc.id)
    }

    pub fn wake_at(&mut self, at: Option<Timestamp>, cause: Index) {
        self.alarm = self.alarm.into_iter().chain(at.map(|at| (at, cause))).min();
    }

    pub fn node(&self, id: NodeId) -> Option<&'a Node> {
        self.state.nodes().get(id).map(AsRef::as_ref)
    }

    /// Every test, in the order in which a node is counted against them.
    pub fn fit(&mut self, group: &Group, node: &'a Node) -> Result<Room<'a>, Filter> {
        let closed = node.closed_to_work().or((self.closed == Some(node.id)).then_some(Filter::Draining));
        let objection = closed.or_else(|| self.objection(group, node));
        let ports = objection.map_or_else(
            || self.board.fit(self.state, node, group, self.rng.u16(..)).map_err(Filter::Exhausted),
            Err,
        )?;
        Ok(Room { node, group: group.name.clone(), resources: group.resources(), ports })
    }

    /// Why the job's own rules keep one more of the group off the node.
    pub fn objection(&self, group: &Group, node: &Node) -> Option<Filter> {
        let rules = match self.cast {
            Cast::Earlier(version) => self.earlier_rules.get(&version.job_index).unwrap_or(self.rules),
            Cast::Current | Cast::Canary => self.rules,
        };
        let objection = rules.objection(group, node).or_else(|| self.crowding.objection(&group.name, node));
        objection.or_else(|| self.lacking_volume(group, *self.sought.get(&group.name)?, node))
    }

    /// Whether the node has that replica's own data.
    pub fn lacking_volume(&self, group: &Group, slot: u32, node: &Node) -> Option<Filter> {
        lacking_volume(group, Some(slot), node).or_else(|| away_from_volume(self.state, self.job, (group, slot), node))
    }

    pub fn room_of(&self, alloc: &Alloc) -> Option<Room<'a>> {
        Some(Room {
            node: self.node(alloc.node)?,
            group: alloc.group.clone(),
            resources: alloc.resources,
            ports: alloc.ports.to_vec(),
        })
    }

    pub fn take(&mut self, room: &Room) {
        self.board.take(self.state, room.node.id, room.resources, &room.ports);
        self.crowding.count(&room.group, room.node, 1);
    }

    pub fn give_back(&mut self, room: &Room) {
        self.board.give_back(self.state, room.node.id, room.resources, &room.ports);
        self.crowding.count(&room.group, room.node, -1);
    }

    /// `room` has been taken.
    pub fn place(&mut self, Room { node, group, ports, .. }: Room, slot: u32, replaces: Option<AllocId>) {
        self.leaving.extend(replaces);
        let placement = Placement { alloc: self.id_for(&group, node.id), node: node.id, group, slot, ports, replaces };
        self.steps.push(match self.cast {
            Cast::Current => Step::Place(placement),
            Cast::Canary => Step::PlaceCanary(placement),
            Cast::Earlier(version) => Step::PlaceEarlier(placement, version.job_index),
        });
    }

    /// Counts every node against the first test that it fails. This is the one scan of the cluster, made only when
    /// there is something new to record.
    pub fn explain(&mut self, name: &GroupName, missing: u32) -> Shortfall {
        let mut excluded = BTreeMap::<Filter, u32>::new();
        if let Some(group) = self.job.spec.group(name) {
            for node in self.state.nodes().values() {
                self.fit(group, node).err().into_iter().for_each(|filter| *excluded.entry(filter).or_default() += 1);
            }
        }
        let nodes = self.state.nodes().len() as u32;
        Shortfall { group: name.clone(), missing, nodes, excluded: excluded.into_iter().collect() }
    }
}
