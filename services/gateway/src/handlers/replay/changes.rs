//! What changed between two points, in all or event by event.

use std::sync::Arc;

use drayman_events::{Index, Logged};
use drayman_state::State;
use drayman_story::{Annals, Clearance, Order, Selection, Subject, sentence};
use serde::Serialize;
use serde_json::json;

use super::{
    part::{Change, Part},
    picture::Moment,
    point,
};
use crate::http::{Failure, Query};

const BATCH: usize = 4096;

#[derive(Debug, Serialize)]
pub struct Difference {
    from: Moment,
    to: Moment,
    changes: Vec<Change>,
}

pub fn difference(annals: &dyn Annals, query: &Query) -> Result<Difference, Failure> {
    let clearance = &annals.clearance();
    let (subject, (from, to)) = (point::subject(query, clearance)?, point::range(annals, query)?);
    let (before, after) = (annals.state_at(from)?, annals.state_at(to)?);
    let mut parts = Part::all_of(&before, subject.as_ref());
    parts.extend(Part::all_of(&after, subject.as_ref()));
    let change =
        |part: &Part| Change::between(part.view(&before, clearance).as_ref(), part.view(&after, clearance).as_ref());
    Ok(Difference {
        from: Moment::of(&before),
        to: Moment::of(&after),
        changes: parts.iter().filter_map(change).collect(),
    })
}

/// How much one answer takes on.
#[derive(Debug, Clone, Copy)]
pub struct Page {
    pub steps: usize,
    /// A subject's steps may lie far apart.
    pub events: usize,
    /// One step may hold a whole job twice.
    pub bytes: usize,
}

/// Gives `take` a line for each event, for as long as it says true. If the page fills, the last says how to go on.
///
/// `annals` must be whole, because hidden events change the state too.
pub fn steps(
    annals: &dyn Annals,
    clearance: &Clearance,
    query: &Query,
    mut page: Page,
    take: &mut dyn FnMut(&str) -> bool,
) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Step<'a> {
        event: &'a Logged,
        sentence: String,
        changes: &'a [Change],
    }

    let (subject, (from, to)) = (point::subject(query, clearance)?, point::range(annals, query)?);
    let mut state = Arc::unwrap_or_clone(annals.state_at(from)?);
    while state.index() < to {
        let rest = Selection { indexes: Index(state.index().0 + 1)..=to, ..Selection::default() };
        let batch = annals.select(&rest, Order::OldestFirst, BATCH)?;
        if batch.first().map(|first| first.index) != Some(*rest.indexes.start()) {
            return Err(Failure::invalid(format!("the events after {} have expired meanwhile", state.index())));
        }
        for event in batch {
            if page.steps == 0 || page.events == 0 || page.bytes == 0 {
                take(&json!({"more": {"from": state.index(), "to": to}}).to_string());
                return Ok(());
            }
            page.events -= 1;
            if !clearance.sees(&event.event) {
                state.evolve(&event);
                continue;
            }
            let changes = step(&mut state, &event, subject.as_ref(), clearance);
            let Some((changes, event)) = &changes.zip(clearance.screen(event)) else { continue };
            page.steps -= 1;
            let sentence = sentence(event, &|node| annals.node_name(node));
            let line = serde_json::to_string(&Step { event, sentence, changes })?;
            page.bytes = page.bytes.saturating_sub(line.len());
            if !take(&line) {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Applies the event. `None` if it has nothing to do with the subject.
fn step(state: &mut State, logged: &Logged, subject: Option<&Subject>, clearance: &Clearance) -> Option<Vec<Change>> {
    let is_about = subject.is_none_or(|subject| Selection::about(subject).holds(logged));
    let is_shown = |part: &Part, state: &State| subject.is_none_or(|subject| part.belongs_to(state, subject));
    // What is yet to be made belongs to nothing, but its event is about the subject.
    let touched = Part::touched_by(state, &logged.event).into_iter().map(|part| (is_shown(&part, state), part));
    let before: Vec<_> = touched
        .filter(|(was_shown, _)| *was_shown || is_about)
        .map(|(was_shown, part)| (part.view(state, clearance), was_shown, part))
        .collect();
    state.evolve(logged);
    let shown = before.iter().filter(|(_, was_shown, part)| *was_shown || is_shown(part, state));
    let changes: Vec<_> = shown
        .filter_map(|(before, _, part)| Change::between(before.as_ref(), part.view(state, clearance).as_ref()))
        .collect();
    (is_about || !changes.is_empty()).then_some(changes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::past::lines::tests::large_jobs;

    #[test]
    fn a_page_of_large_steps_ends_early_and_says_how_to_go_on() {
        let (query, mut lines) = (Query::of(Vec::new(), &[]).unwrap(), Vec::new());
        let mut take = |line: &str| {
            lines.push(line.to_owned());
            true
        };
        let page = Page { steps: 1000, events: 1000, bytes: 1 << 20 };
        steps(&large_jobs(), &Clearance::FULL, &query, page, &mut take).unwrap();
        assert!(lines.concat().len() < 2 << 20 && lines.last().unwrap().starts_with(r#"{"more":"#));
    }
}
