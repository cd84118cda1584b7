//! What is wrong with a cluster, in sentences, the gravest first.

use std::collections::BTreeMap;

use drayman_bus::{
    Condition,
    roll_call::{Member, ROLES},
    storage::{Standing, Store},
};
use drayman_events::{Index, Role};

use super::{Fleet, Sight};

const NAMES_SHOWN: usize = 5;

pub(super) fn of(sight: &Sight) -> Vec<String> {
    let mut problems = Vec::new();
    match &sight.control {
        None => problems.push(
            "This gateway cannot reach NATS, so it can record nothing and see no service. Running tasks are not affected."
                .to_owned(),
        ),
        Some(control) => {
            problems.extend(control.stores.iter().flat_map(of_store));
            problems.extend(ROLES.into_iter().filter_map(|role| of_role(role, &control.services)));
            problems.extend(control.services.iter().filter_map(|member| of_service(member, control.due)));
        }
    }
    match &sight.fleet {
        None => problems.push("This gateway has not read the whole log yet, so it cannot count nodes.".to_owned()),
        Some(fleet) => problems.extend(of_fleet(fleet)),
    }
    problems.extend(of_versions(sight));
    problems
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn of_store(store: &Store) -> Vec<String> {
    let Store { name, wanted, replicas, .. } = store;
    let is_log = name == "log";
    let outcome = if is_log { "nothing can be recorded" } else { "the log cannot be compacted" };
    if let Some(error) = &store.error {
        return vec![format!(
            "JetStream does not answer for the {name} ({error}). Unless an election is under way, it has no quorum, \
             and {outcome}."
        )];
    }
    if replicas.is_empty() && *wanted == 0 {
        // The archive is made by the first compaction.
        return is_log.then(|| "NATS holds no log. The first recorder creates it.".to_owned()).into_iter().collect();
    }
    let within_reach = replicas.iter().filter(|replica| replica.standing != Standing::Offline).count();
    let whole = if store.leader().is_none() {
        Some(format!("The {name} has no leader. Unless an election is under way, it has no quorum, and {outcome}."))
    } else if within_reach * 2 <= *wanted {
        Some(format!("The {name} has no quorum, with {within_reach} of {wanted} replicas, so {outcome}."))
    } else {
        (replicas.len() < *wanted).then(|| format!("The {name} has {} of its {wanted} replicas.", replicas.len()))
    };
    let each = replicas.iter().filter_map(|replica| {
        let state = match replica.standing {
            Standing::Offline => "offline".to_owned(),
            Standing::Behind => format!("{} behind", counted(replica.lag, "write")),
            Standing::Leader | Standing::Current | Standing::Unknown => return None,
        };
        Some(format!("The {name}'s replica on {} is {state}.", replica.server))
    });
    whole.into_iter().chain(each).collect()
}

fn of_role(role: Role, services: &[Member]) -> Option<String> {
    let outcome = match role {
        Role::Recorder => "nothing can be recorded",
        Role::Relay => "nodes hear of no change",
        Role::Scheduler => "no work is placed, moved or replaced",
        Role::Heartbeater => "a node that fails is not noticed",
        Role::Gc => "nothing is collected, and the log is not compacted",
    };
    match services.iter().filter(|member| member.holds(role)).count() {
        1 => None,
        0 if services.iter().any(|member| member.kind == role.name()) => {
            Some(format!("No {role} is active, though one is running, so {outcome}."))
        }
        0 => Some(format!("No {role} answers, so {outcome}.")),
        many => Some(format!("{many} processes take themselves for the {role}. Only the newest can change anything.")),
    }
}

fn of_service(member: &Member, due: Index) -> Option<String> {
    let Member { kind, host, .. } = member;
    let behind = counted(due.0.saturating_sub(member.index.0), "event");
    let state = match member.condition {
        _ if !member.can_read_log => "cannot read the log; its own log says why".to_owned(),
        _ if member.index >= due => return None,
        Condition::Starting => format!("is starting, and has {behind} left to read"),
        Condition::Standby | Condition::Active => format!("lags: it is {behind} behind"),
    };
    Some(format!("The {kind} on {host} {state}."))
}

fn of_fleet(fleet: &Fleet) -> impl Iterator<Item = String> {
    let brake = fleet.brake.map(|brake| {
        format!(
            "The brake is on: {} of {} nodes fell silent together, so none is marked down and no work is replaced.",
            brake.silent, brake.nodes
        )
    });
    let roster = "The discovery source's list would drop too many nodes, and is held; see `drayman node discovery`.";
    let silent = ["down", "disconnected"].into_iter().filter_map(|state| of_nodes(fleet.nodes.get(state)?, state));
    let elsewhere = of_nodes(&fleet.elsewhere, "configured with another `region` than this gateway");
    brake.into_iter().chain(fleet.holds_roster.then(|| roster.to_owned())).chain(silent).chain(elsewhere)
}

fn of_nodes(names: &[String], state: &str) -> Option<String> {
    let (shown, rest) = names.split_at(names.len().min(NAMES_SHOWN));
    let rest = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    let (nodes, verb) = (counted(names.len() as u64, "node"), if names.len() == 1 { "is" } else { "are" });
    (!names.is_empty()).then(|| format!("{nodes} {verb} {state}: {}{rest}.", shown.join(", ")))
}

fn of_versions(sight: &Sight) -> Option<String> {
    let mut versions: BTreeMap<_, _> = sight.fleet.iter().flat_map(|fleet| fleet.versions.clone()).collect();
    for member in sight.control.iter().flat_map(|control| &control.services) {
        *versions.entry(member.version.clone()).or_default() += 1;
    }
    let each: Vec<_> = versions.iter().map(|(version, count)| format!("{count} on {version}")).collect();
    (each.len() > 1).then(|| format!("Services and agents run different versions: {}.", each.join(", ")))
}

#[cfg(test)]
mod tests {
    use drayman_bus::storage::Replica;
    use drayman_events::Brake;

    use super::{super::Control, *};

    fn found(change: impl FnOnce(&mut Control, &mut Fleet)) -> Vec<String> {
        let member = |role: Role| Member {
            id: 1.into(),
            kind: role.to_string(),
            version: "1.0.0".to_owned(),
            format_level: 1,
            host: "a".to_owned(),
            condition: Condition::Active,
            index: Index(10),
            can_read_log: true,
            telemetry: None,
            server: "n1".to_owned(),
        };
        let replicas = [("n1", Standing::Leader), ("n2", Standing::Current), ("n3", Standing::Current)];
        let replicas = replicas.map(|(server, standing)| Replica { server: server.to_owned(), standing, lag: 99 });
        let log = Store { name: "log".to_owned(), bytes: 0, wanted: 3, replicas: replicas.into(), error: None };
        let archive = Store { name: "archive".to_owned(), bytes: 0, wanted: 0, replicas: Vec::new(), error: None };
        let mut control = Control { services: ROLES.map(member).into(), due: Index(10), stores: vec![log, archive] };
        let mut fleet = Fleet { versions: [("1.0.0".to_owned(), 3)].into(), ..Fleet::default() };
        change(&mut control, &mut fleet);
        of(&Sight { control: Some(control), fleet: Some(fleet) })
    }

    #[test]
    fn a_cluster_that_has_never_been_compacted_and_has_lost_no_node_is_well() {
        assert_eq!(found(|_, fleet| _ = fleet.nodes.insert("left", vec!["old".to_owned()])), [""; 0]);
    }

    #[test]
    fn each_fault_has_its_sentence() {
        assert_eq!(found(|it, _| it.services[1].index = Index(7)), ["The relay on a lags: it is 3 events behind."]);
        assert_eq!(
            found(|it, _| it.services[2].condition = Condition::Standby),
            ["No scheduler is active, though one is running, so no work is placed, moved or replaced."]
        );
        assert_eq!(
            found(|it, _| it.stores[0].replicas[1].standing = Standing::Behind),
            ["The log's replica on n2 is 99 writes behind."]
        );
        assert_eq!(
            found(|it, _| it.stores[0].replicas[1..].iter_mut().for_each(|it| it.standing = Standing::Offline))[0],
            "The log has no quorum, with 1 of 3 replicas, so nothing can be recorded."
        );
        assert_eq!(
            found(|it, _| it.services[0].version = "1.1.0".to_owned()),
            ["Services and agents run different versions: 7 on 1.0.0, 1 on 1.1.0."]
        );
        assert_eq!(
            found(|_, it| _ = it.nodes.insert("down", (1..=7).map(|n| format!("n{n}")).collect())),
            ["7 nodes are down: n1, n2, n3, n4, n5 and 2 more."]
        );
        let braked = found(|_, it| it.brake = Some(Brake { silent: 4, nodes: 5 }));
        assert!(braked[0].starts_with("The brake is on: 4 of 5 nodes"), "{braked:?}");
    }
}
