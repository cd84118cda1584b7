//! The log goes back to a backup under an agent that carries on.

use drayman_state::{Alloc, Phase};

use super::*;

impl Story {
    fn backup(&self) -> usize {
        self.log.entries.len()
    }

    fn follow_restored(&mut self) -> Vec<String> {
        self.core.follow(&self.log.state.slice(self.node, 2.into()), self.now);
        self.settle()
    }

    fn restore(&mut self, backup: usize) -> Vec<String> {
        self.log.restore(backup);
        let actions = self.follow_restored();
        assert_eq!(self.listed().recount_owed, None);
        actions
    }

    fn listed_alloc(&self) -> &Alloc {
        self.log.state.allocs().get(self.alloc).unwrap()
    }

    /// The entries up to the registration of the story's job.
    fn backup_before_placement(&self) -> usize {
        let is_placement = |logged: &drayman_events::Logged| logged.event.about().alloc == Some(self.alloc);
        self.log.entries.iter().position(|entry| entry.events.iter().any(is_placement)).unwrap()
    }
}

#[test]
fn a_start_and_an_end_that_the_backup_lacks_are_told_again_once() {
    let mut story = Story::new(JobKind::Batch, &["a", "b"], |_| {});
    let backup = story.backup();
    story.follow();
    story.started("a");
    story.started("b");
    story.exits("b", 0);
    assert_eq!(story.restore(backup), NOTHING);
    let tasks = &story.listed_alloc().tasks;
    assert_eq!((tasks.get("a").unwrap().running, tasks.get("b").unwrap().ending), (true, Some(Ending::Succeeded)));

    let told = story.log.state.index();
    story.restart_agent();
    story.follow_restored();
    assert_eq!(story.log.state.index(), told);
}

#[test]
fn work_that_ended_after_the_backup_is_reported_as_it_ended_whether_or_not_its_record_is_left() {
    for is_settled in [false, true] {
        let mut story = Story::running(JobKind::Batch, &["a"], |_| {});
        let backup = story.backup();
        story.exits("a", 0);
        if is_settled {
            story.follow();
            story.acknowledge();
        }
        assert_eq!(story.saved.records.is_empty(), is_settled);
        assert_eq!((story.restore(backup), story.ending()), (vec![], Some(Ending::Succeeded)));
    }
}

#[test]
fn batch_work_that_was_placed_and_finished_after_the_backup_is_listed_as_done_though_the_agent_restarted() {
    let mut story = Story::running(JobKind::Batch, &["a"], |_| {});
    story.exits("a", 0);
    story.follow();
    story.acknowledge();
    story.restart_agent();
    assert_eq!(story.restore(story.backup_before_placement()), NOTHING);
    let job = story.log.state.job(&story.job.key()).unwrap();
    assert!(story.log.state.has_finished(job, &"main".into(), 0, None));
}

#[test]
fn work_placed_after_the_backup_is_listed_again_and_obeys_the_restored_log() {
    let mut story = Story::running(JobKind::Service, &["a"], |_| {});
    assert_eq!(story.restore(story.backup_before_placement()), ["warn"]);
    assert!(story.listed_alloc().fills_slot() && story.listed_alloc().phase == Phase::Running);
    assert_eq!(story.follow_restored(), NOTHING);
    story.plan(Step::Stop(story.alloc, StopReason::NotNeeded));
    assert_eq!(story.follow_restored(), ["signal a"]);
}

#[test]
fn work_of_a_version_that_the_log_has_lost_is_listed_before_it_is_stopped() {
    let mut story = Story::new(JobKind::Service, &["old"], |_| {});
    story.stop();
    let backup = story.backup();
    story.place("job", JobKind::Service, &["new"], |_| {});
    story.follow();
    story.started("new");
    assert_eq!(story.restore(backup), ["warn"]);
    assert_eq!(story.listed_alloc().stop.unwrap().reason, StopReason::JobChanged);
    story.core.follow(&story.log.state.slice(story.node, 2.into()), story.now);
    let actions = story.core.advance(story.now).actions;
    assert!(matches!(&actions[..], [Action::Halt(run, Halt::Signal)] if run.task.as_str() == "new"), "{actions:?}");
}

#[test]
fn a_node_that_is_purged_before_its_account_is_taken_gives_it_again() {
    let mut story = Story::running(JobKind::Batch, &["a"], |_| {});
    let backup = story.backup();
    story.exits("a", 0);
    story.log.restore(backup);
    story.core.follow(&story.log.state.slice(story.node, 2.into()), story.now);
    // These would be refused.
    assert!(!story.core.advance(story.now).reports.is_empty());
    story.log.must(Actor::anonymous(), Command::PurgeNode { node: story.node });
    let profile = story.core.node().profile.clone();
    story.log.must(
        Actor::Node(story.node),
        Command::RegisterNode { profile: drayman_events::Document(profile), pressure: Vec::new() },
    );
    story.follow_restored();
    assert_eq!((story.ending(), story.listed().recount_owed), (Some(Ending::Succeeded), None));
}
