//! Following a drain to its end, and saying what came of it.

use std::{
    collections::BTreeSet,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use drayman_events::Ending;
use serde_json::json;

use super::{
    progress::Progress,
    sight::{Prospect, Sight, Work},
};
use crate::client::{
    api::Outage,
    changes::Changes,
    model::{Alloc, DrainStatus, Membership, Node},
    node::target::Target,
    output::{Style, note},
    text::{counted, escaped, indented},
};

/// Replacements and the passing of time wake no query on the drained node.
const GLANCE: Duration = Duration::from_secs(1);
/// The last replacements start after the drain is complete. They are looked at this often, and for this long.
const AFTERMATH_GLANCE: Duration = Duration::from_millis(200);
const AFTERMATH: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    Drain,
    Removal,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Outcome {
    Complete,
    Canceled,
    /// The text says what became of the node.
    Abandoned(String),
}

/// `work` is what the node held before the command's write.
pub fn follow(target: &Target, work: Vec<Alloc>, goal: Goal) -> Result<ExitCode> {
    let (style, mut sight) = (target.style, Sight::of(work));
    let outcome = watch(target, &mut sight, goal)?;
    warn(&sight, style);
    let (name, predicate) = match (&outcome, goal) {
        (Outcome::Complete, Goal::Drain) => ("complete", format!("is drained{}", tally(&sight))),
        (Outcome::Complete, Goal::Removal) => ("complete", format!("is removed{}", tally(&sight))),
        (Outcome::Canceled, Goal::Drain) => ("canceled", "is not drained: somebody canceled its drain".to_owned()),
        (Outcome::Canceled, Goal::Removal) => ("canceled", "was readmitted by somebody else".to_owned()),
        (Outcome::Abandoned(why), Goal::Drain) => ("abandoned", format!("is not drained: {why}")),
        (Outcome::Abandoned(why), Goal::Removal) => ("abandoned", format!("is removed, but not drained: {why}")),
    };
    let message = target.sentence(&predicate);
    if outcome == Outcome::Complete {
        style.progress(&message);
    } else {
        note(format_args!("error: node {:?} {predicate}", target.node.name));
    }
    let brief =
        |alloc: &Alloc| json!({"id": alloc.id, "name": alloc.name, "node": alloc.node_name, "status": alloc.status()});
    let described = |work: &Work| {
        let mut described = brief(&work.alloc);
        described["replacement"] = work.replacement.as_ref().map(brief).into();
        described
    };
    let mut result = target.result(name, &message);
    result["allocations"] = sight.work.values().map(described).collect();
    style.result(&result)?;
    Ok(if outcome == Outcome::Complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn watch(target: &Target, sight: &mut Sight, goal: Goal) -> Result<Outcome> {
    let changes = Changes::of(&target.api, [target.route(&[]), target.route(&["allocations"])]);
    let mut progress = Progress::new(target);
    let mut look = |sight: &mut Sight| {
        let told = Outage::ride_out(|| sight.refresh(target)).map(|()| progress.tell(sight));
        told.context("the drain is recorded, but could not be followed")
    };
    let outcome = loop {
        look(sight)?;
        match judge(&target.node, sight, goal)? {
            Some(outcome) => break outcome,
            None => changes.wait(Some(Instant::now() + GLANCE)),
        }
    };
    let limit = Instant::now() + AFTERMATH;
    while outcome == Outcome::Complete && sight.work.values().any(Work::is_in_transit) && Instant::now() < limit {
        changes.wait(Some(Instant::now() + AFTERMATH_GLANCE));
        look(sight)?;
    }
    Ok(outcome)
}

/// `None` while the drain goes on.
fn judge(before: &Node, sight: &Sight, goal: Goal) -> Result<Option<Outcome>> {
    let Some(node) = &sight.node else { return Ok(Some(Outcome::Abandoned("it was purged".to_owned()))) };
    let abandoned = || {
        let why = if node.status_description.is_empty() { "" } else { &format!(" ({})", node.status_description) };
        let why = if node.membership == Membership::Removed { "" } else { why };
        Outcome::Abandoned(escaped(format!("it went out of reach before its work was seen to end{why}")))
    };
    // A removal starts no drain if there is nothing to move, so the last drain may be another's.
    Ok(Some(match (goal, node.last_drain.as_ref().map(|drain| drain.status)) {
        (Goal::Removal, _) if node.membership != Membership::Removed => Outcome::Canceled,
        _ if node.drain => return Ok(None),
        // Removing a node that was already dead is the ordinary case, and gets only a warning.
        (Goal::Removal, _) if before.is_in_reach() && unreported(sight).next().is_some() => abandoned(),
        (Goal::Removal, _) | (Goal::Drain, Some(DrainStatus::Complete)) => Outcome::Complete,
        (Goal::Drain, Some(DrainStatus::Canceled)) => Outcome::Canceled,
        (Goal::Drain, Some(DrainStatus::Abandoned)) => abandoned(),
        (Goal::Drain, Some(DrainStatus::Unknown) | None) => bail!("node {:?} has no drain to follow", node.name),
    }))
}

fn unreported(sight: &Sight) -> impl Iterator<Item = &Alloc> {
    sight.work.values().map(|work| &work.alloc).filter(|alloc| alloc.ending.is_none())
}

/// Names the work that is not known to have stopped, and the work that now runs nowhere.
fn warn(sight: &Sight, style: Style) {
    let named = |alloc: &Alloc| escaped(format!("{} {}", style.id(&alloc.id), alloc.name));
    if !sight.node.as_ref().is_some_and(Node::is_in_reach) {
        for alloc in unreported(sight) {
            note(format_args!("warning: {} may still run there, because its end was not reported", named(alloc)));
        }
    }
    let mut queued = BTreeSet::new();
    for Work { alloc, prospect, .. } in sight.work.values().filter(|work| work.lacks_replacement()) {
        match prospect {
            _ if alloc.reschedule_denied => {
                note(format_args!("warning: {} will not run again: no reschedule attempt is left", named(alloc)));
            }
            Prospect::Queued(why) => _ = queued.insert((&alloc.job_id, why)),
            Prospect::Open => note(format_args!("warning: {} has no replacement yet", named(alloc))),
            Prospect::JobStopped => {}
        }
    }
    for (job, why) in queued {
        note(format_args!("warning: job {job:?} has work that starts only when a node can take it\n{}", indented(why)));
    }
}

/// Such as `: 2 allocations moved, 1 stopped`.
fn tally(sight: &Sight) -> String {
    const FATES: [&str; 6] = ["moved", "finished", "stopped", "failed", "left running", "unaccounted for"];
    let fate = |work: &Work| match work.alloc.ending {
        Some(Ending::Succeeded) => FATES[1],
        Some(_) if work.replacement.is_some() => FATES[0],
        Some(Ending::Stopped) => FATES[2],
        Some(Ending::Failed) => FATES[3],
        None if work.alloc.is_live() => FATES[4],
        None => FATES[5],
    };
    let counts = FATES.map(|name| (sight.work.values().filter(|work| fate(work) == name).count(), name));
    let part = |(place, (count, name))| match place {
        0 => format!(": {} {name}", counted(count, "allocation")),
        _ => format!(", {count} {name}"),
    };
    counts.into_iter().filter(|(count, _)| *count > 0).enumerate().map(part).collect()
}
