//! The chain of causes behind the state of a job, an allocation or a node.
//!
//! However long the history, an answer takes a bounded number of look-ups: a few forerunners and a few of a job's
//! allocations are told of, and the rest are counted from the state.

mod absence;
mod alloc;
mod deployment;
mod displacement;
mod explanation;
mod fate;
mod fit;
mod inquiry;
mod job;
mod node;
mod recall;
mod setback;
mod waiting;

use drayman_events::Index;

pub use self::explanation::{Explanation, Finding, Mention, Step, Unexplained};
use self::inquiry::Inquiry;
use crate::{Annals, Realm, Subject, sentence::job_called};

/// Explains the subject as it stood after the event `at`.
pub fn why(annals: &dyn Annals, subject: &Subject, at: Index) -> Result<Explanation, Unexplained> {
    let mut inquiry = Inquiry::open(annals, at)?;
    let (headline, called) = match subject {
        Subject::Alloc(id) => (inquiry.explain_alloc(*id)?, format!("allocation {}", id.short())),
        Subject::Job(key) if !inquiry.clearance.sees_job(key) => (None, format!("job {}", job_called(key))),
        Subject::Node(id) if !inquiry.clearance.allows(Realm::Nodes) => (None, format!("node {}", id.short())),
        Subject::Job(key) => (inquiry.explain_job(key)?, format!("job {}", job_called(key))),
        Subject::Node(id) => (inquiry.explain_node(*id)?, format!("node {}", inquiry.node(*id))),
    };
    let headline = headline.ok_or(Unexplained::NoTrace { subject: called, at })?;
    Ok(inquiry.conclude(subject, headline)?)
}
