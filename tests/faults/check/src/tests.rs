//! A small history that passes, and for each check a change to it that must not.

use std::{collections::BTreeSet, fs, time::Duration};

use serde_json::{Value, json};

use crate::{
    Breach::{self, *},
    Event, Evidence, Head, View,
    journal::{Entry, Mark, Outcome, Write},
    picture::Picture,
    tasks::{Process, Tasks},
};

const NODE: &str = "node-1";
const HOST: &str = "agent-1";

#[derive(Clone)]
struct History {
    journal: Vec<Entry>,
    events: Vec<Value>,
    tasks: Tasks,
    lull: (u64, u64),
    earlier_head: Option<Head>,
}

fn mark(number: u32) -> String {
    Mark(number).to_string()
}

fn registered(job: &str, kind: &str, number: u32) -> Value {
    let spec = json!({"kind": kind, "groups": [{"count": 1}], "meta": {"mark": mark(number)}});
    json!({"type": "JobRegistered", "job": job, "spec": spec})
}

fn of_alloc(kind: &str, alloc: &str, job: &str) -> Value {
    json!({"type": kind, "alloc": alloc, "job": job, "node": NODE, "ending": "stopped"})
}

fn of_node(kind: &str, number: u32) -> Value {
    json!({"type": kind, "node": NODE, "reason": mark(number)})
}

fn set(key: &str, number: u32) -> Value {
    json!({"type": "NodeMetaSet", "node": NODE, "key": key, "value": mark(number)})
}

fn stop(job: &str, eval: &str) -> [Value; 2] {
    let evaluation = json!({"type": "EvalRequested", "job": job, "trigger": "job_stopped", "eval": eval});
    [json!({"type": "JobStopped", "job": job}), evaluation]
}

fn meta(set: &[&str], unset: &[&str]) -> Write {
    let owned = |keys: &[&str]| keys.iter().map(|key| (*key).to_owned()).collect();
    Write::Meta { node: NODE.into(), set: owned(set), unset: owned(unset) }
}

fn process(pid: u32, alloc: &str) -> Process {
    Process { pid, host: HOST.into(), job: "web".into(), alloc: alloc.into(), mark: Some(Mark(1)) }
}

impl History {
    /// `web` runs as `w1`, `old` has been stopped, and the node has had metadata and a drain. The next mark is 8.
    fn sound() -> Self {
        let tasks = Tasks { running: vec![process(7, "w1")], starts: vec!["w1".into(), "o1".into()], overlaps: vec![] };
        let mut history = Self { journal: vec![], events: vec![], tasks, lull: (9, 9), earlier_head: None };
        history.record([json!({"type": "NodeRegistered", "node": NODE, "profile": {"name": HOST}})]);
        history.acknowledge(Write::Submit { job: "web".into() }, [registered("web", "service", 1)]);
        history.acknowledge(Write::Submit { job: "old".into() }, [registered("old", "service", 2)]);
        history.record([of_alloc("AllocPlaced", "w1", "web"), of_alloc("AllocPlaced", "o1", "old")]);
        history.acknowledge(Write::Stop { job: "old".into() }, stop("old", "e1"));
        history.record([of_alloc("AllocStopRequested", "o1", "old"), of_alloc("AllocEnded", "o1", "old")]);
        history.acknowledge(meta(&["a", "b"], &[]), [set("a", 4), set("b", 4)]);
        let unset = json!({"type": "NodeMetaUnset", "node": NODE, "key": "b"});
        history.acknowledge(meta(&["a"], &["b"]), [set("a", 5), unset]);
        history.acknowledge(Write::Drain { node: NODE.into() }, [of_node("NodeDrainStarted", 6)]);
        history.acknowledge(Write::Reopen { node: NODE.into() }, [of_node("NodeDrainCanceled", 7)]);
        history
    }

    /// The events of one command.
    fn record(&mut self, events: impl IntoIterator<Item = Value>) {
        let request = format!("sender/{}", self.events.len());
        for mut event in events {
            (event["index"], event["cause"]) = (json!(self.events.len() + 1), json!({"request": request}));
            (event["time"], event["actor"]) = (json!("noon"), json!("operator:anonymous"));
            self.events.push(event);
        }
    }

    /// A write that begins after every earlier one has ended.
    fn tell(&mut self, write: Write, outcome: Outcome) {
        let number = self.journal.len() as u32 + 1;
        let began = Duration::from_secs(2 * u64::from(number));
        self.journal.push(Entry { mark: Mark(number), write, outcome, began, ended: began + Duration::from_secs(1) });
    }

    fn acknowledge(&mut self, write: Write, events: impl IntoIterator<Item = Value>) {
        self.record(events);
        let eval = self.events.last().and_then(|event| event["eval"].as_str()).map(str::to_owned);
        self.tell(write, Outcome::Acknowledged { index: self.events.len() as u64, eval });
    }

    /// One record for each event, with its JSON for entries. `alter` sees each before it is sealed.
    fn records(&self, alter: impl Fn(u64, &mut Vec<u8>)) -> Vec<Vec<u8>> {
        let mut previous = [0; 32];
        let seal = |(event, serial): (&Value, u64)| {
            let numbers = [1, serial, serial].map(u64::to_be_bytes);
            let entries = event.to_string();
            let mut record =
                [b"DRYM\0\x01", &[7; 32][..], numbers.as_flattened(), &previous, entries.as_bytes()].concat();
            alter(serial, &mut record);
            previous = *blake3::hash(&record).as_bytes();
            [&record[..], &previous].concat()
        };
        self.events.iter().zip(1..).map(seal).collect()
    }

    fn parsed(&self) -> Vec<Event> {
        self.events.iter().map(|event| Event::parse(&event.to_string()).unwrap()).collect()
    }

    fn judge(&self, export: &[u8], views: &[View]) -> (BTreeSet<Breach>, Option<Head>) {
        let Self { journal, tasks, lull, earlier_head, .. } = self;
        let (events, hosts) = (&self.parsed(), &[HOST.to_owned()]);
        let evidence =
            Evidence { journal, events, export, earlier_head: *earlier_head, hosts, tasks, views, lull: *lull };
        let (findings, head) = crate::check(evidence);
        (findings.iter().map(|finding| finding.breach).collect(), head)
    }

    fn export(&self) -> Vec<u8> {
        export(&self.records(|_, _| {}))
    }
}

fn export(records: &[Vec<u8>]) -> Vec<u8> {
    let length = |bytes: &[u8]| (bytes.len() as u32).to_be_bytes();
    let items: Vec<u8> = records.iter().flat_map(|record| [&length(record)[..], record].concat()).collect();
    let mut file = b"DRYX\0\x01".to_vec();
    let mut hash = blake3::hash(&file);
    for (kind, content) in [(1, &b"base"[..]), (4, &items), (5, b"end")] {
        let body = zstd::bulk::compress(content, 1).unwrap();
        let block = [&[kind][..], &length(&body), &length(content), &body].concat();
        hash = blake3::hash(&[hash.as_bytes(), &block[..]].concat());
        file.extend([&block[..], hash.as_bytes()].concat());
    }
    file
}

#[track_caller]
fn assert_finds<const N: usize>(breaches: [Breach; N], change: impl FnOnce(&mut History)) {
    let mut history = History::sound();
    change(&mut history);
    assert_eq!(history.judge(&history.export(), &[]).0, BTreeSet::from(breaches));
}

fn unknown() -> Outcome {
    Outcome::Unknown("timed out".into())
}

#[test]
fn a_sound_history_passes_whether_or_not_an_unanswered_write_took_effect() {
    assert_finds([], |_| {});
    assert_finds([], |history| {
        history.tell(meta(&["c"], &[]), unknown());
        history.tell(meta(&["c"], &[]), unknown());
        history.tell(Write::Stop { job: "old".into() }, unknown());
        history.acknowledge(meta(&["c"], &[]), [set("c", 11)]);
        history.record([set("c", 9)]);
        history.record(stop("old", "e2"));
    });
}

#[test]
fn an_acknowledged_write_that_is_not_in_the_log_is_lost() {
    let (job, node) = (|| "web".to_owned(), || NODE.to_owned());
    for write in [Write::Submit { job: job() }, Write::Stop { job: job() }, Write::Drain { node: node() }] {
        assert_finds([Lost], |history| history.acknowledge(write, []));
    }
    assert_finds([Lost], |history| history.acknowledge(meta(&["c"], &[]), []));
    assert_finds([Lost], |history| history.acknowledge(meta(&["c"], &["a"]), [set("c", 8)]));
    assert_finds([Lost], |history| {
        history.tell(Write::Stop { job: "old".into() }, Outcome::Acknowledged { index: 1, eval: Some("e2".into()) });
    });
    assert_finds([Lost], |history| {
        history.tell(Write::Reopen { node: node() }, Outcome::Acknowledged { index: 99, eval: None });
    });
    assert_finds([Lost], |history| {
        history.record([json!({"type": "NodeDrainCompleted", "node": NODE})]);
        history.acknowledge(Write::Reopen { node: node() }, []);
        history.record([json!({"type": "NodeEligibilityChanged", "node": NODE, "eligible": true})]);
    });
}

#[test]
fn a_write_that_was_refused_or_never_sent_or_never_made_must_not_appear() {
    for outcome in [Outcome::Refused("no".into()), Outcome::Unsent] {
        assert_finds([Uninvited], |history| {
            history.tell(meta(&["c"], &[]), outcome.clone());
            history.record([set("c", 8)]);
        });
        assert_finds([Uninvited], |history| {
            history.tell(Write::Stop { job: "old".into() }, outcome.clone());
            history.record(stop("old", "e2"));
        });
    }
    assert_finds([Uninvited], |history| history.record([set("c", 99)]));
}

#[test]
fn a_write_must_appear_whole_and_as_it_was_asked() {
    assert_finds([Garbled], |history| history.acknowledge(meta(&["c", "d"], &[]), [set("c", 8)]));
    assert_finds([Garbled], |history| history.acknowledge(meta(&["c"], &[]), [set("d", 8)]));
}

#[test]
fn a_write_a_request_or_a_report_that_takes_effect_again_is_found() {
    assert_finds([AppliedTwice], |history| history.record([set("b", 4)]));
    assert_finds([AppliedTwice], |history| history.record(stop("old", "e1")));
    assert_finds([AppliedTwice], |history| history.record([of_alloc("AllocEnded", "o1", "old")]));
    assert_finds([AppliedTwice], |history| {
        history.record([json!({"type": "TaskStarted"})]);
        history.events.last_mut().unwrap()["cause"] = history.events[0]["cause"].clone();
    });
    assert_finds([AppliedTwice], |history| {
        history.record([json!({"type": "TaskStarted"}), json!({"type": "TaskStarted"})]);
        history.events.last_mut().unwrap()["time"] = json!("later");
    });
    assert_finds([Uninvited], |history| {
        history.tell(Write::Stop { job: "old".into() }, unknown());
        ["e2", "e3"].into_iter().for_each(|eval| history.record(stop("old", eval)));
    });
}

#[test]
fn a_write_stands_before_its_answer_and_after_those_that_were_answered_before_it_began() {
    assert_finds([Reordered], |history| {
        history.acknowledge(meta(&["c"], &[]), [set("d", 9), set("c", 8)]);
        history.acknowledge(meta(&["d"], &[]), []);
    });
    assert_finds([Reordered], |history| {
        history.acknowledge(meta(&["c"], &[]), []);
        history.record([set("c", 8)]);
    });
}

#[test]
fn a_log_that_is_damaged_forked_or_misread_is_broken() {
    let history = History::sound();
    let altered = |at: usize, byte: u8| {
        export(&history.records(|serial, record| record[at] = if serial == 3 { byte } else { record[at] }))
    };
    let (intact, records) = (history.export(), history.records(|_, _| {}));
    let mut flipped = intact.clone();
    flipped[16] ^= 1;
    let mut unsealed = records.clone();
    unsealed[2][95] ^= 1;
    let mut other_marks = history.clone();
    other_marks.events[1]["spec"]["meta"]["mark"] = json!(mark(99));
    let exports = [
        flipped,
        intact[..intact.len() - 1].to_vec(),
        export(&unsealed),
        export(&records[1..]),
        export(&[&records[..2], &records[3..]].concat()),
        // The incarnation, the epoch, the first index and the hash of the record before.
        altered(30, 8),
        altered(45, 0),
        altered(61, 1),
        altered(62, !records[2][62]),
        other_marks.export(),
    ];
    for (number, export) in exports.iter().enumerate() {
        assert_eq!(history.judge(export, &[]), ([BrokenLog].into(), None), "export {number}");
    }

    let head = history.judge(&intact, &[]).1;
    assert_finds([], |history| history.earlier_head = head);
    assert_finds([BrokenLog], |history| (history.earlier_head, history.events[0]["time"]) = (head, json!("dawn")));
    assert_finds([BrokenLog], |history| {
        history.record([json!({"type": "TaskStarted"})]);
        history.events.last_mut().unwrap()["index"] = json!(99);
    });
}

#[test]
fn a_process_that_the_log_does_not_want_is_orphaned() {
    assert_finds([Orphaned], |history| history.tasks.running.push(process(8, "unheard of")));
    assert_finds([Orphaned], |history| history.tasks.running.push(Process { job: "old".into(), ..process(8, "o1") }));
    assert_finds([Orphaned], |history| history.tasks.running[0].host = "agent-2".into());
    assert_finds([Orphaned], |history| history.tasks.running[0].mark = Some(Mark(2)));
    for kind in ["AllocEnded", "AllocLost", "AllocStopRequested", "AllocEvicted", "AllocCollected"] {
        assert_finds([Orphaned], |history| history.record([of_alloc(kind, "w1", "web")]));
    }
    assert_finds([Orphaned], |history| {
        history.record([of_alloc("AllocPlaced", "w2", "web")]);
        history.events.last_mut().unwrap()["slot"] = json!(1);
        history.tasks.running.push(process(8, "w2"));
    });
}

#[test]
fn two_processes_for_one_replica_are_doubled() {
    assert_finds([Doubled], |history| history.tasks.running.push(process(8, "w1")));
    assert_finds([Doubled], |history| {
        history.record([of_alloc("AllocPlaced", "w2", "web")]);
        history.tasks.running.push(process(8, "w2"));
    });
}

#[test]
fn an_allocation_runs_once_at_a_time_and_no_more_often_than_it_reports() {
    assert_finds([RanTwice], |history| history.tasks.overlaps.push("w1".into()));
    assert_finds([RanTwice], |history| history.tasks.starts.push("o1".into()));
    assert_finds([], |history| {
        history.tasks.starts.push("o1".into());
        history.record([of_alloc("TaskRestarting", "o1", "old")]);
    });
}

#[test]
fn work_that_the_log_wants_and_nothing_runs_is_missing() {
    assert_finds([Missing], |history| history.tasks.running.clear());
    assert_finds([Missing], |history| history.record([of_alloc("AllocPlaced", "o2", "old")]));
    for kind in ["service", "system", "batch"] {
        let submit = Write::Submit { job: "new".into() };
        assert_finds([Missing], |history| history.acknowledge(submit, [registered("new", kind, 8)]));
    }
}

#[test]
fn a_node_that_is_not_open_for_work_and_a_log_that_grows_have_not_settled() {
    for kind in ["NodeDown", "NodeDrainStarted", "NodeDrainAbandoned", "NodePressureStarted"] {
        assert_finds([NodeOut], |history| history.record([json!({"type": kind, "node": NODE})]));
    }
    assert_finds([Restless], |history| history.lull.1 += 1);
}

#[test]
fn a_gateway_must_show_what_the_log_leads_to() {
    let history = History::sound();
    let right = View {
        gateway: "gateway-1".into(),
        jobs: [("web".into(), 2), ("old".into(), 6)].into(),
        running: ["w1".into()].into(),
        meta: [(NODE.into(), [("a".into(), mark(5))].into())].into(),
    };
    assert_eq!(View::of("gateway-1", &Picture::after(&history.parsed())), right);
    let stale = View { meta: [(NODE.into(), [("a".into(), mark(4))].into())].into(), ..right.clone() };
    assert_eq!(history.judge(&history.export(), &[right, stale]).0, [WrongView].into());
}

#[test]
fn tasks_are_read_from_proc_and_from_their_own_notes() {
    let folder = tempfile::tempdir().unwrap();
    let environment = format!("NOMAD_ALLOC_ID=w1\0NOMAD_JOB_ID=web\0FAULT_HOST={HOST}\0FAULT_MARK={}\0", mark(1));
    for (pid, name, environment) in [(7, "sleep\n", &*environment), (8, "drayman\n", &environment), (9, "sleep\n", "")]
    {
        let process = folder.path().join(pid.to_string());
        fs::create_dir(&process).unwrap();
        fs::write(process.join("comm"), name).and_then(|()| fs::write(process.join("environ"), environment)).unwrap();
    }
    let script = crate::tasks::script(folder.path(), 0);
    let run = || std::process::Command::new("sh").args(["-c", &script]).env("NOMAD_ALLOC_ID", "w1").status().unwrap();
    assert!(run().success());
    let earlier = fs::File::open(folder.path().join("w1")).unwrap();
    earlier.lock().unwrap();
    assert!(run().success());

    let Tasks { running, starts, overlaps } = Tasks::observe(folder.path(), folder.path()).unwrap();
    assert_eq!((running, starts.len(), overlaps), (vec![process(7, "w1")], 2, vec!["w1".to_owned()]));
}

/// Only a registry's packages have a source, and those cannot depend on this workspace.
#[test]
fn the_checker_depends_on_nothing_of_this_workspace() {
    let packages: Vec<_> = include_str!("../../../../Cargo.lock").split("[[package]]\n").collect();
    let named = |name: &str| {
        let opening = format!("name = \"{name}\"\n");
        packages.iter().filter(move |package| package.starts_with(&opening))
    };
    let own = named(env!("CARGO_PKG_NAME")).next().unwrap().split_once("dependencies = [").unwrap().1;
    let dependencies: Vec<_> =
        own.lines().filter_map(|line| line.strip_prefix(" \"")?.split([' ', '"']).next()).collect();
    assert!(dependencies.contains(&"blake3"), "{dependencies:?}");
    for name in dependencies {
        assert!(named(name).all(|package| package.contains("\nsource = \"registry+")), "it depends on {name}");
    }
}
