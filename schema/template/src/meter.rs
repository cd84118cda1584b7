//! Keeps a rendering's memory within its bound, by reckoning generously what each value takes.

use std::{fmt, io, sync::Arc};

use gotmpl::Value;

use crate::MAX_BYTES;

/// Of all values that are kept, with what the function at work may need for itself.
const MAX_HELD_BYTES: usize = 64 * 1024 * 1024;
/// Of all that functions are given.
const MAX_READ_BYTES: usize = 2047 * 1024 * 1024;
pub(crate) const MAX_DEPTH: usize = 64;

/// In memory, with the allocator's share.
const HEADER_BYTES: usize = 40;
pub(crate) const ITEM_BYTES: usize = 64;
pub(crate) const ENTRY_BYTES: usize = 128;
/// Even the smallest has a node with room for eleven entries.
pub(crate) const MAP_BYTES: usize = 560;
/// What any function may take while it works, for each value and each byte that it is given. One that may take more
/// reserves it.
const WORK_PER_VALUE: usize = 160;
const WORK_PER_BYTE: usize = 3;
/// The memory of a smaller value is not worth getting back.
const LARGE_BYTES: usize = 512;

/// When it is printed, whatever it holds.
const VALUE_BYTES: usize = 16;
const LONGEST_FLOAT_BYTES: usize = 330;

#[derive(Default)]
pub(crate) struct Meter {
    held_bytes: usize,
    read_bytes: usize,
    /// Oldest first. One that nothing else refers to is freed when room is short.
    large: Vec<Value>,
}

impl Meter {
    /// Whether there is room for that much more, for a moment.
    pub fn reserve(&mut self, bytes: usize) -> Result<(), String> {
        let fits = |meter: &Self| meter.held_bytes.saturating_add(bytes) <= MAX_HELD_BYTES;
        if !fits(self) {
            // A newer value may be all that holds an older one.
            for value in std::mem::take(&mut self.large).into_iter().rev() {
                match unshared_bytes(&value) {
                    0 => self.large.push(value),
                    freed => self.refund(freed),
                }
            }
            self.large.reverse();
        }
        if fits(self) { Ok(()) } else { Err(format!("it needs over {} MiB of memory", MAX_HELD_BYTES >> 20)) }
    }

    pub fn charge(&mut self, bytes: usize) -> Result<(), String> {
        self.reserve(bytes).map(|()| self.held_bytes += bytes)
    }

    pub fn refund(&mut self, bytes: usize) {
        self.held_bytes = self.held_bytes.saturating_sub(bytes);
    }

    /// For good. The end of the call shows whether that was too much.
    pub fn pin<'v>(&mut self, bytes: usize, values: impl Iterator<Item = &'v Value>) {
        self.held_bytes += bytes + values.map(unshared_bytes).sum::<usize>();
    }

    pub fn before_call(&mut self, arguments: &[Value]) -> Result<(), String> {
        let mut size = Size { room: 2 * MAX_BYTES, values: 0 };
        arguments.iter().try_for_each(|value| size.add(value, 0))?;
        let bytes = 2 * MAX_BYTES - size.room;
        self.read_bytes += bytes;
        if self.read_bytes > MAX_READ_BYTES {
            return Err(too_long());
        }
        self.reserve(size.values * WORK_PER_VALUE + bytes * WORK_PER_BYTE)
    }

    pub fn after_call(&mut self, answer: &Value) -> Result<(), String> {
        Size { room: MAX_BYTES, values: 0 }.add(answer, 0)?;
        let bytes = unshared_bytes(answer);
        self.charge(bytes)?;
        self.large.extend((bytes >= LARGE_BYTES).then(|| answer.clone()));
        Ok(())
    }
}

/// What came into being with a new value, and what goes with an old one.
fn unshared_bytes(value: &Value) -> usize {
    let of_text =
        |text: &Arc<str>| if Arc::strong_count(text) == 1 && !text.is_empty() { HEADER_BYTES + text.len() } else { 0 };
    match value {
        Value::String(text) => of_text(text),
        Value::List(items) if Arc::strong_count(items) == 1 => {
            HEADER_BYTES + items.iter().map(|item| ITEM_BYTES + unshared_bytes(item)).sum::<usize>()
        }
        Value::Map(map) if Arc::strong_count(map) == 1 => {
            MAP_BYTES + map.iter().map(|(key, item)| ENTRY_BYTES + of_text(key) + unshared_bytes(item)).sum::<usize>()
        }
        _ => 0,
    }
}

/// Counts a shared part each time that it appears, as printing it would.
struct Size {
    room: usize,
    values: usize,
}

impl Size {
    fn add(&mut self, value: &Value, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let bytes = match value {
            Value::String(text) => text.len(),
            Value::Float(number) if *number != 0.0 && !(1e-6..1e20).contains(&number.abs()) => LONGEST_FLOAT_BYTES,
            _ => 0,
        };
        self.room = self.room.checked_sub(VALUE_BYTES + bytes).ok_or_else(too_large)?;
        self.values += if let Value::Map(_) = value { MAP_BYTES.div_ceil(WORK_PER_VALUE) } else { 1 };
        match value {
            Value::List(items) => items.iter().try_for_each(|item| self.add(item, depth + 1)),
            Value::Map(map) => map.iter().try_for_each(|(key, item)| {
                self.room = self.room.saturating_sub(key.len());
                self.add(item, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}

pub(crate) fn too_large() -> String {
    format!("the result is larger than {} MiB", MAX_BYTES >> 20)
}

pub(crate) fn too_deep() -> String {
    format!("a value nests over {MAX_DEPTH} deep")
}

pub(crate) fn too_long() -> String {
    "it takes too much work to render".to_owned()
}

/// Text that refuses to grow past the limit.
#[derive(Default)]
pub(crate) struct Bounded(pub String);

impl Bounded {
    pub fn push(&mut self, text: &str) -> Result<(), String> {
        if self.0.len() + text.len() > MAX_BYTES {
            return Err(too_large());
        }
        self.0.push_str(text);
        Ok(())
    }

    pub fn put(&mut self, text: fmt::Arguments<'_>) -> Result<(), String> {
        fmt::Write::write_fmt(self, text).map_err(|_| too_large())
    }
}

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text).map_err(|_| fmt::Error)
    }
}

/// For a writer that never splits a letter.
impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(&String::from_utf8_lossy(bytes)).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
