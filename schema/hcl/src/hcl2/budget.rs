//! The bounds on what a small file can expand to.

use std::cell::Cell;

use super::data::Data;
use crate::{MAX_DEPTH, syntax};

const MIB: usize = 1024 * 1024;
const MAX_WORK: usize = 64 * MIB;
const MAX_VALUE: usize = 8 * MIB;

/// What one step or one element counts as, in bytes.
pub(super) const STEP: usize = 32;

/// Counts the bytes that evaluation makes, and its steps as bytes, so that it bounds both memory and time.
#[derive(Default)]
pub(super) struct Budget {
    spent: Cell<usize>,
}

impl Budget {
    pub fn spend(&self, bytes: usize) -> Result<(), String> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.is_spent() {
            return Err(format!("the file expands too far: the limit is {} MiB of values and steps", MAX_WORK / MIB));
        }
        Ok(())
    }

    /// Going over a value is cheaper than making it.
    pub fn read(&self, data: &Data) -> Result<(), String> {
        self.spend(data.weight() / 8)
    }

    pub fn is_spent(&self) -> bool {
        self.spent.get() > MAX_WORK
    }
}

/// Values share their parts, so one can be far larger than the work of making it.
pub(super) fn bounded(data: Data) -> Result<Data, String> {
    if data.depth() > MAX_DEPTH {
        Err(syntax::too_deep())
    } else if data.weight() > MAX_VALUE {
        Err(format!("this value is too large: the limit is {} MiB", MAX_VALUE / MIB))
    } else {
        Ok(data)
    }
}
