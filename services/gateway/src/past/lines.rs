//! A query of the log, answered as lines of JSON from any history.

use std::num::NonZeroUsize;

use drayman_events::{Event, Index, JobId, Logged, Namespace, Timestamp};
use drayman_hcl::{did_you_mean, quote};
use drayman_story::{Annals, Order, Selection, sentence};
use serde::Serialize;

use crate::http::{Failure, Query};

/// A page aims at this size, judging by the one before.
const PAGE_BYTES: usize = 256 << 10;
/// And takes no further line once it is this large, since a client that does not read holds a few pages.
const FULL_PAGE_BYTES: usize = 2 * PAGE_BYTES;
const FIRST_PAGE_EVENTS: usize = 32;
const MOST_PAGE_EVENTS: usize = 1024;

/// What is still to be sent.
#[derive(Debug)]
pub struct Lines {
    selection: Selection,
    order: Order,
    /// Each becomes an index once the history has gone past it.
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    left: usize,
    told: bool,
    page_events: usize,
}

#[derive(Serialize)]
struct Told<'a> {
    event: &'a Logged,
    sentence: String,
    node_name: Option<String>,
}

fn event_type(name: &str) -> Result<&'static str, Failure> {
    let known = || Event::NAMES.iter().copied();
    let unknown =
        || Failure::invalid(format!("no event has the type {}; {}", quote(name), did_you_mean(name, known())));
    known().find(|known| *known == name).ok_or_else(unknown)
}

impl Lines {
    pub fn of(query: &Query) -> Result<Self, Failure> {
        let (from, to) = (query.parsed("from")?.unwrap_or(0), query.parsed("to")?.unwrap_or(u64::MAX));
        if from > to {
            return Err(Failure::invalid(format!("from={from} is after to={to}")));
        }
        let (since, until): (Option<Timestamp>, _) = (query.parsed("since")?, query.parsed("until")?);
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
            return Err(Failure::invalid(format!("since={since} is after until={until}")));
        }
        let job = query.text("job").map(JobId::from);
        let types = query.text("type").into_iter().flat_map(|names| names.split(','));
        let selection = Selection {
            indexes: Index(from)..=Index(to),
            node: query.parsed("node")?,
            alloc: query.parsed("alloc")?,
            namespace: query.namespace().filter(|_| job.is_some() || query.text("namespace").is_some()),
            job,
            types: types.map(event_type).collect::<Result<_, _>>()?,
            audit_only: query.flag("audit")?,
            ..Selection::default()
        };
        let order = if query.flag("reverse")? { Order::NewestFirst } else { Order::OldestFirst };
        let left = query.parsed("limit")?.map_or(usize::MAX, NonZeroUsize::get);
        Ok(Self { selection, order, since, until, left, told: query.flag("told")?, page_events: FIRST_PAGE_EVENTS })
    }

    pub fn namespace(&self) -> Option<&Namespace> {
        self.selection.namespace.as_ref()
    }

    /// Whether no later event could be wanted.
    pub fn is_complete(&self) -> bool {
        self.left == 0 || self.selection.indexes.is_empty()
    }

    pub fn ends_before(&self, time: Timestamp) -> bool {
        self.until.is_some_and(|until| until < time)
    }

    /// The first index that may still be sent, going forward.
    pub fn next_index(&self) -> Index {
        *self.selection.indexes.start()
    }

    /// Empty when `annals` has no more.
    pub fn page(&mut self, annals: &dyn Annals) -> Result<String, Failure> {
        let head = annals.bounds()?.head.index;
        self.settle_times(annals, head)?;
        let wanted = self.left.min(self.page_events);
        let events = annals.select(&self.selection, self.order, wanted)?;
        let (mut page, mut sent) = (String::new(), 0);
        while let Some(event) = events.get(sent).filter(|_| page.len() < FULL_PAGE_BYTES) {
            page += &self.line(annals, event)?;
            page.push('\n');
            sent += 1;
        }
        self.left -= sent;
        let last = events[..sent].last().filter(|_| sent < events.len() || sent == wanted).map(|last| last.index);
        match self.order {
            Order::OldestFirst => self.skip_to(last.unwrap_or(head).next()),
            Order::NewestFirst => self.stop_at(Index(last.map_or(0, |last| last.0 - 1))),
        }
        let fitting = (sent * PAGE_BYTES).checked_div(page.len());
        self.page_events = fitting.map_or(FIRST_PAGE_EVENTS, |fitting| fitting.clamp(1, MOST_PAGE_EVENTS));
        Ok(page)
    }

    /// Gives `take` every line, for as long as it says true.
    pub fn each(mut self, annals: &dyn Annals, take: &mut dyn FnMut(&str) -> bool) -> Result<(), Failure> {
        loop {
            let page = self.page(annals)?;
            if page.is_empty() || !page.lines().all(&mut *take) {
                return Ok(());
            }
        }
    }

    fn line(&self, annals: &dyn Annals, event: &Logged) -> serde_json::Result<String> {
        if !self.told {
            return serde_json::to_string(event);
        }
        let name_of = |node| annals.node_name(node);
        let node_name = event.event.about().node.and_then(name_of);
        serde_json::to_string(&Told { event, sentence: sentence(event, &name_of), node_name })
    }

    fn settle_times(&mut self, annals: &dyn Annals, head: Index) -> Result<(), Failure> {
        if let Some(since) = self.since {
            let before = annals.index_at(Timestamp::from_unix_nanos(since.unix_nanos().saturating_sub(1)))?;
            self.skip_to(before.next());
            self.since.take_if(|_| before < head);
        }
        if let Some(last) = self.until.map(|until| annals.index_at(until)).transpose()?.filter(|last| *last < head) {
            self.stop_at(last);
            self.until = None;
        }
        Ok(())
    }

    fn skip_to(&mut self, first: Index) {
        self.selection.indexes = first.max(self.next_index())..=*self.selection.indexes.end();
    }

    fn stop_at(&mut self, last: Index) {
        self.selection.indexes = self.next_index()..=last.min(*self.selection.indexes.end());
    }
}

#[cfg(test)]
pub mod tests {
    use drayman_events::job::JobKind;
    use drayman_state::fixtures::{MemoryLog, job};
    use drayman_story::MemoryAnnals;
    use serde_json::Value;

    use super::*;

    /// Eight jobs of 300 kB, among small events.
    pub fn large_jobs() -> MemoryAnnals {
        let mut log = MemoryLog::default();
        for number in 0..8 {
            let mut job = job(&format!("job-{number}"), JobKind::Service, 1);
            job.meta.insert("bulk".into(), "x".repeat(300_000));
            log.register(job);
        }
        log.events().cloned().collect()
    }

    #[test]
    fn large_events_make_short_pages_that_miss_nothing() {
        let annals = large_jobs();
        let forwards: Vec<_> = (1..=annals.bounds().unwrap().head.index.0).collect();
        let backwards = forwards.iter().rev().copied().collect();
        let cases = [("limit", "12", forwards[..12].to_vec()), ("told", "0", forwards), ("reverse", "1", backwards)];
        for (name, value, expected) in cases {
            let mut lines = Lines::of(&Query::of(vec![(name.into(), value.into())], &[name]).unwrap()).unwrap();
            let pages: Vec<_> = std::iter::from_fn(|| lines.page(&annals).ok().filter(|it| !it.is_empty())).collect();
            assert!(pages.iter().all(|page| page.len() < 1 << 20), "{name}");
            let index = |line| serde_json::from_str::<Value>(line).unwrap()["index"].as_u64().unwrap();
            assert_eq!(pages.concat().lines().map(index).collect::<Vec<_>>(), expected, "{name}");
        }
    }
}
