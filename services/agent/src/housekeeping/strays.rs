//! What an agent finds at its start and cannot account for, as when its store was deleted or restored from a copy.

use std::collections::BTreeSet;

use drayman_events::AllocId;
use tracing::warn;

use crate::{
    core::{Core, RunId},
    layout::{DataDir, names_in},
};

/// The allocations with a task that runs although it is not `under_way`. Call it once the drivers have forgotten every
/// other run that has ended.
pub fn find(data: &DataDir, core: &Core, under_way: &[RunId]) -> BTreeSet<AllocId> {
    let is_known = |alloc| core.assignment(alloc).is_some() || core.files(alloc).is_some();
    let unknown: Vec<_> = names_in(&data.allocs()).filter(|name| name.parse().is_ok_and(|id| !is_known(id))).collect();
    if let Some(example) = unknown.first() {
        let (count, directory) = (unknown.len(), data.allocs());
        warn!(count, ?directory, example, "the store does not know some allocations' directories, so they are kept");
    }
    let known: BTreeSet<_> = under_way.iter().map(RunId::to_string).collect();
    let journals = names_in(&data.runs()).filter(|name| !known.contains(name));
    journals.filter_map(|name| name.split_once('.')?.0.parse().ok()).collect()
}
