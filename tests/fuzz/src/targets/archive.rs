//! Snapshots, segments and kept audit events. The checksum is put right before each is read.

use drayman_archive::{Audit, Segment, SegmentWriter, Snapshot};
use drayman_events::{
    Index,
    record::{Position, Record},
};
use drayman_state::{Entity, Scope, State};
use fastrand::Rng;

use super::records::{self, HISTORY, question, tell};
use crate::{
    Target, Verdict,
    forge::{self, sized, with_checksum},
    mutate,
    mutate::Mutation,
};

pub const SNAPSHOT: Target = Target {
    name: "snapshot",
    check: snapshot,
    samples: || states().iter().map(|(position, state)| plain(&Snapshot::encode(state, *position))).collect(),
    mutation: |rng, input, donor| change(rng, input, donor, change_entities),
};

pub const SEGMENT: Target = Target {
    name: "segment",
    check: segment,
    samples: || HISTORY.chunks(4).map(|steps| plain(&segment_of(steps[0].0, steps.iter().map(|it| &it.2)))).collect(),
    mutation: |rng, input, donor| {
        rechained(rng, input, donor).unwrap_or_else(|| change(rng, input, donor, change_items))
    },
};

pub const AUDIT: Target = Target {
    name: "audit",
    check: audit,
    samples: || {
        let (after, events) = (HISTORY[0].0, records::every_kind().into_iter().flat_map(|entry| entry.events));
        let end = Position { index: Index(1000), ..after };
        let events: Vec<_> = events.collect();
        events.chunks(3).map(|events| plain(&Audit { after, end, events: events.to_vec() }.encode())).collect()
    },
    mutation: |rng, input, donor| change(rng, input, donor, mutate::bytes),
};

/// Small ones, which have every kind of entity between them.
pub fn states() -> Vec<(Position, State)> {
    let (last, mut state, _) = HISTORY[HISTORY.len() - 1].clone();
    let mut entities: Vec<_> = state.entities().skip(1).collect();
    let cluster = Entity::Cluster(state.cluster().clone().into());
    // Later events undo what earlier ones made.
    for logged in records::every_kind().iter().flat_map(|entry| &entry.events) {
        state.take_changes();
        state.evolve(logged);
        entities.extend(state.take_changes().into_iter().skip(1).filter_map(|change| change.entity));
    }
    let count = entities.len() / 5;
    let some = |first| [&cluster].into_iter().chain(entities.iter().skip(first).step_by(count)).cloned();
    (0..count).map(|first| (last, State::from_entities(Scope::Everything, some(first)))).collect()
}

fn snapshot(input: &[u8]) -> Verdict {
    let bytes = with_checksum(input);
    let narrow = Snapshot::decode(&bytes, Scope::Nodes);
    let Ok(Snapshot { position, mut state }) = Snapshot::decode(&bytes, Scope::Everything) else {
        return Verdict::Refused;
    };
    assert!(narrow.is_ok(), "only some services can load it");
    let again = Snapshot::decode(&Snapshot::encode(&state, position), Scope::Everything).unwrap();
    assert!(again.position == position && again.state.entities().eq(state.entities()));
    question(&state);
    HISTORY.iter().rev().take(20).rev().for_each(|(.., record)| state.apply_record(record));
    Verdict::Accepted
}

fn segment(input: &[u8]) -> Verdict {
    let Ok(segment) = Segment::decode(&with_checksum(input)) else { return Verdict::Refused };
    let Ok(records) = segment.records().collect::<Result<Vec<_>, _>>() else { return Verdict::Refused };
    let mut writer = SegmentWriter::new(segment.coverage.after);
    for (record, message) in &records {
        assert!(segment.passes_through(record.position));
        writer.push(record, message);
    }
    assert_eq!(records.last().map(|(record, _)| record.position), Some(segment.coverage.end));
    assert_eq!(Segment::decode(&writer.seal()).unwrap().messages, segment.messages);
    Verdict::Accepted
}

fn audit(input: &[u8]) -> Verdict {
    let Ok(audit) = Audit::decode(&with_checksum(input)) else { return Verdict::Refused };
    audit.events.iter().for_each(tell);
    assert_eq!(Audit::decode(&audit.encode()), Ok(audit));
    Verdict::Accepted
}

/// An object without its compression.
#[derive(Default)]
struct Container {
    magic_and_version: Vec<u8>,
    coverage: Vec<u8>,
    content: Vec<u8>,
}

impl Container {
    fn open(bytes: &[u8]) -> Option<Self> {
        let (start, mut rest) = bytes.get(..bytes.len().checked_sub(32)?)?.split_at_checked(6)?;
        let (coverage, mut content) = (take_sized(&mut rest)?.to_vec(), Vec::new());
        while rest.split_off(..4).is_some() {
            content.extend(decompressed(take_sized(&mut rest)?)?);
        }
        Some(Self { magic_and_version: start.to_vec(), coverage, content })
    }

    fn close(&self) -> Vec<u8> {
        forge::any_object(
            &self.magic_and_version,
            &self.coverage,
            &[(self.content.len(), forge::stored(&self.content))],
        )
    }
}

fn plain(object: &[u8]) -> Vec<u8> {
    Container::open(object).unwrap().close()
}

pub fn decompressed(frame: &[u8]) -> Option<Vec<u8>> {
    zstd::bulk::decompress(frame, 1 << 20).ok()
}

fn take_sized<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(*input.split_off(..4)?.first_chunk()?);
    input.split_off(..length as usize)
}

fn change(rng: &mut Rng, input: &[u8], donor: &[u8], change_content: Mutation) -> Vec<u8> {
    let Some(mut object) = Container::open(input).filter(|_| rng.u8(..8) > 0) else {
        return mutate::bytes(rng, input, donor);
    };
    let donor = Container::open(donor).unwrap_or_default();
    match rng.u8(..4) {
        0 => object.coverage = mutate::json(rng, &object.coverage, &donor.coverage),
        _ => object.content = change_content(rng, &object.content, &donor.content),
    }
    object.close()
}

/// Moves whole items, or changes one.
pub fn change_some(rng: &mut Rng, items: &mut Vec<Vec<u8>>, donors: &[Vec<u8>], change_one: Mutation) {
    match (rng.choice(&mut *items), rng.choice(donors)) {
        (Some(item), Some(donor)) if rng.u8(..4) > 0 => *item = change_one(rng, item, donor),
        _ => mutate::list(rng, items, donors),
    }
}

fn change_entities(rng: &mut Rng, content: &[u8], donor: &[u8]) -> Vec<u8> {
    let [mut lines, donors] = [content, donor].map(|it| super::samples(it.trim_ascii().split(|byte| *byte == b'\n')));
    change_some(rng, &mut lines, &donors, mutate::json);
    lines.join(&b'\n')
}

pub fn items(mut content: &[u8]) -> Vec<Vec<u8>> {
    super::samples(std::iter::from_fn(|| take_sized(&mut content)))
}

fn change_items(rng: &mut Rng, content: &[u8], donor: &[u8]) -> Vec<u8> {
    let mut messages = items(content);
    change_some(rng, &mut messages, &items(donor), mutate::bytes);
    messages.iter().flat_map(|message| sized(&with_checksum(message))).collect()
}

fn segment_of<'a>(after: Position, records: impl Iterator<Item = &'a Record>) -> Vec<u8> {
    let (mut segment, mut position) = (SegmentWriter::new(after), after);
    for record in records {
        let message;
        (message, position) = records::write(position, record.writer, &record.entries);
        segment.push(&Record { position, ..record.clone() }, &message);
    }
    segment.seal()
}

/// Now and then, changes the records and mends the chain of their hashes.
fn rechained(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Option<Vec<u8>> {
    let mut messages = items(&Container::open(input).filter(|_| rng.u8(..3) == 0)?.content);
    change_some(rng, &mut messages, &items(&Container::open(donor)?.content), records::mutation);
    let read: Vec<_> = messages.iter().filter_map(|message| records::read(message)).collect();
    // No writer gets that far, so it does not check.
    let after = Some(read.first()?.0).filter(|after| after.serial.max(after.index.0) < 1 << 62)?;
    Some(Container::open(&segment_of(after, read.iter().map(|(_, record)| record)))?.close())
}
