//! Registration, health, heartbeats and identity.

use drayman_events::{DrainSpec, MetaChange, wire::Twin};

use super::*;
use crate::core::must_yield;

fn registered() -> Story {
    let mut story = Story::running(JobKind::Service, &["a"], |_| {});
    story.answer();
    story.acknowledge();
    story
}

fn registers_once(story: &mut Story) {
    assert!(matches!(story.answer(), Some(Command::RegisterNode { .. })));
    assert_eq!(story.answer(), None);
    assert_eq!((story.follow(), story.answer()), (Vec::new(), None));
}

#[test]
fn an_earlier_agents_late_drain_or_leave_is_undone_by_registering_once() {
    for late in [Command::DrainSelf(DrainSpec::default()), Command::Leave] {
        let mut story = registered();
        story.log.must(Actor::Node(story.node), late);
        story.follow();
        registers_once(&mut story);
        assert_eq!(story.listed().closed_to_work(), None);
    }
}

#[test]
fn a_purged_node_registers_again_but_a_removed_one_says_so_once_and_waits() {
    let mut story = registered();
    let node = story.node;
    story.operate(Command::PurgeNode { node });
    story.now.steady = story.now.steady + seconds(1);
    story.heartbeat();
    registers_once(&mut story);

    story.operate(Command::RemoveNode { node, drain: DrainSpec::default() });
    story.operate(Command::PurgeNode { node });
    story.now.steady = story.now.steady + seconds(1);
    story.heartbeat();
    assert_eq!(story.answer(), None);
    story.operate(Command::ReadmitNode { node });
    let said = [Notice::Removed { reason: String::new() }, Notice::Readmitted];
    assert_eq!(said.map(|notice| story.count(&Action::Say(notice))), [1, 1]);
}

#[test]
fn a_node_says_when_the_discovery_source_drops_it_and_lists_it_again() {
    let mut story = registered();
    for name in ["node", "other", "other", "node"] {
        let names = [name.to_owned()].into();
        let sync = Command::SyncRoster { source: "static".to_owned(), names, drain_deadline: seconds(60) };
        story.log.must(story.log.holder(Role::Heartbeater), sync);
        _ = story.log.submit(Actor::anonymous(), Command::AcceptRoster);
        story.follow();
    }
    assert_eq!([Notice::Unlisted, Notice::Listed].map(|notice| story.count(&Action::Say(notice))), [1, 1]);
}

#[test]
fn a_reload_that_the_cluster_refuses_changes_nothing_and_does_not_end_the_agent() {
    let mut story = registered();
    story.core.reload([("big".to_owned(), "x".repeat(200_000))].into());
    story.answer();
    registers_once(&mut story);
    assert_eq!((story.core.parting(), story.core.node().meta().len()), (None, 0));
}

#[test]
fn dynamic_metadata_outlives_the_agent() {
    let mut story = registered();
    let changes = [("rack".to_owned(), MetaChange::Set("r7".to_owned()))].into();
    story.operate(Command::ApplyMeta { node: story.node, changes });
    story.restart_agent();
    assert_eq!(story.core.node().property("meta.rack").as_deref(), Some("r7"));
}

#[test]
fn health_is_reported_only_when_it_changes_and_corrected_when_the_check_is_gone() {
    let mut story = registered();
    story.settings.health_failures = Some(2);
    story.restart_agent();
    registers_once(&mut story);
    let told = [true, false, true, false, false, false, true, false, false].map(|passes| {
        story.core.checked(if passes { Ok(()) } else { Err("broken".to_owned()) });
        let asked = story.answer();
        assert_eq!(story.answer(), None);
        story.follow();
        asked.map(|_| story.listed().health_problem.is_some())
    });
    assert_eq!(told, [None, None, None, None, Some(true), None, Some(false), None, Some(true)]);

    story.restart_agent();
    registers_once(&mut story);
    story.settings.health_failures = None;
    story.restart_agent();
    story.answer();
    story.follow();
    assert_eq!(story.answer(), Some(Command::ReportHealth { problem: None }));
}

#[test]
fn a_node_that_is_down_heartbeats_at_once_when_its_runs_are_adopted_and_its_reports_recorded() {
    let mut story = registered();
    story.log.mark_down(story.node);
    story.restart_agent();
    story.follow();
    let before = story.count(&Action::Heartbeat);
    assert!(story.core.heartbeat().unreported);
    story.exits("a", 1);
    assert!(story.core.heartbeat().unreported);
    story.acknowledge();
    assert_eq!((story.core.heartbeat().unreported, story.count(&Action::Heartbeat)), (false, before + 1));
}

#[test]
fn of_two_twins_exactly_one_yields() {
    let twin = |session: u128, millis| Twin {
        session: session.into(),
        running_for: Span::from_millis(millis),
        place: String::new(),
    };
    for (yields, stays) in [(twin(2, 5), twin(1, 5000)), (twin(1, 500), twin(2, 500)), (twin(1, 510), twin(2, 500))] {
        assert!(must_yield(&yields, &stays) && !must_yield(&stays, &yields));
    }
}

#[test]
fn a_registration_that_the_present_log_lacks_is_made_again() {
    let mut story = registered();
    let profile = drayman_events::NodeProfile { class: "stale".to_owned(), ..(*story.listed().profile).clone() };
    story.log.must(Actor::Node(story.node), Command::RegisterNode { profile: profile.into(), pressure: Vec::new() });
    story.follow();
    story.now.steady = story.now.steady + Span::from_secs(1);
    story.heartbeat();
    registers_once(&mut story);
    assert_eq!(story.listed().profile.class, "");
}
