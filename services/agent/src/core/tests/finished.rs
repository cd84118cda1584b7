//! What is remembered of allocations that have ended.

use super::*;
use crate::core::{Files, Finished};

#[test]
fn finished_work_whose_directory_is_gone_does_not_run_again_when_the_log_goes_back() {
    let mut story = Story::new(JobKind::Batch, &["a"], |_| {});
    let backup = story.log.state.slice(story.node, 2.into());
    story.follow();
    story.started("a");
    story.exits("a", 0);
    story.follow();
    story.acknowledge();
    story.core.cleaned(story.alloc, Files::Removed);
    story.settle();
    story.restart_agent();
    assert_eq!((story.saved.records.len(), story.core.finished_allocs()), (0, vec![]));

    story.core.follow(&backup, story.now);
    let effects = story.core.advance(story.now);
    assert!(!effects.actions.iter().any(|action| matches!(action, Action::Start(..))));
    let before_recount =
        effects.reports.iter().take_while(|(_, report)| !matches!(report, Command::RecountPastWork(_)));
    assert!(matches!(before_recount.last(), Some((_, Command::ReportAllocEnded { ending: Ending::Succeeded, .. }))));
}

#[test]
fn the_directory_of_a_task_that_the_store_does_not_know_is_never_offered_for_removal() {
    let mut story = Story::running(JobKind::Service, &["a"], |_| {});
    story.saved = Saved::default();
    story.restart_agent();
    story.follow();
    assert_eq!((story.ending(), story.core.finished_allocs()), (Some(Ending::Failed), vec![]));
}

#[test]
fn directories_are_offered_oldest_first_and_the_memory_of_removed_ones_is_bounded() {
    let mut story = Story::new(JobKind::Batch, &["a"], |_| {});
    let entry = |age: u64| {
        let files = if age < 4998 && age > 901 { Files::Removed } else { Files::Kept };
        (
            AllocId::from(u128::from(age)),
            Finished {
                at: Steady(5000 - age),
                ending: Ending::Succeeded,
                files,
                work: None,
                awaits_heir: false,
                was_heir: false,
                outgrown_mb: None,
            },
        )
    };
    story.saved.finished = (901..5000).map(entry).collect();
    story.restart_agent();
    assert_eq!(story.core.finished_allocs(), [4999, 4998, 901].map(AllocId::from));
    story.core.cleaned(901.into(), Files::Removed);
    story.settle();
    assert_eq!((story.saved.finished.len(), story.core.files(4997.into())), (4098, None));
    assert_eq!(story.core.finished_allocs(), [4999, 4998].map(AllocId::from));
}
