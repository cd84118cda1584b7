//! Offers the services of running tasks, and checks them. The real plan and scorecard say what that amounts to.

use std::{collections::BTreeMap, path::Path};

use drayman_agent::{
    core::{Now, Opening, Tenure},
    services::{Outcome, Plan, Scorecard},
};
use drayman_events::{NodeId, Timestamp, job::CheckStatus};

use super::agent::Stirred;
use crate::world::Io;

#[derive(Default)]
pub struct Checks(BTreeMap<Tenure, Watch>);

struct Watch {
    opening: Opening,
    plan: Plan,
    card: Scorecard,
    began: Timestamp,
    /// The next run of each check.
    due: Vec<Timestamp>,
}

impl Checks {
    /// Call when the core's records or its node have changed.
    pub fn review(&mut self, core: &mut Stirred, io: &Io) {
        let openings = core.openings();
        self.0.retain(|tenure, _| openings.contains_key(tenure));
        for (tenure, opening) in openings {
            let known = self.0.get_mut(&tenure);
            if known.as_ref().is_some_and(|watch| watch.opening.is(&opening)) {
                continue;
            }
            let declared = opening.assignment.group.declared_services().find(|declared| declared.key == tenure.key);
            let plan = Plan::new(tenure.alloc, &opening, &declared.expect("it is open"), None, Path::new("/alloc"));
            let began = known.as_ref().map_or(io.now(), |watch| watch.began);
            if let Some(watch) = known.filter(|watch| watch.plan == plan) {
                watch.opening = opening;
                continue;
            }
            let (card, due) = (Scorecard::new(&plan, core.offered(&tenure)), vec![io.now(); plan.checks.len()]);
            core.offer(&tenure, card.instance.clone());
            self.0.insert(tenure, Watch { opening, plan, card, began, due });
        }
    }

    pub fn poll(&mut self, node: NodeId, core: &mut Stirred, now: Now, io: &mut Io) {
        for (tenure, Watch { card, began, due, .. }) in &mut self.0 {
            for (place, due) in due.iter_mut().enumerate() {
                if !io.is_due(*due) {
                    continue;
                }
                let sequel = card.note(place, probe(node, tenure, io), io.now().since(*began));
                if sequel.has_changed {
                    core.offer(tenure, card.instance.clone());
                }
                if sequel.restarts {
                    core.restart_for_check(tenure, card.instance.checks[place].name.clone(), now);
                }
                *due = io.now() + sequel.wait;
                io.wake_at(*due);
            }
        }
    }
}

fn probe(node: NodeId, tenure: &Tenure, io: &mut Io) -> Outcome {
    let (now, calm) = (io.now(), io.world.calm);
    let run = io.world.machine(node).runs.get_mut(&tenure.runs[0]).expect("it was seen to start");
    if run.is_running(now) && (calm || run.sick_until <= now) {
        return Outcome::new(CheckStatus::Passing, "it answers");
    }
    run.failed_checks += 1;
    Outcome::critical("it does not answer")
}
