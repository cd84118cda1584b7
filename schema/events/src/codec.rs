//! The only place that names bincode.

mod decoder;
#[cfg(test)]
mod tests;

use std::fmt;

use bincode::{
    config::{self, Config},
    enc::write::Writer,
    error::EncodeError,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

use self::decoder::Decoder;
use crate::{Event, event::FORMAT_LEVEL};

/// The most that one value may take, which bounds what damaged input can make a decoder allocate.
const DECODE_LIMIT_BYTES: usize = 16 << 20;

fn settings() -> impl Config {
    config::standard().with_little_endian().with_variable_int_encoding()
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("event tag {0} is unknown to this build; it was written by a newer one, so upgrade this process")]
    UnknownTag(u16),
    #[error("format version {0} is unknown to this build; it was written by a newer one, so upgrade this process")]
    UnknownVersion(u16),
    #[error(
        "the log was raised to format level {0}, and this build knows levels up to {FORMAT_LEVEL}; upgrade this process"
    )]
    UnknownLevel(u32),
    #[error("malformed data: {0}")]
    Malformed(String),
}

pub fn put<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    bincode::serde::encode_into_writer(value, Appending(out), settings())
        .expect("every type that is sent or stored has a bincode form, and a Vec takes any write");
}

/// bincode writes most things a byte at a time, and `io::Write` would make a call to copy each.
struct Appending<'a>(&'a mut Vec<u8>);

impl Writer for Appending<'_> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        match bytes {
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }
}

/// Reads one value from the front of `input`, and moves past it.
#[inline(always)]
pub fn take<T: DeserializeOwned>(input: &mut &[u8]) -> Result<T, DecodeError> {
    let offered = input.len().min(DECODE_LIMIT_BYTES);
    let mut decoder = Decoder { rest: &input[..offered] };
    let value = T::deserialize(&mut decoder);
    *input = &input[offered - decoder.rest.len()..];
    value.map_err(malformed)
}

#[cold]
#[inline(never)]
fn malformed(problem: impl fmt::Display) -> DecodeError {
    DecodeError::Malformed(problem.to_string())
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::with_capacity(128);
    put(&mut out, value);
    out
}

/// Reads a value that fills `input` exactly.
#[inline(always)]
pub fn decode<T: DeserializeOwned>(mut input: &[u8]) -> Result<T, DecodeError> {
    let value = take(&mut input)?;
    if input.is_empty() { Ok(value) } else { Err(malformed(format_args!("{} bytes left over", input.len()))) }
}

pub fn encoded_len<T: Serialize + ?Sized>(value: &T) -> usize {
    let mut counter = bincode::enc::write::SizeWriter::default();
    bincode::serde::encode_into_writer(value, &mut counter, settings()).map_or(usize::MAX, |()| counter.bytes_written)
}

/// Writes the event's tag, its length and its fields.
pub fn put_event(out: &mut Vec<u8>, event: &Event) {
    let start = out.len();
    put(out, event);
    let length = out.len() - start;
    put(out, &(event.tag(), length as u64));
    out[start..].rotate_left(length);
}

#[inline]
pub fn take_event(input: &mut &[u8]) -> Result<Event, DecodeError> {
    let (tag, length): (u16, u64) = take(input)?;
    let (payload, rest) = usize::try_from(length)
        .ok()
        .and_then(|length| input.split_at_checked(length))
        .ok_or_else(|| malformed("an event runs past the end"))?;
    *input = rest;
    let event = Event::from_tagged(tag, payload);
    match &event {
        // What follows it may have another meaning even where it can be read.
        Ok(Event::FormatLevelRaised(raised)) if raised.level > FORMAT_LEVEL => {
            Err(DecodeError::UnknownLevel(raised.level))
        }
        _ => event,
    }
}

/// Reads what `[u8; 16]` wrote, in two steps instead of sixteen. Floats are bincode's only numbers of a fixed width,
/// and moving one keeps all its bits.
#[inline(always)]
pub(crate) fn sixteen_bytes<'de, D: Deserializer<'de>>(input: D) -> Result<[u8; 16], D::Error> {
    let (low, high) = <(f64, f64)>::deserialize(input)?;
    Ok((u128::from(high.to_bits()) << 64 | u128::from(low.to_bits())).to_le_bytes())
}

/// Writes what `[u8; 16]` would, in the same two steps.
#[inline(always)]
pub(crate) fn put_sixteen_bytes<S: Serializer>(bytes: &[u8; 16], out: S) -> Result<S::Ok, S::Error> {
    let number = u128::from_le_bytes(*bytes);
    (f64::from_bits(number as u64), f64::from_bits((number >> 64) as u64)).serialize(out)
}

/// For a newtype: its text in JSON, and what it wraps in bincode.
macro_rules! text_or_binary {
    ($($name:ident),*) => {
        $(crate::codec::text_or_binary!($name read by serde::Deserialize::deserialize, written by serde::Serialize::serialize);)*
    };
    ($name:ident read by $read:path, written by $write:path) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                if out.is_human_readable() { out.collect_str(self) } else { $write(&self.0, out) }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            #[inline(always)]
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                if input.is_human_readable() {
                    <String as serde::Deserialize>::deserialize(input)?.parse().map_err(serde::de::Error::custom)
                } else {
                    $read(input).map(Self)
                }
            }
        }
    };
}
pub(crate) use text_or_binary;
