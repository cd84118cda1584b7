//! A periodic and a parameterized job, and what operators do with them.

use drayman_events::{
    Command, DispatchRequest, Job,
    job::{JobKind, Parameterized, PayloadRule, Periodic},
};
use drayman_state::State;

use super::{
    Features,
    jobs::{self, job_key},
    operator::order,
};
use crate::{cluster::Cluster, dice::Dice};

pub const PERIOD_SECONDS: i64 = 15;
pub const TICK: &str = "tick";
const ORDER: &str = "order";

/// The last time on the schedule, from the start. It ends, so that the log can fall quiet.
pub fn last_second(features: Features) -> i64 {
    (last_minute(features) + 1) * 60 - PERIOD_SECONDS
}

fn last_minute(features: Features) -> i64 {
    i64::from(features.rounds) / 25
}

pub fn begin(cluster: &mut Cluster, state: &State) {
    [TICK, ORDER].into_iter().for_each(|name| submit(cluster, state, name));
}

pub fn act(cluster: &mut Cluster, state: &State) {
    let dice = &mut cluster.world.dice;
    let (name, eval) = (dice.pick(&[TICK, ORDER]), dice.id());
    let command = match dice.number(1..=20) {
        1 => Command::StopJob { job: job_key(name), eval, purge: dice.percent(30), skip_shutdown_delay: false },
        2..=4 => return submit(cluster, state, name),
        5 => Command::ForceLaunch { job: job_key(TICK), eval },
        6..=8 => {
            let idempotency_token = dice.percent(70).then(|| dice.number(1..=3).to_string());
            let request = DispatchRequest { idempotency_token, ..DispatchRequest::default() };
            Command::DispatchJob { job: job_key(ORDER), eval, request }
        }
        _ => return,
    };
    order(cluster, command);
}

fn submit(cluster: &mut Cluster, state: &State, name: &str) {
    let dice = &mut cluster.world.dice;
    let spec = match state.job(&job_key(name)) {
        Some(job) if dice.percent(70) => jobs::changed(Job::clone(&job.spec), dice),
        _ => parent(name, cluster.world.features, dice),
    };
    let eval = dice.id();
    order(cluster, Command::RegisterJob { spec: spec.into(), submission: None, eval, expect: None });
}

fn parent(name: &str, features: Features, dice: &mut Dice) -> Job {
    let mut job = jobs::new(name, JobKind::Batch, features, dice);
    job.groups.truncate(1);
    job.groups[0].count = 1;
    if name == TICK {
        let (crons, time_zone) =
            (vec![format!("*/{PERIOD_SECONDS} 0-{} 8 15 1 * 2027", last_minute(features))], "UTC".to_owned());
        job.periodic = Some(Periodic { enabled: true, crons, time_zone, prohibit_overlap: dice.percent(50) });
    } else {
        let (meta_required, meta_optional) = Default::default();
        job.parameterized = Some(Parameterized { payload: PayloadRule::Optional, meta_required, meta_optional });
    }
    job
}
