use drayman_events::{Ending, Span, job::JobKind};

use super::*;
use crate::core::{
    Action, Core, Halt,
    tests::{Story, settings},
};

const GOLDEN: &[u8] = include_bytes!("../../golden/state-1.redb");

fn open_copy(bytes: &[u8]) -> (tempfile::TempDir, anyhow::Result<(Store, Contents)>) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("state.redb"), bytes).unwrap();
    let opened = Store::open(folder.path().join("state.redb"));
    (folder, opened)
}

#[test]
fn the_store_of_the_first_release_opens_and_its_work_goes_on() {
    let (_folder, opened) = open_copy(GOLDEN);
    let (_, contents) = opened.unwrap();
    assert_eq!(contents.machine.unwrap().node, NodeId::from(7));
    assert_eq!(contents.saved.waiting, Vec::from_iter(2..=contents.saved.reported));
    assert!(matches!(contents.outbox.last(), Some((_, Command::ReportAllocEnded { ending: Ending::Succeeded, .. }))));

    let now = crate::core::Now { wall: Default::default(), steady: Steady(2) };
    let mut core = Core::restore(contents.saved, settings(7.into()), 0, now);
    let actions = core.advance(now).actions;
    assert!(
        matches!(&actions[..], [Action::Adopt(..), Action::Adopt(..), Action::Halt(run, Halt::Signal)] if *run.task == *"signalled"),
        "{actions:?}"
    );
    assert_eq!(core.next_wake(), Some(Steady(1) + Span::from_secs(5)));
}

#[test]
fn reports_keep_their_numbers_after_the_outbox_has_been_emptied() {
    let mut story = Story::running(JobKind::Batch, &["a"], |_| {});
    story.exits("a", 0);
    let last = story.history.reports.last().unwrap().0;
    let folder = tempfile::tempdir().unwrap();
    let reopen = || Store::open(folder.path().join("state.redb")).unwrap();
    reopen().0.commit(&story.history, 0, Steady(5)).unwrap();

    let (mut store, contents) = reopen();
    assert_eq!((contents.outbox, contents.saved.records.len()), (story.history.reports, 1));
    let forgotten =
        Effects { records: contents.saved.records.keys().map(|id| (*id, None)).collect(), ..Effects::default() };
    store.commit(&forgotten, last, Steady(6)).unwrap();
    drop(store);
    let (_, contents) = reopen();
    let finished = story.history.finished.into_iter().map(|(id, finished)| (id, finished.unwrap())).collect();
    let dampers = story.history.dampers.unwrap();
    assert_eq!(
        (contents.saved, contents.outbox),
        (Saved { reported: last, finished, dampers, ..Saved::default() }, vec![])
    );
}

#[test]
fn a_store_that_grows_and_shrinks_stays_small_and_opens_after_an_exit_or_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.redb");
    let reports = |numbers: std::ops::Range<u64>| {
        let report = Command::ReportHealth { problem: Some("x".repeat(1000)) };
        Effects { reports: numbers.map(|number| (number, report.clone())).collect(), ..Effects::default() }
    };
    for round in 0..4 {
        let ((mut store, contents), first) = (Store::open(path.clone()).unwrap(), round * 1000 + 1);
        assert_eq!(contents.saved.waiting.len(), usize::from(round > 0));
        store.commit(&reports(first..first + 600), 0, Steady(1)).unwrap();
        (600..620).for_each(|n| store.commit(&reports(first + n..first + n + 1), first + n - 1, Steady(1)).unwrap());
        if round % 2 == 0 {
            std::mem::forget(store);
        }
        assert!(fs::metadata(&path).unwrap().len() < 5 << 20);
    }
}

#[test]
fn a_damaged_store_is_refused_and_kept() {
    let mut flipped = GOLDEN.to_vec();
    let places: Vec<_> = (0..GOLDEN.len()).filter(|at| GOLDEN[*at..].starts_with(b"/bin/true")).collect();
    places.into_iter().for_each(|at| flipped[at + 1] = b'x');
    for damaged in [&b""[..], b"junk", &GOLDEN[..GOLDEN.len() / 2], &flipped] {
        let (folder, opened) = open_copy(damaged);
        let error = format!("{:#}", opened.unwrap_err());
        assert!(error.contains("state.redb, which holds this node's identity"), "{error}");
        assert!(folder.path().join("state.redb").exists());
    }
}

#[test]
fn damage_to_the_last_commit_of_a_killed_agent_does_not_bring_back_the_one_before() {
    let (folder, opened) = open_copy(GOLDEN);
    let mut store = opened.unwrap().0;
    store.write(|transaction| put(transaction, "last", &"a word of the last commit")).unwrap();
    let mut killed = fs::read(folder.path().join("state.redb")).unwrap();
    assert!(open_copy(&killed).1.is_ok());
    let places: Vec<_> = (0..killed.len()).filter(|at| killed[*at..].starts_with(b"a word of")).collect();
    places.into_iter().for_each(|at| killed[at] = b'x');
    assert!(open_copy(&killed).1.is_err());
}

#[test]
fn a_store_from_a_newer_build_is_refused() {
    let (folder, opened) = open_copy(GOLDEN);
    opened.unwrap().0.write(|transaction| put(transaction, "format", &(FORMAT + 1))).unwrap();
    let error = format!("{:#}", Store::open(folder.path().join("state.redb")).unwrap_err());
    assert!(error.contains("a newer build wrote it"), "{error}");
}
