//! Work that starts real processes.

use std::time::Duration;

use drayman_harness::{wait_for, wait_until};
use serde_json::{Value, json};

use super::{
    Figure, Figures,
    stand::{Side, Stand},
};
use crate::tasks::{body, spec};

const LATENCY_SAMPLES: usize = 15;
const DRAINED: usize = 50;
/// For what follows a start: checkpoints, fingerprints and collections.
const SETTLING: Duration = Duration::from_secs(3);

/// From nothing to a first task, then idle, then one task at a time.
pub fn one_by_one(side: Side, figures: &mut Figures) {
    Stand::with(side, 1, "", |stand| {
        let first = body(&spec("first", "batch", 1, &stand.starts.script));
        let accepted = || stand.api.try_send("PUT", "/v1/jobs", &[], &first).filter(|answer| answer.status == 200);
        stand.starts.time(1, || drop(wait_for("the first job", accepted)));
        figures.time(Figure::ColdStart, side, stand.began.elapsed());
        await_all(stand, "first", "Complete", 1);

        std::thread::sleep(SETTLING);
        figures.add(Figure::IdleControlPlane, side, stand.pss_mib("server"));
        figures.add(Figure::IdleAgent, side, stand.pss_mib("client-0"));
        for id in (0..LATENCY_SAMPLES).map(|number| format!("job-{number}")) {
            let job = spec(&id, "batch", 1, &stand.starts.script);
            figures.time(Figure::Start, side, start(stand, job, 1));
            await_all(stand, &id, "Complete", 1);
        }
    });
}

pub fn many(side: Side, figures: &mut Figures) {
    for (count, figure, against_bare) in
        [(40, Figure::Start40, Figure::Start40ToBare), (200, Figure::Start200, Figure::Start200ToBare)]
    {
        Stand::with(side, 1, "", |stand| {
            stand.await_nodes(1);
            std::thread::sleep(Duration::from_secs(1));
            let (bare, before) = (stand.starts.bare_loop(count), stand.pss_mib("client-0"));
            let job = spec("many", "service", count, &stand.starts.lasting_script());
            let took = start(stand, job, count);
            figures.time(figure, side, took);
            figures.add(against_bare, side, took.div_duration_f64(bare));
            if figure == Figure::Start200 {
                await_all(stand, "many", "Running", count);
                std::thread::sleep(SETTLING);
                figures.add(Figure::Supervision, side, (stand.pss_mib("client-0") - before) / count as f64);
            }
        });
    }
}

pub fn drain(side: Side, figures: &mut Figures) {
    Stand::with(side, 2, "", |stand| {
        let nodes = stand.await_nodes(2);
        let api = stand.api.clone();
        let offer = |eligibility| {
            let change = json!({"NodeID": nodes[1], "Eligibility": eligibility});
            api.send("PUT", &format!("/v1/node/{}/eligibility", nodes[1]), &change.to_string()).json();
        };
        offer("ineligible");
        let mut job = spec("moves", "service", DRAINED, &stand.starts.lasting_script());
        job["TaskGroups"][0]["Update"] = json!({"MaxParallel": 0});
        job["TaskGroups"][0]["Migrate"] =
            json!({"MaxParallel": DRAINED, "MinHealthyTime": 0, "HealthCheck": "task_states"});
        start(stand, job, DRAINED);
        await_all(stand, "moves", "Running", DRAINED);
        offer("eligible");
        std::thread::sleep(SETTLING);

        let drain = json!({"NodeID": nodes[0], "DrainSpec": {"Deadline": 3_600_000_000_000u64}}).to_string();
        let order = || drop(api.send("PUT", &format!("/v1/node/{}/drain", nodes[0]), &drain).json());
        figures.time(Figure::Drain, side, stand.starts.time(DRAINED, order));
        assert_eq!(api.list(&format!("/v1/node/{}/allocations", nodes[1])).len(), DRAINED);
    });
}

fn start(stand: &Stand, job: Value, count: usize) -> Duration {
    let body = body(&job);
    stand.starts.time(count, || drop(stand.api.send("PUT", "/v1/jobs", &body).json()))
}

fn await_all(stand: &Stand, job: &str, status: &str, count: usize) {
    let summary = || stand.api.get(&format!("/v1/job/{job}/summary"));
    wait_until(&format!("{job} to be {status}"), || summary()["Summary"]["main"][status] == count);
}
