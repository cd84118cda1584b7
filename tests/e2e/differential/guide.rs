//! Takes the tour through one cluster, and records what it answers.

use std::{collections::BTreeMap, fs, net::SocketAddr, path::PathBuf};

use drayman_harness::{Api, Sandbox, wait_for, wait_until};
use serde_json::{Value, json};

use super::{
    repository,
    script::{Command, Script, Step},
};

/// The tour bootstraps access control with it.
const SECRET: &str = "2b778dd9-f5f1-4f29-b4b4-9a5fa948757a";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    Stock,
    Own,
}

#[derive(Debug)]
pub struct Exchange {
    pub method: String,
    /// As the tour spells it, so it is the same for every cluster.
    pub path: String,
    pub request: String,
    pub status: u16,
    pub indexed: bool,
    /// `None` for a body that is not JSON.
    pub json: Option<Value>,
    pub text: String,
}

#[derive(Debug)]
pub struct Record {
    pub name: &'static str,
    pub exchanges: Vec<Exchange>,
    pub problems: Vec<String>,
}

impl Record {
    pub fn new(name: &'static str) -> Self {
        Self { name, exchanges: Vec::new(), problems: Vec::new() }
    }

    pub fn dump(&self) {
        let Some(folder) = std::env::var_os("DRAYMAN_TEST_TOUR_DUMP").map(PathBuf::from) else { return };
        let line = |it: &Exchange| {
            let body = it.json.clone().unwrap_or_else(|| it.text.as_str().into());
            let (request, is_json) = (&it.request, it.json.is_some());
            json!({"method": it.method, "path": it.path, "request": request, "status": it.status, "json": is_json, "body": body})
        };
        let lines: String = self.exchanges.iter().map(|exchange| line(exchange).to_string() + "\n").collect();
        fs::write(folder.join(self.name.replace(' ', "-") + ".jsonl"), lines).unwrap();
    }
}

pub struct Guide<'a> {
    sandbox: &'a Sandbox,
    address: SocketAddr,
    api: Api,
    client: Client,
    values: BTreeMap<String, String>,
    record: &'a mut Record,
}

impl<'a> Guide<'a> {
    pub fn new(sandbox: &'a Sandbox, address: SocketAddr, client: Client, record: &'a mut Record) -> Self {
        for file in fs::read_dir(repository("tests/e2e/differential/tour")).unwrap().flatten() {
            fs::copy(file.path(), sandbox.path(file.file_name().to_str().unwrap())).unwrap();
        }
        sandbox.write("secret", SECRET);
        Self { sandbox, address, api: Api::new(address).with_token(SECRET), client, values: BTreeMap::new(), record }
    }

    pub fn follow(mut self, script: &Script) {
        script.steps.iter().for_each(|step| self.take(step));
    }

    fn take(&mut self, step: &Step) {
        match step {
            Step::Request { method, path, body } => self.request(method, path, body),
            Step::Let { name, path, pointer } => {
                let found = || Some(self.look_up(path, pointer)?.as_str()?.to_owned()).filter(|text| !text.is_empty());
                let value = wait_for(&format!("{name} from {}", self.record.name), found);
                self.values.insert(name.clone(), value);
            }
            Step::Await { path, pointer, value } => {
                let what = format!("{pointer} of {path} to be {value} in {}", self.record.name);
                wait_until(&what, || self.look_up(path, pointer).as_ref() == Some(value));
            }
            Step::Job { name, file } => {
                let job = self.sandbox.nomad(&["job", "run", "-output", file]).json()["Job"].to_string();
                self.values.insert(name.clone(), job);
            }
            Step::Command(command) => self.run(command),
        }
    }

    /// In reverse, so that a name goes before any that it starts with.
    fn fill(&self, text: &str) -> String {
        self.values.iter().rev().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("${name}"), value))
    }

    fn look_up(&self, path: &str, pointer: &str) -> Option<Value> {
        self.api.try_get(&self.fill(path))?.pointer(pointer).cloned()
    }

    fn request(&mut self, method: &str, path: &str, body: &str) {
        let request = self.fill(body);
        let answer = self.api.send(method, &self.fill(path), &request);
        self.record.exchanges.push(Exchange {
            method: method.to_owned(),
            path: path.to_owned(),
            request,
            status: answer.status,
            indexed: answer.headers.contains_key("x-nomad-index"),
            json: answer.body.parse().ok(),
            text: answer.body,
        });
    }

    fn run(&mut self, command: &Command) {
        let stock = self.client == Client::Stock;
        let line = command.own.as_ref().filter(|_| !stock).unwrap_or(&command.stock);
        let filled = self.fill(line);
        let args: Vec<_> = filled.split(' ').collect();
        let mut program = if stock { self.sandbox.nomad_command(&args) } else { self.sandbox.drayman_command(&args) };
        program.env("NOMAD_ADDR", format!("http://{}", self.address)).env("NOMAD_TOKEN", SECRET);
        let process = self.sandbox.begin(program);
        if let Some(text) = &command.until {
            return wait_until(&format!("{line} to print {text:?}"), || process.stdout().contains(text));
        }

        let output = process.wait();
        let said = [output.stdout, output.stderr].concat().split_whitespace().collect::<Vec<_>>().join(" ");
        let exit = command.own_exit.filter(|_| !stock).unwrap_or(command.exit);
        if output.code != Some(exit) {
            self.record.problems.push(format!("`{line}` ended with {:?}, not {exit}: {said}", output.code));
        } else if let Some(phrase) = command.says.iter().find(|phrase| stock && !said.contains(&self.fill(phrase))) {
            self.record.problems.push(format!("`{line}` did not say {phrase:?}: {said}"));
        }
    }
}
