//! A real Prometheus, with the shipped configuration and rules.

use std::{collections::BTreeSet, fs};

use drayman_harness::{Api, Process, Sandbox, tool, wait_for, wait_until};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::ops;

pub struct Prometheus {
    api: Api,
    _process: Process,
}

impl Prometheus {
    /// Only the addresses and the pace differ from what is shipped.
    pub fn start(sandbox: &Sandbox) -> Self {
        let changes = [
            ("gateway:4646", sandbox.http_address().to_string()),
            ("/etc/prometheus/alerts.yml", ops("prometheus/alerts.yml").display().to_string()),
            ("interval: 5s", "interval: 1s".to_owned()),
            ("interval: 10s", "interval: 2s".to_owned()),
        ];
        let shipped = fs::read_to_string(ops("prometheus/prometheus.yml")).unwrap();
        let config = changes.iter().fold(shipped, |config, (old, new)| {
            assert!(config.contains(old), "prometheus.yml has no {old:?}");
            config.replace(old, new)
        });
        sandbox.write("prometheus.yml", config);
        let listen = format!("--web.listen-address={}", sandbox.address(9090));
        let args = ["--config.file=prometheus.yml", "--storage.tsdb.path=prometheus", &listen];
        let command = sandbox.command(tool("DRAYMAN_TEST_PROMETHEUS", "prometheus"), &args);
        let started = Self { api: Api::new(sandbox.address(9090)), _process: sandbox.spawn("prometheus", command) };
        wait_for("Prometheus", || started.api.try_get("/api/v1/query?query=1"));
        started
    }

    /// Each series's labels and value. Fails on an error.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<(Value, f64)> {
        let path = format!("/api/v1/query?query={}", utf8_percent_encode(expression, NON_ALPHANUMERIC));
        let answer = self.api.send("GET", &path, "");
        assert_eq!(answer.status, 200, "{expression}: {}", answer.body);
        let sample = |series: &Value| (series["metric"].clone(), series["value"][1].as_str().unwrap().parse().unwrap());
        answer.json()["data"]["result"].as_array().unwrap().iter().map(sample).collect()
    }

    #[track_caller]
    pub fn await_value(&self, expression: &str, expected: usize) {
        let mut last = None;
        wait_until(&format!("{expression} to be {expected}"), || {
            let found: Vec<_> = self.query(expression).into_iter().map(|(_, value)| value).collect();
            if last.replace(found.clone()).as_ref() != Some(&found) {
                eprintln!("{expression} = {found:?}");
            }
            found == [expected as f64]
        });
    }

    /// Prometheus's clock, in seconds.
    pub fn now(&self) -> f64 {
        self.query("vector(time())")[0].1
    }

    /// The alerts that have been pending or firing at any evaluation from `since` on.
    pub fn alerts_since(&self, since: f64) -> BTreeSet<String> {
        let seen = self.query(&format!("count_over_time(ALERTS[{:.0}ms])", ((self.now() - since) * 1000.0).max(1.0)));
        seen.iter().map(|(labels, _)| labels["alertname"].as_str().unwrap().to_owned()).collect()
    }

    pub fn rules(&self) -> Vec<Value> {
        let groups = self.api.get("/api/v1/rules")["data"]["groups"].as_array().unwrap().clone();
        groups.iter().flat_map(|group| group["rules"].as_array().unwrap().clone()).collect()
    }

    /// Returns once every rule has been evaluated on what has been scraped so far.
    pub fn await_evaluation(&self) {
        for _ in 0..2 {
            let before = self.rules();
            let has_run = |(old, new): (&Value, Value)| old["lastEvaluation"] != new["lastEvaluation"];
            wait_until("an evaluation", || before.iter().zip(self.rules()).all(has_run));
        }
    }

    /// A label of each target on the list, whether or not it answers.
    pub fn targets(&self, label: &str) -> Vec<String> {
        let targets = self.api.get("/api/v1/targets")["data"]["activeTargets"].as_array().unwrap().clone();
        targets.iter().filter_map(|target| Some(target["labels"][label].as_str()?.to_owned())).collect()
    }
}
