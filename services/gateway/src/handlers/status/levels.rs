//! Which format levels the processes know, and raising the log's.

use std::collections::BTreeMap;

use axum::{body::Body, http::StatusCode};
use drayman_bus::roll_call::{Member, ROLES};
use drayman_events::Command;
use drayman_state::State;
use serde_json::{Value, json};

use crate::{
    call::Call,
    http::{Failure, Fields, Outcome},
};

const NAMES_SHOWN: usize = 20;

#[derive(Debug, Default)]
pub(super) struct Levels {
    log: u32,
    /// The names of the nodes that take part, by the highest level that their agents know.
    agents: BTreeMap<u32, Vec<String>>,
}

impl Levels {
    pub fn of(state: &State) -> Self {
        let mut agents: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for node in state.nodes_taking_part() {
            agents.entry(node.profile.format_level()).or_default().push(node.profile.name.clone());
        }
        agents.values_mut().for_each(|names| names.sort());
        Self { log: state.cluster().format_level, agents }
    }

    pub fn shape(&self, services: &[Member]) -> Value {
        let known = services.iter().map(|member| member.format_level).chain(self.agents.keys().copied());
        let agents = self.agents.iter().map(|(level, names)| json!({"Level": level, "Count": names.len()}));
        json!({
            "Log": self.log,
            "KnownByAll": known.min().filter(|_| vacancy(services).is_none()),
            "Agents": agents.collect::<Value>(),
        })
    }

    /// The recorder checks the nodes again, in the same step as it records the level.
    fn check(&self, level: u32, services: &[Member]) -> Result<(), Failure> {
        if let Some(role) = vacancy(services) {
            return Err(Failure::unavailable(format!(
                "no {role} is active, so the levels that it knows cannot be told"
            )));
        }
        let old = services.iter().filter(|member| member.format_level < level);
        let mut names: Vec<_> = old.map(|member| format!("the {} on {}", member.kind, member.host)).collect();
        names.sort();
        names.extend(self.agents.range(..level).flat_map(|(_, names)| names).map(|name| format!("node {name}")));
        if names.is_empty() {
            return Ok(());
        }
        let rest = names.split_off(names.len().min(NAMES_SHOWN)).len();
        names.extend((rest > 0).then(|| format!("and {rest} more")));
        let problem = format!("format level {level} is unknown to {}; upgrade or remove each first", names.join(", "));
        Err(Failure::new(StatusCode::CONFLICT, problem))
    }
}

fn vacancy(services: &[Member]) -> Option<drayman_events::Role> {
    ROLES.into_iter().find(|role| !services.iter().any(|member| member.holds(*role)))
}

pub(super) async fn raise(call: Call, body: Body) -> Outcome {
    let mut fields = Fields::read(body).await?;
    let level =
        fields.take::<Option<u32>>("Level")?.ok_or_else(|| Failure::invalid("the field \"Level\" is required"))?;
    fields.finish()?;
    let services = super::call_roll(&call).await?;
    call.read(Levels::of).await?.check(level, &services)?;
    let index = call.change(Command::RaiseFormatLevel { level }).await?;
    call.indexed(index, call.json(&json!({"Level": level, "Index": index})))
}

#[cfg(test)]
mod tests {
    use drayman_bus::Condition;

    use super::*;

    fn services(format_level: u32) -> Vec<Member> {
        let member = |role: drayman_events::Role| Member {
            id: 1.into(),
            kind: role.to_string(),
            version: "2.0.0".to_owned(),
            format_level,
            host: "a".to_owned(),
            condition: Condition::Active,
            index: Default::default(),
            can_read_log: true,
            telemetry: None,
            server: "n1".to_owned(),
        };
        ROLES.map(member).into()
    }

    #[test]
    fn a_level_waits_for_standbys_and_agents_and_names_them() {
        let mut levels = Levels { log: 1, agents: [(1, vec!["old".to_owned()]), (3, vec!["new".to_owned()])].into() };
        let mut all = services(2);
        all.push(Member { host: "b".to_owned(), condition: Condition::Standby, ..services(1).remove(0) });
        let expected = "format level 2 is unknown to the recorder on b, node old; upgrade or remove each first";
        assert_eq!(levels.check(2, &all).unwrap_err().message, expected);
        assert_eq!(levels.shape(&all)["KnownByAll"], 1);

        all.pop();
        levels.agents.remove(&1);
        assert_eq!((levels.check(2, &all), &levels.shape(&all)["KnownByAll"]), (Ok(()), &json!(2)));

        all.pop();
        assert!(levels.check(2, &all).unwrap_err().message.starts_with("no gc is active"));
        assert_eq!(levels.shape(&all)["KnownByAll"], Value::Null);
    }

    #[test]
    fn a_large_fleet_is_not_named_in_full() {
        let levels = Levels { log: 1, agents: [(1, (0..1000).map(|number| number.to_string()).collect())].into() };
        assert!(levels.check(2, &services(2)).unwrap_err().message.contains("node 19, and 980 more;"));
    }
}
