use drayman_events::{AccessChange, Actor, Command, Incarnation, NodeId, Refused};

use crate::{
    fixtures::{MemoryLog, profile},
    slice::{Feed, Gap},
};

/// The types of the events.
fn tell(log: &mut MemoryLog, actor: Actor, command: Command) -> Result<Vec<&'static str>, Refused> {
    log.submit(actor, command).map(|events| events.iter().map(|logged| logged.event.name()).collect())
}

fn enrolment(node: NodeId, name: &str, key: &str) -> Command {
    Command::Access(AccessChange::Enrol { node, name: name.to_owned(), key: key.into() })
}

fn enrol(log: &mut MemoryLog, node: NodeId, name: &str, key: &str) -> Result<Vec<&'static str>, Refused> {
    tell(log, Actor::anonymous(), enrolment(node, name, key))
}

fn register(log: &mut MemoryLog, node: NodeId, name: &str) -> Result<Vec<&'static str>, Refused> {
    tell(log, Actor::Node(node), Command::RegisterNode { profile: profile(name).into(), pressure: Vec::new() })
}

#[test]
fn an_enrolment_holds_one_name_for_one_node_and_a_key_serves_once() {
    let mut log = MemoryLog::default();
    let (a, b) = (log.id(), log.id());
    assert_eq!(enrol(&mut log, a, "a", "k1").unwrap(), ["NodeEnrolled"]);
    assert!(enrol(&mut log, a, "a", "k1").unwrap().is_empty());
    assert!(enrol(&mut log, b, "b", "k1").unwrap_err().reason.contains("enrolled before"));
    assert!(enrol(&mut log, b, "a", "k2").unwrap_err().reason.contains("holds a credential for the name"));
    assert!(register(&mut log, b, "a").unwrap_err().reason.contains("holds a credential for the name"));
    assert!(register(&mut log, a, "b").unwrap_err().reason.contains("was enrolled as \"a\""));
    register(&mut log, a, "a").unwrap();

    assert_eq!(enrol(&mut log, a, "renamed", "k2").unwrap(), ["NodeEnrolled", "NodeCredentialRevoked"]);
    assert_eq!(log.state.enrolment_of(a).unwrap().key.as_str(), "k2");
    assert!(enrol(&mut log, a, "a", "k1").is_err());
    enrol(&mut log, b, "a", "k3").unwrap();
    assert!(tell(&mut log, Actor::Node(b), enrolment(b, "b", "k4")).is_err());
}

#[test]
fn a_purged_node_stays_out_until_its_next_enrolment() {
    let mut log = MemoryLog::default();
    let node = log.id();
    enrol(&mut log, node, "a", "k1").unwrap();
    register(&mut log, node, "a").unwrap();
    let purged = tell(&mut log, Actor::anonymous(), Command::PurgeNode { node }).unwrap();
    assert_eq!(purged, ["NodePurged", "NodeCredentialRevoked"]);
    assert!(register(&mut log, node, "a").unwrap_err().reason.contains("has been revoked"));
    enrol(&mut log, node, "a", "k2").unwrap();
    register(&mut log, node, "a").unwrap();
}

#[test]
fn an_enrolment_leaves_a_slice_right_whether_or_not_the_node_has_registered() {
    let mut log = MemoryLog::default();
    let (registered, unknown) = (log.add_node(profile("a")), log.id());
    for (node, name, key) in [(registered, "a", "1"), (registered, "a", "2"), (unknown, "b", "3"), (unknown, "b", "4")]
    {
        let before = log.state.clone();
        let events = log.must(Actor::anonymous(), enrolment(node, name, key));
        let items = events.iter().map(|logged| before.feed_item(logged).unwrap().1).collect();
        let mut slice = before.slice(node, Incarnation::MIN);
        let followed = slice.follow(Feed { previous: slice.head, items });
        // A gap makes the agent fetch its slice, which is as empty as before.
        assert_eq!(followed, if node == registered { Ok(events) } else { Err(Gap) });
        assert_eq!(slice, log.state.slice(node, Incarnation::MIN));
    }
}
