//! Plans, differences between jobs, and rebalances.

use std::collections::BTreeMap;

use super::{Alloc, Job, Shortfall, objects};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
pub enum Change {
    #[default]
    None,
    Added,
    Deleted,
    Edited,
}

objects! {
    /// Of a job, a group, a task or a block.
    Diff {
        change "Type": Change,
        id "ID": String,
        name: String,
        fields: Vec<FieldDiff>,
        objects: Vec<Diff>,
        task_groups: Vec<Diff>,
        tasks: Vec<Diff>,
        annotations: Vec<String>,
        updates: BTreeMap<String, u32>,
    }

    /// Newest first.
    JobHistory {
        versions: Vec<Job>,
        diffs: Vec<Diff>,
    }

    FieldDiff {
        change "Type": Change,
        name: String,
        old: String,
        new: String,
        annotations: Vec<String>,
    }

    Plan {
        job_modify_index: u64,
        diff: Diff,
        annotations: PlanAnnotations,
        shortfalls "FailedTGAllocs": BTreeMap<String, Shortfall>,
        next_periodic_launch: Option<String>,
    }

    PlanAnnotations {
        preempted_allocs: Vec<Alloc>,
        groups "DesiredTGUpdates": BTreeMap<String, DesiredUpdates>,
    }

    DesiredUpdates {
        place: u32,
        stop: u32,
        migrate: u32,
        destructive_update: u32,
        canary: u32,
        preemptions: u32,
    }

    /// What is out of place as it starts, or how far it has come.
    Rebalance {
        eval_id "EvalID": String,
        movable: usize,
        stuck: usize,
        /// Not before its end.
        left: Option<usize>,
        moves: Vec<Relocation>,
    }

    Relocation {
        id "ID": String,
        name: String,
        node_name: String,
        target_node_name: Option<String>,
        reason: String,
        status: MoveStatus,
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MoveStatus {
    #[default]
    Moving,
    Moved,
    Abandoned,
}
