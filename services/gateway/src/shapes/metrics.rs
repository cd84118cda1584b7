//! Prometheus's text as Nomad's JSON summary.

use std::collections::BTreeMap;

use drayman_events::Timestamp;
use serde_json::{Value, json};

/// Counters and samples cover the life of the process.
pub fn summary(text: &str, now: Timestamp) -> Value {
    let (mut gauges, mut counters, mut samples, mut kind) = (Vec::new(), Vec::new(), Vec::new(), "");
    let mut sum = 0.0;
    for line in text.lines() {
        if let Some(declared) = line.strip_prefix("# TYPE ") {
            kind = declared.rsplit(' ').next().unwrap_or_default();
        }
        let Some((name, labels, value)) = series(line) else { continue };
        match (kind, name.strip_suffix("_count")) {
            ("gauge", _) => gauges.push(json!({"Name": name, "Labels": labels, "Value": value})),
            ("counter", _) => {
                counters.push(json!({"Name": name, "Labels": labels, "Count": value as u64, "Sum": value}))
            }
            (_, Some(name)) => {
                let mean = if value > 0.0 { sum / value } else { 0.0 };
                samples.push(json!({"Name": name, "Labels": labels, "Count": value as u64, "Sum": sum, "Mean": mean}));
            }
            // A histogram's sum comes just before its count.
            (_, None) => sum = value,
        }
    }
    json!({"Timestamp": now, "Gauges": gauges, "Counters": counters, "Samples": samples, "Points": []})
}

/// Our labels come from fixed sets, and hold no quotes.
fn series(line: &str) -> Option<(&str, BTreeMap<&str, &str>, f64)> {
    let (head, value) = line.rsplit_once(' ').filter(|_| !line.starts_with('#'))?;
    let (name, labels) = head.split_once('{').unwrap_or((head, ""));
    let labels = labels.trim_end_matches("\"}").split("\",").filter_map(|label| label.split_once("=\""));
    Some((name, labels.collect(), value.parse().ok()?))
}
