use drayman_events::{
    Rate,
    job::{DelayFunction, DisconnectPolicy, Reconcile},
};
use drayman_state::{AllocStatus, JobStatus};

use super::*;

#[test]
fn a_failed_allocation_is_replaced_elsewhere_after_its_delay_across_a_takeover() {
    let (mut story, web) = (Story::with_nodes(&["a", "b"]), service("web", 1));
    story.run(&web);
    for (delay, next_node) in [(30, "b"), (60, "a")] {
        story.log.end(story.allocs(&web)[0].id, Ending::Failed);
        story.settle();
        story.restart_scheduler();
        story.pass(delay - 1);
        assert_eq!((story.spread(&web), story.scheduler.wake_at()), (vec![], Some(story.log.now + Span::from_secs(1))));
        story.pass(1);
        assert_eq!(story.spread(&web), [(next_node, 1)]);
    }
    assert_eq!(story.count("AllocRescheduleDelayed"), 2);
}

#[test]
fn work_that_ends_at_once_is_replaced_seldom_whatever_its_policy_and_across_takeovers() {
    use {Ending::*, JobKind::*};
    const SECONDS: u64 = 600;
    let cases = [(Service, Failed), (Batch, Failed), (Service, Succeeded), (Service, Stopped), (System, Succeeded)];
    for (kind, ending) in cases {
        let (mut story, mut looping) = (Story::with_nodes(&["a"]), job("looping", kind, 1));
        if let Some(policy) = &mut looping.groups[0].reschedule {
            (policy.delay, policy.delay_function) = (Span::from_nanos(1), DelayFunction::Constant);
        }
        story.run(&looping);
        let before = story.log.state.index();
        for _ in 0..SECONDS {
            story.allocs(&looping).iter().for_each(|alloc| story.log.end(alloc.id, ending));
            story.settle();
            story.restart_scheduler();
            story.pass(1);
        }
        let (replacements, most) =
            (story.count("AllocPlaced") as u64 - 1, Rate::SLOW.most_in(Span::from_secs(SECONDS)));
        assert!((most - 2..=most).contains(&replacements), "{kind:?} {ending:?}: {replacements}");
        let events = story.log.state.index().0 - before.0;
        assert!(events <= 12 * replacements, "{kind:?} {ending:?}: {events}");
    }
}

#[test]
fn a_failed_system_job_is_tried_again_only_when_its_node_returns() {
    let (mut story, logs) = (Story::with_nodes(&["a"]), job("logs", JobKind::System, 1));
    story.run(&logs);
    story.log.end(story.allocs(&logs)[0].id, Ending::Failed);
    story.settle();
    let (node, before) = (story.node("a"), story.log.state.index());
    story.pass(3600);
    assert_eq!(story.log.state.index(), before);
    story.log.mark_down(node);
    story.log.mark_up(node);
    story.settle();
    assert_eq!(story.count("AllocPlaced"), 2);
}

#[test]
fn verdicts_on_a_node_that_is_already_down_cost_no_further_events() {
    let mut story = Story::with_nodes(&["a"]);
    [service("web", 2), job("logs", JobKind::System, 1)].iter().for_each(|job| story.run(job));
    let node = story.node("a");
    let flap = |story: &mut Story| {
        let before = story.log.state.index();
        for problem in [Some("its disk fails".to_owned()), None] {
            story.ask(Command::JudgeNode { node, problem });
            story.pass(1);
        }
        story.log.state.index().0 - before.0
    };
    assert!(flap(&mut story) > 2);
    assert_eq!([(); 20].map(|()| flap(&mut story)), [2; 20]);
}

#[test]
fn a_job_that_has_used_its_attempts_is_dead() {
    let (mut story, mut batch) = (Story::with_nodes(&["a"]), job("batch", JobKind::Batch, 1));
    let policy = batch.groups[0].reschedule.as_mut().unwrap();
    (policy.unlimited, policy.attempts, policy.interval) = (false, 1, Span::from_secs(3600));
    story.run(&batch);
    for status in [JobStatus::Pending, JobStatus::Dead] {
        story.log.end(story.allocs(&batch)[0].id, Ending::Failed);
        story.settle();
        assert_eq!(story.log.state.job_status(story.log.state.job(&batch.key()).unwrap()), status);
        story.pass(600);
    }
    story.pass(100_000);
    assert_eq!((story.count("AllocPlaced"), story.count("AllocRescheduleDenied")), (2, 1));
}

#[test]
fn a_dead_nodes_work_is_replaced_and_its_old_copy_runs_until_the_new_one_does() {
    let (mut story, web) = (Story::with_nodes(&["a", "b"]), service("web", 1));
    story.run(&web);
    let old = story.allocs(&web)[0].id;
    story.log.mark_down(story.node("a"));
    story.schedule();
    assert_eq!(
        (story.spread(&web), story.log.state.allocs().get(old).unwrap().status()),
        (vec![("b", 1)], AllocStatus::Lost)
    );

    story.log.mark_up(story.node("a"));
    story.schedule();
    assert_eq!(story.count("AllocStopRequested"), 0);
    story.settle();
    assert_eq!(
        (story.spread(&web), story.log.state.allocs().get(old).unwrap().ending()),
        (vec![("b", 1)], Some(Ending::Stopped))
    );
}

#[test]
fn lost_work_that_nothing_replaced_carries_on_when_its_node_returns() {
    let (mut story, web) = (Story::with_nodes(&["a"]), service("web", 1));
    story.run(&web);
    story.log.mark_down(story.node("a"));
    story.settle();
    assert_eq!(story.waiting(&web), Some((1, vec![(Filter::NodeDown, 1)])));
    story.log.mark_up(story.node("a"));
    story.settle();
    assert_eq!(
        (story.allocs(&web)[0].status(), story.count("AllocPlaced"), story.waiting(&web)),
        (AllocStatus::Running, 1, None)
    );
}

#[test]
fn a_node_that_dies_while_making_way_holds_no_update_up() {
    let (mut story, web) = (Story::with_nodes(&["a", "b"]), service("web", 1));
    story.run(&web);
    story.log.register(changed(&web));
    story.schedule();
    story.log.mark_down(story.node("a"));
    story.settle();
    assert_eq!(story.spread(&web), [("b", 1)]);
}

/// Whatever happens in whatever order, no plan is refused, and in the end all that is wanted runs.
#[test]
fn random_histories_converge() {
    for seed in 0..150 {
        let (mut story, mut rng) = (Story::with_nodes(&["a", "b", "c", "d"]), fastrand::Rng::with_seed(seed));
        let mut jobs = [service("web", 3), job("batch", JobKind::Batch, 2), job("logs", JobKind::System, 1)];
        jobs[0].groups[0].disconnect = rng.bool().then(|| DisconnectPolicy {
            lost_after: rng.bool().then_some(Span::from_secs(50)),
            replace: rng.bool(),
            stop_on_client_after: None,
            reconcile: if rng.bool() { Reconcile::KeepOriginal } else { Reconcile::KeepReplacement },
        });
        for _ in 0..60 {
            let (job, node) = (&mut jobs[rng.usize(..3)], story.node(["a", "b", "c", "d"][rng.usize(..4)]));
            let live: Vec<_> = story.log.state.live_allocs_on(node).map(|alloc| alloc.id).collect();
            match rng.u8(..17) {
                0 | 1 => _ = story.log.register(std::mem::replace(job, changed(job))),
                2 if story.log.state.job(&job.key()).is_some_and(|job| !job.is_purged()) => {
                    _ = story.log.stop(job, rng.bool())
                }
                3 if story.log.state.nodes().get(node).unwrap().is_ready() => story.log.mark_down(node),
                3 | 4 => story.log.mark_up(node),
                5 => rng.choice(live).into_iter().for_each(|alloc| story.log.end(alloc, Ending::Failed)),
                6 => story.restart_scheduler(),
                7 => story.pass(rng.u64(..100)),
                8 | 9 => {
                    let deadline = rng.choice([None, Some(0), Some(60)]).unwrap().map(Span::from_secs);
                    let spec = DrainSpec {
                        deadline,
                        ignore_system: rng.bool(),
                        start_first: rng.bool(),
                        ..DrainSpec::default()
                    };
                    story.ask(if rng.bool() {
                        Command::StartDrain { node, spec }
                    } else {
                        Command::RemoveNode { node, drain: spec }
                    });
                }
                10 => story.reopen(node),
                11 => story.ask(Command::JudgeNode { node, problem: rng.bool().then(String::new) }),
                12 => rng.choice(live).into_iter().for_each(|alloc| story.log.report(alloc, TaskChange::Started)),
                _ => story.schedule(),
            }
        }
        ["a", "b", "c", "d"].into_iter().for_each(|name| story.reopen(story.node(name)));
        jobs.iter().for_each(|job| story.run(&changed(job)));
        story.pass(60);
        assert_eq!(jobs.each_ref().map(|job| story.allocs(job).len()), [3, 2, 4], "seed {seed}");
        assert_eq!(story.log.state.allocs().values().filter(|alloc| !alloc.has_ended()).count(), 9, "seed {seed}");
        assert!(story.log.state.evals().values().all(|eval| !eval.status.is_open()), "seed {seed}");
    }
}
