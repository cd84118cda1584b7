//! Jobs and nodes come and go for half an hour, and nothing may pile up.
//!
//! Each round starts work and ends it again, and is measured at that same point. `BENCH_CHURN_MINUTES` sets another
//! length. `BENCH_CHURN_HOARD` keeps history and leaves some work running, which the verdict must catch.

mod fleet;
mod gauges;
mod verdict;
mod work;

use std::time::{Duration, Instant};

use drayman_harness::{Cluster, needs_root};

use self::{fleet::Fleet, verdict::Series, work::Work};
use crate::DRAYMAN;

const ROUND: Duration = Duration::from_secs(6);
/// Three for each median.
const FEWEST_ROUNDS: usize = 9;

const FORGETFUL: &str = r#"
    server {
      job_gc_interval         = "2s"
      job_gc_threshold        = "5s"
      eval_gc_threshold       = "5s"
      batch_eval_gc_threshold = "5s"
      deployment_gc_threshold = "5s"
      node_gc_threshold       = "10s"

      history {
        retention           = "20s"
        compaction_interval = "10s"
      }
    }
    client {
      gc_interval   = "3s"
      gc_max_allocs = 6
    }"#;

pub fn stays_level() {
    assert!(needs_root(), "the exec driver and cgroups need root");
    let length = Duration::from_secs(60 * crate::measure::setting("BENCH_CHURN_MINUTES", 30) as u64);
    let hoards = std::env::var_os("BENCH_CHURN_HOARD").is_some();
    let mut cluster = Cluster::new(DRAYMAN, if hoards { "" } else { FORGETFUL }).with_agents(0);
    let (mut fleet, work, mut series) = (Fleet::start(&mut cluster), Work::start(&cluster), Series::default());

    let (began, mut round) = (Instant::now(), 0);
    while began.elapsed() < length || round < FEWEST_ROUNDS {
        let next = Instant::now() + ROUND;
        fleet.welcome(&mut cluster, round);
        work.begin(round);
        fleet.shake(&mut cluster, round);
        work.end(round, hoards && round % 3 == 0);
        fleet.see_off(&mut cluster, round);
        work.await_calm();
        std::thread::sleep(next.saturating_duration_since(Instant::now()));
        let readings = gauges::read(&cluster, &fleet);
        if round % 10 == 0 {
            println!("round {round} at {:.0?}: {}", began.elapsed(), verdict::totals(&readings));
        }
        series.add(readings);
        round += 1;
    }
    let events = cluster.metric("recorder", "drayman_log_index");
    println!(
        "{round} rounds in {:.0?}: {} jobs, {} nodes, {events} events",
        began.elapsed(),
        work::jobs_in(round),
        fleet.ids.len()
    );
    let rising = series.judge();
    assert!(rising.is_empty(), "not level: {}", rising.join(", "));
    println!("all level");
}
