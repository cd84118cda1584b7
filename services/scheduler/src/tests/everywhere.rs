use drayman_events::Dimension;

use super::*;

fn system(id: &str) -> Job {
    job(id, JobKind::System, 1)
}

#[test]
fn a_system_job_follows_the_nodes_that_suit_it() {
    let (mut story, mut logs) = (Story::with_nodes(&["rackless"]), system("logs"));
    logs.constraints.push(constraint("${meta.rack}", Operator::Equal, "r1"));
    story.run(&logs);
    assert_eq!(story.waiting(&logs), Some((1, vec![(Filter::Constraint("${meta.rack} = r1".to_owned()), 1)])));

    let [a, _] = ["a", "b"].map(|name| story.log.add_node(in_rack(name, "r1")));
    story.settle();
    assert_eq!((story.spread(&logs), story.waiting(&logs)), (vec![("a", 1), ("b", 1)], None));

    story.log.must(
        drayman_events::Actor::Node(a),
        Command::RegisterNode { profile: in_rack("a", "r2").into(), pressure: Vec::new() },
    );
    story.settle();
    assert_eq!(story.spread(&logs), [("b", 1)]);
}

#[test]
fn a_full_node_gets_its_system_job_when_it_has_room() {
    let (mut story, web, logs) = (Story::with_nodes(&["a"]), service("web", 4), system("logs"));
    story.run(&web);
    story.log.add_node(profile("b"));
    story.run(&logs);
    assert_eq!(story.waiting(&logs), Some((1, vec![(Filter::Exhausted(Dimension::Memory), 1)])));
    story.run(&service("web", 3));
    assert_eq!((story.spread(&logs), story.waiting(&logs)), (vec![("a", 1), ("b", 1)], None));
}

#[test]
fn many_nodes_joining_at_once_cost_one_evaluation_for_each_job() {
    let (mut story, jobs) = (Story::with_nodes(&["first"]), [system("logs"), system("metrics")]);
    jobs.iter().for_each(|job| story.run(job));
    (0..100).for_each(|number| _ = story.log.add_node(profile(&format!("node-{number}"))));
    story.schedule();
    assert_eq!((story.count("AllocPlaced"), story.count("EvalRequested")), (202, 4));
}

#[test]
fn a_failed_system_allocation_stays_down_until_somebody_asks() {
    let (mut story, logs) = (Story::with_nodes(&["a"]), system("logs"));
    story.run(&logs);
    story.log.end(story.allocs(&logs)[0].id, Ending::Failed);
    story.pass(100_000);
    assert_eq!(story.allocs(&logs).len(), 0);
    story.run(&logs);
    assert_eq!(story.allocs(&logs).len(), 1);
}

#[test]
fn a_sysbatch_job_runs_once_on_each_node_that_it_meets_before_it_finishes() {
    let (mut story, once) = (Story::with_nodes(&["a"]), job("once", JobKind::Sysbatch, 1));
    story.run(&once);
    story.log.add_node(profile("b"));
    story.settle();
    story.allocs(&once).iter().for_each(|alloc| story.log.end(alloc.id, Ending::Succeeded));
    story.settle();
    story.log.add_node(profile("c"));
    story.restart_scheduler();
    story.settle();
    assert_eq!((story.count("AllocPlaced"), story.waiting(&once)), (2, None));
}

#[test]
fn the_schedulers_own_open_evaluation_is_no_request_to_retry_a_failed_system_job() {
    let (mut story, logs) = (Story::with_nodes(&["a", "b"]), job("logs", JobKind::System, 1));
    story.run(&logs);
    let allocs = story.allocs(&logs);
    story.log.end(allocs[0].id, Ending::Failed);
    story.settle();
    story.ask(Command::StartDrain { node: allocs[1].node, spec: DrainSpec::default() });
    story.schedule();
    story.restart_scheduler();
    story.settle();
    assert_eq!(story.count("AllocPlaced"), 2);
}

#[test]
fn a_retry_that_was_asked_for_waits_until_its_node_can_take_it() {
    let (mut story, logs) = (Story::with_nodes(&["a"]), job("logs", JobKind::System, 1));
    story.run(&logs);
    let failed = story.allocs(&logs).remove(0);
    story.log.end(failed.id, Ending::Failed);
    story.ask(Command::SetEligibility { node: failed.node, eligible: false });
    story.settle();
    let request = story.log.register(logs.clone());
    story.settle();
    assert!(!story.log.state.may_collect_eval(story.log.state.evals().get(request).unwrap()));
    story.reopen(failed.node);
    story.settle();
    assert_eq!(story.spread(&logs), [("a", 1)]);
}

#[test]
fn an_unhealthy_driver_keeps_new_work_off_its_node_and_stops_nothing() {
    let (mut story, shipper) = (Story::with_nodes(&["a"]), job("shipper", JobKind::System, 1));
    story.run(&shipper);
    let register = |story: &mut Story, healthy| {
        let mut profile = profile("a");
        profile.drivers.values_mut().for_each(|driver| driver.healthy = healthy);
        story.log.must(
            Actor::Node(story.node("a")),
            Command::RegisterNode { profile: profile.into(), pressure: Vec::new() },
        );
        story.settle();
    };
    register(&mut story, false);
    let late = job("late", JobKind::System, 1);
    story.run(&late);
    assert_eq!(story.waiting(&late), Some((1, vec![(Filter::Driver("raw_exec".to_owned()), 1)])));
    register(&mut story, true);
    assert_eq!((story.spread(&late), story.count("AllocStopRequested")), (vec![("a", 1)], 0));
}
