//! A history as one reader may see it.

use std::sync::Arc;

use drayman_events::{AllocId, Index, JobKey, Logged, NodeId, Timestamp};
use drayman_state::State;

use crate::{Annals, Bounds, Clearance, Fit, Kind, Order, Realm, Selection, Subject, Unavailable};

/// Each takes a look-up to learn its namespace, so a very short prefix in a very long history may miss some.
const MOST_ALLOCS_TRIED: usize = 2048;

/// What is hidden is as if it had never been, but for the gaps that it leaves among the indexes.
pub struct Screened<'a> {
    pub whole: &'a dyn Annals,
    pub clearance: Clearance,
}

impl std::fmt::Debug for Screened<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Screened").field(&self.clearance).finish()
    }
}

impl Screened<'_> {
    /// One that has only been enrolled is not a node yet.
    fn sees_node(&self, id: NodeId) -> Result<bool, Unavailable> {
        let is_mentioned = !self.select(&Selection::about(&Subject::Node(id)), Order::NewestFirst, 1)?.is_empty();
        Ok(is_mentioned || self.base()?.nodes().get(id).is_some())
    }

    fn base(&self) -> Result<Arc<State>, Unavailable> {
        self.whole.state_at(self.whole.bounds()?.base.index)
    }

    fn sees_alloc(&self, id: AllocId) -> Result<bool, Unavailable> {
        if let Some(logged) = self.whole.select(&Selection::about(&Subject::Alloc(id)), Order::NewestFirst, 1)?.pop() {
            return Ok(self.clearance.sees(&logged.event));
        }
        Ok(self.base()?.allocs().get(id).is_some_and(|alloc| self.clearance.sees_job(&alloc.job)))
    }
}

impl Annals for Screened<'_> {
    fn bounds(&self) -> Result<Bounds, Unavailable> {
        self.whole.bounds()
    }

    fn event(&self, index: Index) -> Result<Option<Logged>, Unavailable> {
        Ok(self.whole.event(index)?.and_then(|logged| self.clearance.screen(logged)))
    }

    fn select(&self, selection: &Selection, order: Order, limit: usize) -> Result<Vec<Logged>, Unavailable> {
        let selection = Selection { clearance: self.clearance.clone(), ..selection.clone() };
        let events = self.whole.select(&selection, order, limit)?;
        Ok(events.into_iter().filter_map(|logged| self.clearance.screen(logged)).collect())
    }

    fn index_at(&self, time: Timestamp) -> Result<Index, Unavailable> {
        self.whole.index_at(time)
    }

    fn state_at(&self, index: Index) -> Result<Arc<State>, Unavailable> {
        self.whole.state_at(index)
    }

    fn job_at(&self, job: &JobKey, index: Index) -> Result<Arc<State>, Unavailable> {
        self.whole.job_at(job, index)
    }

    fn find(&self, kind: Kind, typed: &str, fit: Fit, limit: usize) -> Result<Vec<Subject>, Unavailable> {
        let sought = match kind {
            _ if self.clearance.is_full() => return self.whole.find(kind, typed, fit, limit),
            Kind::Node if !self.clearance.allows(Realm::Nodes) => return Ok(Vec::new()),
            Kind::Node | Kind::Job => usize::MAX,
            Kind::Alloc => MOST_ALLOCS_TRIED,
        };
        let seen = |subject: Subject| {
            let is_seen = match &subject {
                Subject::Node(id) => self.sees_node(*id),
                Subject::Job(key) => Ok(self.clearance.sees_job(key)),
                Subject::Alloc(id) => self.sees_alloc(*id),
            };
            is_seen.map(|is_seen| is_seen.then_some(subject)).transpose()
        };
        self.whole.find(kind, typed, fit, sought)?.into_iter().filter_map(seen).take(limit).collect()
    }

    /// Whoever may read an allocation is told its node's name.
    fn node_name(&self, node: NodeId) -> Option<String> {
        self.whole.node_name(node)
    }

    fn clearance(&self) -> Clearance {
        self.clearance.clone()
    }
}
