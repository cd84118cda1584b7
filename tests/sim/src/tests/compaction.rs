//! For each seed's history and random points of compaction and expiry, what is kept rebuilds what was live.

use std::{fs, path::Path};

use drayman_archive::{Audit, Segment, SegmentWriter, Snapshot};
use drayman_events::{
    Index,
    record::{Position, Reading, Record},
};
use drayman_state::{Entity, Scope, State};

use super::RESULTS;
use crate::{dice::Dice, world::log_start};

const SCOPES: [Scope; 4] = [Scope::Nodes, Scope::Work, Scope::Decisions, Scope::Everything];

type History<'a> = [(Record, &'a [u8])];

fn read(stream: &[Vec<u8>]) -> Vec<(Record, &[u8])> {
    let mut position = log_start();
    let mut record = |message| {
        let Ok(Reading::Next(record)) = position.read(message) else { panic!("the chain is broken") };
        position = record.position;
        record
    };
    stream.iter().map(|message| (record(message), &message[..])).collect()
}

fn segment(after: Position, history: &History) -> Vec<u8> {
    let mut writer = SegmentWriter::new(after);
    history.iter().for_each(|(record, message)| writer.push(record, message));
    writer.seal()
}

/// Applies the record, and notes the state that each `watched` event meets.
fn apply(state: &mut State, record: &Record, watched: &[Index], met: &mut Vec<(Index, Vec<Entity>)>) {
    for entry in &record.entries {
        state.apply_with(entry, |state, logged| {
            met.extend(watched.contains(&logged.index).then(|| (logged.index, state.entities().collect())));
        });
    }
}

fn replay(
    snapshot: &[u8],
    scope: Scope,
    segments: &[Vec<u8>],
    watched: &[Index],
) -> (Snapshot, Vec<(Index, Vec<Entity>)>) {
    let (mut snapshot, mut met) = (Snapshot::decode(snapshot, scope).unwrap(), Vec::new());
    for bytes in segments {
        for read in Segment::decode(bytes).unwrap().records_after(snapshot.position) {
            let (record, _) = read.unwrap();
            apply(&mut snapshot.state, &record, watched, &mut met);
            snapshot.position = record.position;
        }
    }
    (snapshot, met)
}

#[test]
fn a_snapshot_and_its_tail_equal_a_full_replay_and_any_retained_index_is_as_it_was_live() {
    let mut histories = 0;
    for outcome in RESULTS.iter().flatten() {
        let (history, seed) = (read(&outcome.stream), outcome.position.serial);
        let mut dice = Dice::new(seed);
        let watched: Vec<_> = (0..40).map(|_| Index(dice.number(1..=outcome.position.index.0 as u32).into())).collect();
        let (mut live, mut met) = (SCOPES.map(State::new), SCOPES.map(|_| Vec::new()));
        for (state, met) in live.iter_mut().zip(&mut met) {
            history.iter().for_each(|(record, _)| apply(state, record, &watched, met));
        }

        // As in gc, each snapshot is made from the one before, so a loss would add up.
        let mut snapshots = vec![Snapshot::encode(&State::new(Scope::Everything), log_start())];
        let (mut segments, mut rest, mut position) = (Vec::new(), &history[..], log_start());
        while !rest.is_empty() {
            let count = (dice.number(1..=history.len() as u32 / 2) as usize).min(rest.len());
            segments.push(segment(position, rest.split_off(..count).unwrap()));
            let (next, _) = replay(snapshots.last().unwrap(), Scope::Everything, &segments[segments.len() - 1..], &[]);
            snapshots.push(Snapshot::encode(&next.state, next.position));
            position = next.position;
        }

        for (live, met) in live.iter().zip(&met) {
            let base = dice.number(1..=segments.len() as u32 - 1) as usize;
            let base_index = Snapshot::decode(&snapshots[base], Scope::Nodes).unwrap().position.index;
            let (replayed, met_again) = replay(&snapshots[base], live.scope(), &segments[base..], &watched);
            let case = format!("{:?} from index {base_index} of the history of {seed} records", live.scope());
            assert_eq!(replayed.position, outcome.position, "{case}");
            assert!(replayed.state.entities().eq(live.entities()), "{case}");
            assert!(met.iter().filter(|(index, _)| *index > base_index).eq(&met_again), "{case}");
            replayed.state.check_invariants().unwrap();
        }
        histories += 1;
    }
    assert!(histories > 0);
}

/// `schema/archive` reads these. A simulated history gives them more shapes than a written one would.
#[test]
#[ignore = "writes the golden files of a new archive version"]
fn write_golden_archive() {
    let outcome = crate::run::run(1003, false).unwrap();
    let history = read(&outcome.stream);
    let history = &history[..history.len() * 2 / 3];
    let (mut state, end) = (State::new(Scope::Everything), history.last().unwrap().0.position);
    history.iter().for_each(|(record, _)| apply(&mut state, record, &[], &mut Vec::new()));
    let events = history.iter().flat_map(|(record, _)| record.events()).filter(|logged| logged.event.is_audit());
    let audit = Audit { after: log_start(), end, events: events.cloned().collect() };
    let files = [
        ("segment", segment(log_start(), history)),
        ("snapshot", Snapshot::encode(&state, end)),
        ("audit", audit.encode()),
    ];
    for (kind, bytes) in files {
        let version = u16::from_be_bytes([bytes[4], bytes[5]]);
        let name = format!("../../schema/archive/golden/version-{version}.{kind}");
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        if !path.exists() {
            fs::write(path, bytes).unwrap();
        }
    }
}
