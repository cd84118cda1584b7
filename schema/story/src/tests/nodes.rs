use drayman_events::StopReason;

use super::*;
use crate::{account, naming};

fn accounts(annals: &MemoryAnnals, kind: &str) -> Vec<(String, String)> {
    let those = annals.events.iter().filter(|logged| logged.event.name() == kind);
    those.map(|logged| account(annals, logged).unwrap()).map(|it| (it.asked_by, it.reason)).collect()
}

#[test]
fn each_kind_of_drain_is_told_with_who_asked_and_why() {
    type Begin = fn(&mut World);
    let cases: [(Begin, &str); 4] = [
        (|world| world.drain(ada(), "new kernel"), "was drained by operator ada (\"new kernel\")"),
        (
            |world| _ = world.log.must(Actor::Node(world.nodes[0]), Command::DrainSelf(DrainSpec::default())),
            "began a graceful shutdown",
        ),
        (
            |world| {
                let drain = DrainSpec { reason: "sold".to_owned(), ..DrainSpec::default() };
                world.log.must(ada(), Command::RemoveNode { node: world.nodes[0], drain });
            },
            "was removed by operator ada (\"sold\")",
        ),
        (
            |world| {
                let (source, names) = ("file".to_owned(), ["web-2".to_owned()].into());
                let sync = Command::SyncRoster { source, names, drain_deadline: Span::from_secs(60) };
                world.log.must(world.log.holder(Role::Heartbeater), sync);
            },
            "was dropped by the discovery source",
        ),
    ];
    for (begin, cause) in cases {
        let mut world = World::new();
        let alloc = world.start(0, None);
        begin(&mut world);
        world.plan(Step::Stop(alloc, StopReason::Drain));
        assert_says(&world.why(Subject::Alloc(alloc)).headline, &format!("because web-1 {cause}."));
        let node = world.why(Subject::Node(world.nodes[0]));
        assert_says(&node.headline, cause);
        assert_says(findings(&node)[0], &format!("The drain waits for {} of web", alloc.short()));
    }
}

#[test]
fn a_drain_that_goes_on_after_a_shutdown_is_still_the_operators() {
    let mut world = World::new();
    world.start(0, None);
    world.drain(ada(), "new kernel");
    let agent = Actor::Node(world.nodes[0]);
    world.log.must(agent.clone(), Command::DrainSelf(DrainSpec::default()));
    world.log.must(agent, Command::RegisterNode { profile: profile("web-1").into(), pressure: Vec::new() });
    let headline = "Node web-1 is draining, because it was drained by operator ada (\"new kernel\").";
    assert_eq!(world.why(Subject::Node(world.nodes[0])).headline, headline);
    assert_eq!(accounts(&world.expired(), "NodeDrainStarted").pop().unwrap().0, "operator:ada");
}

#[test]
fn every_condition_of_a_node_is_told_the_gravest_first() {
    let mut world = World::new();
    let (node, alloc) = (world.nodes[0], world.start(0, None));
    assert_eq!(world.why(Subject::Node(node)).headline, "Node web-1 is ready, and takes new work.");
    world.evict(alloc);
    world.log.must(Actor::Node(node), Command::ReportHealth { problem: Some("RAID degraded".into()) });
    world.log.must(ada(), Command::SetEligibility { node, eligible: false });
    world.log.mark_down(node);
    let headline = world.why(Subject::Node(node)).headline;
    let parts = ["is down: silent", "operator ada made it so", "RAID degraded", "inode pressure", "freed too little"];
    assert!(parts.map(|part| headline.find(part).unwrap()).is_sorted(), "{headline}");

    world.log.must(ada(), Command::PurgeNode { node });
    assert_says(
        &ask(&world.expired(), Subject::Node(node)).headline,
        "Node web-1 is forgotten: it was purged by operator ada",
    );
}

#[test]
fn the_audit_names_who_asked_after_all_else_has_expired() {
    let mut world = World::new();
    let (node, alloc) = (world.nodes[0], world.start(0, None));
    world.drain(ada(), "new kernel");
    world.log.must(Actor::Injection, Command::JudgeNode { node, problem: Some("bad PSU".into()) });
    world.plan(Step::MarkLost(alloc));
    world.log.must(ada(), Command::PurgeNode { node });
    for annals in [world.annals(), world.expired()] {
        assert_eq!(accounts(&annals, "AllocLost"), [("injection".into(), "its node is down: bad PSU".into())]);
        assert_eq!(accounts(&annals, "NodeDrainAbandoned")[0].0, "operator:ada");
        assert_eq!(accounts(&annals, "NodeEligibilityChanged")[0].1, "made ineligible for a drain: new kernel");
        assert_eq!(accounts(&annals, "NodeJoined")[0], ("node:web-1".into(), "its agent registered".into()));
    }
}

#[test]
fn a_name_means_the_node_that_has_it_now_and_a_job_in_the_namespace_asked_for() {
    let mut world = World::new();
    let (old, before) = (world.nodes[0], world.log.state.index());
    let new = world.log.add_node(profile("web-1"));
    let meant = |world: &World, typed, at| naming::subject(&world.annals(), typed, Some(&"staging".into()), at);
    assert_says(&meant(&world, "web-1", world.log.state.index()).unwrap_err().to_string(), &format!("node:{new}"));
    world.log.must(ada(), Command::PurgeNode { node: old });
    assert_eq!(meant(&world, "web-1", world.log.state.index()), Ok(Subject::Node(new)));
    assert_eq!(meant(&world, "web-1", before), Ok(Subject::Node(old)));
    assert_says(&meant(&world, "web", before).unwrap_err().to_string(), "the namespace \"default\" has one");
}
