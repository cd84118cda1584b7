//! Whether metadata that came and went leaves anything in the log once it has expired.

use std::time::Instant;

use drayman_harness::{Cluster, wait_until};
use serde_json::{Map, Value, json};

use crate::DRAYMAN;

const KEYS_A_REQUEST: usize = 1000;
const PARTS: [&str; 4] = ["stream", "archive", "snapshot", "audit"];
/// Indexes gain digits, and hashes and times compress differently.
const SNAPSHOT_SLACK_BYTES: f64 = 128.0;

/// `BENCH_META_PAIRS` sets a smaller count, for a quick look.
fn pairs() -> usize {
    crate::measure::setting("BENCH_META_PAIRS", 1_000_000)
}

/// Prints and gives the bytes in each part afterwards.
fn compact(cluster: &Cluster, title: &str, flags: &[&str]) -> [f64; 4] {
    let begun = Instant::now();
    cluster.drayman(&[&["log", "compact"], flags].concat()).ok();
    let seconds = begun.elapsed().as_secs_f64();
    let sizes = PARTS.map(|part| cluster.metric("gc", &format!("drayman_log_{part}_bytes")));
    println!("{title:<10}{}{seconds:>10.2}", sizes.map(|bytes| format!("{bytes:>12}")).concat());
    sizes
}

pub fn back_to_the_start() {
    let mut cluster = Cluster::new(DRAYMAN, "").with_agents(0);
    let [node, drained, removed] = ["agent-1", "agent-2", "agent-3"].map(|name| cluster.add_agent(name, ""));
    let (api, path) = (cluster.api(), format!("/v1/client/metadata?node_id={node}"));
    let audited = |kind: &str, node: &str| {
        let lines = cluster.drayman(&["audit", "--json"]).ok();
        lines.lines().any(|line| line.contains(kind) && line.contains(node))
    };
    let drain = json!({"DrainSpec": {"Deadline": 60_000_000_000u64}}).to_string();
    api.send("PUT", &format!("/v1/node/{drained}/drain"), &drain).json();
    api.send("DELETE", &format!("/v1/nodes/{removed}"), "").json();
    wait_until("the drain to end", || audited("NodeDrainCompleted", &drained));

    println!("{:<10}{}{:>10}", "bytes", PARTS.map(|part| format!("{part:>12}")).concat(), "seconds");
    let before = compact(&cluster, "at first", &["--retention", "0s"]);
    let pairs = pairs();
    for first in (0..pairs).step_by(KEYS_A_REQUEST) {
        for value in [json!("value"), Value::Null] {
            let keys = first..pairs.min(first + KEYS_A_REQUEST);
            let meta: Map<_, _> = keys.map(|number| (format!("churn.k{number}"), value.clone())).collect();
            api.send("POST", &path, &json!({"Meta": meta}).to_string()).json();
        }
    }
    let archived = compact(&cluster, "archived", &[]);
    let after = compact(&cluster, "expired", &["--retention", "0s"]);

    assert!(archived[1] > before[1] && after[..2] == before[..2], "the stream or the archive has grown");
    assert!(after[2] <= before[2] + SNAPSHOT_SLACK_BYTES, "the snapshot has grown");
    assert!(audited("NodeDrainStarted", &drained) && audited("NodeRemoved", &removed));
    println!("after {pairs} pairs, the drain and the removal from before are still in the audit");
}
