//! Compares what clients were told with the log.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::{
    Breach, Event, Finding,
    journal::{Entry, Mark, Outcome, Write},
    log::Type,
    picture::Picture,
};

/// An event's type, its job or node, and its key.
type Trace<'a> = (Type, &'a str, &'a str);

fn trace(event: &Event) -> Trace<'_> {
    (event.kind, if event.job.is_empty() { &event.node } else { &event.job }, &event.key)
}

/// The events by which a write is known, in order.
fn traces(write: &Write) -> Vec<Trace<'_>> {
    let mut traces = match write {
        Write::Submit { job } => vec![(Type::JobRegistered, &**job, "")],
        Write::Stop { job } => vec![(Type::EvalRequested, &**job, "")],
        Write::Drain { node } => vec![(Type::NodeDrainStarted, &**node, "")],
        Write::Reopen { node } => vec![(Type::NodeDrainCanceled, &**node, "")],
        Write::Meta { node, set, .. } => set.iter().map(|key| (Type::NodeMetaSet, &**node, &**key)).collect(),
    };
    traces.sort();
    traces
}

pub(crate) fn check(journal: &[Entry], events: &[Event]) -> Vec<Finding> {
    let (effects, mut findings) = attribute(journal, events);
    let of = |entry: &Entry| effects.get(&entry.mark).map_or(&[][..], Vec::as_slice);
    findings.extend(journal.iter().filter_map(|entry| judge(entry, of(entry), events.len() as u64)));
    findings.extend(check_order(journal.iter().filter_map(|entry| Some((of(entry).first()?.index, entry))).collect()));

    let due = journal.iter().filter_map(|entry| Some((moment(entry, of(entry), events)?, entry)));
    let mut due: Vec<_> = due.collect();
    due.sort_by_key(|(index, _)| *index);
    let (mut picture, mut due) = (Picture::default(), due.into_iter().peekable());
    for event in events {
        picture.apply(event);
        while let Some((index, entry)) = due.next_if(|(index, _)| *index <= event.index) {
            if !is_so(&entry.write, &picture) {
                findings.push(Breach::Lost.of(format!("{entry:?} is not in force at index {index}")));
            }
        }
    }
    findings
}

/// Gives each write's events, and a finding for each event that no write accounts for.
fn attribute<'a>(journal: &[Entry], events: &'a [Event]) -> (HashMap<Mark, Vec<&'a Event>>, Vec<Finding>) {
    let (mut by_eval, mut open_stops) = (HashMap::new(), BTreeMap::<&str, usize>::new());
    for entry in journal {
        match (&entry.write, &entry.outcome) {
            (Write::Stop { .. }, Outcome::Acknowledged { eval: Some(eval), .. }) => {
                by_eval.insert(eval, entry.mark);
            }
            (Write::Stop { job }, Outcome::Unknown(_)) => *open_stops.entry(job).or_default() += 1,
            _ => {}
        }
    }
    let made: HashSet<_> = journal.iter().map(|entry| entry.mark).collect();
    let (mut effects, mut findings) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for event in events {
        let is_stop = event.is_evaluation_of_a_stop();
        let mark = if is_stop { event.eval.as_ref().and_then(|eval| by_eval.get(eval).copied()) } else { event.mark() };
        let open_stop = open_stops.get_mut(&*event.job).filter(|left| is_stop && **left > 0);
        match (mark, open_stop) {
            (Some(mark), _) if made.contains(&mark) => effects.entry(mark).or_default().push(event),
            (None, Some(left)) => *left -= 1,
            (None, None) if !is_stop => {}
            _ => findings.push(Breach::Uninvited.of(format!("no write accounts for event {}", event.index))),
        }
    }
    (effects, findings)
}

fn judge(entry: &Entry, effects: &[&Event], last_index: u64) -> Option<Finding> {
    let mut found: Vec<_> = effects.iter().map(|event| trace(event)).collect();
    found.sort();
    // These two record nothing if it is so already.
    let may_be_idle = matches!(
        (&entry.write, &entry.outcome),
        (Write::Reopen { .. }, _) | (Write::Stop { .. }, Outcome::Acknowledged { eval: None, .. })
    );
    let breach = match entry.outcome {
        Outcome::Refused(_) | Outcome::Unsent if !found.is_empty() => Breach::Uninvited,
        _ if found.windows(2).any(|pair| pair[0] == pair[1]) => Breach::AppliedTwice,
        _ if !found.is_empty() && found != traces(&entry.write) => Breach::Garbled,
        Outcome::Acknowledged { index, .. } if index > last_index || (found.is_empty() && !may_be_idle) => Breach::Lost,
        Outcome::Acknowledged { index, .. } if effects.iter().any(|event| event.index > index) => Breach::Reordered,
        _ => return None,
    };
    let indexes: Vec<_> = effects.iter().map(|event| event.index).collect();
    Some(breach.of(format!("{entry:?} has the events {indexes:?}, of {last_index}")))
}

/// `recorded` holds each write that took effect, with its index.
fn check_order(mut recorded: Vec<(u64, &Entry)>) -> Vec<Finding> {
    recorded.sort_by_key(|(index, _)| *index);
    let (mut findings, mut last_begun) = (Vec::new(), None::<&Entry>);
    for (index, entry) in recorded {
        if let Some(other) = last_begun.filter(|other| entry.ended < other.began)
            && matches!(entry.outcome, Outcome::Acknowledged { .. })
        {
            findings.push(Breach::Reordered.of(format!("{entry:?}, at index {index}, stands after {other:?}")));
        }
        last_begun = last_begun.filter(|other| other.began > entry.began).or(Some(entry));
    }
    findings
}

/// The index at which what a write asked for must be so, for the parts that carry no mark.
fn moment(entry: &Entry, effects: &[&Event], events: &[Event]) -> Option<u64> {
    match (&entry.write, &entry.outcome, effects.first()) {
        (Write::Meta { .. }, _, Some(first)) => {
            let from_there = &events[events.partition_point(|event| event.index < first.index)..];
            from_there.iter().take_while(|event| event.cause == first.cause).last().map(|event| event.index)
        }
        (Write::Stop { .. }, _, Some(evaluation)) => Some(evaluation.index),
        (Write::Stop { .. } | Write::Reopen { .. }, Outcome::Acknowledged { index, .. }, _) => Some(*index),
        _ => None,
    }
}

fn is_so(write: &Write, picture: &Picture) -> bool {
    match write {
        Write::Stop { job } => picture.jobs.get(&**job).is_none_or(|job| job.is_stopped),
        Write::Reopen { node } => picture.nodes.get(&**node).is_some_and(|it| !it.is_draining && !it.is_ineligible),
        Write::Meta { node, unset, .. } => {
            picture.nodes.get(&**node).is_some_and(|node| unset.iter().all(|key| !node.meta.contains_key(&**key)))
        }
        Write::Submit { .. } | Write::Drain { .. } => true,
    }
}
