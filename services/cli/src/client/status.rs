//! `drayman status`.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Result;
use drayman_bus::{
    roll_call::Member,
    storage::{Standing, Store},
    telemetry::NODE_STATES,
};
use serde::Deserialize;

use super::{
    api::{Connection, Route},
    model,
    output::{self, Style},
    text::{columns, sections, table},
};

/// 1 is for a gateway that cannot be asked.
const UNWELL: u8 = 2;
/// A server without a name goes by a key of 56 capitals.
const KEY_LENGTH: usize = 56;

#[derive(Debug, clap::Args)]
pub struct Status {
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Report {
    problems: Vec<String>,
    services: Vec<Service>,
    stores: Vec<Store>,
    nodes: Option<BTreeMap<String, u64>>,
    format_level: Option<Levels>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Levels {
    log: u32,
    known_by_all: Option<u32>,
    agents: Vec<AgentsAtLevel>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AgentsAtLevel {
    level: u32,
    count: u64,
}

impl Levels {
    fn describe(&self) -> String {
        let agents = self.agents.iter().map(|AgentsAtLevel { level, count }| match count {
            1 => format!(" 1 agent knows level {level}."),
            _ => format!(" {count} agents know level {level}."),
        });
        let advice = self.known_by_all.filter(|level| *level > self.log);
        let advice = advice.map(|level| format!(" All are ready for `drayman operator raise-format-level {level}`."));
        format!("The log is at level {}.{}", self.log, agents.chain(advice).collect::<String>())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    #[serde(flatten)]
    member: Member,
    behind: u64,
}

impl Status {
    pub fn run(self) -> Result<ExitCode> {
        let answer = self.connection.open()?.json(Route::to(&["drayman", "status"]))?;
        self.style.result(&answer)?;
        let report: Report = model::read(answer)?;
        match (!self.style.json).then(|| output::line(report.describe(self.style))) {
            Some(Err(error)) if !error.is::<output::PipeClosed>() => Err(error),
            _ if report.problems.is_empty() => Ok(ExitCode::SUCCESS),
            _ => Ok(ExitCode::from(UNWELL)),
        }
    }
}

impl Report {
    fn describe(&self, style: Style) -> String {
        let server = |name: &str| {
            let is_key = name.len() == KEY_LENGTH && name.starts_with('N') && !style.verbose;
            name.chars().take(if is_key { 8 } else { usize::MAX }).collect::<String>()
        };
        let services = self.services.iter().map(|Service { member, behind }| {
            [
                member.kind.clone(),
                member.host.clone(),
                member.condition.name().to_owned(),
                member.index.to_string(),
                behind.to_string(),
                member.version.clone(),
                member.format_level.to_string(),
                server(&member.server),
                member.telemetry.map(|address| address.to_string()).unwrap_or_default(),
            ]
        });
        let replicas = self.stores.iter().flat_map(|store| {
            store.replicas.iter().map(|replica| {
                let is_known = !matches!(replica.standing, Standing::Offline | Standing::Unknown);
                let lag = if is_known { replica.lag.to_string() } else { String::new() };
                [store.name.clone(), server(&replica.server), replica.standing.name().to_owned(), lag]
            })
        });
        let nodes = self.nodes.as_ref().map(|counts| {
            let some = |state: &&str| Some(format!("{} {state}", counts.get(*state).filter(|count| **count > 0)?));
            let all: Vec<_> = NODE_STATES.iter().filter_map(some).collect();
            if all.is_empty() { "None".to_owned() } else { all.join(", ") }
        });
        let verdict = match &self.problems[..] {
            [] => ("", "Nothing is wrong.".to_owned()),
            problems => ("Problems", columns(problems.iter().map(|problem| [format!("- {problem}")]))),
        };
        let heads = ["Service", "Host", "Condition", "Index", "Behind", "Version", "Level", "NATS", "Telemetry"];
        sections([
            ("", table(heads, services, "")),
            ("", table(["Store", "NATS", "Replica", "Behind"], replicas, "")),
            ("Nodes", nodes.unwrap_or_default()),
            ("Format", self.format_level.as_ref().map(Levels::describe).unwrap_or_default()),
            verdict,
        ])
    }
}
