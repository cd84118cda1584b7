//! What nodes list in the service catalogue. It is stored in bincode: append variants, change nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    AllocId, codec,
    job::{Check, CheckStatus, Driver, Group, PortChoice, Service, Task},
};

/// The most that all the instances of one allocation may weigh.
pub const MAX_INSTANCES_BYTES: usize = 256 * 1024;

const ID_PREFIX: &str = "_nomad-task-";

/// One service of one allocation, with its text filled in by its node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Instance {
    /// Tells it from the allocation's other services. See [`Declared::key`].
    pub key: String,
    pub name: String,
    pub address: String,
    /// Zero if it has none.
    pub port: u16,
    pub tags: Vec<String>,
    pub meta: BTreeMap<String, String>,
    /// What its node makes of its checks together. `None` until they have passed or failed.
    pub health: Option<CheckStatus>,
    pub checks: Vec<CheckResult>,
    /// Why its node could not fill it in. It is then critical.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CheckResult {
    /// See [`Declared::check_id`].
    pub id: String,
    pub name: String,
    /// `None` until it has one.
    pub status: Option<CheckStatus>,
    /// This and the next are of the run that gave it this status.
    pub output: String,
    pub http_status: Option<u16>,
}

impl Instance {
    /// Whether it may be given traffic.
    pub fn is_serving(&self) -> bool {
        matches!(self.health, Some(CheckStatus::Passing | CheckStatus::Warning))
    }

    /// Whether the two differ in nothing but what their checks say.
    pub fn is_defined_like(&self, other: &Self) -> bool {
        let Self { key, name, address, port, tags, meta, problem, checks, health: _ } = self;
        let (ours, theirs) = (checks.iter(), other.checks.iter());
        (key, name, address, port) == (&other.key, &other.name, &other.address, &other.port)
            && (tags, meta, problem) == (&other.tags, &other.meta, &other.problem)
            && ours.map(|check| (&check.id, &check.name)).eq(theirs.map(|check| (&check.id, &check.name)))
    }

    /// Unique in the cluster, in Nomad's form.
    pub fn id(&self, alloc: AllocId) -> String {
        format!("{ID_PREFIX}{alloc}-{}", self.key)
    }

    /// Whoever wants only some instances takes those of the lowest rank. Each `chooser` has an order of its own, in
    /// which one instance's coming or going moves no other.
    pub fn rank(&self, alloc: AllocId, chooser: &str) -> [u8; 32] {
        blake3::hash(&codec::encode(&(chooser, alloc, &self.key))).into()
    }

    /// The allocation and the key that an ID was made of.
    pub fn parse_id(id: &str) -> Option<(AllocId, &str)> {
        let (alloc, key) = id.strip_prefix(ID_PREFIX)?.split_at_checked(36)?;
        Some((alloc.parse().ok()?, key.strip_prefix('-')?))
    }
}

/// A status in a word.
pub const fn status_name(status: Option<CheckStatus>) -> &'static str {
    match status {
        None => "pending",
        Some(CheckStatus::Passing) => "passing",
        Some(CheckStatus::Warning) => "warning",
        Some(CheckStatus::Critical) => "critical",
    }
}

/// A `service` block in its group.
#[derive(Debug, Clone)]
pub struct Declared<'a> {
    /// The same in every version of the job that gives the block the same owner, name and port.
    pub key: String,
    pub service: &'a Service,
    /// `None` if it is the group's.
    pub owner: Option<&'a Task>,
    group: &'a Group,
}

impl Group {
    /// Its own services, and then its tasks'.
    pub fn declared_services(&self) -> impl Iterator<Item = Declared<'_>> {
        let of_tasks = self.tasks.iter().flat_map(|task| task.services.iter().map(move |it| (Some(task), it)));
        let mut taken = BTreeSet::new();
        self.services.iter().map(|it| (None, it)).chain(of_tasks).map(move |(owner, service)| {
            let place = owner.map_or_else(|| format!("group-{}", self.name), |task| task.name.to_string());
            let port = match &service.port {
                None => String::new(),
                Some(PortChoice::Label(label)) => label.clone(),
                Some(PortChoice::Number(number)) => number.to_string(),
            };
            let is_odd = |letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter);
            let plain = format!("{place}-{}-{port}", service.name).replace(is_odd, "_");
            let (mut key, mut twins) = (plain.clone(), 1);
            while !taken.insert(key.clone()) {
                twins += 1;
                key = format!("{plain}-{twins}");
            }
            Declared { key, service, owner, group: self }
        })
    }
}

impl<'a> Declared<'a> {
    /// The tasks that answer for it: the one that it names, or else the containers that publish its port, or else the
    /// group's main tasks.
    pub fn providers(&self) -> Vec<&'a Task> {
        let named = self.owner.or_else(|| self.group.task(self.service.task.as_ref()?));
        let publishes = |task: &&Task| match (&task.driver, &self.service.port) {
            (Driver::Docker(docker), Some(PortChoice::Label(label))) => docker.ports.contains(label),
            _ => false,
        };
        let tasks = self.group.tasks.iter();
        match named {
            Some(task) => vec![task],
            None if tasks.clone().any(|task| publishes(&task)) => tasks.filter(publishes).collect(),
            None => tasks.filter(|task| task.lifecycle.is_none()).collect(),
        }
    }

    /// Changes with anything that the check's result depends on, so that no result outlives its question.
    pub fn check_id(&self, check: &Check) -> String {
        let question = codec::encode(&(&self.key, &self.service.address, check));
        blake3::hash(&question).to_hex().as_str()[..16].to_owned()
    }
}
