use std::{fs, path::PathBuf};

use drayman_events::Index;
use drayman_story::{Annals, Order, Selection, Unavailable};
use fastrand::Rng;

use super::{Bench, agreement::assert_agreement};
use crate::Indexer;

fn files(bench: &Bench) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(bench.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

#[test]
fn a_restart_reads_only_the_last_events_again() {
    let mut bench = Bench::new(2);
    bench.grow(1500);
    assert!(bench.restart().unwrap() > 1300);
}

#[test]
fn an_index_with_any_file_damaged_or_missing_is_built_again() {
    let damages: [fn(&PathBuf); 4] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, b"something else").unwrap(),
        |path| fs::write(path, fs::read(path).unwrap().split_last().unwrap().1).unwrap(),
        |path| {
            let mut bytes = fs::read(path).unwrap();
            bytes[20] ^= 1;
            fs::write(path, bytes).unwrap();
        },
    ];
    for number in 0.. {
        let mut bench = Bench::new(3);
        bench.grow(400);
        bench.expire(Index(150));
        let Some(path) = files(&bench).into_iter().nth(number) else { return assert!(number > 5) };
        damages[number % damages.len()](&path);
        assert_eq!(bench.restart(), None, "{}", path.display());
        assert_agreement(&bench, &bench.indexer.annals(), &bench.reference(), &mut Rng::with_seed(3));
    }
}

#[test]
fn an_index_of_another_build_is_built_again() {
    let mut bench = Bench::new(4);
    bench.grow(400);
    let mut manifest = fs::read(bench.path().join("manifest")).unwrap();
    manifest.truncate(manifest.len() - 32);
    manifest[0] += 1;
    manifest.extend(*blake3::hash(&manifest).as_bytes());
    fs::write(bench.path().join("manifest"), manifest).unwrap();
    assert_eq!(bench.restart(), None);
}

#[test]
fn damage_under_a_reader_is_an_error_and_no_answer() {
    let mut bench = Bench::new(5);
    bench.grow(400);
    let mut bytes = fs::read(bench.path().join("1.pack")).unwrap();
    bytes[100] ^= 1;
    fs::write(bench.path().join("1.pack"), bytes).unwrap();
    let annals = bench.indexer.annals();
    assert!(!annals.is_damaged());
    let all = annals.select(&Selection::default(), Order::OldestFirst, usize::MAX);
    assert!(matches!(all, Err(Unavailable::Unreadable(_))) && annals.is_damaged());
}

#[test]
fn after_expiry_the_files_take_no_more_than_those_of_a_fresh_index() {
    let bytes = |bench: &Bench| files(bench).iter().map(|path| path.metadata().unwrap().len()).sum::<u64>();
    let mut bench = Bench::new(6);
    bench.grow(3000);
    let (before, head) = (bytes(&bench), bench.indexer.annals().head().index);
    (1..=20).for_each(|part| bench.expire(Index(head.0 * part / 20)));
    let after = bytes(&bench);
    bench.indexer.clear().unwrap();
    bench.catch_up();
    assert!(after < before / 8 && after < bytes(&bench) + 2000, "{before} {after} {}", bytes(&bench));
}

#[test]
fn a_temporary_index_answers_too_and_refuses_a_gap() {
    let (mut bench, mut indexer) = (Bench::new(7), Indexer::temporary());
    bench.grow(300);
    indexer.append(bench.events(), ()).unwrap();
    assert_agreement(&bench, &indexer.annals(), &bench.reference(), &mut Rng::with_seed(7));
    let error = Indexer::temporary().append(bench.events().skip(1), ()).unwrap_err();
    assert_eq!(error.to_string(), "event 2 follows event 0");
}
