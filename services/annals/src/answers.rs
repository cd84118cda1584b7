use std::{
    collections::BTreeSet,
    io,
    sync::{Arc, PoisonError, RwLockReadGuard, atomic::Ordering},
};

use drayman_events::{AllocId, Index, JobKey, Logged, NodeId, Timestamp};
use drayman_state::{Stamp, State};
use drayman_story::{Annals, Bounds, Fit, Kind, Order, Selection, Subject, Unavailable};

use crate::{
    keys::{Key, Keys},
    shelf::Shelf,
    states,
    volume::Names,
};

/// The history up to the moment at which it was taken. Cheap to clone, and good whatever its indexer does next.
#[derive(Debug, Clone)]
pub struct IndexedAnnals {
    pub(crate) shelf: Arc<Shelf>,
    pub(crate) head: Stamp,
}

impl IndexedAnnals {
    pub fn head(&self) -> Stamp {
        self.head
    }

    /// Whether a read has failed, so that the index must be built again.
    pub fn is_damaged(&self) -> bool {
        self.shelf.damaged.load(Ordering::Relaxed)
    }

    fn checked<T>(&self, read: io::Result<T>) -> Result<T, Unavailable> {
        read.map_err(|error| {
            self.shelf.damaged.store(true, Ordering::Relaxed);
            Unavailable::Unreadable(format!("its index is damaged ({error})"))
        })
    }

    fn names(&self) -> RwLockReadGuard<'_, Names> {
        self.shelf.names.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn subjects(&self, kind: Kind, typed: &str, fit: Fit, limit: usize) -> io::Result<Vec<Subject>> {
        let mut found = BTreeSet::new();
        let ids = NodeId::starting_with(typed).zip(AllocId::starting_with(typed));
        let ids = ids.filter(|(nodes, _)| fit.holds(typed, &nodes.start().to_string()));
        let search = match kind {
            Kind::Node => {
                found.extend(self.names().iter().filter(|it| fit.holds(typed, it.1)).map(|it| Subject::Node(*it.0)));
                ids.map(|(ids, _)| (Keys::Between(Key::Node(*ids.start()), Key::Node(*ids.end())), limit))
            }
            // Jobs are stored by ID but listed by namespace, so any of them may be among the first.
            Kind::Job if fit == Fit::Whole => Some((Keys::Job(typed.into()), usize::MAX)),
            Kind::Job => Some((Keys::JobsStartingWith(typed.into()), usize::MAX)),
            Kind::Alloc => ids.map(|(_, ids)| (Keys::Between(Key::Alloc(*ids.start()), Key::Alloc(*ids.end())), limit)),
        };
        if let Some((keys, most)) = search {
            for volume in self.shelf.all_volumes() {
                for key in volume.present(&keys, most)? {
                    found.extend(match key {
                        Key::Node(id) => Some(Subject::Node(id)),
                        Key::Alloc(id) => Some(Subject::Alloc(id)),
                        Key::Job(id, namespace) => Some(Subject::Job(JobKey { namespace, id })),
                        Key::Namespace(_) | Key::Type(_) | Key::Audit => None,
                    });
                    if found.len() > limit {
                        found.pop_last();
                    }
                }
            }
        }
        Ok(found.into_iter().take(limit).collect())
    }
}

impl Annals for IndexedAnnals {
    fn bounds(&self) -> Result<Bounds, Unavailable> {
        Ok(Bounds { base: self.shelf.base(), head: self.head })
    }

    fn event(&self, index: Index) -> Result<Option<Logged>, Unavailable> {
        Ok(self.select(&Selection { indexes: index..=index, ..Selection::default() }, Order::OldestFirst, 1)?.pop())
    }

    fn select(&self, selection: &Selection, order: Order, limit: usize) -> Result<Vec<Logged>, Unavailable> {
        let (from, to) = (*selection.indexes.start(), self.head.index.min(*selection.indexes.end()));
        let selection = Selection { indexes: from..=to, ..selection.clone() };
        let overlaps = |(first, last)| first <= to && from <= last;
        let mut volumes: Vec<_> = self.shelf.all_volumes().filter(|it| it.indexes().is_some_and(overlaps)).collect();
        if order == Order::NewestFirst {
            volumes.reverse();
        }
        let (mut batches, mut events) = (volumes.iter().flat_map(|it| it.select(&selection, order)), Vec::new());
        while events.len() < limit
            && let Some(batch) = batches.next()
        {
            events.append(&mut self.checked(batch)?);
        }
        events.truncate(limit);
        Ok(events)
    }

    fn index_at(&self, time: Timestamp) -> Result<Index, Unavailable> {
        let later = self.shelf.all_volumes().find_map(|volume| volume.first_after(time).transpose()).transpose();
        let base = Some(self.shelf.base()).filter(|base| base.time > time).map(|base| base.index);
        let before = self.checked(later)?.into_iter().chain(base).map(|later| Index(later.0.saturating_sub(1)));
        Ok(before.fold(self.head.index, Index::min))
    }

    fn state_at(&self, index: Index) -> Result<Arc<State>, Unavailable> {
        self.bounds()?.check(index)?;
        self.checked(self.shelf.states.at(&self.shelf, index))
    }

    fn job_at(&self, job: &JobKey, index: Index) -> Result<Arc<State>, Unavailable> {
        self.bounds()?.check(index)?;
        let at = self.event(index)?.as_ref().map_or(self.shelf.base(), Stamp::from);
        self.checked(states::rebuild_job(&self.shelf, job, at)).map(Arc::new)
    }

    fn find(&self, kind: Kind, typed: &str, fit: Fit, limit: usize) -> Result<Vec<Subject>, Unavailable> {
        self.checked(self.subjects(kind, typed, fit, limit))
    }

    fn node_name(&self, node: NodeId) -> Option<String> {
        self.names().get(&node).cloned()
    }
}
