//! Every build opens whole what each release stored. `docs/formats.md` describes the sets in `tests/released`.

mod agent;
mod making;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use drayman_harness::{
    Cluster, Signal, shell_job,
    surface::{Surface, released},
    wait_until,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::story::{SECRET, as_root, values_in};

const CONFIG: &str = "acl { enabled = true }\nserver { heartbeat_grace = \"1h\" }";
const OWN_SET: &str = concat!(env!("CARGO_PKG_VERSION"), ".tar.zst");
const LISTS: [&str; 3] = ["answers.txt", "commands.txt", "interface.txt"];

/// What the build that made a set said of it. Later builds read every set, so a new field needs a default.
#[derive(Serialize, Deserialize)]
struct Said {
    /// By path.
    answers: BTreeMap<String, Vec<Value>>,
    /// By command line.
    outputs: BTreeMap<String, Vec<Value>>,
    /// Of `log verify`.
    verified: Value,
    agent: agent::Said,
}

fn sets() -> Vec<PathBuf> {
    assert!(released(OWN_SET).exists(), "this version has no golden set; run ops/make-golden");
    let files = fs::read_dir(released("")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.to_string_lossy().ends_with(".tar.zst")).collect()
}

/// Starts nothing.
fn unpack(set: &Path) -> (Cluster, Said) {
    let cluster = Cluster::new(crate::DRAYMAN, CONFIG);
    tar::Archive::new(zstd::Decoder::new(fs::File::open(set).unwrap()).unwrap()).unpack(cluster.path("")).unwrap();
    fs::set_permissions(cluster.path("variables.key"), fs::Permissions::from_mode(0o600)).unwrap();
    let said = serde_json::from_str(&cluster.read("said.json")).unwrap();
    (cluster, said)
}

/// With no recorder, the log stays as it is.
fn start_gateway(cluster: &mut Cluster) {
    cluster.start_with("gateway", &["--variables-key", "variables.key"]);
    cluster.await_health("gateway", "active");
}

fn answer(cluster: &Cluster, path: &str) -> Vec<Value> {
    let answer = cluster.api().with_token(SECRET).send("GET", path, "");
    assert_eq!(answer.status, 200, "{path}: {}", answer.body);
    values_in(&answer.body)
}

fn output(cluster: &Cluster, line: &str) -> Vec<Value> {
    values_in(&as_root(cluster, line).ok())
}

fn verify(cluster: &Cluster) -> Value {
    output(cluster, &format!("log verify --json --nats {}", cluster.nats_url())).remove(0)
}

/// Where `now` lacks something that `then` had, or has another value.
fn losses(place: &str, then: &Value, now: Option<&Value>) -> Vec<String> {
    match (then, now) {
        (Value::Object(then), Some(Value::Object(now))) => {
            then.iter().flat_map(|(key, then)| losses(&format!("{place}.{key}"), then, now.get(key))).collect()
        }
        (Value::Array(then), Some(Value::Array(now))) if then.len() == now.len() => {
            (0..then.len()).flat_map(|at| losses(&format!("{place}[{at}]"), &then[at], now.get(at))).collect()
        }
        _ if now == Some(then) => Vec::new(),
        _ => vec![format!(
            "{place} was {:.200}, and is {:.200}",
            then.to_string(),
            now.map_or("gone".to_owned(), Value::to_string)
        )],
    }
}

#[track_caller]
fn assert_kept(said: &BTreeMap<String, Vec<Value>>, ask: impl Fn(&str) -> Vec<Value>) {
    let of_one = |(question, then): (&String, &Vec<Value>)| losses(question, &json!(then), Some(&ask(question).into()));
    let lost: Vec<_> = said.iter().flat_map(of_one).collect();
    assert!(
        lost.is_empty(),
        "{} losses, of which the first are\n{}",
        lost.len(),
        lost[..lost.len().min(40)].join("\n")
    );
}

#[test]
fn an_upgraded_cluster_holds_all_that_it_held_and_goes_on() {
    for set in sets() {
        let (mut cluster, said) = unpack(&set);
        cluster.start("nats");
        assert_eq!(losses("verify", &said.verified, Some(&verify(&cluster))), [""; 0]);
        start_gateway(&mut cluster);
        assert_kept(&said.answers, |path| answer(&cluster, path));

        ["recorder", "relay", "heartbeater"].iter().for_each(|service| cluster.start(service));
        agent::assert_it_goes_on(&mut cluster, &said.agent, said.verified["last_index"].as_u64().unwrap());

        ["scheduler", "gc"].iter().for_each(|service| cluster.start(service));
        cluster.write("new.hcl", shell_job("new", "batch", "true", "", ""));
        output(&cluster, "job run --wait new.hcl");
        cluster.await_health("gc", "active");
        let audit = answer(&cluster, "/v1/drayman/audit");
        output(&cluster, "log compact --retention 0s");
        assert_eq!(verify(&cluster)["damage"], Value::Null);
        assert_eq!(answer(&cluster, "/v1/drayman/audit")[..audit.len()], audit);
        cluster.end_with("agent-1", Signal::TERM).ok();
    }
}

#[test]
fn a_released_export_reads_as_it_did_and_is_restored_whole() {
    for set in sets() {
        let (mut cluster, said) = unpack(&set);
        assert_kept(&said.outputs, |line| output(&cluster, line));

        fs::remove_dir_all(cluster.path("nats")).unwrap();
        cluster.start("nats");
        output(&cluster, &format!("log restore cluster.export --nats {}", cluster.nats_url()));
        start_gateway(&mut cluster);
        assert_kept(&said.answers, |path| answer(&cluster, path));
        cluster.start("recorder");
        let last = &said.verified["last_index"];
        wait_until("the restore to be recorded", || {
            answer(&cluster, "/v1/drayman/log?type=LogRestored").iter().any(|event| event["to"] == *last)
        });
        assert_eq!(verify(&cluster)["damage"], Value::Null);
    }
}

#[test]
fn no_released_line_is_taken_out_of_the_lists() {
    for set in sets() {
        let (cluster, _) = unpack(&set);
        for list in LISTS {
            assert_eq!(Surface::recorded(list).lost_since(&Surface::parse(&cluster.read(list))), [""; 0], "{list}");
        }
    }
}

#[test]
fn a_later_answer_may_only_gain_fields() {
    let then = json!({"A": [{"B": 1}], "C": null});
    let lost = |now: Value| losses("", &then, Some(&now));
    assert_eq!(lost(json!({"A": [{"B": 1, "New": 2}], "C": null})), [""; 0]);
    assert_eq!(lost(json!({"A": [{"B": 2}]})), [".A[0].B was 1, and is 2", ".C was null, and is gone"]);
    assert_eq!(lost(json!({"A": [], "C": null})), [r#".A was [{"B":1}], and is []"#]);
}
