//! An agent's data directory, left with unsent reports, a task that ended without it, and tasks that still run.

use std::{collections::BTreeMap, fs, process::Stdio};

use drayman_harness::{Cluster, is_alive, wait_for, wait_until};
use redb::{ReadableDatabase, ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{answer, output, values_in};

pub const AGENT: &str = "agent-1";
const RUNS: &str = "agent-1/agent/runs";

#[derive(Serialize, Deserialize)]
pub struct Said {
    node: String,
    /// Where the data directory was.
    folder: String,
    /// The `alloc`, `task` and `at` of each report in the outbox that the log lacks.
    unsent: Vec<Value>,
    /// The same and the `exit`, of each end that only a journal tells of.
    unseen: Vec<Value>,
    /// By run, what each living supervisor held open for later agents.
    specs: BTreeMap<String, String>,
}

fn journal(cluster: &Cluster, run: &str) -> Vec<Value> {
    values_in(&cluster.read(&format!("{RUNS}/{run}")))
}

fn entry(journal: &[Value], kind: &str) -> Option<Value> {
    journal.iter().find_map(|line| line.get(kind)).cloned()
}

/// A run is named `ALLOC.TASK.NUMBER`.
fn alloc_and_task(run: &str) -> (&str, &str) {
    let mut parts = run.split('.');
    (parts.next().unwrap(), parts.next().unwrap())
}

fn tells_of(event: &Value, report: &Value) -> bool {
    report.as_object().unwrap().iter().all(|(key, value)| event[key] == *value)
}

impl Said {
    /// The agent has exited, and `log` is all that it got through.
    pub fn read(cluster: &Cluster, log: &[Value]) -> Self {
        // Opening it would change it.
        fs::copy(cluster.path("agent-1/agent/state.redb"), cluster.path("copy.redb")).unwrap();
        let store = redb::Database::open(cluster.path("copy.redb")).unwrap();
        let store = store.begin_read().unwrap();
        let meta = store.open_table(TableDefinition::<&str, &str>::new("meta")).unwrap();
        let machine: Value = meta.get("machine").unwrap().unwrap().value().parse().unwrap();
        let outbox = store.open_table(TableDefinition::<u64, &str>::new("outbox")).unwrap();
        let reports = outbox.iter().unwrap().map(|row| row.unwrap().1.value().parse::<Value>().unwrap());
        let of_task = |report: Value| {
            report.get("ReportTask").map(|it| json!({"alloc": it["alloc"], "task": it["task"], "at": it["at"]}))
        };
        let unsent: Vec<_> =
            reports.filter_map(of_task).filter(|report| !log.iter().any(|it| tells_of(it, report))).collect();

        let (mut unseen, mut specs) = (Vec::new(), BTreeMap::new());
        for file in fs::read_dir(cluster.path(RUNS)).unwrap() {
            let run = file.unwrap().file_name().into_string().unwrap();
            let ((alloc, task), journal) = (alloc_and_task(&run), journal(cluster, &run));
            if let Some(exited) = entry(&journal, "exited") {
                unseen.push(json!({"alloc": alloc, "task": task, "at": exited["at"], "exit": exited["exit"]}));
            } else {
                let pid = &entry(&journal, "supervisor").unwrap()["pid"];
                specs.insert(run, fs::read_to_string(format!("/proc/{pid}/fd/0")).unwrap());
            }
        }
        assert!(unsent.len() > 1 && !unseen.is_empty() && !specs.is_empty(), "{unsent:?} {unseen:?} {specs:?}");
        let (node, folder) = (machine["node"].as_str().unwrap().to_owned(), cluster.path(AGENT).display().to_string());
        Self { node, folder, unsent, unseen, specs }
    }
}

/// Starts the run's task again from its old spec, and has its old journal name the new processes. Gives the task's ID.
fn revive(cluster: &Cluster, run: &str, spec: &str) -> u32 {
    let mut supervisor = cluster.drayman_command(&[drayman_agent::SUPERVISOR_COMMAND, run]);
    let (spec, new) = (cluster.write(&format!("{run}.spec"), spec), format!("{run}.journal"));
    supervisor.stdin(fs::File::open(spec).unwrap()).stdout(fs::File::create(cluster.path(&new)).unwrap());
    let mut supervisor = supervisor.stderr(Stdio::null()).spawn().unwrap();
    std::thread::spawn(move || supervisor.wait());
    let new = wait_for("the task to start", || {
        Some(values_in(&cluster.read(&new))).filter(|it| entry(it, "started").is_some())
    });
    let mut old = journal(cluster, run);
    for (line, kind) in old.iter_mut().zip(["supervisor", "first_process"]) {
        line[kind]
            .as_object_mut()
            .unwrap()
            .iter_mut()
            .for_each(|(key, value)| *value = entry(&new, kind).unwrap()[key].clone());
    }
    cluster.write(&format!("{RUNS}/{run}"), old.iter().map(|line| format!("{line}\n")).collect::<String>());
    entry(&new, "first_process").unwrap()["pid"].as_u64().unwrap() as u32
}

/// `last` is the last event of the set.
pub fn assert_it_goes_on(cluster: &mut Cluster, said: &Said, last: u64) {
    let here = cluster.path(AGENT).display().to_string();
    let tasks: Vec<_> =
        said.specs.iter().map(|(run, spec)| revive(cluster, run, &spec.replace(&said.folder, &here))).collect();
    cluster.configure_agent(AGENT, "");
    cluster.start(AGENT);
    cluster.await_health(AGENT, "active");

    let news = || answer(cluster, &format!("/v1/drayman/log?from={}", last + 1));
    for report in said.unsent.iter().chain(&said.unseen) {
        wait_until(&format!("the report {report}"), || news().iter().any(|event| tells_of(event, report)));
    }
    for run in said.specs.keys() {
        let (alloc, task) = alloc_and_task(run);
        // The session takes its environment from the spec.
        cluster.write("ask", r#"printf '"%s"' "$NOMAD_ALLOC_ID""#);
        let ask = format!("alloc exec -i=false --task {task} {alloc} /bin/sh {}", cluster.path("ask").display());
        assert_eq!(output(cluster, &ask), [alloc]);
        let is_change =
            |event: &&Value| event["alloc"] == alloc && event["task"] == task && event["type"] != "AllocExecRequested";
        assert_eq!(news().iter().find(is_change), None, "it was to be adopted as it is");
    }
    assert!(tasks.into_iter().all(is_alive));
    assert!(news().iter().filter_map(|event| event["node"].as_str()).all(|node| node == said.node));
    assert_eq!(cluster.metric(AGENT, "drayman_agent_refused_reports_total"), 0.0);
}
