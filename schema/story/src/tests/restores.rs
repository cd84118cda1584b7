//! Stories that the log has lost a part of.

use drayman_events::recount::{AllocAccount, TaskAccount};

use super::*;
use crate::naming;

impl World {
    /// `web-2` tells the log of a replica that it runs.
    fn recount(&mut self, job: Job) -> AllocId {
        let (alloc, tasks) = (self.log.id(), [("main".into(), TaskAccount::RunningSince(self.log.now))].into());
        let account = AllocAccount { alloc, job, slot: 0, ports: Vec::new(), tasks, is_stopping: false, ending: None };
        self.log.must(Actor::Node(self.nodes[1]), Command::RecountAlloc(account.into()));
        alloc
    }

    fn restore(&mut self) {
        self.log.restore(self.log.entries.len());
    }
}

#[test]
fn a_stand_in_is_not_taken_for_a_submitted_job() {
    let (mut world, late) = (World::new(), job("late", JobKind::Service, 1));
    world.restore();
    let alloc = world.recount(late.clone());
    let told = world.why(Subject::Job(late.key()));
    assert_eq!(kinds(&told)[..3], ["LogRestored", "JobRegistered", "AllocPlaced"]);
    assert_says(&told.steps[1].sentence, "was listed as a stand-in");
    assert_says(&told.steps[2].sentence, "was missing from the log, and was found on web-2");
    for told in [told, ask(&world.expired(), Subject::Job(late.key()))] {
        assert_says(&told.headline, "Job late is a stand-in.");
        assert_says(&told.headline, "It was reported by its node");
        assert_says(findings(&told)[0], "until `drayman job run` submits it again");
        assert_says(&told.notes[0], "restored from a backup");
    }
    world.crash(alloc, Exit::Code(1));
    assert_says(&world.why(Subject::Alloc(alloc)).headline, "Nothing replaces it while its job is a stand-in.");
}

#[test]
fn an_agent_is_not_blamed_for_a_stop_that_the_backup_lacks() {
    let mut world = World::new();
    let old = world.start(0, None);
    world.restore();
    world.log.report(old, TaskChange::Ended { ending: Ending::Stopped, reason: String::new() });
    world.log.end(old, Ending::Stopped);
    world.recount(world.job.clone());
    assert_says(&world.why_job().headline, "which had stopped on web-1, for a reason that the restored log lacks.");
}

#[test]
fn a_replacement_is_named_after_its_placement_has_expired() {
    let mut world = World::new();
    let old = world.start(0, None);
    world.evict(old);
    let sequel = format!("Its replacement is {} on web-2.", world.start(1, Some(old)).short());
    assert_says(&ask(&world.expired(), Subject::Alloc(old)).headline, &sequel);
    world.collect(old);
    assert_says(&ask(&world.expired(), Subject::Alloc(old)).headline, &sequel);
}

#[test]
fn an_unknown_name_is_told_of_expiry_only_if_there_was_any() {
    let world = World::new();
    let refusal = |annals: MemoryAnnals| naming::candidates(&annals, "gone", None).unwrap_err().to_string();
    assert!(refusal(world.annals()).ends_with("\"gone\""));
    assert_says(&refusal(world.expired()), &format!("events up to index {} have expired", world.log.state.index()));
}
