//! Records, and what the state and the story make of their events. The checksum is put right before each is read.

use std::sync::LazyLock;

use drayman_archive::Segment;
use drayman_events::{
    Epoch, Logged, codec,
    record::{Entry, Position, Reading, Record, RecordWriter},
};
use drayman_state::{Scope, State};
use fastrand::Rng;

use super::file_of;
use crate::{Target, Verdict, forge::with_checksum, mutate};

pub const RECORD: Target = Target { name: "record", check, samples, mutation };

/// How many of the history's records are applied after the one that is checked.
const FOLLOWING: usize = 4;

/// The golden history: each record, with the position and the state before it.
pub static HISTORY: LazyLock<Vec<(Position, State, Record)>> = LazyLock::new(|| {
    let segment = Segment::decode(include_bytes!("../../../../schema/archive/golden/version-1.segment")).unwrap();
    let (mut after, mut state) = (segment.coverage.after, State::new(Scope::Everything));
    state.prepare_for_questions();
    let steps = segment.records().map(|read| {
        let (record, before) = (read.unwrap().0, state.clone());
        state.apply_record(&record);
        (std::mem::replace(&mut after, record.position), before, record)
    });
    steps.collect()
});

/// The golden records' entries, which hold every event.
pub fn every_kind() -> Vec<Entry> {
    let byte = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).unwrap(), 16).unwrap();
    let lines = file_of!("schema/events/golden/level-1.records.hex").lines();
    lines.flat_map(|line| read(&line.as_bytes().chunks(2).map(byte).collect::<Vec<_>>()).unwrap().1.entries).collect()
}

/// As the next record, wherever it says that it belongs.
pub fn read(message: &[u8]) -> Option<(Position, Record)> {
    let (after, message) = (Position::claimed_by(message)?, with_checksum(message));
    let Ok(Reading::Next(record)) = after.read(&message) else { return None };
    Some((after, record))
}

pub fn write(after: Position, writer: Epoch, entries: &[Entry]) -> (Vec<u8>, Position) {
    let mut record = RecordWriter::new(after, writer);
    entries.iter().for_each(|entry| _ = record.push(entry));
    record.seal()
}

/// What `drayman log` does with an event.
pub fn tell(logged: &Logged) {
    serde_json::to_string(logged).unwrap();
    assert!(!drayman_story::sentence(logged, &|_| None).is_empty());
}

/// What any service does with a state. It need not be sound, since no recorder made it.
pub fn question(state: &State) {
    state.prepare_for_questions();
    _ = state.check_invariants();
    state.jobs(..).for_each(|job| _ = state.job_status(job));
}

fn samples() -> Vec<Vec<u8>> {
    let of_history = HISTORY.iter().map(|(after, _, record)| write(*after, record.writer, &record.entries).0);
    let last = HISTORY[HISTORY.len() - 1].0;
    let events = every_kind().into_iter().flat_map(|entry| {
        let alone = |logged: &Logged| Entry { events: [logged.clone()].into(), ..entry.clone() };
        entry.events.iter().map(alone).collect::<Vec<_>>()
    });
    of_history.chain(events.map(|entry| write(last, Epoch(1), &[entry]).0)).collect()
}

fn check(input: &[u8]) -> Verdict {
    let Some((after, record)) = read(input) else { return Verdict::Refused };
    let again = read(&write(after, record.writer, &record.entries).0).expect("it can be read as it is written");
    assert_eq!(again.1.entries, record.entries);

    record.events().for_each(tell);
    let at = (after.serial as usize).min(HISTORY.len() - 1);
    let mut state = HISTORY[at].1.clone();
    state.apply_record(&record);
    HISTORY[at + 1..].iter().take(FOLLOWING).for_each(|(.., record)| state.apply_record(record));
    question(&state);
    Verdict::Accepted
}

pub fn mutation(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let Some((after, mut record)) = read(input).filter(|_| rng.u8(..4) > 0) else {
        return mutate::bytes(rng, input, donor);
    };
    let donors: Vec<_> = read(donor).iter().flat_map(|(_, donor)| donor.events()).cloned().collect();
    if let Some(entry) = rng.choice(&mut record.entries) {
        let mut events = entry.events.to_vec();
        change_events(rng, &mut events, &donors);
        entry.events = events.into();
    }
    write(after, record.writer, &record.entries).0
}

/// Moves whole events, or changes a field of one so that it can still be read.
fn change_events(rng: &mut Rng, events: &mut Vec<Logged>, donors: &[Logged]) {
    let Some(logged) = rng.choice(&mut *events).filter(|_| rng.bool()) else {
        return mutate::list(rng, events, donors);
    };
    let mut whole = Vec::new();
    codec::put_event(&mut whole, &logged.event);
    let mut fields = &whole[..];
    let (tag, _length): (u16, u64) = codec::take(&mut fields).unwrap();
    let changed = (0..16).find_map(|_| {
        let fields = mutate::bytes(rng, fields, fields);
        codec::take_event(&mut &[codec::encode(&(tag, fields.len() as u64)), fields].concat()[..]).ok()
    });
    logged.event = changed.unwrap_or_else(|| logged.event.clone());
}
