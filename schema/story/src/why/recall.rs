//! Finds an allocation as it last was, even if gc has collected it since.

use std::sync::Arc;

use drayman_events::{AllocId, Event, Index, Logged};
use drayman_state::Alloc;

use super::inquiry::{Found, Inquiry, job_of};
use crate::Subject;

pub(super) fn before(index: Index) -> Index {
    Index(index.0.saturating_sub(1))
}

impl Inquiry<'_> {
    /// All that happened to it is there, but perhaps not what replaced it. `None` if it has expired, or lies in one state
    /// too many.
    pub fn recall(&mut self, id: AllocId) -> Found<Option<Arc<Alloc>>> {
        Ok(self.last_state_of(id)?.filter(|alloc| self.clearance.sees_job(&alloc.job)))
    }

    fn last_state_of(&mut self, id: AllocId) -> Found<Option<Arc<Alloc>>> {
        if let Some(alloc) = self.state.allocs().get(id) {
            return Ok(Some(Arc::clone(alloc)));
        }
        let latest = self.recent(&Subject::Alloc(id), &[], self.at, 2)?;
        let last_change = latest.iter().find(|logged| !matches!(logged.event, Event::AllocCollected(_)));
        let last_change = last_change.map_or(self.base, |logged| logged.index);
        let mut late_enough = self.earlier_states.iter().filter(|state| state.index() >= last_change);
        if let Some(alloc) = late_enough.find_map(|state| state.allocs().get(id)) {
            return Ok(Some(Arc::clone(alloc)));
        }
        let job = latest.first().and_then(job_of);
        let Some(state) = self.earlier_state(job.as_ref(), last_change)? else { return Ok(None) };
        self.ran_out |= state.allocs().get(id).is_none();
        Ok(state.allocs().get(id).cloned())
    }

    /// The event that made the state forget it: its own, or its job's.
    pub fn collection_of(&mut self, id: AllocId) -> Found<Option<Logged>> {
        let last = self.last(&Subject::Alloc(id), &[], self.at)?;
        let (job, since) = match last {
            Some(Logged { event: Event::AllocCollected(_), .. }) => return Ok(last),
            Some(last) if last.index > self.base => (job_of(&last), last.index),
            _ => {
                let base = self.earlier_state(None, self.base)?;
                (base.and_then(|state| Some(state.allocs().get(id)?.job.clone())), self.base)
            }
        };
        job.map_or(Ok(None), |job| self.first(&Subject::Job(job), &["JobCollected"], since))
    }
}
