//! The functions that a template may call, and what to say of those that it may not.

mod cluster;
mod collections;
mod formats;
pub(crate) mod methods;
mod numbers;
pub(crate) mod sockaddr;
mod sprig;
mod text;
mod time;

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use drayman_hcl::{nearest, quote};
use gotmpl::Value;

pub(crate) use self::{cluster::judge_literal, methods::Kind};
use crate::{Problem, session::Session};

pub(crate) type Answer = Result<Value, String>;
pub(crate) type Map = BTreeMap<Arc<str>, Value>;
/// A name, how many arguments it takes, and what it does. A pipe's value is the last argument.
pub(crate) type Function = (&'static str, RangeInclusive<usize>, fn(&Session, Args<'_>) -> Answer);

const ANY: usize = usize::MAX;
const TABLES: [&[Function]; 8] =
    [text::OF_GO, cluster::ALL, collections::ALL, formats::ALL, numbers::ALL, sockaddr::ALL, text::ALL, time::ALL];
const IN_SOCKADDR: [&[Function]; 2] = [text::OF_GO, sockaddr::IN_QUERY];
/// The engine's own.
const BUILT_IN: [&str; 12] = ["and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge", "len", "index", "call"];

/// The functions, what they are for, and the nearest alternative.
const LACKING: &[(&str, &str, &str)] = &[
    (
        "key keyExists keyOrDefault ls safeLs tree safeTree byKey explode",
        "needs Consul's key-value store",
        "keep the values in a variable (`drayman var put nomad/jobs/JOB KEY=VALUE`), and read it with `nomadVar`",
    ),
    (
        "secret secrets pkiCert",
        "needs Vault",
        "keep the secret in a variable (`drayman var put nomad/jobs/JOB KEY=VALUE`), and read it with `nomadVar`",
    ),
    ("connect caLeaf caRoots", "needs Consul Connect", "find the service with `nomadService`"),
    (
        "peerings partitions exportedServices importedServices",
        "needs Consul's peers or partitions",
        "`datacenters`, `nodes` and `services` describe this cluster",
    ),
    ("plugin writeToFile", "would act on the node", "use a prestart task"),
    (
        "getHostByName",
        "would ask the network",
        "find the service with `nomadService`, or let the task resolve the name",
    ),
    (
        "genPrivateKey genCA genCAWithKey genSelfSignedCert genSelfSignedCertWithKey genSignedCert genSignedCertWithKey \
         buildCustomCert derivePassword encryptAES decryptAES",
        "is not supported",
        "keep keys and certificates in a variable, or make them in a prestart task",
    ),
];

/// Which functions a template has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Task,
    /// In the argument of `sockaddr`.
    Sockaddr,
}

impl Dialect {
    fn own(self) -> impl Iterator<Item = &'static Function> {
        let tables: &[_] = if self == Self::Task { &TABLES } else { &IN_SOCKADDR };
        tables.iter().copied().flatten()
    }

    /// Sprig's functions have a prefix, which may be left out where no other has the name.
    pub fn find(self, name: &str) -> Option<&'static Function> {
        let own = |name: &str| self.own().find(|it| it.0 == name);
        match (self, name.strip_prefix("sprig_").unwrap_or(name)) {
            (Self::Sockaddr, _) => own(name),
            (Self::Task, "env") => own("env"),
            (Self::Task, bare) => own(name).or_else(|| sprig::find(bare)),
        }
    }

    /// Whether it changes its first argument.
    pub fn mutates(self, name: &str) -> bool {
        self.find(name).is_some_and(sprig::mutates)
    }

    pub fn refusal(self, name: &str, line: usize) -> Option<Problem> {
        if BUILT_IN.contains(&name) || self.find(name).is_some() {
            return None;
        }
        let bare = name.strip_prefix("sprig_").unwrap_or(name);
        if let Some((_, why, advice)) = LACKING.iter().find(|(names, ..)| names.split(' ').any(|it| it == bare)) {
            return Some(Problem::new(line, format!("the function {} {why}", quote(name))).with_help(*advice));
        }
        let sprigs = sprig::TABLES.into_iter().flatten().filter(|_| self == Self::Task);
        let sprigs: Vec<_> = sprigs.map(|it| format!("sprig_{}", it.0)).collect();
        let help =
            match nearest(name, self.own().map(|it| it.0).chain(BUILT_IN).chain(sprigs.iter().map(String::as_str))) {
                Some(nearest) => format!("did you mean {nearest:?}?"),
                None => "docs/templates.md lists the functions".to_owned(),
            };
        Some(Problem::new(line, format!("there is no function {}", quote(name))).with_help(help))
    }
}

/// For a function that does less here than in consul-template.
pub(crate) fn warning(name: &str, line: usize) -> Option<Problem> {
    let problem =
        || Problem::new(line, format!("`{name}` writes nothing, since the agent's log is no place for secrets"));
    matches!(name, "spew_dump" | "spew_printf")
        .then(|| problem().with_help("`spew_sdump` and `spew_sprintf` give the text"))
}

#[derive(Clone, Copy)]
pub(crate) struct Args<'a>(pub &'a [Value]);

impl<'a> Args<'a> {
    pub fn value(self, place: usize) -> &'a Value {
        static NIL: Value = Value::Nil;
        self.0.get(place).unwrap_or(&NIL)
    }

    fn unfit(self, place: usize, wanted: &str) -> String {
        format!("argument {} must be {wanted}, and is of type {}", place + 1, self.value(place).type_name())
    }

    fn text(self, place: usize) -> Result<&'a str, String> {
        self.value(place).as_str().ok_or_else(|| self.unfit(place, "a string"))
    }

    fn integer(self, place: usize) -> Result<i64, String> {
        match self.value(place) {
            Value::Int(number) => Ok(*number),
            _ => Err(self.unfit(place, "an integer")),
        }
    }

    fn count(self, place: usize) -> Result<usize, String> {
        usize::try_from(self.integer(place)?).map_err(|_| format!("argument {} cannot be negative", place + 1))
    }

    fn list(self, place: usize) -> Result<&'a [Value], String> {
        match self.value(place) {
            Value::List(items) => Ok(items),
            Value::Nil => Ok(&[]),
            _ => Err(self.unfit(place, "a list")),
        }
    }

    fn map(self, place: usize) -> Result<&'a Map, String> {
        match self.value(place) {
            Value::Map(map) => Ok(map),
            _ => Err(self.unfit(place, "a map")),
        }
    }

    /// As Sprig shows any value.
    fn shown(self, place: usize) -> String {
        shown(self.value(place))
    }
}

fn shown(value: &Value) -> String {
    if matches!(value, Value::Nil) { String::new() } else { value.to_string() }
}

fn string(text: impl AsRef<str>) -> Value {
    Value::String(text.as_ref().into())
}

fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Value::List(items.into_iter().collect())
}

fn strings(items: impl IntoIterator<Item = impl AsRef<str>>) -> Value {
    list(items.into_iter().map(string))
}

fn map(entries: impl IntoIterator<Item = (impl Into<Arc<str>>, Value)>) -> Value {
    Value::Map(Arc::new(entries.into_iter().map(|(key, value)| (key.into(), value)).collect()))
}
