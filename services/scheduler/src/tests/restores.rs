//! The log goes back to a backup, and nodes say what they run.

use drayman_events::{
    Ending, Filter, StopReason,
    recount::{AllocAccount, TaskAccount},
};

use super::*;

impl Story {
    fn restore(&mut self, backup: usize) {
        self.log.restore(backup);
        self.seen = (self.log.state.clone(), self.log.entries.len());
        self.restart_scheduler();
    }

    fn recount(&mut self, job: &Job, alloc: &Alloc) {
        let account = AllocAccount {
            alloc: alloc.id,
            job: job.clone(),
            slot: alloc.slot,
            ports: alloc.ports.to_vec(),
            tasks: [("main".into(), TaskAccount::RunningSince(self.log.now))].into(),
            is_stopping: false,
            ending: None,
        };
        self.log.must(Actor::Node(alloc.node), Command::RecountAlloc(account.into()));
    }

    fn finish_recount(&mut self, name: &str) {
        let node = self.node(name);
        let owed_since = self.log.state.nodes().get(node).unwrap().recount_owed.unwrap().time;
        self.log.must(Actor::Node(node), Command::FinishRecount { owed_since });
    }

    fn ids(&self, job: &Job) -> Vec<drayman_events::AllocId> {
        self.allocs(job).iter().map(|alloc| alloc.id).collect()
    }

    /// `web` ran on `a` at the backup. Since then it has moved to `b`, and the log has been restored.
    fn moved_since_backup() -> (Self, Job, Arc<Alloc>) {
        let (mut story, web) = (Self::with_nodes(&["a"]), service("web", 1));
        story.run(&web);
        story.log.add_node(profile("b"));
        let (backup, old) = (story.log.entries.len(), story.ids(&web)[0]);
        story.drain("a", DrainSpec::default());
        story.settle();
        let new = story.allocs(&web).remove(0);
        story.restore(backup);
        story.log.end(old, Ending::Stopped);
        story.finish_recount("a");
        (story, web, new)
    }
}

#[test]
fn nothing_is_replaced_until_every_ready_node_has_said_what_it_runs() {
    let (mut story, web, new) = Story::moved_since_backup();
    story.pass(30);
    assert_eq!(story.ids(&web), []);
    let fresh = service("fresh", 1);
    story.run(&fresh);
    assert_eq!(story.ids(&fresh).len(), 1, "a job submitted since is not held");

    story.recount(&web, &new);
    story.finish_recount("b");
    story.pass(1);
    assert_eq!((story.ids(&web), story.count("AllocStopRequested")), (vec![new.id], 0));
}

#[test]
fn a_node_that_says_nothing_is_waited_for_a_minute_and_its_late_copy_gives_way() {
    let (mut story, web, late) = Story::moved_since_backup();
    story.pass(60);
    let replacement = story.ids(&web);
    assert_eq!(replacement.len(), 1);
    story.recount(&web, &late);
    story.settle();
    assert_eq!(story.ids(&web), replacement);
    assert_eq!(story.log.state.allocs().get(late.id).unwrap().stop.unwrap().reason, StopReason::Replaced);
}

#[test]
fn a_replica_beyond_the_backups_count_is_listed_and_then_stopped() {
    let (mut story, web) = (Story::with_nodes(&["a"]), service("web", 1));
    story.run(&web);
    let backup = story.log.entries.len();
    story.run(&service("web", 2));
    let both = story.allocs(&web);
    story.restore(backup);
    both.iter().for_each(|alloc| story.recount(&service("web", 2), alloc));
    story.finish_recount("a");
    story.pass(5);
    assert_eq!(story.ids(&web), [both[0].id]);
    assert_eq!(story.log.state.allocs().get(both[1].id).unwrap().stop.unwrap().reason, StopReason::NotNeeded);
}

#[test]
fn a_stand_in_keeps_what_runs_starts_nothing_and_hands_over_to_the_real_job() {
    let (mut story, web) = (Story::with_nodes(&["a", "b"]), service("web", 3));
    let backup = story.log.entries.len();
    story.run(&web);
    let all = story.allocs(&web);
    story.restore(backup);
    all[..2].iter().for_each(|alloc| story.recount(&web, alloc));
    ["a", "b"].into_iter().for_each(|name| story.finish_recount(name));
    story.pass(60);
    assert!(story.log.state.job(&web.key()).unwrap().is_stand_in());
    assert_eq!((story.ids(&web), story.waiting(&web)), (vec![all[0].id, all[1].id], None));

    story.run(&web);
    assert_eq!((story.ids(&web).len(), &story.ids(&web)[..2]), (3, &[all[0].id, all[1].id][..]));
    assert_eq!(story.count("AllocStopRequested"), 0);
}

#[test]
fn a_stand_in_does_not_hold_up_a_drain() {
    let (mut story, web) = (Story::with_nodes(&["a"]), service("web", 1));
    let backup = story.log.entries.len();
    story.run(&web);
    let alloc = story.allocs(&web).remove(0);
    story.restore(backup);
    story.recount(&web, &alloc);
    story.log.add_node(profile("b"));
    story.drain("a", DrainSpec::default());
    story.settle();
    assert_eq!((story.count("NodeDrainCompleted"), story.ids(&web)), (1, vec![]));
}

#[test]
fn a_replica_that_a_node_makes_known_during_a_rollout_has_to_prove_itself() {
    let (mut story, mut web) = (Story::with_nodes(&["a"]), service("web", 1));
    web.groups[0].update = Some(Default::default());
    story.run(&web);
    let (backup, first) = (story.log.entries.len(), story.allocs(&web).remove(0));
    story.restore(backup);
    let mut second = Alloc::clone(&first);
    second.id = story.log.id();
    story.recount(&web, &second);
    story.finish_recount("a");
    story.pass(6);
    assert_eq!((story.ids(&web), story.count("DeploymentSucceeded")), (vec![second.id], 0));
    story.pass(5);
    assert_eq!((story.allocs(&web)[0].is_healthy(), story.count("DeploymentSucceeded")), (Some(true), 1));
}

#[test]
fn a_node_gets_no_work_until_it_has_said_what_it_runs_even_if_the_backup_lacks_it() {
    let (mut story, fresh) = (Story::with_nodes(&["known"]), service("fresh", 1));
    story.restore(story.log.entries.len());
    let stranger = story.log.add_node(profile("stranger"));
    story.run(&fresh);
    story.pass(120);
    assert_eq!(story.ids(&fresh), []);
    let waiting = story.log.state.blocked_eval(&fresh.key()).unwrap();
    assert_eq!(waiting.shortfalls[0].excluded, [(Filter::Uncounted, 2)]);

    story.log.must(Actor::Node(stranger), Command::FinishRecount { owed_since: Default::default() });
    story.settle();
    assert_eq!(story.ids(&fresh), [], "that was meant for another restore");
    story.finish_recount("stranger");
    story.settle();
    assert_eq!(story.allocs(&fresh)[0].node, stranger);
}
