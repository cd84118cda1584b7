//! The answer to a plan.

use drayman_events::{
    Job,
    job::{Group, Task},
    preview::{Rehearsal, Updates},
};
use drayman_state::JobVersion;
use serde_json::{Value, json};

use super::{
    alloc::{self, Parts},
    diff::{Change, GroupDiff, JobDiff},
    eval, map_or_null,
};
use crate::views::AllocView;

const CREATE: &str = "forces create";
const DESTROY: &str = "forces destroy";

pub fn outcome(rehearsal: &Rehearsal, preempted: &[AllocView]) -> Value {
    let desired = |it: &Updates| {
        json!({
            "Ignore": it.ignore, "Place": it.place, "Migrate": it.migrate, "Stop": it.stop,
            "InPlaceUpdate": it.in_place, "DestructiveUpdate": it.destructive, "Canary": it.canary,
            "Preemptions": it.preemptions, "Disconnect": 0, "Reconnect": 0, "RescheduleNow": 0, "RescheduleLater": 0,
        })
    };
    let groups: serde_json::Map<_, _> =
        rehearsal.groups.iter().map(|(name, it)| (name.to_string(), desired(it))).collect();
    let preempted: Vec<_> = preempted.iter().map(|view| alloc::stub(view, Parts::USUAL)).collect();
    json!({
        "JobModifyIndex": rehearsal.job_index,
        "Annotations": {"DesiredTGUpdates": groups, "PreemptedAllocs": (!preempted.is_empty()).then_some(preempted)},
        "FailedTGAllocs": map_or_null(rehearsal.shortfalls.iter().map(|short| (&short.group, eval::metrics(short)))),
        "CreatedEvals": null,
    })
}

/// With what each change would bring about.
pub fn diff(old: Option<&JobVersion>, new: &Job, rehearsal: &Rehearsal) -> JobDiff {
    let mut diff = JobDiff::new(old, new, false);
    let bare = Job { groups: Vec::new(), meta: Default::default(), ..new.clone() };
    for group in &mut diff.task_groups {
        let name = group.own.name.as_str();
        let updates = rehearsal.groups.get(name).copied().unwrap_or_default();
        let both = [old.and_then(|old| old.spec.group(name)), new.group(name)];
        annotate(group, updates, both, &bare);
    }
    diff
}

fn annotate(diff: &mut GroupDiff, updates: Updates, both: [Option<&Group>; 2], bare: &Job) {
    let counts = [
        ("ignore", updates.ignore),
        ("create", updates.place),
        ("migrate", updates.migrate),
        ("destroy", updates.stop),
        ("canary", updates.canary),
        ("in-place update", updates.in_place),
        ("create/destroy update", updates.destructive),
    ];
    let counts = counts.into_iter().filter(|(_, count)| *count > 0);
    diff.updates = counts.clone().next().map(|_| counts.collect());
    let [before, after] = both.map(|group| group.map_or(0, |group| group.count));
    if let Some(count) = diff.own.fields.iter_mut().find(|field| field.name == "Count" && before != after) {
        count.annotations = Some([if after > before { CREATE } else { DESTROY }]);
    }
    for task in &mut diff.tasks {
        task.annotations = match task.own.change {
            Change::None => None,
            Change::Added => Some([CREATE]),
            Change::Deleted => Some([DESTROY]),
            Change::Edited if runs_on(&task.own.name, both, bare) => Some(["forces in-place update"]),
            Change::Edited => Some(["forces create/destroy update"]),
        };
    }
}

/// Whether the task's own changes would let it run on, by the scheduler's own test.
fn runs_on(task: &str, [old, new]: [Option<&Group>; 2], bare: &Job) -> bool {
    let Some((old, new)) = old.zip(new) else { return false };
    let alone = |group: &Group| {
        let tasks: Vec<Task> = group.tasks.iter().filter(|it| *it.name == *task).cloned().collect();
        Job { groups: vec![Group { tasks, ..new.clone() }], ..bare.clone() }
    };
    alone(new).runs_like(&alone(old), &new.name)
}
