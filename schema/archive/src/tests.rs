//! The golden files are one history in each format. Every later build must read them, so they never change.

use std::{fs, path::Path};

use drayman_events::{Actor, Command, Origin, Sender, Timestamp, event::FORMAT_LEVEL, job::JobKind, record::Position};
use drayman_state::{Cluster, Entity, Scope, State, fixtures};

use crate::{container::MAX_CHUNK_BYTES, *};

fn golden(kind: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("golden/version-1.{kind}"))).unwrap()
}

fn decode(format: Format, bytes: &[u8]) -> Result<(), FormatError> {
    match format {
        Format::Snapshot => Snapshot::decode(bytes, Scope::Everything).map(drop),
        Format::Segment => Segment::decode(bytes)?.records().try_for_each(|read| read.map(drop)),
        Format::Audit => Audit::decode(bytes).map(drop),
    }
}

fn with_new_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(bytes.len() - 32);
    [&bytes[..], blake3::hash(&bytes).as_bytes()].concat()
}

#[test]
fn the_released_snapshot_and_audit_events_still_agree_with_a_replay_of_the_released_segment() {
    let (segment, mut state) = (Segment::decode(&golden("segment")).unwrap(), State::new(Scope::Everything));
    let records: Vec<_> = segment.records().map(|read| read.unwrap().0).collect();
    records.iter().flat_map(|record| &record.entries).for_each(|entry| state.apply(entry));

    let snapshot = Snapshot::decode(&golden("snapshot"), Scope::Everything).unwrap();
    assert_eq!(snapshot.position, segment.coverage.end);
    assert!(!state.allocs().is_empty() && snapshot.state.entities().eq(state.entities()));

    let audit = Audit::decode(&golden("audit")).unwrap();
    let events: Vec<_> = records.iter().flat_map(|record| record.events()).collect();
    assert!(!audit.events.is_empty() && audit.events.iter().all(|kept| events[kept.index.0 as usize - 1] == kept));
}

#[test]
fn damage_a_newer_version_and_an_absurd_length_are_each_refused() {
    for (format, kind) in [(Format::Snapshot, "snapshot"), (Format::Segment, "segment"), (Format::Audit, "audit")] {
        let intact = golden(kind);
        let changed = |at: usize, new: &[u8]| [&intact[..at], new, &intact[at + new.len()..]].concat();
        for at in (0..intact.len()).step_by(intact.len() / 50) {
            assert!(decode(format, &changed(at, &[!intact[at]])).is_err() && decode(format, &intact[..at]).is_err());
        }
        assert_eq!(decode(format, b"DRYM"), Err(FormatError::NotA(format)));
        assert_eq!(decode(format, &with_new_checksum(changed(4, &[0, 9]))), Err(FormatError::UnknownVersion(9)));
        let first_chunk = 10 + u32::from_be_bytes(intact[6..10].try_into().unwrap()) as usize;
        let absurd = with_new_checksum(changed(first_chunk, &[0xff; 4]));
        assert_eq!(decode(format, &absurd), Err(FormatError::TooLarge(MAX_CHUNK_BYTES)));
    }
}

#[test]
fn a_snapshot_of_many_chunks_still_answers_a_resent_command() {
    let mut state = State::new(Scope::Everything);
    let origin = |number| Origin { sender: Sender::Session(1.into()), number };
    let claim = Actor::Service(drayman_events::Role::Recorder, drayman_events::Epoch(1));
    state.apply(&state.decide(claim, origin(1), Command::ClaimEpoch, Timestamp::default()));
    for number in 2..8 {
        let mut job = fixtures::job(&format!("job-{number}"), JobKind::Service, 1);
        job.meta.insert("padding".to_owned(), "x".repeat(500_000));
        let eval = u128::from(number).into();
        let command = Command::RegisterJob { spec: job.into(), submission: None, eval, expect: None };
        state.apply(&state.decide(Actor::anonymous(), origin(number), command, Timestamp::default()));
    }
    let bytes = Snapshot::encode(&state, Position { index: state.index(), ..Position::start(1.into()) });
    assert!(container::open(Format::Snapshot, &bytes).unwrap().1.count() > 1);

    let loaded = Snapshot::decode(&bytes, Scope::Decisions).unwrap().state;
    assert_eq!(loaded.jobs(..).count(), 6);
    assert!(loaded.earlier_answer(origin(7)).is_some() && loaded.earlier_answer(origin(8)).is_none());
}

#[test]
fn a_snapshot_of_a_higher_format_level_asks_for_an_upgrade() {
    let cluster = Entity::Cluster(Cluster { format_level: FORMAT_LEVEL + 1, ..Cluster::default() }.into());
    let bytes = Snapshot::encode(&State::from_entities(Scope::Everything, [cluster]), Position::start(1.into()));
    assert_eq!(decode(Format::Snapshot, &bytes), Err(FormatError::UnknownLevel(FORMAT_LEVEL + 1)));
}
