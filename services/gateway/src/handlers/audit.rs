//! The events that are kept for good, each with its reason and whoever asked.

use std::ops::RangeInclusive;

use drayman_events::{Event, Index, NodeId, Timestamp};
use drayman_hcl::{did_you_mean, quote};
use drayman_story::{Annals, Order, Selection, account, naming};
use serde_json::json;

use crate::{
    call::Call,
    http::{Failure, Outcome, Query, stream},
    routes::{Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/drayman/audit" ["from to since until node job type"] audit => Filtered;
};

const PAGE: usize = 512;

/// What is left to send.
struct Reading {
    selection: Selection,
    /// A name covers every node that has had it. `None` is any node.
    nodes: Vec<Option<NodeId>>,
}

impl Reading {
    fn of(annals: &dyn Annals, query: &Query) -> Result<Self, Failure> {
        let mut selection = Selection { audit_only: true, indexes: indexes(annals, query)?, ..Selection::default() };
        let types = query.text("type").into_iter().flat_map(|names| names.split(','));
        selection.types = types.map(audit_type).collect::<Result<_, _>>()?;
        // A namespace alone narrows nothing, or a client's usual one would hide all that happened to nodes.
        if let Some(typed) = query.text("job") {
            let namespace = query.namespace();
            let jobs = naming::candidates(annals, &narrowed("job:", typed), namespace.as_ref())?;
            let mut ids: Vec<_> = jobs.iter().map(|job| Selection::about(job).job).collect();
            ids.dedup();
            let [id] = &ids[..] else { return Err(naming::ambiguous(annals, typed, &jobs)?.into()) };
            (selection.job, selection.namespace) = (id.clone(), namespace);
        }
        let Some(typed) = query.text("node") else { return Ok(Self { selection, nodes: vec![None] }) };
        let nodes = naming::candidates(annals, &narrowed("node:", typed), None)?;
        if nodes.len() > 1 && !naming::are_namesakes(annals, &nodes) {
            return Err(naming::ambiguous(annals, typed, &nodes)?.into());
        }
        Ok(Self { selection, nodes: nodes.iter().map(|node| Selection::about(node).node).collect() })
    }

    /// Empty at the end.
    fn next_lines(&mut self, annals: &dyn Annals) -> Result<Vec<String>, Failure> {
        let mut page = Vec::new();
        for node in self.nodes.iter().filter(|_| !self.selection.indexes.is_empty()) {
            page.extend(annals.select(
                &Selection { node: *node, ..self.selection.clone() },
                Order::OldestFirst,
                PAGE,
            )?);
        }
        page.sort_by_key(|logged| logged.index);
        page.truncate(PAGE);
        if let Some(last) = page.last() {
            self.selection.indexes = last.index.next()..=*self.selection.indexes.end();
        }
        page.into_iter().map(|logged| Ok(serde_json::to_string(&account(annals, &logged)?.row(logged))?)).collect()
    }
}

/// A choice from the list for an ambiguous name has its kind already.
fn narrowed(kind: &str, typed: &str) -> String {
    format!("{kind}{}", typed.strip_prefix(kind).unwrap_or(typed))
}

/// They may lie before the base, and end at the present however long the sending takes.
fn indexes(annals: &dyn Annals, query: &Query) -> Result<RangeInclusive<Index>, Failure> {
    let (from, to) = (query.parsed("from")?.unwrap_or(0), query.parsed("to")?.unwrap_or(u64::MAX));
    let (since, until) = (query.parsed::<Timestamp>("since")?, query.parsed::<Timestamp>("until")?);
    if from > to || since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err(Failure::invalid("the start of the range is after its end"));
    }
    let (mut first, mut last) = (Index(from), Index(to).min(annals.bounds()?.head.index));
    if let Some(since) = since {
        first = first.max(annals.index_at(Timestamp::from_unix_nanos(since.unix_nanos().saturating_sub(1)))?.next());
    }
    if let Some(until) = until {
        last = last.min(annals.index_at(until)?);
    }
    Ok(first..=last)
}

fn audit_type(name: &str) -> Result<&'static str, Failure> {
    let known = || Event::AUDIT_NAMES.iter().copied();
    let unknown =
        || Failure::invalid(format!("no audit event has the type {}; {}", quote(name), did_you_mean(name, known())));
    known().find(|known| *known == name).ok_or_else(unknown)
}

/// Gives `take` a line for each event, for as long as it says true.
pub fn lines(annals: &dyn Annals, query: &Query, take: &mut dyn FnMut(&str) -> bool) -> Result<(), Failure> {
    let mut reading = Reading::of(annals, query)?;
    loop {
        let lines = reading.next_lines(annals)?;
        if lines.is_empty() || !lines.iter().all(|line| take(line)) {
            return Ok(());
        }
    }
}

async fn audit(call: Call) -> Outcome {
    let (slot, query) = (call.gateway.event_streams.claim()?, call.query.clone());
    let mut reading = call.consult(move |annals| Reading::of(annals, &query)).await?;
    Ok(stream::respond("application/x-ndjson", slot, async move |sink| {
        loop {
            // A page at a time, so that a slow client holds no thread.
            match call.consult(move |annals| Ok((reading.next_lines(annals)?, reading))).await {
                Ok((lines, _)) if lines.is_empty() => return Ok(()),
                Ok((lines, rest)) => {
                    reading = rest;
                    sink.send(lines.join("\n") + "\n").await;
                }
                Err(failure) => {
                    sink.send(format!("{}\n", json!({"error": failure.message}))).await;
                    return Err(failure);
                }
            }
        }
    }))
}
