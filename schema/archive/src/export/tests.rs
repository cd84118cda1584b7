use std::{fs, path::Path};

use drayman_events::{
    Epoch, Index, Logged,
    job::JobKind,
    record::{ChainError, Position, RecordWriter},
};
use drayman_state::{
    Cluster, Entity, Scope, State,
    fixtures::{self, MemoryLog},
};

use super::{ExportError, ExportReader, ExportWriter, Item};

/// How many of the sample's records have expired.
const EXPIRED: usize = 6;

fn history() -> MemoryLog {
    let mut log = MemoryLog::default();
    let node = log.add_node(fixtures::profile("web-1"));
    log.register(fixtures::job("old", JobKind::Service, 2));
    log.register(fixtures::job("new", JobKind::Batch, 1));
    log.mark_down(node);
    log.mark_up(node);
    log
}

/// A record for each entry. `keep` is asked about each by its serial.
fn export(log: &MemoryLog, keep: impl Fn(u64) -> bool) -> Vec<u8> {
    let (mut position, mut records) = (Position::start(7.into()), Vec::new());
    for entry in &log.entries {
        let mut record = RecordWriter::new(position, Epoch(1));
        record.push(entry).unwrap();
        records.push(record.seal());
        position = records[records.len() - 1].1;
    }
    let mut base = State::new(Scope::Everything);
    log.entries[..EXPIRED].iter().for_each(|entry| base.apply(entry));
    let mut writer = ExportWriter::start(Vec::new(), records[EXPIRED - 1].1, &base).unwrap();
    for logged in log.events().filter(|logged| logged.index <= base.index() && logged.event.is_audit()) {
        writer.audit(logged).unwrap();
    }
    for (message, _) in records[EXPIRED..].iter().filter(|(_, position)| keep(position.serial)) {
        writer.record(message).unwrap();
    }
    writer.finish(position).unwrap()
}

fn replay(file: &[u8]) -> Result<(State, Vec<Logged>), ExportError> {
    let ((reader, mut state), mut audit) = (ExportReader::open(file)?, Vec::new());
    for item in reader {
        match item? {
            Item::Audit(logged) => audit.push(logged),
            Item::Record(record, _) => record.entries.iter().for_each(|entry| state.apply(entry)),
        }
    }
    Ok((state, audit))
}

#[test]
fn an_export_replays_to_the_state_that_it_was_taken_from() {
    let log = history();
    let (state, audit) = replay(&export(&log, |_| true)).unwrap();
    assert!(state.entities().eq(log.state.entities()));
    assert_eq!(audit.iter().map(|logged| logged.event.name()).collect::<Vec<_>>(), ["NodeJoined"]);
}

#[test]
fn a_released_export_still_opens() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("golden/export-1.drayman");
    if !path.exists() && std::env::var_os("DRAYMAN_NEW_GOLDEN").is_some() {
        fs::write(&path, export(&history(), |_| true)).unwrap();
    }
    let (state, audit) = replay(&fs::read(path).unwrap()).unwrap();
    assert_eq!(state.jobs(..).map(|job| job.spec.id.as_str()).collect::<Vec<_>>(), ["new", "old"]);
    assert!(state.nodes().values().map(|node| (node.profile.name.as_str(), node.is_ready())).eq([("web-1", true)]));
    assert_eq!((state.index(), audit[0].event.node_name()), (Index(13), Some("web-1")));
}

#[test]
fn a_cut_at_any_byte_a_change_of_any_byte_and_any_addition_are_detected() {
    let file = export(&history(), |_| true);
    for at in 0..file.len() {
        let cut = replay(&file[..at]).unwrap_err();
        assert!(at == 0 || matches!(cut, ExportError::CutShort(end) if end == at as u64), "{at}: {cut}");
        for flipped in [0x01, 0x80, 0xff] {
            let mut changed = file.clone();
            changed[at] ^= flipped;
            assert!(replay(&changed).is_err(), "byte {at} ^ {flipped}");
        }
    }
    assert!(matches!(replay(&[&file[..], &[0]].concat()), Err(ExportError::Trailing(_))));
}

#[test]
fn a_missing_record_is_detected_though_every_checksum_holds() {
    let gap = replay(&export(&history(), |serial| serial != 8)).unwrap_err();
    assert!(matches!(gap, ExportError::Chain(ChainError::Gap { last: 7, found: 9 })), "{gap}");
    let end = replay(&export(&history(), |serial| serial != 9)).unwrap_err();
    assert!(end.to_string().contains("does not follow record 8"), "{end}");
}

#[test]
fn an_export_whose_base_is_of_a_higher_format_level_asks_for_an_upgrade() {
    let cluster = Entity::Cluster(Cluster { format_level: 99, ..Cluster::default() }.into());
    let (base, position) = (State::from_entities(Scope::Everything, [cluster]), Position::start(7.into()));
    let file = ExportWriter::start(Vec::new(), position, &base).unwrap().finish(position).unwrap();
    assert!(matches!(replay(&file), Err(ExportError::UnknownLevel(99))));
}

#[test]
fn a_long_history_is_read_a_block_at_a_time() {
    let mut log = history();
    for number in 0..12 {
        let mut job = fixtures::job(&format!("wide-{number}"), JobKind::Service, 1);
        job.meta.insert("filler".to_owned(), "x".repeat(300_000));
        log.register(job);
    }
    let file = export(&log, |_| true);
    let (mut reader, _) = ExportReader::open(&file[..]).unwrap();
    let mut offsets = std::collections::BTreeSet::new();
    while reader.next().transpose().unwrap().is_some() {
        offsets.insert(reader.bytes_read());
    }
    assert!(offsets.len() >= 4, "{offsets:?}");
    assert_eq!(reader.position().index, log.state.index());
}
