//! Routes about Drayman's own processes. They answer while NATS or any service is down, since that is their use.

mod levels;
mod problems;
mod targets;

use std::{collections::BTreeMap, time::Duration};

use drayman_bus::{
    Condition,
    roll_call::Member,
    storage::{self, Store},
    telemetry::{NODE_STATES, node_state},
};
use drayman_events::{Brake, Index, Role};
use drayman_state::State;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use self::levels::Levels;
use crate::{
    call::Call,
    http::{Failure, Outcome},
    routes::{Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/drayman/status"  [] status => Either(&Agent(Read), &Operator(Read));
    Get "/v1/drayman/targets" [] targets::list => Either(&Agent(Read), &Operator(Read));
    Get "/v1/agent/members"   [] members => Either(&Agent(Read), &Operator(Read));
    Put "/v1/drayman/format-level" [] levels::raise => Management;
};

/// Under load every reader is a little behind. One that lags has not made that up after this long.
const CATCH_UP_TIME: Duration = Duration::from_millis(750);
const STATE_PATIENCE: Duration = Duration::from_millis(200);

/// All that one look at the cluster has found.
#[derive(Debug, Default)]
struct Sight {
    /// `None` if NATS cannot be reached.
    control: Option<Control>,
    /// `None` while this gateway is reading the log.
    fleet: Option<Fleet>,
}

#[derive(Debug, Default)]
struct Control {
    services: Vec<Member>,
    /// The end of the log when the look began, which every reader has had time to reach.
    due: Index,
    stores: Vec<Store>,
}

#[derive(Debug, Default)]
struct Fleet {
    /// Names, by state.
    nodes: BTreeMap<&'static str, Vec<String>>,
    /// How many ready nodes run each.
    versions: BTreeMap<String, usize>,
    levels: Levels,
    /// The names of the ready nodes that take themselves to be in another region.
    elsewhere: Vec<String>,
    brake: Option<Brake>,
    holds_roster: bool,
}

impl Fleet {
    fn of(state: &State, region: &str) -> Self {
        let brake = state.cluster().brake.as_ref().map(|(brake, _)| *brake);
        let nodes = NODE_STATES.map(|name| (name, Vec::new())).into();
        let (levels, holds_roster) = (Levels::of(state), state.roster().held.is_some());
        let mut fleet = Self { nodes, levels, brake, holds_roster, ..Self::default() };
        for node in state.nodes().values() {
            fleet.nodes.entry(node_state(node)).or_default().push(node.profile.name.clone());
            if node.is_ready() && node.profile.region() != region {
                fleet.elsewhere.push(node.profile.name.clone());
            }
            if let Some(version) = node.profile.attributes.get("drayman.version").filter(|_| node.is_ready()) {
                *fleet.versions.entry(version.clone()).or_default() += 1;
            }
        }
        fleet.nodes.values_mut().chain([&mut fleet.elsewhere]).for_each(|names| names.sort());
        fleet
    }
}

/// The recorder's word, or without one the furthest that anybody has read.
fn head(services: &[Member]) -> Index {
    let recorded = services.iter().filter(|member| member.holds(Role::Recorder)).map(|member| member.index).max();
    recorded.or_else(|| services.iter().map(|member| member.index).max()).unwrap_or_default()
}

async fn look_at_control(call: &Call) -> Option<Control> {
    let (bus, roll) = (&call.gateway.bus, &call.gateway.roll);
    let services = async {
        let first = roll.call(bus).await?;
        let due = head(&first);
        if first.iter().all(|member| member.index >= due) {
            return Ok((first, due));
        }
        sleep(CATCH_UP_TIME).await;
        roll.call(bus).await.map(|second| (second, due))
    };
    let ((mut services, due), stores) = tokio::try_join!(services, async { Ok(storage::survey(bus).await) }).ok()?;
    services.sort_by_key(|it| (it.kind.clone(), it.condition != Condition::Active, it.host.clone(), it.telemetry));
    Some(Control { services, due, stores: stores.into() })
}

async fn status(call: Call) -> Outcome {
    let fleet = call.read(|state| Fleet::of(state, &call.gateway.region.0));
    let (control, fleet) = tokio::join!(look_at_control(&call), timeout(STATE_PATIENCE, fleet));
    let sight = Sight { control, fleet: fleet.ok().and_then(Result::ok) };
    let problems = problems::of(&sight);
    let (services, stores) = sight.control.as_ref().map_or((&[][..], &[][..]), |it| (&it.services, &it.stores));
    let index = sight.control.as_ref().map_or(call.gateway.projection.index(), |control| head(&control.services));
    let service = |member: &Member| {
        let mut shown = json!(member);
        shown["Behind"] = index.0.saturating_sub(member.index.0).into();
        shown
    };
    let counts = |fleet: &Fleet| fleet.nodes.iter().map(|(state, names)| (*state, names.len())).collect::<Value>();
    call.json(&json!({
        "Healthy": problems.is_empty(),
        "Problems": problems,
        "Index": index,
        "Services": services.iter().map(service).collect::<Value>(),
        "Stores": stores,
        "Nodes": sight.fleet.as_ref().map(counts),
        "FormatLevel": sight.fleet.as_ref().map(|fleet| fleet.levels.shape(services)),
    }))
}

async fn call_roll(call: &Call) -> Result<Vec<Member>, Failure> {
    let present = call.gateway.roll.call(&call.gateway.bus).await;
    present.map_err(|error| Failure::unavailable(format!("the services cannot be asked: {error}")))
}

/// For `nomad server members`. Each service is one, at its telemetry address.
async fn members(call: Call) -> Outcome {
    let region = &call.gateway.region.0;
    let member = |member: &Member| {
        json!({
            "Name": format!("{}.{}.{region}", member.kind, member.host),
            "Addr": member.telemetry.map(|address| address.ip()),
            "Port": member.telemetry.map(|address| address.port()),
            "Status": "alive",
            "Tags": {"region": region, "build": member.version, "role": member.kind, "condition": member.condition},
        })
    };
    let members: Value = call_roll(&call).await?.iter().map(member).collect();
    call.json(&json!({"ServerName": "drayman", "ServerRegion": region, "Members": members}))
}
