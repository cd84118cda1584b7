//! The chain of causes behind the state of a job, an allocation or a node.

mod explanation;

use drayman_events::Index;

pub use self::explanation::{Explanation, Finding, Mention, Step, Unexplained};
use crate::{Annals, Order, Selection, Subject};

/// Explains the subject as it stood after the event `at`.
pub fn why(annals: &dyn Annals, subject: &Subject, at: Index) -> Result<Explanation, Unexplained> {
    let selection = Selection { indexes: Index::ZERO..=at, ..Selection::about(subject) };
    let latest = annals.select(&selection, Order::NewestFirst, 8)?;
    let steps: Vec<_> = latest.iter().rev().map(|logged| Step::of(logged, &|id| annals.node_name(id))).collect();
    let last = steps.last().ok_or_else(|| Unexplained::NoTrace { subject: format!("{subject:?}"), at })?;
    let (time, headline) = (last.time, last.sentence.clone());
    Ok(Explanation { about: subject.into(), index: at, time, headline, findings: Vec::new(), steps, notes: Vec::new() })
}
