use super::samples::{entries, start, write};
use crate::{
    codec::DecodeError,
    record::{ChainError, Position, Reading},
};

const HEADER_BYTES: usize = 94;

fn after(messages: &[Vec<u8>]) -> Position {
    messages.iter().fold(start(), |position, message| match position.read(message) {
        Ok(Reading::Next(record)) => record.position,
        other => panic!("{other:?}"),
    })
}

/// Alters a record as its own writer might have, with a checksum to match.
fn resealed(message: &[u8], alter: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut content = message[..message.len() - 32].to_vec();
    alter(&mut content);
    let hash = blake3::hash(&content);
    [&content[..], hash.as_bytes()].concat()
}

#[test]
fn a_damaged_or_foreign_message_is_junk() {
    let first = write(start(), &entries()).remove(0);
    for at in 0..first.len() {
        let mut flipped = first.clone();
        flipped[at] ^= 1;
        assert_eq!(start().read(&flipped), Ok(Reading::Junk), "byte {at} flipped");
        assert_eq!(start().read(&first[..at]), Ok(Reading::Junk), "cut at {at}");
    }
    assert_eq!(Position::start(9.into()).read(&first), Ok(Reading::Junk));
}

#[test]
fn repeats_gaps_and_forks_are_told_apart() {
    let messages = write(start(), &entries());
    assert_eq!(after(&messages).read(&messages[4]), Ok(Reading::Repeat));
    assert_eq!(after(&messages[..1]).read(&messages[2]), Err(ChainError::Gap { last: 1, found: 3 }));
    let fork = write(start(), &[Vec::new(), Vec::new()]);
    assert_eq!(after(&messages[..1]).read(&fork[1]), Err(ChainError::Diverged(2)));
}

#[test]
fn what_a_newer_build_wrote_stops_the_reader_by_name() {
    let first = write(start(), &entries()).remove(0);
    let unreadable = |error| Err(ChainError::Unreadable { serial: 1, error });
    assert_eq!(start().read(&resealed(&first, |content| content[5] = 2)), unreadable(DecodeError::UnknownVersion(2)));

    let mut empty = entries().remove(0).remove(0);
    empty.events.clear();
    // After the entry's head come the first event's cause and then its tag, a byte each.
    let tag_at = HEADER_BYTES + empty.encode().len() + 1;
    assert_eq!(
        start().read(&resealed(&first, |content| content[tag_at] = 99)),
        unreadable(DecodeError::UnknownTag(99))
    );
    // Then come its length and the level.
    let raised = start().read(&resealed(&first, |content| content[tag_at + 2] = 99));
    assert_eq!(raised, unreadable(DecodeError::UnknownLevel(99)));
    assert!(raised.unwrap_err().needs_upgrade());
}

#[test]
fn nonsense_under_a_good_checksum_is_an_error_and_never_a_panic() {
    let messages = write(start(), &entries());
    let (position, message) = (after(&messages[..2]), &messages[2]);
    let mut errors = 0;
    for at in HEADER_BYTES..message.len() - 32 {
        for byte in [0xfd, 0xff] {
            errors += usize::from(position.read(&resealed(message, |content| content[at] = byte)).is_err());
        }
    }
    assert!(errors > 100, "{errors}");
}
