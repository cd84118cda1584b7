//! Level 0 stands for an earlier release: every event of this build is above it.

use drayman_events::{
    Actor, Command, DrainSpec, FORMAT_LEVEL_ATTRIBUTE, Incarnation, NodeId, NodeProfile, RefusalKind, Refused,
    event::FORMAT_LEVEL, job::JobKind,
};

use crate::fixtures::{MemoryLog, job, profile};

fn knowing(level: u32, name: &str) -> NodeProfile {
    let mut profile = profile(name);
    profile.attributes.insert(FORMAT_LEVEL_ATTRIBUTE.to_owned(), level.to_string());
    profile
}

/// As if its agent were of that level.
fn set_known(log: &mut MemoryLog, node: NodeId, level: u32) {
    let index = log.state.index();
    let node = log.state.nodes.edit(node, index).unwrap();
    node.profile = knowing(level, &node.profile.name).into();
}

fn raise(log: &mut MemoryLog, level: u32) -> Result<Vec<&'static str>, Refused> {
    let events = log.submit(Actor::anonymous(), Command::RaiseFormatLevel { level })?;
    Ok(events.iter().map(|logged| logged.event.name()).collect())
}

#[test]
fn no_event_is_recorded_until_its_level_has_been_raised() {
    let mut log = MemoryLog::default();
    log.state.cluster.format_level = 0;
    let (spec, eval, index) = (job("web", JobKind::Service, 1).into(), log.id(), log.state.index());
    let register = Command::RegisterJob { spec, submission: None, eval, expect: None };
    let refused = log.submit(Actor::anonymous(), register.clone()).unwrap_err();
    assert_eq!(refused.reason, "JobRegistered needs format level 1, which this log has not been raised to");
    assert_eq!(log.state.index(), index);

    assert_eq!(raise(&mut log, 1).unwrap(), ["FormatLevelRaised"]);
    assert_eq!(log.state.slice(NodeId::MIN, Incarnation::MIN).format_level, 1);
    log.must(Actor::anonymous(), register);
}

#[test]
fn a_level_waits_for_every_node_that_takes_part() {
    let mut log = MemoryLog::default();
    let [ready, down, left, removed, _new] = ["a", "b", "c", "d", "e"].map(|name| log.add_node(profile(name)));
    log.mark_down(down);
    log.must(Actor::Node(left), Command::Leave);
    let drain = DrainSpec {
        deadline: None,
        ignore_system: false,
        start_first: false,
        reason: String::new(),
        meta: Default::default(),
    };
    log.must(Actor::anonymous(), Command::RemoveNode { node: removed, drain });
    log.state.cluster.format_level = 0;
    [ready, down, left, removed].into_iter().for_each(|node| set_known(&mut log, node, 0));

    let refused = raise(&mut log, 1).unwrap_err();
    assert_eq!(refused.reason, "format level 1 is unknown to node a, node b; upgrade or remove each first");
    set_known(&mut log, ready, 1);
    assert!(raise(&mut log, 1).unwrap_err().reason.contains("unknown to node b;"));
    set_known(&mut log, down, 1);
    assert_eq!(raise(&mut log, 1).unwrap(), ["FormatLevelRaised"]);

    let back = |level| Command::RegisterNode { profile: knowing(level, "c").into(), pressure: Vec::new() };
    let refused = log.submit(Actor::Node(left), back(0)).unwrap_err();
    assert_eq!(refused.reason, "the log is at format level 1, and this agent knows levels up to 0; upgrade it");
    // An agent waits out a `Forbidden`, and exits on any other.
    assert_eq!(refused.kind, RefusalKind::Conflict);
    log.must(Actor::Node(left), back(1));
}

#[test]
fn only_an_operator_raises_the_level_and_only_to_one_that_the_recorder_knows() {
    let mut log = MemoryLog::default();
    assert_eq!(raise(&mut log, FORMAT_LEVEL), Ok(Vec::new()));
    assert!(raise(&mut log, FORMAT_LEVEL - 1).unwrap_err().reason.contains("never lowered"));
    assert!(raise(&mut log, FORMAT_LEVEL + 1).unwrap_err().reason.contains("the recorder knows format levels up to"));
    for actor in [Actor::Injection, Actor::Node(log.add_node(profile("a")))] {
        let refused = log.submit(actor, Command::RaiseFormatLevel { level: FORMAT_LEVEL }).unwrap_err();
        assert_eq!(refused.kind, RefusalKind::Forbidden);
    }
}
