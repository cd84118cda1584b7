use drayman_events::{
    DispatchRequest, DueLaunch, Event, RefusalKind, Timestamp,
    job::{Parameterized, PayloadRule, Periodic},
};
use drayman_state::JobStatus;

use super::*;

/// Where every story starts: 08:00 UTC.
const START: i64 = 1_800_000_000;
const EVERY_TEN_SECONDS: &str = "*/10 * * * * * *";

fn periodic(cron: &str, prohibit_overlap: bool) -> Job {
    let periodic = Periodic { enabled: true, crons: vec![cron.to_owned()], time_zone: "UTC".into(), prohibit_overlap };
    Job { periodic: Some(periodic), ..job("tick", JobKind::Batch, 1) }
}

fn parameterized(job: Job) -> Job {
    let (meta_required, meta_optional) = (vec!["day".to_owned()], vec!["format".to_owned()]);
    Job { parameterized: Some(Parameterized { payload: PayloadRule::Optional, meta_required, meta_optional }), ..job }
}

fn request() -> DispatchRequest {
    DispatchRequest { meta: [("day".to_owned(), "monday".to_owned())].into(), ..DispatchRequest::default() }
}

impl Story {
    /// In seconds from the start.
    fn launches(&self) -> Vec<i64> {
        let due = |logged: &drayman_events::Logged| match &logged.event {
            Event::JobLaunched(launched) => Some(launched.due?.unix_seconds() - START),
            _ => None,
        };
        self.log.events().filter_map(due).collect()
    }

    fn children(&self, parent: &Job) -> Vec<Job> {
        self.log.state.children_of(&parent.key()).map(|child| Job::clone(&child.spec)).collect()
    }

    fn dispatch(&mut self, parent: &Job, request: DispatchRequest) -> Result<(), String> {
        let command = Command::DispatchJob { job: parent.key(), eval: self.log.id(), request };
        let outcome = self.log.submit(Actor::anonymous(), command);
        self.settle();
        outcome.map(drop).map_err(|refused| refused.reason)
    }

    fn finish(&mut self, child: &Job) {
        self.log.end(self.allocs(child)[0].id, Ending::Succeeded);
        self.settle();
    }
}

#[test]
fn each_time_is_launched_once_though_the_scheduler_changes_and_the_job_is_updated() {
    let (mut story, tick) = (Story::with_nodes(&["a"]), periodic(EVERY_TEN_SECONDS, false));
    story.run(&tick);
    assert_eq!(story.scheduler.wake_at().map(Timestamp::unix_seconds), Some(START + 10));
    story.pass(10);
    story.restart_scheduler();
    story.pass(1);
    assert_eq!(story.launches(), [10]);

    story.log.now = story.log.now + Span::from_secs(20);
    story.log.register(changed(&tick));
    story.restart_scheduler();
    story.settle();
    assert_eq!(story.launches(), [10, 20, 30]);
    let children = story.children(&tick);
    assert_eq!(children[0].id.as_str(), "tick/periodic-1800000010");
    assert!(children.iter().all(|child| story.allocs(child).len() == 1) && story.allocs(&tick).is_empty());

    let job_index = story.log.state.job(&tick.key()).unwrap().job_index;
    for seconds in [30, 40] {
        let due = Timestamp::from_unix_nanos((START + seconds) * 1_000_000_000);
        let launch = DueLaunch { job_index, due, missed_from: None };
        let command = Command::Launch { job: tick.key(), eval: story.log.id(), launch };
        assert_eq!(
            story.log.submit(story.log.holder(Role::Scheduler), command).unwrap_err().kind,
            RefusalKind::Conflict
        );
    }
}

#[test]
fn a_long_outage_is_made_up_for_once_and_a_stop_or_a_restore_not_at_all() {
    let (mut story, tick) = (Story::with_nodes(&["a"]), periodic("@hourly", false));
    story.run(&tick);
    story.pass(5 * 3600 + 600);
    assert_eq!(story.launches(), [5 * 3600]);

    story.log.stop(&tick, false);
    story.pass(2 * 3600);
    story.run(&tick);
    assert_eq!(story.launches(), [5 * 3600]);

    let backup = story.log.entries.len();
    story.pass(3600);
    assert_eq!(story.launches(), [5 * 3600, 8 * 3600]);
    story.log.restore(backup);
    story.seen = (State::new(Scope::Work), 0);
    story.restart_scheduler();
    story.pass(120);
    story.pass(3000);
    assert_eq!(story.launches(), [5 * 3600, 9 * 3600]);
}

#[test]
fn a_launch_that_would_overlap_is_skipped_unless_it_is_forced() {
    let (mut story, tick) = (Story::with_nodes(&["a"]), periodic(EVERY_TEN_SECONDS, true));
    story.run(&tick);
    story.pass(10);
    story.pass(10);
    story.finish(&story.children(&tick)[0]);
    story.pass(10);
    assert_eq!((story.launches(), story.count("JobLaunchSkipped")), (vec![10, 30], 1));

    let eval = story.log.id();
    story.ask(Command::ForceLaunch { job: tick.key(), eval });
    story.settle();
    assert_eq!(story.children(&tick).iter().map(|child| story.allocs(child).len()).sum::<usize>(), 2);
}

#[test]
fn a_stopped_parent_leaves_its_children_running_and_is_collected_after_them() {
    let (mut story, parent) = (Story::with_nodes(&["a"]), parameterized(job("report", JobKind::Batch, 1)));
    story.run(&parent);
    let standing = |story: &Story| {
        let (state, job) = (&story.log.state, story.log.state.job(&parent.key()).unwrap());
        (state.job_status(job), state.may_collect_job(job))
    };
    assert_eq!(standing(&story), (JobStatus::Running, false));
    story.dispatch(&parent, request()).unwrap();
    story.log.stop(&parent, false);
    assert!(story.dispatch(&parent, request()).unwrap_err().contains("is stopped"));
    assert_eq!(standing(&story), (JobStatus::Dead, false));
    story.finish(&story.children(&parent)[0]);
    assert_eq!(standing(&story), (JobStatus::Dead, true));
}

#[test]
fn a_dispatch_is_checked_and_its_token_makes_one_child() {
    let (mut story, parent) = (Story::with_nodes(&["a"]), parameterized(job("report", JobKind::Batch, 1)));
    story.run(&parent);
    for (bad, words) in [
        (DispatchRequest::default(), "required meta keys: [day]"),
        (DispatchRequest { meta: [("x".to_owned(), String::new())].into(), ..request() }, "metadata keys: [x]"),
        (DispatchRequest { payload: vec![0; 16 * 1024 + 1], ..request() }, "the limit is 16384"),
        (DispatchRequest { id_prefix: Some("a/b".to_owned()), ..request() }, "the ID prefix"),
        (DispatchRequest { priority: Some(101), ..request() }, "the priority"),
    ] {
        assert!(story.dispatch(&parent, bad).unwrap_err().contains(words), "{words}");
    }
    for token in ["one", "two", "one"] {
        story.dispatch(&parent, DispatchRequest { idempotency_token: Some(token.to_owned()), ..request() }).unwrap();
    }
    let children = story.children(&parent);
    assert_eq!((children.len(), story.count("AllocPlaced")), (2, 2));
    assert!(story.dispatch(&children[0], request()).unwrap_err().contains("is not parameterized"));
}

#[test]
fn a_job_with_both_blocks_launches_only_once_it_is_dispatched() {
    let (mut story, parent) = (Story::with_nodes(&["a"]), parameterized(periodic(EVERY_TEN_SECONDS, false)));
    story.run(&parent);
    story.pass(15);
    story.dispatch(&parent, DispatchRequest { payload: b"x".to_vec(), ..request() }).unwrap();
    story.pass(5);
    let ([child], [20]) = (&story.children(&parent)[..], &story.launches()[..]) else { panic!("one of each") };
    let grandchild = &story.children(child)[0];
    assert_eq!((&grandchild.dispatch, story.allocs(grandchild).len()), (&child.dispatch, 1));
    assert_eq!(story.count("AllocPlaced"), 1);
}

#[test]
fn a_job_becomes_a_parent_only_through_a_purge_which_ends_its_work() {
    let (mut story, plain) = (Story::with_nodes(&["a"]), job("tick", JobKind::Batch, 1));
    story.run(&plain);
    let (spec, eval) = (periodic("@daily", false), story.log.id());
    let command = Command::RegisterJob { spec: spec.clone().into(), submission: None, eval, expect: None };
    assert!(story.log.submit(Actor::anonymous(), command).unwrap_err().reason.contains("purge"));
    story.log.stop(&plain, true);
    story.run(&spec);
    assert_eq!((story.count("AllocEnded"), story.log.state.pending_evals(&spec.key()).count()), (1, 0));
    assert!(story.allocs(&spec).is_empty());
}
