//! Compares a gateway's own state, which may have come from a checkpoint, with what the log leads to.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{Breach, Finding, picture::Picture};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct View {
    pub gateway: String,
    /// Each job's `JobModifyIndex`.
    pub jobs: BTreeMap<String, u64>,
    /// The allocations that are to run, and whose `ClientStatus` is `running`.
    pub running: BTreeSet<String>,
    /// Each node's dynamic metadata.
    pub meta: BTreeMap<String, BTreeMap<String, String>>,
}

impl View {
    pub(crate) fn of(gateway: &str, picture: &Picture) -> Self {
        let owned = |meta: &BTreeMap<&str, &str>| meta.iter().map(|(key, it)| ((*key).into(), (*it).into())).collect();
        Self {
            gateway: gateway.to_owned(),
            jobs: picture.jobs.iter().map(|(id, job)| ((*id).to_owned(), job.index)).collect(),
            running: picture.allocs.iter().filter(|(_, it)| it.should_run()).map(|(id, _)| (*id).to_owned()).collect(),
            meta: picture.nodes.iter().map(|(id, node)| ((*id).to_owned(), owned(&node.meta))).collect(),
        }
    }

    pub(crate) fn check(&self, picture: &Picture) -> Option<Finding> {
        let due = Self::of(&self.gateway, picture);
        (*self != due).then(|| Breach::WrongView.of(format!("{self:?}, where the log leads to {due:?}")))
    }
}
