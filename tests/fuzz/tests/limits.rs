//! The stated limits that live in the parsers: each is reached, passed by one, and passed by far.

use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use drayman_archive::{Coverage, Format, Segment, Snapshot, export::ExportReader};
use drayman_events::{
    Actor, Cause, Epoch, Index, Logged, Origin, Schedule, Sender, Timestamp, codec,
    event::NodeMetaSet,
    record::{Entry, Position, Reading, RecordWriter},
};
use drayman_filter::Filter;
use drayman_fuzz::forge;
use drayman_hcl::{Diagnostics, Inputs, Report, Source, read_hcl2};
use drayman_state::{Scope, State};
use drayman_template::{Compiled, STACK_BYTES, World, parse_env};
use serde_json::json;

use crate::caps::{Caps, capped};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
const CAPS: Caps = Caps { memory_mib: 256, cpu_seconds: 15 };

pub type Outcome = Result<(), String>;

/// `attempt` must succeed with `most`, and fail with `words` for the least that is more, and for `far`.
#[track_caller]
fn limit(what: &str, [most, far]: [usize; 2], words: &str, attempt: impl Fn(usize) -> Outcome + Sync) {
    capped(what, || {
        for size in [most, most + 1, far] {
            CAPS.allow(&size.to_string());
            match attempt(size) {
                Ok(()) => assert_eq!(size, most, "it was accepted"),
                Err(why) => assert!(size > most && why.contains(words) && why.len() < 100 * KIB, "{why:.1000}"),
            }
        }
    });
}

pub fn said<T>(outcome: Result<T, Diagnostics>) -> Outcome {
    outcome.map(drop).map_err(|errors| errors.messages().join("\n"))
}

/// In this and the next two, `; ` ends a line.
pub fn hcl(file: &str) -> Outcome {
    let source = Source::decode("file", file.replace("; ", "\n").as_bytes()).map_err(|errors| errors.to_string())?;
    let mut report = Report::new(Some(&source));
    let tree = read_hcl2(&source, &Inputs::default(), &mut report);
    said(report.finish_with(tree))
}

pub fn job(file: &str) -> Outcome {
    said(drayman_jobspec::load("job", file.replace("; ", "\n").as_bytes()))
}

pub fn config(file: &str) -> Outcome {
    said(drayman_config::load(&[("file".to_owned(), file.replace("; ", "\n").into())]))
}

/// A job with more in its own block, its group's and its task's.
pub fn job_with([in_job, in_group, in_task]: [&str; 3]) -> String {
    let task = format!("task \"t\" {{; driver = \"docker\"; config {{ image = \"i\" }}; {in_task}; }}");
    format!("job \"j\" {{; {in_job}; group \"g\" {{; {in_group}; {task}; }}; }}")
}

fn x(bytes: usize) -> String {
    "x".repeat(bytes)
}

/// `#` stands for each number.
pub fn numbered(count: usize, text: &str) -> String {
    (0..count).map(|number| text.replace('#', &number.to_string())).collect()
}

fn nested(levels: usize, open: &str, core: &str, close: &str) -> String {
    [&open.repeat(levels), core, &close.repeat(levels)].concat()
}

#[test]
fn of_files() {
    let comment = |bytes| format!("#{}", x(bytes - 1));
    limit("HCL", [MIB, 64 * MIB], "the limit is 1048576", |bytes| hcl(&comment(bytes)));
    limit("variables", [MIB, 64 * MIB], "the limit is 1048576", |bytes| {
        said(Inputs::default().set_from_file("file", comment(bytes).as_bytes()))
    });
    limit("configuration", [MIB, 64 * MIB], "the limit is 1048576", |bytes| config(&comment(bytes)));
    limit("a policy", [64 * KIB, MIB], "the limit is 65536", |bytes| {
        said(drayman_acl::parse("policy", format!("node {{ policy = \"read\" }}{}", comment(bytes - 24)).as_bytes()))
    });

    limit("blocks", [64, 100_000], "64 levels", |levels| hcl(&nested(levels, "a {; ", "", "}; ")));
    limit("lists", [64, 100_000], "64 levels", |levels| hcl(&format!("a = {}", nested(levels, "[", "1", "]"))));
    limit("configuration in HCL", [64, 100_000], "64 levels", |levels| config(&nested(levels, "consul {", "", "}")));
    limit("configuration in JSON", [64, 50_000], "64 levels", |levels| {
        config(&nested(levels, "{\"consul\":", "1", "}"))
    });
}

#[test]
fn of_expressions() {
    let value = |expression: String| hcl(&format!("a = {expression}"));
    limit("operators", [128, 100_000], "128 operators", |count| value(format!("0{}", "+1".repeat(count))));
    limit("splats", [8, 10_000], "8 splats", |count| value(format!("[1]{}", "[*]".repeat(count))));
    limit("range", [1024, 1 << 50], "1024 numbers", |count| value(format!("range({count})")));
    limit("one value", [8 * MIB - 32, 24 * MIB], "8 MiB", |bytes| {
        hcl(&format!("locals {{ a = format(\"%{bytes}s\", \"\") }}"))
    });
    // Each is counted twice: before it is made, and as a result.
    limit("all that a file makes", [31, 1000], "64 MiB", |count| {
        hcl(&format!("locals {{; {}}}", numbered(count, "a# = format(\"%1048576s\", \"\"); ")))
    });
    limit("errors shown", [200, 20_000], "more are not shown", |count| {
        value(format!("[{}]", "1/0,".repeat(count))).or_else(|errors| match errors.lines().count() {
            200 => Ok(()),
            _ => Err(errors),
        })
    });
}

/// The work at these limits is too slow for an unoptimized build, so each call has a fault that is found after them.
#[test]
fn of_costly_functions() {
    limit("bcrypt", [14, 1 << 40], "a cost of 14", |cost| {
        let refusal = hcl(&format!("a = bcrypt(\"{}\", {cost})", x(73))).unwrap_err();
        if refusal.contains("72 bytes") { Ok(()) } else { Err(refusal) }
    });
    limit("rsadecrypt", [8192, 400_000], "8192 bits", |bits| {
        let der = |tag, content: &[u8]| match content.len() {
            short @ ..128 => [&[tag, short as u8], content].concat(),
            long => [&[tag, 0x82][..], &(long as u16).to_be_bytes(), content].concat(),
        };
        let modulus = [vec![((1_u16 << (bits % 8)) - 1) as u8], vec![0xff; bits / 8]].concat();
        let key = der(0x30, &[&[0][..], &modulus, &[3], &[3]].map(|number| der(2, number)).concat());
        let key = format!(
            "-----BEGIN RSA PRIVATE KEY-----\\n{}\\n-----END RSA PRIVATE KEY-----",
            BASE64_STANDARD.encode(key)
        );
        let refusal = hcl(&format!("a = rsadecrypt(\"AQ==\", \"{key}\")")).unwrap_err();
        if refusal.contains("not encrypted for this key") { Ok(()) } else { Err(refusal) }
    });
}

#[test]
fn of_jobs() {
    let plain = job_with(["", "network {; port \"p\" {}; }", ""]);
    for name in ["\"j\"", "\"g\"", "\"t\"", "\"p\""] {
        limit(
            name,
            [128, 300 * KIB],
            "the limit is 128",
            |bytes| job(&plain.replace(name, &format!("{:?}", x(bytes)))),
        );
    }
    let in_job = |text: String| job(&job_with([&text, "", ""]));
    let in_group = |text: String| job(&job_with(["", &text, ""]));
    limit("count", [100_000, 1 << 40], "to 100000", |count| in_group(format!("count = {count}")));
    limit("spreads", [8, 1000], "the limit is 8", |count| {
        in_job(numbered(count, "spread { attribute = \"${meta.a#}\" }; "))
    });
    limit("cron expressions", [100, 1000], "the limit is 100", |count| {
        in_job(format!("type = \"batch\"; periodic {{ crons = [{}] }}", "\"@daily\",".repeat(count)))
    });
    limit("one cron expression", [512, MIB], "at most 512", |bytes| {
        Schedule::check_cron(&format!("{}@daily", " ".repeat(bytes - 6))).map_err(|why| why.to_string())
    });
    limit("services", [256, 2000], "the limit is 256", |count| in_group("service {}; ".repeat(count)));

    let stored = |job: &str| serde_json::to_vec(&drayman_jobspec::load("job", job.as_bytes()).unwrap().1.job);
    let source = job_with(["", "", ""]).replace("; ", "\n") + "\n#";
    let least = source.len() + stored(&source).unwrap().len();
    limit("a job with its source", [768 * KIB, MIB], "the limit is 786432", |bytes| {
        job(&(source.clone() + &x(bytes - least)))
    });
}

#[test]
fn of_the_parts_of_jobs() {
    let task = json!({"Name": "t", "Driver": "docker", "Config": {"image": "i"}});
    let with = |more: &str, value: serde_json::Value| {
        let job = json!({"ID": "j", "TaskGroups": [{"Name": "g", "Tasks": [task], more: value}]});
        said(drayman_jobspec::from_api(&job))
    };
    limit("ports", [4096, 12_000], "the limit is 4096", |count| {
        let ports: Vec<_> = (0..count).map(|number| json!({"Label": format!("p{number}")})).collect();
        with("Networks", json!([{"DynamicPorts": ports}]))
    });
    limit("blocks", [16_384, 100_000], "16384 blocks", |count| with("Networks", json!(vec![json!({}); count - 4])));
}

#[test]
fn of_filters() {
    let apply = |text: &str, row| text.parse::<Filter>()?.admits(&row).map(drop);
    let row = || json!({"ID": "a"});
    limit("bytes", [4096, MIB], "the limit is 4096", |bytes| apply(&format!("ID == {}", x(bytes - 6)), row()));
    limit("levels", [32, 2000], "32 levels", |levels| apply(&nested(levels - 1, "(", "ID == a", ")"), row()));
    // The filter and each turn of its loop are a choice of one list of one test.
    limit("steps", [(100_000 - 3) / 3, 1_000_000], "100000 steps", |items| {
        apply("all Tags as tag { tag is nil }", json!({"Tags": vec![(); items]}))
    });
}

#[test]
fn of_templates() {
    let compile = |text: &str| Compiled::new(text, ("{{", "}}")).map_err(|problems| problems[0].to_string());
    let render = |text: String| {
        let template = compile(&text)?;
        let renderer =
            thread::Builder::new().stack_size(STACK_BYTES).spawn(move || template.render(&World::default(), false));
        match renderer.unwrap().join().unwrap().0 {
            drayman_template::Outcome::Failed(problem) => Err(problem.to_string()),
            _ => Ok(()),
        }
    };
    limit("its text", [4 * MIB, 32 * MIB], "4 MiB", |bytes| compile(&x(bytes)).map(drop));
    limit("its result", [4 * MIB, 1 << 40], "4 MiB", |bytes| {
        render(format!("{{{{ repeat {MIB} `x` }}}}{{{{ repeat {} `x` }}}}", bytes - MIB))
    });
    limit("its actions", [64 * KIB, 3 * MIB], "64 KiB", |bytes| {
        let around = compile("{{ .x }}")?.code_bytes - 1;
        compile(&format!("{{{{ .{} }}}}", x(bytes - around))).map(drop)
    });
    limit("branches", [1024, 5000], "over 1024 of `else if`", |count| {
        compile(&format!("{{{{if 1}}}}{}{{{{end}}}}", "{{else if 1}}".repeat(count))).map(drop)
    });
    limit("what it asks for", [1024, 500_000], "over 1024 services", |count| {
        render(format!("{{{{ range {count} }}}}{{{{ service (print `a` .) }}}}{{{{ end }}}}"))
    });
    limit("a name", [1024, MIB], "1024 bytes", |bytes| render(format!("{{{{ file (repeat {bytes} `x`) }}}}")));
    limit("a pattern", [16 * KIB, MIB], "16 KiB", |bytes| {
        render(format!("{{{{ regexMatch `(?x){}` `` }}}}", " ".repeat(bytes - 4)))
    });
    limit("its groups", [64, 1000], "64 groups", |count| {
        render(format!("{{{{ regexMatch `{}` `` }}}}", "(a)".repeat(count)))
    });
    limit("variables", [16_384, 500_000], "16384 variables", |count| refusal(parse_env(&"A=1\n".repeat(count))));
}

fn logged(value_bytes: usize) -> Logged {
    let event = NodeMetaSet { node: 1.into(), key: "key".to_owned(), value: x(value_bytes) }.into();
    Logged {
        index: Index(1),
        time: Timestamp::default(),
        actor: Actor::Injection,
        cause: Cause::Event(Index(1)),
        event,
    }
}

pub fn coverage(serial: u64) -> Coverage {
    let (after, time) = (Position::start(1.into()), Timestamp::default());
    Coverage { after, end: Position { serial, ..after }, first_time: time, last_time: time }
}

pub fn refusal<T>(outcome: Result<T, impl ToString>) -> Outcome {
    outcome.map(drop).map_err(|why| why.to_string())
}

#[test]
fn of_stored_formats() {
    let start = Position::start(1.into());
    let entry = |value_bytes| {
        let (origin, events) = (Origin { sender: Sender::Session(1.into()), number: 1 }, [logged(value_bytes)].into());
        Entry { time: Timestamp::default(), actor: Actor::Injection, origin, refused: None, events }
    };
    let around = entry(MIB).encode().len() - MIB;
    limit("an entry", [896 * KIB, 32 * MIB], "the limit is 917504", |bytes| {
        let (mut record, entry) = (RecordWriter::new(start, Epoch(1)), entry(bytes - around));
        refusal(record.push(&entry))?;
        assert!(matches!(start.read(&record.seal().0), Ok(Reading::Next(read)) if read.entries == [entry]));
        Ok(())
    });

    // Only the length is that large, where it is beyond the limit.
    let cluster = serde_json::to_vec(&State::new(Scope::Everything).entities().next()).unwrap();
    let padded = |item: &[u8], bytes: usize| [item, &vec![b' '; bytes.min(32 * MIB) - item.len()]].concat();
    let sizes = [32 * MIB, u32::MAX as usize];
    limit("a chunk", sizes, "33554432 bytes", |bytes| {
        let chunk = (bytes, forge::compressed(&padded(&cluster, bytes)));
        refusal(Snapshot::decode(&forge::object(Format::Snapshot, &coverage(0), &[chunk]), Scope::Everything))
    });
    limit("a block of an export", sizes, "33554432 bytes", |bytes| {
        let entities = forge::compressed(&forge::sized(&padded(&cluster, bytes.min(32 * MIB) - 4)));
        let end = |kind| (kind, codec::encoded_len(&start), forge::compressed(&codec::encode(&start)));
        let file = forge::export(&[end(forge::BASE), (forge::ENTITIES, bytes, entities), end(forge::END)]);
        refusal(ExportReader::open(&file[..]))
    });
    limit("a segment", [32, 10_000], "33554432 bytes", |mib| {
        let message = [&b"DRYM"[..], &vec![0; MIB - 8]].concat();
        let (message, mut covered) = (forge::with_checksum(&message), coverage(mib as u64));
        covered.end.hash = *message.last_chunk().unwrap();
        let chunks = vec![(MIB, forge::compressed(&forge::sized(&message))); mib];
        refusal(Segment::decode(&forge::object(Format::Segment, &covered, &chunks)))
    });
}
