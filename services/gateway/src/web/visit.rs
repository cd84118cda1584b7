//! One request for a page, which sees the cluster as it is or as it was.

use std::{
    ops::Bound::{self, Excluded, Unbounded},
    sync::Arc,
    time::Duration,
};

use axum::http::StatusCode;
use drayman_events::{Index, Timestamp};
use drayman_state::{Alloc, JobVersion, Node, Stamp, State};
use drayman_story::{Annals, Bounds, Clearance, Realm, Subject};
use tokio::sync::Semaphore;

use super::{
    address::Address,
    frame::{self, Page, Section},
    moment::Moment,
    parts::plain_time,
    session,
};
use crate::{
    call::Call,
    http::{Failure, Outcome},
    past::reader::forbidden,
};

/// A page of the present is worth having without its history.
const HISTORY_PATIENCE: Duration = Duration::from_secs(3);
/// How many rows are looked at before the projection's lock is let go.
const SLICE: usize = 512;

/// Each of these pages holds a whole state.
static REBUILDS: Semaphore = Semaphore::const_new(4);

#[derive(Debug)]
pub struct Visit {
    pub call: Call,
    /// Today's, whatever the moment. [`Visit::read`] alone is not held to it.
    pub clearance: Clearance,
    pub address: Address,
    /// The last event that the page shows.
    pub shown: Stamp,
    /// What the page takes for the present.
    pub clock: Timestamp,
    pub bounds: Result<Bounds, Failure>,
    past: Option<Arc<State>>,
}

/// Answers with the page in its frame, or with a page that says why there is none.
pub async fn serve<F>(call: Call, section: Section, path: &str, page: impl FnOnce(Arc<Visit>) -> F) -> Outcome
where
    F: Future<Output = Result<Page, Failure>>,
{
    let address = Address::new(path).with_query(&call.query);
    let clearance = call.clearance();
    if !clearance.sees_anything() {
        return Ok(session::form(StatusCode::FORBIDDEN, &address.to_string(), session::NOT_ADMITTED));
    }
    let rebuilds = address.get("at").is_some() || section == Section::Timeline;
    let _turn = if rebuilds { REBUILDS.acquire().await.ok() } else { None };
    let (shown, clock, bounds) = (Stamp::default(), drayman_bus::now(), Ok(Bounds::default()));
    let mut visit = Visit { call, clearance, address, shown, clock, bounds, past: None };
    let arrived = visit.arrive().await;
    let visit = Arc::new(visit);
    let page = match arrived {
        _ if !section.is_open_to(&visit.clearance) => Err(forbidden(Realm::Nodes)),
        Ok(()) => page(Arc::clone(&visit)).await,
        Err(failure) => Err(failure),
    };
    Ok(frame::respond(&visit, section, page.unwrap_or_else(Page::from)))
}

impl Visit {
    async fn arrive(&mut self) -> Result<(), Failure> {
        let Some(at) = self.address.get("at") else {
            let shown = self.call.read(last_event).await;
            self.bounds = self.recall(|annals| Ok(annals.bounds()?)).await;
            self.shown = shown?;
            return Ok(());
        };
        let moment = Moment::parse(at, self.clock);
        self.bounds = self.call.gateway.consult(|annals| Ok(annals.bounds()?)).await;
        let (Bounds { base, head }, moment) = (self.bounds.clone()?, moment?);
        self.shown = head;
        let not_yet = || {
            let message = format!("That moment is yet to come. The last event is #{}.", head.index);
            Failure::new(StatusCode::NOT_FOUND, message)
        };
        let index = match moment {
            Moment::Index(index) if index > head.index => return Err(not_yet()),
            Moment::Time(time) if time > self.clock.max(head.time) => return Err(not_yet()),
            Moment::Index(index) => index,
            Moment::Time(time) => {
                // An age would mean another moment to whoever follows a link later.
                self.address = self.address.with("at", time);
                self.call.gateway.consult(move |annals| Ok(annals.index_at(time)?)).await?
            }
        };
        if index < base.index {
            self.shown.index = index;
            let (index, time) = (base.index, plain_time(base.time));
            let message = format!("That moment has expired. History begins at event #{index}, at {time} UTC.");
            return Err(Failure::new(StatusCode::GONE, message));
        }
        let state = self.call.gateway.consult(move |annals| Ok(annals.state_at(index)?)).await?;
        self.shown = last_event(&state);
        self.clock = if let Moment::Time(time) = moment { time } else { self.shown.time };
        self.past = Some(state);
        Ok(())
    }

    pub fn is_past(&self) -> bool {
        self.past.is_some()
    }

    /// Another page, at this one's moment.
    pub fn link(&self, path: &str) -> Address {
        Address::new(path).maybe("at", self.address.get("at"))
    }

    pub fn link_to(&self, subject: &Subject) -> Address {
        self.link(Address::of(subject).path())
    }

    /// This page, at another moment.
    pub fn at(&self, index: Index) -> Address {
        self.address.with("at", index)
    }

    pub async fn recall<T: Send + 'static>(
        &self,
        look: impl FnOnce(&dyn Annals) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        self.bounds.clone()?;
        let answer = self.call.consult(look);
        if self.is_past() {
            return answer.await;
        }
        let late = |_| Failure::unavailable("the history is not ready yet");
        tokio::time::timeout(HISTORY_PATIENCE, answer).await.map_err(late)?
    }

    pub async fn read<T>(&self, look: impl FnOnce(&State) -> T) -> Result<T, Failure> {
        match &self.past {
            Some(state) => Ok(look(state)),
            None => self.call.read(look).await,
        }
    }

    /// `slice` goes on from a key, and gives the last that it saw.
    async fn walk<K: Clone>(&self, mut slice: impl FnMut(&State, Bound<K>) -> Option<K>) -> Result<(), Failure> {
        let mut from = Unbounded;
        while let Some(last) = self.read(|state| slice(state, from.clone())).await? {
            from = Excluded(last);
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    pub async fn each_node(&self, mut see: impl FnMut(&State, &Arc<Node>)) -> Result<(), Failure> {
        if !self.clearance.allows(Realm::Nodes) {
            return Ok(());
        }
        self.walk(|state, from| Some(see_slice(state, state.nodes().range((from, Unbounded)), &mut see)?.id)).await
    }

    pub async fn each_alloc(&self, mut see: impl FnMut(&State, &Arc<Alloc>)) -> Result<(), Failure> {
        let mut see = |state: &State, alloc: &Arc<Alloc>| {
            if self.clearance.sees_job(&alloc.job) {
                see(state, alloc);
            }
        };
        self.walk(|state, from| Some(see_slice(state, state.allocs().range((from, Unbounded)), &mut see)?.id)).await
    }

    pub async fn each_job(&self, mut see: impl FnMut(&State, &Arc<JobVersion>)) -> Result<(), Failure> {
        let mut see = |state: &State, job: &Arc<JobVersion>| {
            if self.clearance.allows(Realm::Jobs(&job.spec.namespace)) {
                see(state, job);
            }
        };
        self.walk(|state, from| Some(see_slice(state, state.jobs((from, Unbounded)), &mut see)?.spec.key())).await
    }
}

/// Gives the last row seen.
fn see_slice<'a, T>(
    state: &State,
    rows: impl Iterator<Item = &'a T>,
    see: &mut impl FnMut(&State, &T),
) -> Option<&'a T> {
    rows.take(SLICE).fold(None, |_, row| {
        see(state, row);
        Some(row)
    })
}

fn last_event(state: &State) -> Stamp {
    Stamp { index: state.index(), time: state.cluster().time }
}
