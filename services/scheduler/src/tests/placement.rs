use drayman_events::{Dimension, PortRange, RefusalKind, Refused, job::Port, wire::Answer};

use super::*;

#[test]
fn replicas_spread_over_nodes_while_different_jobs_pack_together() {
    let (mut story, web) = (Story::with_nodes(&["a", "b", "c"]), service("web", 7));
    story.run(&web);
    assert_eq!(story.spread(&web), [("a", 3), ("b", 2), ("c", 2)]);

    let mut story = Story::with_nodes(&["a", "b", "c"]);
    let jobs: Vec<_> = (0..5).map(|number| service(&format!("job-{number}"), 1)).collect();
    jobs.iter().for_each(|job| _ = story.log.register(job.clone()));
    story.settle();
    assert_eq!(jobs.iter().map(|job| story.spread(job)[0].0).collect::<String>(), "aaaab");
}

#[test]
fn waiting_work_is_explained_once_and_starts_when_something_fits() {
    let mut story = Story::with_nodes(&["full", "down"]);
    story.log.add_node(NodeProfile { pool: "gpu".to_owned(), ..profile("pool") });
    story.log.add_node(NodeProfile { datacenter: "west".to_owned(), ..profile("far") });
    story.log.add_node(NodeProfile { drivers: BTreeMap::new(), ..profile("bare") });
    story.log.mark_down(story.node("down"));
    let web = Job { datacenters: vec!["d*1".to_owned()], ..service("web", 6) };
    story.run(&web);
    let driver = Filter::Driver("raw_exec".to_owned());
    let filters =
        [Filter::NodeDown, Filter::Datacenter, Filter::NodePool, driver, Filter::Exhausted(Dimension::Memory)];
    assert_eq!(story.waiting(&web), Some((2, filters.map(|filter| (filter, 1)).into())));

    story.log.add_node(NodeProfile { pool: "gpu".to_owned(), ..profile("useless") });
    let index = story.log.state.index();
    story.settle();
    story.restart_scheduler();
    story.pass(3600);
    assert_eq!((story.log.state.index(), story.count("EvalBlocked")), (index, 1));

    story.log.mark_up(story.node("down"));
    story.settle();
    assert_eq!((story.spread(&web), story.waiting(&web)), (vec![("down", 2), ("full", 4)], None));
}

#[test]
fn freed_room_goes_to_the_highest_priority() {
    let (mut story, first) = (Story::with_nodes(&["a"]), service("first", 4));
    let (low, high) = (Job { priority: 10, ..service("low", 3) }, Job { priority: 90, ..service("high", 3) });
    [&first, &low, &high].into_iter().for_each(|job| story.run(job));
    story.log.stop(&first, false);
    story.settle();
    assert_eq!((story.allocs(&high).len(), story.allocs(&low).len()), (3, 1));
    assert_eq!(story.waiting(&low).unwrap().0, 2);
}

#[test]
fn each_resource_is_counted_less_what_is_reserved() {
    for (reserved, dimension) in
        [((1850, 0, 0), Dimension::Cpu), ((0, 600, 0), Dimension::Memory), ((0, 0, 9500), Dimension::Disk)]
    {
        let (mut story, web) = (Story::with_nodes(&[]), service("web", 2));
        let (cpu_mhz, memory_mb, disk_mb) = reserved;
        story.log.add_node(NodeProfile {
            reserved: drayman_events::Resources { cpu_mhz, memory_mb, disk_mb },
            ..profile("a")
        });
        story.run(&web);
        assert_eq!(story.waiting(&web), Some((1, vec![(Filter::Exhausted(dimension), 1)])));
    }
}

#[test]
fn ports_are_never_shared_and_run_out_by_name() {
    let mut story = Story::with_nodes(&[]);
    let (dynamic_ports, reserved_ports) =
        (PortRange { first: 100, last: 103 }, vec![PortRange { first: 101, last: 101 }]);
    story.log.add_node(NodeProfile { dynamic_ports, reserved_ports, ..profile("a") });
    let with_port = |id, count, fixed| {
        let mut job = service(id, count);
        job.groups[0].ports = vec![Port { label: "http".to_owned(), fixed, ..Port::default() }];
        job
    };
    let (fixed, dynamic) = (with_port("fixed", 2, Some(102)), with_port("dynamic", 3, None));
    story.run(&fixed);
    story.run(&dynamic);
    assert_eq!(story.waiting(&fixed), Some((1, vec![(Filter::Exhausted(Dimension::Port(102)), 1)])));
    assert_eq!(story.waiting(&dynamic), Some((1, vec![(Filter::Exhausted(Dimension::DynamicPorts), 1)])));
    let given: std::collections::BTreeSet<_> = story.allocs(&dynamic).iter().map(|alloc| alloc.ports[0].port).collect();
    assert_eq!(given, [100, 103].into());
}

#[test]
fn a_large_job_is_placed_in_parts_under_one_evaluation() {
    let (mut story, web) = (Story::with_nodes(&[]), service("web", 900));
    let capacity = drayman_events::Resources { cpu_mhz: 1 << 20, memory_mb: 1 << 20, disk_mb: 1 << 20 };
    story.log.add_node(NodeProfile { capacity, ..profile("a") });
    let eval = story.log.register(web.clone());
    story.schedule();
    assert_eq!(story.allocs(&web).iter().filter(|alloc| alloc.eval == eval).count(), 900);
    assert_eq!((story.count("EvalRequested"), story.count("EvalCompleted")), (1, 1));
    assert!(story.log.entries.iter().all(|entry| entry.encode().len() <= drayman_events::record::TARGET_RECORD_BYTES));
}

#[test]
fn parts_are_concluded_in_the_next_round_only_if_all_were_recorded() {
    for refused_part in [None, Some(0), Some(1)] {
        let (mut story, web) = (Story::with_nodes(&[]), service("web", 900));
        let capacity = drayman_events::Resources { cpu_mhz: 1 << 20, memory_mb: 1 << 20, disk_mb: 1 << 20 };
        story.log.add_node(NodeProfile { capacity, ..profile("a") });
        story.log.register(web.clone());
        let mut answers = Vec::new();
        for (number, part) in story.round().into_iter().enumerate() {
            let is_refused = refused_part == Some(number);
            let refused = is_refused.then(|| Refused { kind: RefusalKind::Conflict, reason: String::new() });
            if !is_refused {
                story.log.must(story.log.holder(Role::Scheduler), part);
            }
            answers.push(Answer { index: story.log.state.index(), refused });
        }
        assert_eq!(story.count("EvalCompleted"), 0);
        story.scheduler.answered(&answers, story.log.now);

        let [Command::Plan(next)] = &story.round()[..] else { panic!("one plan should be left") };
        assert_eq!(story.allocs(&web).len() + next.steps.len(), 900);
        assert_eq!((next.steps.is_empty(), next.conclusion.is_some()), (refused_part.is_none(), true));
    }
}

#[test]
fn a_refused_plan_is_made_again_at_once_and_then_ever_more_slowly() {
    let (mut story, web) = (Story::with_nodes(&["a"]), service("web", 1));
    story.log.register(web.clone());
    let (state, now) = (&story.log.state, story.log.now);
    let mut scheduler = Scheduler::new(state, 1);
    let refused = Some(Refused { kind: RefusalKind::Conflict, reason: String::new() });
    let refusal = [Answer { index: state.index(), refused }];
    for _ in 0..2 {
        assert_eq!(scheduler.round(state, now).len(), 1);
        scheduler.answered(&refusal, now);
    }
    assert_eq!(scheduler.round(state, now), []);
    let later = scheduler.wake_at().unwrap();
    assert_eq!(scheduler.round(state, later).len(), 1);
    scheduler.answered(&refusal, later);
    assert!(scheduler.wake_at().unwrap().since(later) > later.since(now));
}

#[test]
fn room_that_a_refused_plan_had_taken_goes_to_the_work_that_was_turned_away() {
    let (mut story, first, second) = (Story::with_nodes(&["a"]), service("first", 4), service("second", 4));
    story.settle();
    _ = [&first, &second].map(|job| story.log.register(job.clone()));
    let plans = story.round();
    let eval = story.log.id();
    story.ask(Command::StopJob { job: first.key(), eval, purge: false, skip_shutdown_delay: false });
    let answer = |plan| {
        let refused = story.log.submit(story.log.holder(Role::Scheduler), plan).err();
        drayman_events::wire::Answer { index: story.log.state.index(), refused }
    };
    let answers: Vec<_> = plans.into_iter().map(answer).collect();
    assert!(answers[0].refused.is_some() && story.waiting(&second).is_some());
    story.scheduler.answered(&answers, story.log.now);
    story.settle();
    assert_eq!(story.spread(&second), [("a", 4)]);
}
