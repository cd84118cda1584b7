//! When most of a fleet falls silent at once, the network is the likelier cause, so verdicts wait.

use drayman_config::HeartbeatBrake;
use drayman_events::{Brake, Index, Span};
use drayman_state::State;

#[derive(Debug)]
pub enum Ruling {
    Proceed,
    Engage(Brake),
    Hold,
    /// Enough nodes are back.
    Release,
    /// The hold is over, and they are not.
    GiveUp,
}

#[derive(Debug)]
pub struct Braking {
    settings: HeartbeatBrake,
    /// The event that engaged the brake, and when this tenure first saw it. The event's own time is wall time, so a
    /// successor holds afresh.
    engaged: Option<(Index, Span)>,
}

impl Braking {
    pub fn new(settings: HeartbeatBrake) -> Self {
        Self { settings, engaged: None }
    }

    pub fn follow(&mut self, state: &State, now: Span) {
        let recorded = state.cluster().brake.map(|(_, stamp)| stamp.index);
        if recorded != self.engaged.map(|(index, _)| index) {
            self.engaged = recorded.map(|index| (index, now));
        }
    }

    /// It engages only once there is a verdict to hold back, so that a blip records nothing.
    pub fn rule(&self, silent: usize, nodes: usize, verdict_is_due: bool, now: Span) -> Ruling {
        let HeartbeatBrake { percent, min_nodes, hold } = self.settings;
        let too_many = silent >= min_nodes as usize && silent * 100 > nodes * usize::from(percent);
        match (self.engaged, too_many) {
            (None, true) if verdict_is_due => Ruling::Engage(Brake { silent: silent as u32, nodes: nodes as u32 }),
            (None, _) => Ruling::Proceed,
            (Some((_, since)), true) if now < since + hold => Ruling::Hold,
            (Some(_), true) => Ruling::GiveUp,
            (Some(_), false) => Ruling::Release,
        }
    }
}
