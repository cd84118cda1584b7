//! Jobs with preferences, services that preempt, and operators who rebalance.

use drayman_events::{
    Command, Job, MetaChange, NodeId, Preemption,
    job::{Affinity, Constraint, Operator, Spread},
};
use drayman_state::State;

use super::{
    META_KEYS, META_VALUES,
    jobs::{JOBS, job_key},
    operator::order,
};
use crate::{cluster::Cluster, dice::Dice};

pub fn act(cluster: &mut Cluster, state: &State, node: NodeId) {
    let dice = &mut cluster.world.dice;
    let (job, eval) = (job_key(dice.pick(&JOBS[..3]).0), dice.id());
    let command = match (dice.number(1..=10), state.job(&job)) {
        (1, _) => {
            let [service, batch, system, sysbatch] = [80, 50, 80, 50].map(|chance| dice.percent(chance));
            Command::ConfigureScheduler { preemption: Preemption { service, batch, system, sysbatch }, expect: None }
        }
        (2..=6, Some(present)) if present.spec.spreads.is_empty() => {
            let spec = with_preferences(Job::clone(&present.spec), dice).into();
            Command::RegisterJob { spec, submission: None, eval, expect: None }
        }
        (2..=5, _) => {
            let change = MetaChange::Set(dice.pick(&META_VALUES).to_owned());
            Command::ApplyMeta { node, changes: [(META_KEYS[0].to_owned(), change)].into() }
        }
        _ => Command::RebalanceJob { job, eval },
    };
    order(cluster, command);
}

fn with_preferences(mut job: Job, dice: &mut Dice) -> Job {
    let [zone, rack, _] = META_KEYS.map(|key| format!("${{meta.{key}}}"));
    let targets = Vec::from_iter(dice.percent(40).then(|| (dice.pick(&META_VALUES).to_owned(), 70)));
    job.spreads = vec![Spread { attribute: zone, weight: 50, targets }];
    let test = Constraint { attribute: rack, operator: Operator::Equal, value: dice.pick(&META_VALUES).to_owned() };
    job.affinities = Vec::from_iter(dice.percent(30).then(|| Affinity { test, weight: dice.pick(&[-20, 20]) }));
    job
}
