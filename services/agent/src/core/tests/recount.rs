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
        let has_unlisted_work = actions.iter().any(|action| action == "warn");
        assert_eq!(self.listed().recount_owed.is_some(), has_unlisted_work);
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
    assert_eq!((story.follow_restored(), story.listed().recount_owed), (vec![], None));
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

#[test]
fn work_that_an_earlier_backup_started_is_stopped_if_a_later_one_has_it_as_ended() {
    let mut story = Story::new(JobKind::Service, &["a"], |_| {});
    let (node, earlier) = (Actor::Node(story.node), story.backup());
    let ending = Command::ReportAllocEnded { alloc: story.alloc, at: story.now.wall, ending: Ending::Failed };
    story.log.must(node.clone(), ending);
    let later = story.log.entries.clone();
    assert_eq!(story.restore(earlier), ["start a 1"]);
    story.started("a");

    story.log.entries = later;
    story.log.restore(story.backup());
    story.core.follow(&story.log.state.slice(story.node, 3.into()), story.now);
    let settle = |story: &mut Story| {
        let effects = story.core.advance(story.now);
        for (_, report) in effects.reports {
            if let Err(refused) = story.log.submit(node.clone(), report.clone()) {
                story.core.report_refused(&report, &refused, story.now);
            }
        }
        effects
            .actions
            .into_iter()
            .find_map(|it| if let Action::Halt(run, Halt::Signal) = it { Some(run) } else { None })
    };
    assert_eq!(settle(&mut story), None);
    let run = settle(&mut story).expect("the refusal stops it");
    assert!(story.listed().recount_owed.is_some(), "its room is not free yet");
    story.core.observe(&run, Observation::Exited { at: story.now.wall, exit: Exit::Signal(15) }, story.now);
    settle(&mut story);
    assert_eq!(story.listed().recount_owed, None);
}
