use drayman_events::{Cause, Logged, StopReason, event::LogRestored};

use super::*;

#[test]
fn a_replacement_is_traced_to_the_clean_up_that_freed_too_little() {
    let mut world = World::new();
    let old = world.start(0, None);
    world.evict(old);
    let new = world.start(1, Some(old));
    let told = world.why(Subject::Alloc(new));
    let evicted = "was evicted for inode pressure on web-1, where clean-up freed too little.";
    let headline =
        format!("Allocation {} of web is running on web-2. It replaced {}, which {evicted}", new.short(), old.short());
    assert_eq!(told.headline, headline);
    let steps =
        "JobRegistered AllocPlaced NodePressureStarted NodeReclaimed AllocEvicted AllocEnded AllocPlaced TaskStarted";
    assert_eq!(kinds(&told).join(" "), steps);
    assert_eq!((told.steps[0].actor.as_str(), told.steps[2].actor.as_str()), ("operator:ada", "node:web-1"));
    assert_eq!(told.notes, [""; 0]);

    world.collect(old);
    assert_eq!(world.why(Subject::Alloc(new)).steps, told.steps);
    assert_says(
        &world.why(Subject::Alloc(old)).headline,
        &format!("{evicted} Its replacement is {} on web-2.", new.short()),
    );

    let expired = ask(&world.expired(), Subject::Alloc(new));
    assert_eq!((&expired.headline, kinds(&expired)), (&headline, vec!["AllocEvicted"]));
    assert_says(&expired.notes[0], "expired history");
    assert_says(&ask(&world.expired(), Subject::Alloc(old)).headline, evicted);
}

#[test]
fn a_failure_is_told_with_its_exit_its_restarts_and_what_follows() {
    let mut world = World::new();
    let first = world.start(0, None);
    world.log.report(first, TaskChange::Exited { exit: Exit::Code(3) });
    world.log.report(first, TaskChange::Restarting { delay: Span::from_secs(1) });
    assert_says(
        &world.why_job().headline,
        "is restarting on web-1: task main ended with exit code 3 (1 restart so far).",
    );

    world.log.report(first, TaskChange::Started);
    world.crash(first, Exit::OutOfMemory);
    world.plan(Step::DelayReschedule(first, world.log.now + Span::from_secs(30)));
    let failed = "failed on web-1: task main was killed for running out of memory, after 1 restart.";
    assert_says(&world.why_job().headline, &format!("{failed} Its replacement is due 30s after it ended."));

    let second = world.start(1, Some(first));
    world.crash(second, Exit::Signal(9));
    world.plan(Step::DenyReschedule(second));
    let told = world.why_job();
    assert_says(&told.headline, "was killed by SIGKILL. It will not be replaced: no reschedule attempt is left.");
    assert_says(findings(&told)[0], failed);
}

#[test]
fn a_stop_names_whoever_changed_or_stopped_the_job() {
    let mut world = World::new();
    let old = world.start(0, None);
    assert_says(&world.why_job().headline, "It was placed for the job that operator ada submitted.");
    world.job.meta.insert("release".into(), "2".into());
    world.submit();
    world.plan(Step::Stop(old, StopReason::JobChanged));
    assert_says(
        &world.why(Subject::Alloc(old)).headline,
        "is being stopped on web-1, because operator ada changed its job.",
    );

    world.log.end(old, Ending::Stopped);
    let new = world.start(0, Some(old));
    world.log.stop(&world.job, true);
    world.plan(Step::Stop(new, StopReason::JobStopped));
    assert_says(&world.why_job().headline, "Job web was stopped and purged by an anonymous operator.");
    assert_says(&world.why(Subject::Alloc(new)).headline, "because an anonymous operator stopped its job.");
}

#[test]
fn a_verdict_gives_way_to_the_late_truth() {
    let mut world = World::new();
    let alloc = world.start(0, None);
    world.log.mark_down(world.nodes[0]);
    world.plan(Step::MarkUnknown(alloc, None));
    assert_says(&world.why_job().headline, "became unknown when web-1 went down (silent).");
    world.log.mark_up(world.nodes[0]);
    world.plan(Step::MarkFound(alloc));
    assert_says(
        &world.why(Subject::Alloc(alloc)).headline,
        "it was given up when web-1 went down (silent), but carried on",
    );

    world.log.must(Actor::Injection, Command::JudgeNode { node: world.nodes[0], problem: Some("bad PSU".into()) });
    world.plan(Step::MarkLost(alloc));
    world.crash(alloc, Exit::Code(7));
    let truth = "was lost when web-1 was declared down by an injected event (\"bad PSU\"); web-1 later reported that it had \
                 failed: task main ended with exit code 7.";
    assert_says(&world.why(Subject::Alloc(alloc)).headline, truth);
}

#[test]
fn a_restore_in_the_middle_of_a_story_is_owned_up_to() {
    let mut world = World::new();
    let alloc = world.start(0, None);
    let (mut annals, to) = (world.annals(), world.log.state.index());
    let event = LogRestored { to, to_time: world.log.now }.into();
    annals.events.push(Logged { index: to.next(), time: world.log.now, actor: ada(), cause: Cause::Event(to), event });
    let told = ask(&annals, Subject::Alloc(alloc));
    assert_eq!(kinds(&told).last(), Some(&"LogRestored"));
    assert_says(&told.notes[0], "restored from a backup");
}
