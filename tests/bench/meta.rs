//! Whether metadata that comes and goes leaves anything behind, and how long one update takes.

use std::time::{Duration, Instant};

use drayman_harness::{Cluster, SERVICES};
use serde_json::{Map, Value, json};

use crate::{DRAYMAN, checkpoint, measure};

const KEYS_A_REQUEST: usize = 1000;
const REPORTS: usize = 10;
const LATENCY_SAMPLES: usize = 200;

/// `BENCH_META_PAIRS` sets a smaller count, for a quick look.
fn pairs() -> usize {
    crate::measure::setting("BENCH_META_PAIRS", 1_000_000)
}

fn timed(action: impl FnOnce()) -> Duration {
    let begun = Instant::now();
    action();
    begun.elapsed()
}

/// The bytes of the node as the API shows it, and of the entities in each checkpoint.
fn sizes(cluster: &Cluster, node: &str) -> Vec<(String, usize)> {
    let shown = cluster.api().send("GET", &format!("/v1/node/{node}"), "");
    let stored = |service| checkpoint::entities(cluster, service, shown.index()).iter().map(String::len).sum();
    let checkpoints = SERVICES.iter().map(|service| (format!("{service} checkpoint"), stored(service)));
    std::iter::once(("node JSON".to_owned(), shown.body.len())).chain(checkpoints).collect()
}

pub fn set_and_unset() {
    let mut cluster = Cluster::new(DRAYMAN, "").with_agents(0);
    let node = cluster.add_agent("agent-1", "");
    let (api, path) = (cluster.api(), format!("/v1/client/metadata?node_id={node}"));
    let apply = |keys: std::ops::Range<usize>, value: Value| {
        let meta: Map<_, _> = keys.map(|number| (format!("churn.k{number}"), value.clone())).collect();
        api.send("POST", &path, &json!({"Meta": meta}).to_string()).json()
    };
    let processes = || SERVICES.iter().chain(&["agent-1", "nats"]);
    let report = |done: usize, elapsed: Duration| {
        let memory = processes().map(|name| format!("{:>12.1}", measure::pss_mib(cluster.process(name).pid())));
        println!("{done:>9} {:>7.1}{}", elapsed.as_secs_f64(), memory.collect::<String>());
    };

    let before = sizes(&cluster, &node);
    println!("PSS in MiB, with {KEYS_A_REQUEST} keys a request");
    println!("{:>9} {:>7}{}", "pairs", "seconds", processes().map(|name| format!("{name:>12}")).collect::<String>());
    let (pairs, begun) = (pairs(), Instant::now());
    report(0, Duration::ZERO);
    for part in 0..REPORTS {
        let end = pairs * (part + 1) / REPORTS;
        for first in (pairs * part / REPORTS..end).step_by(KEYS_A_REQUEST) {
            let keys = first..end.min(first + KEYS_A_REQUEST);
            assert_eq!(apply(keys.clone(), json!("value"))["Dynamic"].as_object().unwrap().len(), keys.len());
            assert_eq!(apply(keys, Value::Null)["Dynamic"], json!({}));
        }
        report(end, begun.elapsed());
    }
    println!("projection in bytes, before and after (indexes gain digits, and senders gain a receipt)");
    for ((name, before), (_, after)) in before.into_iter().zip(sizes(&cluster, &node)) {
        println!("  {name:<24} {before:>7} {after:>7}");
    }

    let applies = (0..LATENCY_SAMPLES).map(|number| timed(|| drop(apply(0..1, json!(number.to_string())))));
    println!("apply of one key: {}", measure::summary(applies.collect()));
    let reads = (0..LATENCY_SAMPLES).map(|_| timed(|| drop(api.get(&path))));
    println!("read: {}", measure::summary(reads.collect()));
}
