//! Inputs within every limit on size, in which one large part meets very many others. Mutation seldom makes these.

use drayman_archive::{Format, Segment, Snapshot, export::ExportReader};
use drayman_events::codec;
use drayman_filter::Filter;
use drayman_fuzz::forge;
use drayman_jobspec::{Inputs, from_api, parse, with_defaults, with_every_key};
use drayman_state::{Scope, State};
use serde_json::{Value, json};

use crate::{
    caps::{Caps, capped},
    limits::{Outcome, config, coverage, hcl, numbered, refusal, said},
};

const CAPS: Caps = Caps { memory_mib: 128, cpu_seconds: 5 };

/// With no `words`, it is accepted.
#[track_caller]
fn case(what: &str, words: &str, attempt: impl FnOnce() -> Outcome + Send) {
    capped(what, || {
        CAPS.allow("it");
        let said = attempt().err().unwrap_or_default();
        assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{said:.1000}");
        assert!(said.lines().all(|line| line.len() < 8 * 1024), "a message repeats a long input: {said:.200}");
    });
}

fn long() -> String {
    "x".repeat(300_000)
}

/// `#` stands for each number.
fn many(count: usize, item: Value) -> Value {
    let all = numbered(count, &format!("{item},"));
    serde_json::from_str(&format!("[{}]", all.trim_end_matches(','))).unwrap()
}

fn task(name: &str) -> Value {
    json!({"Name": name, "Driver": "docker", "Config": {"image": "i"}})
}

/// A job of one group, with what `group` gives it.
fn job(mut group: Value) -> Value {
    for (key, usual) in [("Name", json!("g")), ("Tasks", json!([task("t")]))] {
        group.as_object_mut().unwrap().entry(key).or_insert(usual);
    }
    json!({"ID": "j", "TaskGroups": [group]})
}

fn submit(job: Value) -> Outcome {
    said(from_api(&job))
}

#[test]
fn in_hcl_and_configuration() {
    case("a long variable, and references that miss it", "no variable", || {
        hcl(&format!("variable {:?} {{ default = 1 }}; a = [{}]", long(), numbered(200, "var.missing_variable#,")))
    });
    case("many variables of long names, and references that miss them", "64 MiB", || {
        let [declared, used] = ["a", "b"].map(|letter| letter.repeat(76));
        let (variables, uses) = (format!("{declared}# = 1; "), format!("var.{used}#,"));
        hcl(&format!("variables {{; {}}}; a = [{}]", numbered(1000, &variables), numbered(300, &uses)))
    });
    case("a long name of a volume, and its keys", "not a valid name", || {
        config(&format!("client {{ host_volume {:?} {{ {} }} }}", long(), numbered(20_000, "k#=1 ")))
    });
    case("a long key that is not text", "must be text", || config(&format!("client {{ meta {{ {} = [] }} }}", long())));
}

#[test]
fn in_names_of_jobs() {
    let services = many(
        250,
        json!({"Checks": many(8, json!({"Type": "tcp", "Interval": "1s", "Timeout": "1s"})), "PortLabel": "80"}),
    );
    case("a long name of a job, and services named after it", "at most 256", || {
        let mut job = job(json!({"Services": services}));
        job["Name"] = long().into();
        submit(job)
    });
    case("a long name of a group, and services named after it", "the limit is 128", || {
        submit(job(json!({"Name": long(), "Services": services})))
    });
    case("a long name of a task, and ports named after it", "the limit is 128", || {
        let mut task = task(&long());
        task["Resources"] = json!({"Networks": [{"DynamicPorts": many(2000, json!({"Label": "p#"}))}]});
        submit(job(json!({"Tasks": [task]})))
    });
    case("many tasks, and checks that miss them", "is not a valid", || {
        let services = many(
            250,
            json!({"Checks": [{"Type": "script", "TaskName": "no-task-has-this-name-#", "Command": "c", "Interval": "1s", "Timeout": "1s"}]}),
        );
        submit(job(json!({"Tasks": many(500, task("one-of-very-many-tasks-#")), "Services": services})))
    });
}

#[test]
fn in_parts_of_jobs() {
    case("many resolvers, and tasks that inherit them", "the limit is 786432", || {
        let networks = json!([{"DNS": {"Searches": many(20_000, json!("s#"))}}]);
        submit(job(json!({"Networks": networks, "Tasks": many(1000, task("t#"))})))
    });
    case("many ports, and references that miss them", "", || {
        let mut task = task("t");
        task["Env"] = json!({"A": numbered(10_000, "${NOMAD_PORT_missing#}")});
        submit(job(json!({"Networks": [{"DynamicPorts": many(2000, json!({"Label": "present#"}))}], "Tasks": [task]})))
    });
    case("many ports, and labels that miss them", "names no port", || {
        let mut task = task("t");
        task["Config"]["ports"] = many(20_000, json!("missing#"));
        submit(job(json!({"Networks": [{"DynamicPorts": many(500, json!({"Label": "present#"}))}], "Tasks": [task]})))
    });
}

/// That route takes a job that cannot run.
#[test]
fn in_the_defaults_of_a_parsed_job() {
    let canonical = |file: String| {
        let parsed = parse("job", file.replace("; ", "\n").as_bytes(), &Inputs::default());
        said(parsed.map(|parsed| with_every_key(with_defaults(parsed.api))))
    };
    let each = |kind: &str, content: &str| format!("dynamic {kind:?} {{; for_each = range(600); {content}; }}");
    let (groups, tasks) = (each("group", "labels = [1]; content {}"), each("task", "labels = [1]; content {}"));
    let (long, services, checks) = (long(), each("service", "content {}"), each("check", "content {}"));
    for (what, body) in [
        ("a name", format!("name = {long:?}; group \"g\" {{; {services}; }}")),
        ("an update", format!("update {{ health_check = {long:?} }}; {groups}")),
        ("a restart", format!("group \"g\" {{; restart {{ mode = {long:?} }}; {tasks}; }}")),
        ("an on_update", format!("group \"g\" {{; service {{; on_update = {long:?}; {checks}; }}; }}")),
    ] {
        case(what, "", || canonical(format!("job \"j\" {{; {body}; }}")));
    }
    case("very many empty blocks", "16384 blocks", || {
        let tasks = each("task", "labels = [1]; content {}").replace("600", "100");
        canonical(format!("job \"j\" {{; {}; }}", each("group", &format!("labels = [1]; content {{; {tasks}; }}"))))
    });
}

#[test]
fn in_filters() {
    let row = json!({"Tags": many(100, json!("t#")), "Text": long(), "Wide": many(50_000, json!(0))});
    for test in ["Text not matches `x{40}y`", "Text not contains xxy", "Wide not contains 1"] {
        case(test, "100000 steps", || {
            let filter: Filter = format!("all Tags as a {{ all Tags as b {{ {test} }} }}").parse()?;
            filter.admits(&row).map(drop)
        });
    }
}

#[test]
fn in_compressed_formats() {
    let chunks = |content: &[u8], count| vec![(content.len(), forge::compressed(content)); count];
    case("a segment of empty records", "malformed", || {
        refusal(Segment::decode(&forge::object(Format::Segment, &coverage(1), &chunks(&vec![0; 1 << 20], 32))))
    });

    let mut state = State::new(Scope::Everything);
    let mut log = drayman_state::fixtures::MemoryLog::default();
    log.register(drayman_events::Job {
        name: long(),
        ..drayman_state::fixtures::job("job", drayman_events::job::JobKind::Batch, 1)
    });
    log.entries.iter().for_each(|entry| state.apply(entry));
    let entity = serde_json::to_vec(&state.entities().nth(1)).unwrap();
    case("a snapshot that repeats an entity", "", || {
        let object = forge::object(Format::Snapshot, &coverage(0), &chunks(&entity, 600));
        refusal(Snapshot::decode(&object, Scope::Everything))
    });
    case("an export that repeats an entity", "ends too soon", || {
        let block = |kind, content: &[u8]| (kind, content.len(), forge::compressed(content));
        let mut blocks = vec![block(forge::ENTITIES, &forge::sized(&entity)); 600];
        blocks.insert(0, block(forge::BASE, &codec::encode(&coverage(0).after)));
        refusal(ExportReader::open(&forge::export(&blocks)[..]))
    });
}
