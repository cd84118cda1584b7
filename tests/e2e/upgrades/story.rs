//! Takes a real cluster through a script in `story/`, and notes the form of all that it answers.
//!
//! `surface.txt` describes the notation.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    ops::Deref,
    time::Duration,
};

use drayman_archive::export::{ExportReader, Item};
use drayman_harness::{Api, Cluster, Output, Signal, shell_job, surface::Surface, wait_for, wait_until};
use serde_json::{Value, json};
use ureq::http::Request;

use super::repository;
use crate::nats::Nats;

/// Of the management token. It opens nothing but these clusters.
pub const SECRET: &str = "00000000-0000-4000-8000-000000000001";

pub struct Story {
    pub cluster: Cluster,
    pub surface: Surface,
    values: BTreeMap<String, String>,
    /// The last answer or output.
    last: Value,
    /// Whether the step in hand is repeated until it succeeds.
    retries: bool,
}

impl Deref for Story {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// Every JSON value in a body. Nothing if it is not JSON.
pub fn values_in(body: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(body).into_iter().collect::<Result<_, _>>().unwrap_or_default()
}

/// Runs `drayman` with the management token.
pub fn as_root(cluster: &Cluster, line: &str) -> Output {
    let mut command = cluster.drayman_command(&line.split_whitespace().collect::<Vec<_>>());
    command.env("NOMAD_TOKEN", SECRET);
    cluster.begin(command).wait()
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

/// As the router finds it.
fn route(method: &str, path: &str) -> String {
    let path = path.split('?').next().unwrap();
    let holds_slashes = ["/v1/job/", "/v1/var/", "/v1/service/"];
    let fits = |pattern: &&str| match pattern.split_once(":id") {
        None => *pattern == path,
        Some((before, after)) => (path.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)))
            .is_some_and(|id| !id.contains('/') || holds_slashes.contains(&before)),
    };
    format!("{method} {}", drayman_gateway::route_listing().map(|(_, pattern)| pattern).find(fits).unwrap())
}

/// A JSON pointer, in which `KEY=TEXT` picks the first member of a list that has that.
fn pick(value: &Value, pointer: &str) -> Option<Value> {
    let found = pointer.split('/').skip(1).try_fold(value, |value, step| match step.split_once('=') {
        Some((key, text)) => value
            .as_array()?
            .iter()
            .find(|member| member[key] == text || text.parse().is_ok_and(|it: Value| it == member[key])),
        None => value.pointer(&format!("/{step}")),
    });
    found.cloned()
}

impl Story {
    pub fn new(cluster: Cluster) -> Self {
        let values = [("SECRET", SECRET.to_owned()), ("IP", cluster.http_address().ip().to_string())];
        let values = values.map(|(name, value)| (name.to_owned(), value)).into();
        fs::copy(repository("tests/e2e/upgrades/story/web.hcl"), cluster.path("web.hcl")).unwrap();
        Self { cluster, surface: Surface::default(), values, last: Value::Null, retries: false }
    }

    pub fn tell(&mut self, script: &str) {
        let text = fs::read_to_string(repository("tests/e2e/upgrades/story").join(script)).unwrap();
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            eprintln!("{script}:{number}: {line}");
            // In reverse, so that a name goes before any that it starts with.
            let fill = |line: String, (name, value): (&String, &String)| line.replace(&format!("${name}"), value);
            let line = if line.starts_with("PUT") { line.to_owned() } else { line.replace("\\n", "\n") };
            self.step(&self.values.iter().rev().fold(line, fill));
        }
    }

    fn root(&self) -> Api {
        self.api().with_token(SECRET)
    }

    fn step(&mut self, line: &str) {
        let (verb, rest) = first_word(line);
        let (first, tail) = first_word(rest);
        match verb {
            "GET" | "PUT" | "DELETE" => self.request(verb, first, tail),
            "drayman" => _ = self.run(rest, 0),
            "json" => self.output(rest, 0),
            "exits" => self.output(tail, first.parse().unwrap()),
            "retry" => {
                self.retries = true;
                self.step(rest);
                self.retries = false;
            }
            "set" => _ = self.values.insert(first.to_owned(), tail.to_owned()),
            "let" => self.remember(first, tail),
            "await" => {
                let (pointer, value) = first_word(tail);
                let value: Value = value.parse().unwrap();
                wait_until(line, || self.look_up(first, pointer).as_ref() == Some(&value));
            }
            "seen" => {
                let path = format!("/v1/drayman/log?limit=1&type={first}&{tail}");
                wait_until(line, || {
                    self.root()
                        .try_send("GET", &path, &[], "")
                        .is_some_and(|it| it.body.contains(first) && it.status == 200)
                });
            }
            "write" => _ = self.write(first, tail),
            "append" => _ = self.write(first, self.read(first) + "\n" + tail),
            "delete" => fs::remove_file(self.path(first)).unwrap(),
            "exists" => wait_until(line, || self.path(first).exists()),
            "ended" => {
                let journal = format!("{first}/agent/runs/{tail}");
                wait_until(line, || self.read(&journal).contains("exited"));
            }
            "job" => self.write_job(first, tail),
            "unplaceable" => self.submit_fixture(first),
            "agent" => self.configure_agent(first, tail),
            "start" => self.cluster.start_with(first, &tail.split_whitespace().collect::<Vec<_>>()),
            "active" => rest.split(' ').for_each(|name| self.await_health(name, "active")),
            "kill" => self.cluster.kill(first),
            "terminate" => _ = self.cluster.end_with(first, Signal::TERM),
            "stream" => self.stream(first, tail),
            "download" => {
                self.write(tail, self.open("GET", first, &[]).read_to_vec().unwrap());
                self.surface.add(&format!("answer {}", route("GET", first)), "status:200");
            }
            "upload" => self.upload(first, tail),
            "inject" => self.inject(first, tail),
            "scrape" => rest.split(' ').for_each(|name| self.scrape(name)),
            "entities" => self.entities(first),
            "columns" => {
                let output = self.run(rest, 0);
                let columns = output.lines().next().unwrap().split(',').enumerate();
                columns
                    .for_each(|(place, name)| self.surface.add("columns of the audit", format!("{place:02}:{name}")));
            }
            "environment" => {
                let output = self.run(rest, 0);
                let names = output.lines().filter_map(|line| Some(line.split_once('=')?.0));
                names
                    .filter(|name| name.starts_with("NOMAD_"))
                    .for_each(|name| self.surface.add("task variables", name));
            }
            _ => panic!("a story has no step {verb:?}"),
        }
    }

    fn look_up(&self, path: &str, pointer: &str) -> Option<Value> {
        pick(&self.root().try_get(path)?, pointer)
    }

    fn remember(&mut self, name: &str, source: &str) {
        let value = match first_word(source) {
            ("last", pointer) => pick(&self.last, pointer).unwrap_or_else(|| panic!("{} has no {pointer}", self.last)),
            (path, pointer) => wait_for(source, || self.look_up(path, pointer).filter(|it| !it.is_null() && it != "")),
        };
        self.values.insert(name.to_owned(), value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    }

    fn note(&mut self, place: &str, body: &str) {
        // Only slow work has lines of progress.
        for value in values_in(body).into_iter().filter(|value| value.get("reached").is_none()) {
            self.surface.add_json(place, &value);
            self.last = value;
        }
    }

    fn request(&mut self, method: &str, path: &str, body: &str) {
        let send = || Some(self.root().send(method, path, body)).filter(|answer| answer.status < 300 || !self.retries);
        let (answer, route) = (wait_for(path, send), route(method, path));
        assert!((200..300).contains(&answer.status), "{}: {}", answer.status, answer.body);
        // The gateway refuses a field that it does not know. A job's are those of its answers.
        if let Ok(Value::Object(mut fields)) = body.parse() {
            fields.entry("Job").and_modify(|job| *job = json!({}));
            self.surface.add_json(&format!("request {route}"), &fields.into());
        }
        let place = format!("answer {route}");
        self.surface.add(&place, format!("status:{}", answer.status));
        let headers = answer.headers.keys().map(|name| name.as_str()).filter(|name| name.starts_with("x-nomad-"));
        headers.for_each(|name| self.surface.add(&place, name));
        self.note(&place, &answer.body);
    }

    /// For a body or an answer that is no short text.
    fn open(&self, method: &str, path: &str, body: &[u8]) -> ureq::Body {
        let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(60)));
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.http_address()));
        let request = request.header("X-Nomad-Token", SECRET).body(body).unwrap();
        ureq::Agent::from(config.build()).run(request).unwrap().into_body()
    }

    fn upload(&mut self, path: &str, file: &str) {
        let answer = self.open("PUT", path, &fs::read(self.path(file)).unwrap()).read_to_string().unwrap();
        self.note(&format!("answer {}", route("PUT", path)), &answer);
    }

    /// Reads an endless answer up to the first line that holds `last`.
    fn stream(&mut self, path: &str, last: &str) {
        for line in BufReader::new(self.open("GET", path, &[]).into_reader()).lines() {
            let line = line.unwrap();
            self.note(&format!("answer {}", route("GET", path)), &line);
            if line.contains(last) {
                return;
            }
        }
        panic!("{path} ended before {last}");
    }

    fn run(&self, line: &str, code: i32) -> String {
        let output =
            wait_for(line, || Some(as_root(self, line)).filter(|output| output.code == Some(code) || !self.retries));
        assert_eq!(output.code, Some(code), "{}{}", output.stdout, output.stderr);
        output.stdout
    }

    fn output(&mut self, line: &str, code: i32) {
        let (command, arguments) = line.split_once(':').unwrap_or((line, ""));
        let output = self.run(&format!("{command} --json {arguments}"), code);
        let place = format!("output drayman {command}");
        self.surface.add(&place, format!("exit:{code}"));
        self.note(&place, &output);
    }

    fn write_job(&self, id: &str, parts: &str) {
        let mut parts = parts.split('|').map(str::trim);
        let [kind, script, job, group, task] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let file = shell_job(id, kind, script, group, task).replacen("  type =", &format!("{job}\n  type ="), 1);
        self.write(&format!("{id}.hcl"), file);
    }

    /// The parser's fixtures use every key of a job file.
    fn submit_fixture(&mut self, name: &str) {
        fs::copy(repository(&format!("schema/jobspec/fixtures/{name}.nomad.hcl")), self.path("fixture.hcl")).unwrap();
        let mut request: Value = self.run("job run --output fixture.hcl", 0).parse().unwrap();
        request["Job"]["Datacenters"] = json!(["nowhere"]);
        self.root().send("PUT", "/v1/jobs", &request.to_string()).json();
        self.request("GET", &format!("/v1/job/{}", request["Job"]["ID"].as_str().unwrap()), "");
    }

    /// Notes the reply, and what is then published on `subject`.
    fn inject(&mut self, subject: &str, event: &str) {
        let nats = Nats::connect(&self.cluster);
        let (mut replies, mut published) = (nats.subscribe("_INBOX.story"), nats.subscribe(subject));
        nats.publish("drayman.inject", "_INBOX.story", event.as_bytes());
        self.surface.add_json("reply drayman.inject", &replies.next_json().1);
        self.surface.add_json(&format!("message {subject}"), &published.next_json().1);
    }

    fn scrape(&mut self, process: &str) {
        let (text, mut place) = (self.telemetry(process).send("GET", "/metrics", "").body, String::new());
        for line in text.lines() {
            if let Some((name, kind)) = line.strip_prefix("# TYPE ").map(first_word) {
                place = format!("metric of {} {name}", process.split('-').next().unwrap());
                self.surface.add(&place, format!("type:{kind}"));
            } else if let Some((_, labels)) = line.split_once('{') {
                let labels = labels.split("\",").filter_map(|label| label.split_once('='));
                labels.for_each(|(label, _)| self.surface.add(&place, label));
            }
        }
    }

    /// Exports and snapshots hold the state in this form.
    fn entities(&mut self, export: &str) {
        let (reader, mut state) = ExportReader::open(fs::File::open(self.path(export)).unwrap()).unwrap();
        for item in reader {
            if let Item::Record(record, _) = item.unwrap() {
                state.apply_record(&record);
            }
        }
        state.entities().for_each(|entity| self.surface.add_json("export", &json!(entity)));
    }
}
