//! What a request names: points in the history, and perhaps one subject.

use drayman_events::{Index, JobKey, Span, Timestamp};
use drayman_story::{Annals, Bounds, Clearance, Realm, Subject};

use crate::{
    http::{Failure, Query},
    past::reader::forbidden,
};

/// The caller's "now" may be this far ahead of ours.
const CLOCK_SKEW: Span = Span::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub enum Point {
    Index(Index),
    Time(Timestamp),
}

impl Point {
    pub fn of(query: &Query, name: &str) -> Result<Option<Self>, Failure> {
        let Some(text) = query.text(name) else { return Ok(None) };
        match (text.parse(), text.parse()) {
            (Ok(index), _) => Ok(Some(Self::Index(Index(index)))),
            (_, Ok(time)) if time <= drayman_bus::now() + CLOCK_SKEW => Ok(Some(Self::Time(time))),
            (_, Ok(time)) => Err(Failure::invalid(format!("{time} is in the future, beyond the end of the log"))),
            (_, Err(error)) => Err(Failure::invalid(format!("{name:?} must be an index or a time, and {error}"))),
        }
    }

    /// An index at which the state can be rebuilt.
    pub fn settle(self, annals: &dyn Annals) -> Result<Index, Failure> {
        let index = match self {
            Self::Index(index) => index,
            Self::Time(time) => annals.index_at(time)?,
        };
        self.check(index, annals.bounds()?).map(|()| index)
    }

    pub fn check(self, index: Index, bounds: Bounds) -> Result<(), Failure> {
        let Bounds { base, .. } = bounds;
        match self {
            Self::Time(time) if index < base.index => Err(Failure::invalid(format!(
                "{time} has expired: history begins at index {}, at {}",
                base.index, base.time
            ))),
            Self::Time(_) | Self::Index(_) => Ok(bounds.check(index)?),
        }
    }
}

/// `from` and `to`, which default to the two ends of the history.
pub fn range(annals: &dyn Annals, query: &Query) -> Result<(Index, Index), Failure> {
    let Bounds { base, head } = annals.bounds()?;
    let settle = |name, end: Index| Point::of(query, name)?.map_or(Ok(end), |point| point.settle(annals));
    match (settle("from", base.index)?, settle("to", head.index)?) {
        (from, to) if from <= to => Ok((from, to)),
        (from, to) => Err(Failure::invalid(format!("the first point, event {from}, is after the second, event {to}"))),
    }
}

/// A hidden allocation is as one that never was. Other refusals say nothing of what exists.
pub fn subject(query: &Query, clearance: &Clearance) -> Result<Option<Subject>, Failure> {
    let job = query.text("job").map(|id| {
        let namespace = query.namespace().ok_or_else(|| Failure::invalid("the namespace \"*\" is only for lists"))?;
        Ok::<_, Failure>(Subject::Job(JobKey { namespace, id: id.into() }))
    });
    let named =
        [query.parsed("node")?.map(Subject::Node), job.transpose()?, query.parsed("alloc")?.map(Subject::Alloc)];
    let mut named = named.into_iter().flatten();
    match (named.next(), named.next()) {
        (Some(Subject::Node(_)), None) if !clearance.allows(Realm::Nodes) => Err(forbidden(Realm::Nodes)),
        (Some(Subject::Job(key)), None) if !clearance.sees_job(&key) => Err(forbidden(Realm::Jobs(&key.namespace))),
        (subject, None) => Ok(subject),
        (_, Some(_)) => Err(Failure::invalid("give only one of \"node\", \"job\" and \"alloc\"")),
    }
}
