use std::collections::BTreeMap;

use drayman_events::{
    Actor, Command, Departure, DrainPurpose, DrainSpec, Filter, MetaChange, NodeId, NodeProfile, RefusalKind, Refused,
    Role, Span,
};

use crate::{
    DrainEnding, MAX_DYNAMIC_BYTES, MAX_DYNAMIC_KEYS, MAX_KEY_BYTES, MAX_VALUE_BYTES, Membership, Node,
    fixtures::{MemoryLog, profile},
};

/// Nodes `a`, `b` and `c`. Only `a` is worked on, and has the static key `s`.
struct Fleet {
    log: MemoryLog,
    a: NodeId,
}

fn with_static(keys: &[&str]) -> NodeProfile {
    NodeProfile {
        static_meta: keys.iter().map(|key| ((*key).to_owned(), "static".to_owned())).collect(),
        ..profile("a")
    }
}

fn set(value: &str) -> MetaChange {
    MetaChange::Set(value.to_owned())
}

impl Fleet {
    fn new() -> Self {
        let mut log = MemoryLog::default();
        let [a, ..] = [with_static(&["s"]), profile("b"), profile("c")].map(|profile| log.add_node(profile));
        Self { log, a }
    }

    fn node(&self) -> &Node {
        self.log.state.nodes().get(self.a).unwrap()
    }

    /// The types of the events.
    fn tell(&mut self, actor: Actor, command: Command) -> Result<Vec<&'static str>, Refused> {
        self.log.submit(actor, command).map(|events| events.iter().map(|logged| logged.event.name()).collect())
    }

    fn ask(&mut self, command: Command) -> Result<Vec<&'static str>, Refused> {
        self.tell(Actor::anonymous(), command)
    }

    fn agent(&mut self, command: Command) -> Vec<&'static str> {
        self.tell(Actor::Node(self.a), command).unwrap()
    }

    fn start_agent(&mut self, static_keys: &[&str]) -> Vec<&'static str> {
        self.agent(Command::RegisterNode { profile: with_static(static_keys).into(), pressure: Vec::new() })
    }

    fn meta<K: ToString>(
        &mut self,
        changes: impl IntoIterator<Item = (K, MetaChange)>,
    ) -> Result<Vec<&'static str>, Refused> {
        let changes = changes.into_iter().map(|(key, change)| (key.to_string(), change)).collect();
        self.ask(Command::ApplyMeta { node: self.a, changes })
    }

    fn list(&mut self, names: &[&str]) -> Vec<&'static str> {
        let names = names.iter().map(ToString::to_string).collect();
        let command = Command::SyncRoster { source: "file".to_owned(), names, drain_deadline: Span::from_secs(60) };
        self.tell(self.log.holder(Role::Heartbeater), command).unwrap()
    }

    fn complete_drain(&mut self) -> Result<Vec<&'static str>, Refused> {
        let started = self.node().drain.as_ref().unwrap().started.index;
        self.tell(self.log.holder(Role::Scheduler), Command::CompleteDrain { node: self.a, started })
    }
}

#[test]
fn an_unset_key_leaves_nothing_unless_it_hides_a_static_one() {
    let mut fleet = Fleet::new();
    let keys = || (0..1000).map(|number| format!("key-{number}")).chain(["s".to_owned()]);
    fleet.meta(keys().map(|key| (key, set("x")))).unwrap();
    fleet.meta(keys().map(|key| (key, MetaChange::Unset))).unwrap();
    assert_eq!(fleet.meta([("never", MetaChange::Unset)]), Ok(vec![]));
    assert_eq!(fleet.start_agent(&["s"]), [""; 0]);
    assert_eq!((&fleet.node().dynamic_meta, fleet.node().meta()), (&[("s".to_owned(), None)].into(), BTreeMap::new()));

    fleet.start_agent(&[]);
    assert_eq!(fleet.node().dynamic_meta, BTreeMap::new());
    fleet.start_agent(&["s", "not/an identifier"]);
    fleet.meta([("s", set("dynamic")), ("not/an identifier", MetaChange::Unset)]).unwrap();
    assert_eq!(fleet.node().meta(), [("s", "dynamic")].into());
    fleet.meta([("s", MetaChange::Reset)]).unwrap();
    assert_eq!(fleet.node().meta(), [("s", "static")].into());
}

#[test]
fn one_bad_key_or_one_limit_refuses_the_whole_update() {
    let mut fleet = Fleet::new();
    for key in ["", "a..b", ".a", "1a", "a.1", "a b", "a/b", &"k".repeat(MAX_KEY_BYTES + 1)] {
        assert_eq!(fleet.meta([("A", set("x")), (key, set("x"))]).unwrap_err().kind, RefusalKind::Invalid, "{key}");
    }
    let large = "v".repeat(MAX_VALUE_BYTES);
    assert!(fleet.meta([("a", set(&format!("{large}v")))]).is_err());
    assert!(fleet.meta((0..MAX_DYNAMIC_BYTES / MAX_VALUE_BYTES).map(|n| (format!("k{n}"), set(&large)))).is_err());
    assert!(fleet.meta(Vec::<(&str, _)>::new()).is_err());
    assert_eq!(fleet.node().dynamic_meta.len(), 0);

    fleet.meta((0..MAX_DYNAMIC_KEYS).map(|n| (format!("_é.a-{n}"), set("")))).unwrap();
    assert!(fleet.meta([("one-more", set(""))]).is_err());
    fleet.meta([("one-more", set("")), ("_é.a-0", MetaChange::Unset)]).unwrap();
}

#[test]
fn a_shutdown_closes_the_node_until_it_has_left_and_keeps_the_operators_word() {
    for eligible in [true, false] {
        let mut fleet = Fleet::new();
        fleet.ask(Command::SetEligibility { node: fleet.a, eligible }).unwrap();
        let spec = DrainSpec { deadline: Some(Span::from_secs(60)), ..DrainSpec::default() };
        assert_eq!(fleet.agent(Command::DrainSelf(spec.clone())), ["NodeDrainStarted"]);
        assert_eq!(fleet.agent(Command::DrainSelf(spec)), [""; 0]);
        assert!(fleet.complete_drain().is_err());
        assert!(fleet.ask(Command::CancelDrain { node: fleet.a, mark_eligible: true, reason: String::new() }).is_err());
        assert_eq!(fleet.agent(Command::Leave), ["NodeDrainCompleted", "NodeLeft"]);
        fleet.log.mark_up(fleet.a);
        assert_eq!(fleet.node().membership(), Membership::Left(Departure::Shutdown));

        assert_eq!(fleet.start_agent(&["s"]), ["NodeJoined"]);
        assert_eq!(fleet.node().closed_to_work(), (!eligible).then_some(Filter::Ineligible));
    }
}

#[test]
fn an_agent_that_was_killed_while_shutting_down_takes_work_again() {
    let mut fleet = Fleet::new();
    fleet.agent(Command::DrainSelf(DrainSpec::default()));
    fleet.start_agent(&["s"]);
    assert_eq!(
        (fleet.node().closed_to_work(), fleet.node().last_drain.as_ref().unwrap().ending),
        (None, DrainEnding::Canceled)
    );
}

#[test]
fn only_readmission_brings_back_a_removed_node() {
    let mut fleet = Fleet::new();
    let node = fleet.a;
    fleet
        .ask(Command::RemoveNode { node, drain: DrainSpec { reason: "retired".to_owned(), ..DrainSpec::default() } })
        .unwrap();
    fleet.agent(Command::Leave);
    fleet.start_agent(&[]);
    fleet.list(&["b", "c"]);
    fleet.list(&["a", "b", "c"]);
    fleet.log.mark_up(node);
    fleet.ask(Command::PurgeNode { node }).unwrap();
    fleet.start_agent(&[]);
    assert!(fleet.ask(Command::SetEligibility { node, eligible: true }).is_err());
    assert!(!fleet.log.state.may_collect_node(fleet.node()));
    assert!(matches!(fleet.node().membership(), Membership::Removed(removal) if removal.reason == "retired"));

    fleet.ask(Command::ReadmitNode { node }).unwrap();
    fleet.start_agent(&[]);
    assert_eq!(fleet.node().closed_to_work(), None);
}

#[test]
fn an_outside_verdict_stands_against_heartbeats_until_it_is_lifted() {
    let mut fleet = Fleet::new();
    let node = fleet.a;
    fleet.ask(Command::JudgeNode { node, problem: Some("bad disk".to_owned()) }).unwrap();
    fleet.log.mark_up(node);
    fleet.start_agent(&["s"]);
    assert!(fleet.node().is_held_down());
    fleet.ask(Command::JudgeNode { node, problem: None }).unwrap();
    assert!(!fleet.node().is_ready());
    fleet.log.mark_up(node);
    assert_eq!(fleet.node().closed_to_work(), None);
}

#[test]
fn membership_follows_the_list_in_both_directions() {
    let mut fleet = Fleet::new();
    assert_eq!(fleet.list(&["b", "c"]), ["DiscoveryChanged", "NodeDrainStarted"]);
    assert_eq!(fleet.list(&["b", "c"]), [""; 0]);
    assert_eq!(fleet.list(&[&fleet.a.to_string(), "b", "c"]), ["DiscoveryChanged", "NodeDrainCanceled"]);
    fleet.list(&["b", "c"]);
    assert_eq!(fleet.node().drain.as_ref().unwrap().purpose, DrainPurpose::Discovery);
    assert_eq!(fleet.complete_drain().unwrap(), ["NodeDrainCompleted", "NodeLeft"]);
    fleet.start_agent(&["s"]);
    fleet.log.mark_up(fleet.a);
    assert_eq!(fleet.node().closed_to_work(), Some(Filter::NodeLeft));

    fleet.list(&["a", "b", "c"]);
    assert_eq!(fleet.node().closed_to_work(), Some(Filter::NodeLeft));
    fleet.log.mark_up(fleet.a);
    assert_eq!(fleet.node().closed_to_work(), None);
    let stranger = fleet.log.add_node(profile("stranger"));
    assert_eq!(fleet.log.state.nodes().get(stranger).unwrap().closed_to_work(), Some(Filter::NodeLeft));
}

#[test]
fn a_list_that_drops_most_members_is_held_until_it_is_accepted_or_mended() {
    let mut fleet = Fleet::new();
    fleet.list(&["a", "b", "c"]);
    assert_eq!(fleet.list(&[]), ["DiscoveryHeld"]);
    assert_eq!(fleet.list(&[]), [""; 0]);
    assert_eq!(fleet.list(&["a", "b", "c"]), ["DiscoveryChanged"]);
    assert!(fleet.ask(Command::AcceptRoster).is_err());
    assert_eq!(fleet.list(&["c"]), ["DiscoveryHeld"]);
    assert_eq!(fleet.ask(Command::AcceptRoster).unwrap(), ["DiscoveryChanged", "NodeDrainStarted", "NodeDrainStarted"]);
}

#[test]
fn a_list_that_shrinks_in_steps_is_held_too_and_dead_nodes_do_not_count() {
    let mut fleet = Fleet::new();
    fleet.list(&["b", "c"]);
    fleet.complete_drain().unwrap();
    assert_eq!(fleet.list(&["c"]), ["DiscoveryHeld"]);
    fleet.log.now = fleet.log.now + Span::from_secs(3600);
    assert_eq!(fleet.list(&["c"]), [""; 0]);

    let b = fleet.log.state.nodes().values().find(|node| node.profile.name == "b").unwrap().id;
    fleet.log.mark_down(b);
    assert_eq!(fleet.list(&["c"]), ["DiscoveryChanged", "NodeLeft"]);
}

#[test]
fn an_operators_drain_goes_on_when_one_that_lay_over_it_is_withdrawn() {
    fn within(seconds: u64) -> DrainSpec {
        DrainSpec { deadline: Some(Span::from_secs(seconds)), ..DrainSpec::default() }
    }
    type Act = fn(&mut Fleet);
    let overlays: [(Act, Act); 3] = [
        (|fleet| _ = fleet.list(&["b", "c"]), |fleet| _ = fleet.list(&["a", "b", "c"])),
        (|fleet| _ = fleet.agent(Command::DrainSelf(within(3600))), |fleet| _ = fleet.start_agent(&["s"])),
        (
            |fleet| _ = fleet.ask(Command::RemoveNode { node: fleet.a, drain: within(3600) }),
            |fleet| _ = fleet.ask(Command::ReadmitNode { node: fleet.a }),
        ),
    ];
    for (lay, withdraw) in overlays {
        let mut fleet = Fleet::new();
        let due = Some(fleet.log.now + Span::from_secs(10));
        let drain = |fleet: &Fleet| {
            fleet.node().drain.as_ref().map(|drain| (drain.purpose == DrainPurpose::Operator, drain.deadline_at))
        };
        fleet.ask(Command::StartDrain { node: fleet.a, spec: within(10) }).unwrap();
        lay(&mut fleet);
        assert_eq!(drain(&fleet), Some((false, due)));
        withdraw(&mut fleet);
        assert_eq!(drain(&fleet), Some((true, due)));
    }
}

#[test]
fn an_operator_can_hasten_a_shutdown_but_not_delay_it() {
    let mut fleet = Fleet::new();
    let spec = |deadline: Option<u64>| DrainSpec { deadline: deadline.map(Span::from_secs), ..DrainSpec::default() };
    fleet.agent(Command::DrainSelf(spec(Some(60))));
    for (asked, in_force) in [(None, 60), (Some(10), 10)] {
        fleet.ask(Command::StartDrain { node: fleet.a, spec: spec(asked) }).unwrap();
        let drain = fleet.node().drain.as_ref().unwrap();
        assert_eq!((drain.purpose, &drain.spec), (DrainPurpose::Shutdown, &spec(Some(in_force))));
    }
}

#[test]
fn an_unlisted_node_is_forgotten_only_once_its_agent_is_silent() {
    let mut fleet = Fleet::new();
    fleet.list(&["b", "c"]);
    fleet.complete_drain().unwrap();
    let is_garbage = |fleet: &Fleet| fleet.log.state.may_collect_node(fleet.node());
    assert!(!is_garbage(&fleet));
    fleet.log.mark_down(fleet.a);
    assert!(is_garbage(&fleet));
    fleet.log.mark_up(fleet.a);
    assert_eq!((is_garbage(&fleet), fleet.node().membership()), (false, Membership::Left(Departure::Unlisted)));
}

#[test]
fn an_agent_that_starts_again_ends_its_shutdown_drain_though_its_node_was_removed() {
    let mut fleet = Fleet::new();
    fleet.agent(Command::DrainSelf(DrainSpec::default()));
    // As when the node was out of reach at its removal, which then began no drain.
    let removed = drayman_events::event::NodeRemoved { node: fleet.a, name: "a".to_owned(), reason: String::new() };
    let last = fleet.log.events().last().unwrap().clone();
    fleet.log.state.evolve(&drayman_events::Logged { index: last.index.next(), event: removed.into(), ..last });
    assert_eq!(fleet.start_agent(&["s"]), ["NodeDrainCanceled"]);
}
