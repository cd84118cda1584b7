//! The order of starting and stopping.

use drayman_events::job::{Hook, Lifecycle};

use super::*;

/// Each task's name says what it is.
pub(super) fn hooked(kind: JobKind, tasks: &[&str]) -> Story {
    Story::new(kind, tasks, |group| {
        for task in &mut group.tasks {
            task.leader = task.name.as_str() == "leader";
            (task.cpu_mhz, task.memory_mb, task.kill_timeout) = (10, 10, seconds(5));
            task.restart =
                job::RestartPolicy { attempts: 1, delay: seconds(1), mode: RestartMode::Fail, ..task.restart };
            task.lifecycle = match task.name.as_str() {
                "init" => Some(Lifecycle { hook: Hook::Prestart, sidecar: false }),
                "proxy" => Some(Lifecycle { hook: Hook::Prestart, sidecar: true }),
                "announce" => Some(Lifecycle { hook: Hook::Poststart, sidecar: false }),
                "sweep" => Some(Lifecycle { hook: Hook::Poststop, sidecar: false }),
                _ => None,
            };
        }
    })
}

/// With `main` and `proxy` running, and `sweep` to come.
fn served(kind: JobKind) -> Story {
    let mut story = hooked(kind, &["sweep", "main", "proxy"]);
    assert_eq!(story.follow(), ["start proxy 1"]);
    assert_eq!(story.started("proxy"), ["start main 1"]);
    assert_eq!(story.started("main"), NOTHING);
    story
}

#[test]
fn a_service_starts_and_stops_in_order_across_agent_restarts() {
    let mut story = hooked(JobKind::Service, &["sweep", "announce", "main", "leader", "init", "proxy"]);
    assert_eq!(story.follow(), ["start init 1", "start proxy 1"]);
    assert_eq!((story.started("init"), story.started("proxy"), story.core.next_wake()), (vec![], vec![], None));
    assert_eq!(story.restart_agent(), ["adopt init 1", "adopt proxy 1"]);
    assert_eq!(story.exits("init", 0), ["start main 1", "start leader 1"]);
    assert_eq!(story.started("main"), NOTHING);
    assert_eq!(story.started("leader"), ["start announce 1"]);
    story.started("announce");
    assert_eq!((story.exits("announce", 0), story.core.next_wake()), (vec![], None));

    assert_eq!(story.saved.records[&story.alloc].time_to_stop(None), seconds(20));
    assert_eq!(story.stop(), ["signal leader"]);
    assert_eq!(story.exits("leader", 0), ["signal main"]);
    assert_eq!(story.restart_agent(), ["adopt main 1", "signal main", "adopt proxy 1"]);
    assert_eq!(story.wait(), (seconds(5), vec!["kill main".to_owned()]));
    assert_eq!(story.exits("main", 137), ["signal proxy"]);
    assert_eq!(story.exits("proxy", 0), ["start sweep 1"]);
    assert_eq!((story.started("sweep"), story.follow(), story.ending()), (vec![], vec![], None));
    story.exits("sweep", 0);
    assert_eq!(story.ending(), Some(Ending::Stopped));
}

#[test]
fn batch_work_succeeds_although_its_sidecars_and_followers_are_stopped() {
    let mut story = served(JobKind::Batch);
    story.exits("proxy", 0);
    assert_eq!(story.wait().1, ["start proxy 2"]);
    story.started("proxy");
    assert_eq!(story.exits("main", 0), ["signal proxy"]);
    assert_eq!(story.exits("proxy", 130), ["start sweep 1"]);
    story.exits("sweep", 0);
    assert_eq!(story.ending(), Some(Ending::Succeeded));

    let mut story = hooked(JobKind::Batch, &["leader", "main"]);
    story.follow();
    _ = (story.started("leader"), story.started("main"));
    assert_eq!(story.exits("leader", 0), ["signal main"]);
    story.exits("main", 130);
    assert_eq!(story.ending(), Some(Ending::Succeeded));
}

#[test]
fn a_failed_prestart_task_is_cleaned_up_after_but_work_that_never_began_is_not() {
    let mut story = hooked(JobKind::Service, &["sweep", "main", "init"]);
    story.follow();
    story.exits("init", 1);
    assert_eq!(story.wait().1, ["start init 2"]);
    assert_eq!(story.exits("init", 1), ["start sweep 1"]);
    story.exits("sweep", 0);
    assert_eq!(story.ending(), Some(Ending::Failed));

    let mut story = hooked(JobKind::Service, &["sweep", "main", "init"]);
    assert_eq!((story.stop(), story.ending()), (vec![], Some(Ending::Stopped)));
}

#[test]
fn a_poststop_task_cannot_hold_up_a_shutdown_or_an_eviction() {
    let mut story = served(JobKind::Service);
    story.core.on_terminate = OnSignal::StopTasks;
    assert_eq!(story.signal(), ["signal main"]);
    story.exits("main", 0);
    assert_eq!(story.exits("proxy", 0), ["start sweep 1"]);
    story.started("sweep");
    assert_eq!(story.wait(), (seconds(5), vec!["signal sweep".to_owned()]));
    story.exits("sweep", 130);
    assert_eq!(story.ending(), Some(Ending::Stopped));

    let mut story = served(JobKind::Service);
    story.core.records.get_mut(&story.alloc).unwrap().evict_by = Some(story.now.steady + seconds(8));
    assert_eq!(story.stop(), ["signal main"]);
    assert_eq!(story.wait(), (seconds(3), vec!["signal proxy".to_owned()]));
    story.exits("main", 0);
    assert_eq!(story.exits("proxy", 0), ["start sweep 1"]);
    story.started("sweep");
    assert_eq!(story.wait(), (seconds(5), vec!["kill sweep".to_owned()]));
}
