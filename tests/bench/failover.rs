//! How long the loss of one host of three interrupts writes at the other two, and how soon its node is down.

use std::time::{Duration, Instant};

use drayman_harness::hosts::{HOSTS, Hosts, Writers, others};

use crate::DRAYMAN;

const WRITES_BOUND: Duration = Duration::from_secs(10);
/// The interruption, then the default TTL and grace, and time to record the verdict.
const VERDICT_BOUND: Duration = Duration::from_secs(20);
/// A reader that has lost its consumer notices well within this.
const AFTERMATH: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Loss {
    Kill,
    Freeze,
    /// `drayman server` is stopped, and the agent runs on.
    Stop,
}

/// Each round loses every host in every way, in charge and not. `BENCH_FAILOVER_ROUNDS` sets another count.
fn rounds() -> usize {
    crate::measure::setting("BENCH_FAILOVER_ROUNDS", 2)
}

/// Gives the interruption, and the time until the host's node was down.
fn lose(hosts: &Hosts, writers: &Writers, host: &str, loss: Loss) -> (Duration, Option<Duration>) {
    let (survivors, began) = (others(host), Instant::now());
    match loss {
        Loss::Kill => hosts.kill(host),
        Loss::Freeze => hosts.freeze(host),
        Loss::Stop => hosts.stop(host, "server"),
    }
    let verdict = (loss != Loss::Stop).then(|| {
        hosts.await_node(survivors[0], host, "down");
        began.elapsed()
    });
    std::thread::sleep(AFTERMATH.saturating_sub(began.elapsed()));
    writers.await_writes(&survivors);
    match loss {
        Loss::Kill => hosts.boot(host),
        Loss::Freeze => hosts.thaw(host),
        Loss::Stop => hosts.start_server(host),
    }
    hosts.await_whole();
    writers.await_writes(&HOSTS);
    (writers.longest_gap(&survivors, began), verdict)
}

pub fn lose_each_host() {
    let (mut gaps, mut verdicts) = (Vec::new(), Vec::new());
    println!("in charge: the host leads the log and the archive, and holds every role");
    println!("{:<8}{:<8}{:<11}{:>16}{:>14}", "loss", "host", "in charge", "no writes, s", "node down, s");
    for _ in 0..rounds() {
        let hosts = Hosts::start(DRAYMAN);
        let writers = Writers::start(&hosts);
        for loss in [Loss::Kill, Loss::Freeze, Loss::Stop] {
            for host in HOSTS {
                for in_charge in [true, false] {
                    hosts.put_in_charge(if in_charge { host } else { others(host)[0] });
                    writers.await_writes(&HOSTS);
                    let (gap, verdict) = lose(&hosts, &writers, host, loss);
                    let down = verdict.map_or("-".to_owned(), |verdict| format!("{:.1}", verdict.as_secs_f64()));
                    println!("{:<8}{host:<8}{in_charge:<11}{:>16.1}{down:>14}", format!("{loss:?}"), gap.as_secs_f64());
                    gaps.push(gap);
                    verdicts.extend(verdict);
                }
            }
        }
        let writes = writers.assert_each_recorded_once(&hosts, HOSTS[0]);
        println!("{writes} writes were acknowledged, and each is in the log once");
        let marked_down = hosts.events(HOSTS[0]).iter().filter(|event| event["type"] == "NodeDown").count();
        assert_eq!(marked_down, 2 * 2 * HOSTS.len(), "a node is down once for each kill or freeze of its own host");
    }
    let (gap, verdict) = (gaps.into_iter().max().unwrap(), verdicts.into_iter().max().unwrap());
    println!("worst: no writes for {gap:.1?}, node down after {verdict:.1?}");
    assert!(gap < WRITES_BOUND, "writes were interrupted for longer than {WRITES_BOUND:?}");
    assert!(verdict < VERDICT_BOUND, "a dead node went unnoticed for longer than {VERDICT_BOUND:?}");
}
