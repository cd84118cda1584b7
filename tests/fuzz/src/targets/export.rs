//! Exports. The chain of the blocks' hashes is put right before each is read.

use drayman_archive::export::{ExportError, ExportReader, ExportWriter, Item};
use drayman_events::{codec, record::Position};
use fastrand::Rng;

use super::{
    archive::{change_some, decompressed, items, states},
    records::{self, HISTORY, question, tell},
};
use crate::{
    Target,
    forge::{self, AUDIT, BASE, BLOCK_HEADER_BYTES, END, ENTITIES, RECORDS, sized, with_hashes},
    mutate,
};

pub const EXPORT: Target =
    Target { name: "export", check: |input| replay(&with_hashes(input)).into(), samples, mutation };

/// Its kind, and its content.
type Block = (u8, Vec<u8>);

fn samples() -> Vec<Vec<u8>> {
    let audited = HISTORY.iter().flat_map(|(.., record)| record.events()).filter(|logged| logged.event.is_audit());
    let audited: Vec<_> = audited.take(2).collect();
    let made = states().into_iter().zip(HISTORY.chunks(3).rev()).map(|((base, state), steps)| {
        let (mut export, mut head) = (ExportWriter::start(Vec::new(), base, &state).unwrap(), base);
        audited.iter().for_each(|logged| export.audit(logged).unwrap());
        for (.., record) in steps {
            let message;
            (message, head) = records::write(head, record.writer, &record.entries);
            export.record(&message).unwrap();
        }
        export.finish(head).unwrap()
    });
    let golden = include_bytes!("../../../../schema/archive/golden/export-1.drayman").to_vec();
    made.chain([golden]).map(|file| close(&open(&file))).collect()
}

/// Also writes what it reads, which must then read the same.
fn replay(file: &[u8]) -> Result<(), ExportError> {
    let (mut reader, base) = ExportReader::open(file)?;
    let (mut copy, mut state) = (ExportWriter::start(Vec::new(), reader.position(), &base).unwrap(), base.clone());
    let items = reader.by_ref().collect::<Result<Vec<_>, _>>()?;
    for item in &items {
        match item {
            Item::Audit(logged) => {
                tell(logged);
                copy.audit(logged).unwrap();
            }
            Item::Record(record, message) => {
                state.apply_record(record);
                copy.record(message).unwrap();
            }
        }
    }
    question(&state);
    let copy = copy.finish(reader.position()).unwrap();
    let (again, its_base) = ExportReader::open(&copy[..]).unwrap();
    assert!(its_base.entities().eq(base.entities()) && again.map(Result::unwrap).eq(items));
    Ok(())
}

fn open(file: &[u8]) -> Vec<Block> {
    forge::blocks_of(file).filter_map(|block| Some((block[0], decompressed(&block[BLOCK_HEADER_BYTES..])?))).collect()
}

fn close(blocks: &[Block]) -> Vec<u8> {
    forge::export(
        &blocks.iter().map(|(kind, content)| (*kind, content.len(), forge::stored(content))).collect::<Vec<_>>(),
    )
}

fn mutation(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let (mut blocks, donors) = (open(input), open(donor));
    match (rng.u8(..8), rng.choice(&mut blocks)) {
        (0, _) | (_, None) => return mutate::bytes(rng, input, donor),
        (1, _) => mutate::list(rng, &mut blocks, &donors),
        (_, Some((kind @ (ENTITIES | AUDIT | RECORDS), content))) => {
            let donors = donors.iter().find(|(other, _)| other == kind).map(|(_, content)| items(content));
            let change = match *kind {
                ENTITIES => mutate::json,
                RECORDS => records::mutation,
                _ => mutate::bytes,
            };
            let mut all = items(content);
            change_some(rng, &mut all, &donors.unwrap_or_default(), change);
            *content = all.iter().flat_map(|item| sized(item)).collect();
            rechain(&mut blocks);
        }
        (_, Some((_, content))) => *content = mutate::bytes(rng, content, donor),
    }
    close(&blocks)
}

/// Makes each record follow the one before, and the end the last.
fn rechain(blocks: &mut [Block]) {
    let mut head = None::<Position>;
    for (kind, content) in blocks {
        match (*kind, &mut head) {
            (BASE, _) => head = codec::decode(content).ok().filter(|base: &Position| base.serial < u64::MAX / 2),
            (RECORDS, Some(head)) => {
                let records = items(content).into_iter().filter_map(|message| records::read(&message));
                let rewritten = records.flat_map(|(_, record)| {
                    let message;
                    (message, *head) = records::write(*head, record.writer, &record.entries);
                    sized(&message)
                });
                *content = rewritten.collect();
            }
            (END, Some(head)) => *content = codec::encode(head),
            _ => {}
        }
    }
}
