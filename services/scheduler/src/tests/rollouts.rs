use drayman_events::{
    Ailment, Amendment, Index, Setback, Steer,
    job::{ReschedulePolicy, UpdatePolicy},
};
use drayman_state::{Deployment, DeploymentStatus};

use super::*;

/// Healthy after 10 s, unhealthy after 300 s, and failed after 600 s.
fn rolled(mut job: Job, edit: impl Fn(&mut UpdatePolicy)) -> Job {
    for group in &mut job.groups {
        edit(group.update.insert(UpdatePolicy::default()));
    }
    job
}

impl Story {
    fn deployed(nodes: &[&str], job: &Job) -> Self {
        let mut story = Self::with_nodes(nodes);
        story.run(job);
        story.pass(10);
        assert_eq!(story.deployment(job).status, DeploymentStatus::Successful);
        story
    }

    fn deployment(&self, job: &Job) -> Arc<Deployment> {
        self.log.state.deployments_of(&job.key()).next_back().unwrap().clone()
    }

    fn steer(&mut self, job: &Job, act: Steer) {
        let eval = u128::from(self.log.state.index().0 << 32).into();
        self.ask(Command::SteerDeployment { deployment: self.deployment(job).id, act, eval });
        self.settle();
    }

    /// The version that each allocation runs, lowest first, with `c` after a canary's.
    fn versions(&self, job: &Job) -> String {
        let version = |alloc: &Arc<Alloc>| self.log.state.versions().get(alloc.job_index).unwrap().version;
        let named = |alloc: &Arc<Alloc>| format!("{}{}", version(alloc), if alloc.is_canary { "c" } else { "" });
        let mut versions: Vec<_> = self.allocs(job).iter().map(named).collect();
        versions.sort();
        versions.join(" ")
    }

    /// Agents stop what they are told to, and start nothing.
    fn stall(&mut self, job: &Job, seconds: u64) {
        self.log.now = self.log.now + Span::from_secs(seconds);
        self.schedule();
        let stopping = self.log.state.allocs_of(&job.key()).filter(|it| it.stop.is_some() && !it.has_ended());
        stopping.map(|alloc| alloc.id).collect::<Vec<_>>().into_iter().for_each(|id| self.log.end(id, Ending::Stopped));
        self.schedule();
    }
}

#[test]
fn replicas_are_replaced_max_parallel_at_a_time_as_each_proves_healthy_across_a_takeover() {
    let web = rolled(service("web", 5), |it| it.max_parallel = 2);
    let mut story = Story::deployed(&["a", "b"], &web);
    story.run(&changed(&web));
    story.pass(9);
    assert_eq!(story.versions(&web), "0 0 0 1 1");
    story.restart_scheduler();
    story.pass(1);
    assert_eq!(story.versions(&web), "0 1 1 1 1");
    story.pass(10);
    assert_eq!((story.versions(&web).as_str(), story.deployment(&web).is_active()), ("1 1 1 1 1", true));
    story.pass(10);
    assert_eq!(story.deployment(&web).status, DeploymentStatus::Successful);
    assert!(story.log.state.is_stable(story.log.state.job(&web.key()).unwrap()));
}

#[test]
fn the_last_in_an_empty_slot_is_kept_even_by_a_rollout_with_no_earlier_version() {
    let (mut story, web) = (Story::with_nodes(&["a"]), rolled(service("web", 2), |_| ()));
    story.run(&web);
    let ended = story.allocs(&web)[0].id;
    let may_collect = |story: &Story| story.log.state.may_collect_alloc(story.log.state.allocs().get(ended).unwrap());
    story.log.end(ended, Ending::Stopped);
    assert!(!may_collect(&story));
    story.settle();
    assert!(may_collect(&story));
}

#[test]
fn a_restart_sets_the_healthy_time_back() {
    let (mut story, web) = (Story::with_nodes(&["a"]), rolled(service("web", 1), |_| {}));
    story.run(&web);
    story.pass(8);
    let id = story.allocs(&web)[0].id;
    story.log.report(id, TaskChange::Exited { exit: drayman_events::Exit::Code(1) });
    story.log.report(id, TaskChange::Started);
    story.pass(8);
    assert_eq!(story.allocs(&web)[0].is_healthy(), None);
    story.pass(2);
    assert_eq!(story.allocs(&web)[0].is_healthy(), Some(true));
}

#[test]
fn canaries_run_beside_the_replicas_until_promoted_and_gaps_are_filled_with_the_old_version() {
    let web = rolled(service("web", 3), |it| it.canary = 1);
    let mut story = Story::deployed(&["a", "b"], &web);
    let mut next = changed(&web);
    next.groups[0].count = 4;
    story.run(&next);
    assert_eq!(story.versions(&web), "0 0 0 1c");
    story.log.mark_down(story.allocs(&web).iter().find(|alloc| alloc.is_canary).unwrap().node);
    story.settle();
    story.pass(10);
    story.pass(3600);
    assert_eq!((story.versions(&web).as_str(), story.deployment(&web).is_active()), ("0 0 0 1c", true));

    story.steer(&web, Steer::Promote(None));
    assert_eq!(story.versions(&web), "0 0 1 1");
    (0..3).for_each(|_| story.pass(10));
    assert_eq!(
        (story.versions(&web).as_str(), &story.deployment(&web).status),
        ("1 1 1 1", &DeploymentStatus::Successful)
    );
}

#[test]
fn an_old_replica_that_fails_during_a_trial_waits_out_its_reschedule_delay() {
    let web = rolled(service("web", 1), |it| it.canary = 1);
    let ReschedulePolicy { delay, .. } = web.groups[0].reschedule.unwrap();
    let mut story = Story::deployed(&["a"], &web);
    let old = story.allocs(&web)[0].id;
    story.run(&changed(&web));
    story.log.end(old, Ending::Failed);
    story.settle();
    assert_eq!(story.versions(&web), "1c");
    story.pass(std::time::Duration::from(delay).as_secs());
    assert_eq!(story.versions(&web), "0 1c");
}

#[test]
fn as_many_canaries_as_replicas_switch_over_at_once_by_themselves() {
    let web = rolled(service("web", 2), |it| (it.canary, it.auto_promote) = (2, true));
    let mut story = Story::deployed(&["a"], &web);
    story.run(&changed(&web));
    assert_eq!(story.versions(&web), "0 0 1c 1c");
    story.pass(10);
    assert_eq!((story.versions(&web).as_str(), &story.deployment(&web).status), ("1 1", &DeploymentStatus::Successful));
}

#[test]
fn a_canary_that_never_starts_or_fits_nowhere_fails_by_the_deadline_and_the_old_replicas_are_untouched() {
    for memory_mb in [255, 100_000] {
        let web = rolled(service("web", 2), |it| (it.canary, it.auto_revert) = (1, true));
        let mut story = Story::deployed(&["a"], &web);
        let (before, mut bad) = (story.allocs(&web).iter().map(|it| it.id).collect::<Vec<_>>(), changed(&web));
        bad.groups[0].tasks[0].memory_mb = memory_mb;
        story.log.register(bad);
        story.stall(&web, 0);
        let id = story.deployment(&web).id;
        story.stall(&web, 599);
        assert!(story.deployment(&web).is_active());
        story.stall(&web, 1);
        let setback = Setback::ProgressDeadline("main".into());
        let failed = &story.log.state.deployments().get(id).unwrap().status;
        assert_eq!(*failed, DeploymentStatus::Failed { setback, reverts_to: Some(0) });
        story.pass(10);
        assert_eq!(story.allocs(&web).iter().map(|it| it.id).collect::<Vec<_>>(), before);
        assert_eq!(
            (story.versions(&web).as_str(), &story.deployment(&web).status),
            ("2 2", &DeploymentStatus::Successful)
        );
    }
}

#[test]
fn a_failed_rollout_stops_where_it_is_and_a_revert_replaces_only_what_it_had_reached() {
    let web = rolled(service("web", 3), |it| it.progress_deadline = Span::ZERO);
    let mut story = Story::deployed(&["a", "b"], &web);
    story.log.register(changed(&web));
    story.stall(&web, 0);
    story.stall(&web, 300);
    assert_eq!(story.deployment(&web).status.name(), "failed");
    story.drain("a", DrainSpec { deadline: Some(Span::ZERO), ..DrainSpec::default() });
    story.pass(60);
    assert_eq!((story.versions(&web).as_str(), story.spread(&web)), ("0 0 1", vec![("b", 3)]));

    let stops = story.count("AllocStopRequested");
    let amendment = Amendment::Revert { job: web.key(), version: 0, from: Some(1) };
    story.ask(Command::AmendJob { amendment, eval: 77.into() });
    (0..3).for_each(|_| story.pass(10));
    assert_eq!((story.versions(&web).as_str(), story.count("AllocStopRequested")), ("2 2 2", stops + 1));
}

#[test]
fn a_pause_holds_the_rollout_and_its_deadline() {
    let web = rolled(service("web", 2), |_| {});
    let mut story = Story::deployed(&["a"], &web);
    story.run(&changed(&web));
    story.steer(&web, Steer::Pause);
    story.pass(10);
    story.pass(3600);
    assert_eq!((story.versions(&web).as_str(), &story.deployment(&web).status), ("0 1", &DeploymentStatus::Paused));
    story.steer(&web, Steer::Resume);
    story.pass(10);
    assert_eq!((story.versions(&web).as_str(), &story.deployment(&web).status), ("1 1", &DeploymentStatus::Successful));
}

#[test]
fn a_deadline_that_passed_without_a_scheduler_fails_nothing() {
    let web = rolled(service("web", 3), |_| {});
    let mut story = Story::deployed(&["a"], &web);
    story.log.register(changed(&web));
    story.schedule();
    story.restart_scheduler();
    story.pass(3600);
    (0..3).for_each(|_| story.pass(10));
    assert_eq!(story.deployment(&web).status, DeploymentStatus::Successful);
}

#[test]
fn manual_health_waits_for_an_operator() {
    let (mut story, web) = (Story::with_nodes(&["a"]), rolled(service("web", 2), |it| it.health_check = None));
    story.run(&web);
    story.pass(400);
    let verdicts = story.allocs(&web).iter().map(|alloc| (alloc.id, None)).collect();
    assert_eq!(story.count("AllocHealthy") + story.count("AllocUnhealthy"), 0);
    story.steer(&web, Steer::Judge(verdicts));
    assert_eq!(story.deployment(&web).status, DeploymentStatus::Successful);

    story.run(&changed(&web));
    story.steer(
        &web,
        Steer::Judge(vec![(
            story.allocs(&web).iter().max_by_key(|it| it.job_index).unwrap().id,
            Some(Ailment::Marked),
        )]),
    );
    assert_eq!((story.versions(&web).as_str(), story.deployment(&web).status.name()), ("0 1", "failed"));
}

#[test]
fn a_newer_version_cancels_the_deployment_and_drops_its_canaries() {
    let web = rolled(service("web", 1), |it| it.canary = 1);
    let mut story = Story::deployed(&["a"], &web);
    story.run(&changed(&web));
    story.run(&changed(&changed(&web)));
    assert_eq!((story.versions(&web).as_str(), story.count("DeploymentCancelled")), ("0 2c", 1));
}

#[test]
fn a_change_that_restarts_nothing_needs_no_canary() {
    let mut web = rolled(service("web", 2), |it| it.canary = 1);
    let mut story = Story::deployed(&["a"], &web);
    web.groups[0].tasks[0].kill_timeout = Span::from_secs(17);
    story.run(&web);
    story.pass(10);
    assert_eq!(
        (story.versions(&web).as_str(), story.count("AllocPlaced"), story.count("DeploymentSucceeded")),
        ("1 1", 2, 2)
    );
}

#[test]
fn a_system_job_goes_from_node_to_node_no_faster_than_its_stagger() {
    let logs = rolled(job("logs", JobKind::System, 1), |it| it.stagger = Span::from_secs(25));
    let mut story = Story::deployed(&["a", "b", "c"], &logs);
    story.run(&changed(&logs));
    story.pass(24);
    assert_eq!(story.versions(&logs), "0 0 1");
    story.pass(1);
    assert_eq!(story.versions(&logs), "0 1 1");
    story.pass(25);
    story.pass(10);
    assert_eq!(
        (story.versions(&logs).as_str(), &story.deployment(&logs).status),
        ("1 1 1", &DeploymentStatus::Successful)
    );
}

#[test]
fn a_system_jobs_canaries_are_a_share_of_its_nodes_and_a_new_node_gets_the_old_version() {
    let logs = rolled(job("logs", JobKind::System, 1), |it| (it.canary, it.max_parallel) = (40, 9));
    let mut story = Story::deployed(&["a", "b", "c", "d"], &logs);
    story.run(&changed(&logs));
    story.log.add_node(profile("e"));
    story.pass(60);
    assert_eq!(story.versions(&logs), "0 0 0 1c 1c");
    story.steer(&logs, Steer::Promote(None));
    story.pass(10);
    assert_eq!(
        (story.versions(&logs).as_str(), &story.deployment(&logs).status),
        ("1 1 1 1 1", &DeploymentStatus::Successful)
    );
}

#[test]
fn scaling_keeps_to_its_bounds_and_waits_for_the_deployment() {
    let mut web = rolled(service("web", 1), |_| {});
    web.groups[0].scaling =
        Some(drayman_events::job::Scaling { min: 1, max: 3, enabled: true, policy: Default::default() });
    let mut story = Story::deployed(&["a"], &web);
    let refusal = |story: &mut Story, count: u32, expect| {
        let (job, group, remark) = (web.key(), "main".into(), drayman_events::ScalingRemark::default().into());
        let amendment = Amendment::Scale { job, group, count: Some(count), remark, expect };
        let command = Command::AmendJob { amendment, eval: u128::from(900 + count).into() };
        story.log.submit(Actor::anonymous(), command).err().map(|refused| refused.reason).unwrap_or_default()
    };
    assert!(refusal(&mut story, 4, None).contains("from 1 to 3"));
    assert!(refusal(&mut story, 2, Some(Index(1))).contains("modify index"));
    assert_eq!(refusal(&mut story, 3, None), "");
    story.settle();
    assert_eq!(story.versions(&web), "1 1 1");
    assert!(refusal(&mut story, 2, None).contains("active deployment"));
}
