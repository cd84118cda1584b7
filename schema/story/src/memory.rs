//! A history that scans for every answer. It is too plain to be wrong, so tests hold the indexed one against it.

use std::{collections::BTreeSet, sync::Arc};

use drayman_events::{Index, JobKey, Logged, NodeId, Timestamp};
use drayman_state::{Scope, Stamp, State};

use crate::{Annals, Bounds, Fit, Kind, Order, Selection, Subject, Unavailable};

#[derive(Debug, Clone)]
pub struct MemoryAnnals {
    pub base: State,
    /// In order: the audit events from before the base, and then all that follow it.
    pub events: Vec<Logged>,
}

impl FromIterator<Logged> for MemoryAnnals {
    fn from_iter<I: IntoIterator<Item = Logged>>(events: I) -> Self {
        Self { base: State::new(Scope::Everything), events: events.into_iter().collect() }
    }
}

impl MemoryAnnals {
    fn after_base(&self) -> impl DoubleEndedIterator<Item = &Logged> {
        self.events.iter().filter(|logged| logged.index > self.base.index())
    }

    fn subjects(&self) -> BTreeSet<Subject> {
        let mut subjects: BTreeSet<_> = self.base.nodes().values().map(|node| Subject::Node(node.id)).collect();
        subjects.extend(self.base.jobs(..).map(|job| Subject::Job(job.spec.key())));
        subjects.extend(self.base.allocs().values().map(|alloc| Subject::Alloc(alloc.id)));
        for about in self.events.iter().map(|logged| logged.event.about()) {
            subjects.extend(about.node.map(Subject::Node));
            subjects.extend(about.job.map(|(namespace, id)| Subject::Job(JobKey::new(namespace, id))));
            subjects.extend(about.alloc.map(Subject::Alloc));
        }
        subjects
    }

    fn names(&self, subject: &Subject) -> Vec<String> {
        match subject {
            Subject::Node(id) => self.node_name(*id).into_iter().chain([id.to_string()]).collect(),
            Subject::Job(key) => vec![key.id.to_string()],
            Subject::Alloc(id) => vec![id.to_string()],
        }
    }
}

impl Annals for MemoryAnnals {
    fn bounds(&self) -> Result<Bounds, Unavailable> {
        let base = Stamp { index: self.base.index(), time: self.base.cluster().time };
        Ok(Bounds { base, head: self.after_base().next_back().map_or(base, Stamp::from) })
    }

    fn event(&self, index: Index) -> Result<Option<Logged>, Unavailable> {
        Ok(self.events.iter().find(|logged| logged.index == index).cloned())
    }

    fn select(&self, selection: &Selection, order: Order, limit: usize) -> Result<Vec<Logged>, Unavailable> {
        let chosen = self.events.iter().filter(|logged| selection.holds(logged));
        Ok(match order {
            Order::OldestFirst => chosen.take(limit).cloned().collect(),
            Order::NewestFirst => chosen.rev().take(limit).cloned().collect(),
        })
    }

    fn index_at(&self, time: Timestamp) -> Result<Index, Unavailable> {
        let Bounds { base, head } = self.bounds()?;
        let later = self.events.iter().map(Stamp::from).chain([base]).filter(|stamp| stamp.time > time);
        Ok(later.map(|stamp| Index(stamp.index.0.saturating_sub(1))).min().unwrap_or(head.index))
    }

    fn state_at(&self, index: Index) -> Result<Arc<State>, Unavailable> {
        self.bounds()?.check(index)?;
        let mut state = self.base.clone();
        self.after_base().take_while(|logged| logged.index <= index).for_each(|logged| state.evolve(logged));
        Ok(state.into())
    }

    fn find(&self, kind: Kind, typed: &str, fit: Fit, limit: usize) -> Result<Vec<Subject>, Unavailable> {
        let fits = |it: &Subject| it.kind() == kind && self.names(it).iter().any(|name| fit.holds(typed, name));
        Ok(self.subjects().into_iter().filter(fits).take(limit).collect())
    }

    fn node_name(&self, node: NodeId) -> Option<String> {
        let named = |logged: &Logged| {
            logged.event.node_name().filter(|_| logged.event.about().node == Some(node)).map(str::to_owned)
        };
        let in_base = || self.base.nodes().get(node).map(|node| node.profile.name.clone());
        self.after_base().rev().find_map(named).or_else(in_base).or_else(|| self.events.iter().rev().find_map(named))
    }
}
