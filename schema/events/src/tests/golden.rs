//! Files written by the build that released a format level. Every later build must read them, so they never change.

use std::{collections::BTreeSet, fs, path::PathBuf};

use serde_json::Value;

use super::samples;
use crate::{
    Event,
    record::{Entry, Reading},
};

/// Writes the file only if it is missing and `DRAYMAN_NEW_GOLDEN` is set, as when a level is added.
fn golden(name: &str, content: impl FnOnce() -> String) -> String {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("golden").join(name);
    if !path.exists() && std::env::var_os("DRAYMAN_NEW_GOLDEN").is_some() {
        fs::write(&path, content()).unwrap();
    }
    fs::read_to_string(path).unwrap()
}

fn stored_records() -> Vec<Vec<Entry>> {
    let in_hex = |message: &Vec<u8>| message.iter().map(|byte| format!("{byte:02x}")).collect::<String>() + "\n";
    let file = golden("level-1.records.hex", || {
        samples::write(samples::start(), &samples::entries()).iter().map(in_hex).collect()
    });
    let mut position = samples::start();
    let read = |line: &str| {
        let message: Vec<u8> =
            (0..line.len()).step_by(2).map(|at| u8::from_str_radix(&line[at..at + 2], 16).unwrap()).collect();
        let Ok(Reading::Next(record)) = position.read(&message) else { panic!("{:?}", position.read(&message)) };
        position = record.position;
        record.entries
    };
    file.lines().map(read).collect()
}

/// Whether `now` has all that `then` had.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| keeps(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn released_records_keep_their_meaning_and_their_json() {
    let records = stored_records();
    assert_eq!(records, samples::entries());

    let events: Vec<_> = records.iter().flatten().flat_map(|entry| &entry.events).collect();
    let file = golden("level-1.events.jsonl", || {
        events.iter().map(|logged| serde_json::to_string(logged).unwrap() + "\n").collect()
    });
    assert_eq!(file.lines().count(), events.len());
    for (logged, line) in events.iter().zip(file.lines()) {
        assert!(keeps(&serde_json::to_value(logged).unwrap(), &serde_json::from_str(line).unwrap()), "{line}");
    }
}

#[test]
fn every_event_has_a_golden_record_and_leaves_the_reserved_names_alone() {
    let records = samples::entries();
    let events: Vec<_> = records.iter().flatten().flat_map(|entry| &entry.events).map(|logged| &logged.event).collect();
    assert_eq!(
        events.iter().map(|event| event.name()).collect::<BTreeSet<_>>(),
        Event::NAMES.iter().copied().collect()
    );
    for event in events {
        let fields = serde_json::to_value(event).unwrap();
        assert!(["index", "time", "type", "actor", "cause"].iter().all(|name| fields.get(name).is_none()), "{fields}");
    }
}
