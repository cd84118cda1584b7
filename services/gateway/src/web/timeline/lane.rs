//! What happened to one node within a window.

use std::ops::RangeInclusive;

use drayman_events::{Event, Index, Logged, NodeId, PressureSignal};
use drayman_state::{Liveness, Node, Stamp};
use drayman_story::{Annals, Order, Selection, Unavailable};

use crate::web::parts::history::Told;

/// Of each sort in one lane.
const MOST_EVENTS: usize = 200;
const CHANGES: &str = "NodeDown NodeDisconnected NodeUp NodeLeft NodeJoined NodeRemoved NodeReadmitted NodePurged \
                       NodeDrainStarted NodeDrainCompleted NodeDrainCanceled NodeDrainAbandoned \
                       NodePressureStarted NodePressureEnded";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Down,
    Disconnected,
    Left,
    Removed,
    Draining,
    Pressure(PressureSignal),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Spell {
    pub condition: Condition,
    pub began: Stamp,
    pub ended: Option<Stamp>,
}

#[derive(Debug, Default)]
pub struct Lane {
    /// In the order in which they began.
    pub spells: Vec<Spell>,
    /// Placements, evictions and losses.
    pub marks: Vec<Told>,
    /// From here on the lane is incomplete, because it had too many events.
    pub cut_short: Option<Stamp>,
}

impl Lane {
    /// `before` is the node just before `indexes`, if it was there.
    pub fn read(
        annals: &dyn Annals,
        id: NodeId,
        before: Option<&Node>,
        indexes: &RangeInclusive<Index>,
    ) -> Result<Self, Unavailable> {
        let mut lane = before.map(Self::starting_as).unwrap_or_default();
        let mut select = |types: &'static str| {
            let types = types.split_whitespace().collect();
            let selection = Selection { indexes: indexes.clone(), node: Some(id), types, ..Selection::default() };
            let mut events = annals.select(&selection, Order::OldestFirst, MOST_EVENTS + 1)?;
            let left_out = events.drain(events.len().min(MOST_EVENTS)..).map(|logged| Stamp::from(&logged));
            lane.cut_short = left_out.chain(lane.cut_short).min_by_key(|stamp| stamp.index);
            Ok::<_, Unavailable>(events)
        };
        let (changes, placed, harmed) = (select(CHANGES)?, select("AllocPlaced")?, select("AllocEvicted AllocLost")?);
        changes.iter().for_each(|logged| lane.follow(logged));
        lane.marks = placed.into_iter().chain(harmed).map(|logged| Told::new(annals, logged)).collect();
        Ok(lane)
    }

    fn starting_as(node: &Node) -> Self {
        let mut lane = Self::default();
        match node.liveness {
            Liveness::Ready => {}
            Liveness::Disconnected { .. } => lane.begin(Condition::Disconnected, node.liveness_changed),
            Liveness::Down { .. } => lane.begin(Condition::Down, node.liveness_changed),
        }
        node.departure.iter().for_each(|_| lane.begin(Condition::Left, node.liveness_changed));
        node.removal.iter().for_each(|removal| lane.begin(Condition::Removed, removal.at));
        node.drain.iter().for_each(|drain| lane.begin(Condition::Draining, drain.started));
        node.pressure.iter().for_each(|(signal, short)| lane.begin(Condition::Pressure(*signal), short.started));
        lane.spells.sort_by_key(|spell| spell.began.index);
        lane
    }

    fn begin(&mut self, condition: Condition, began: Stamp) {
        if !self.spells.iter().any(|spell| spell.condition == condition && spell.ended.is_none()) {
            self.spells.push(Spell { condition, began, ended: None });
        }
    }

    fn follow(&mut self, logged: &Logged) {
        use Condition::{Disconnected, Down, Draining, Left, Pressure, Removed};
        let ends = |condition| match &logged.event {
            Event::NodeDown(_) => condition == Disconnected,
            Event::NodeDisconnected(_) => condition == Down,
            Event::NodeUp(_) => matches!(condition, Down | Disconnected),
            Event::NodeJoined(_) => condition == Left,
            Event::NodeReadmitted(_) => condition == Removed,
            Event::NodePurged(purged) => !purged.keeps_tombstone,
            Event::NodeDrainCompleted(_) | Event::NodeDrainCanceled(_) | Event::NodeDrainAbandoned(_) => {
                condition == Draining
            }
            Event::NodePressureEnded(ended) => condition == Pressure(ended.signal),
            _ => false,
        };
        for spell in self.spells.iter_mut().filter(|spell| spell.ended.is_none() && ends(spell.condition)) {
            spell.ended = Some(logged.into());
        }
        let condition = match &logged.event {
            Event::NodeDown(_) => Down,
            Event::NodeDisconnected(_) => Disconnected,
            Event::NodeLeft(_) => Left,
            Event::NodeRemoved(_) => Removed,
            Event::NodeDrainStarted(_) => Draining,
            Event::NodePressureStarted(started) => Pressure(started.breach.signal),
            _ => return,
        };
        self.begin(condition, logged.into());
    }
}

#[test]
fn every_type_that_a_lane_asks_for_exists() {
    CHANGES.split_whitespace().for_each(|name| assert!(Event::NAMES.contains(&name), "{name}"));
}
