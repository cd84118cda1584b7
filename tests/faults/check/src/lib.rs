//! Judges a fault run. It shares no code with Drayman, and knows only what the documentation says.
//!
//! - `writes` compares the clients' [`journal`] with the log.
//! - `chain` verifies the stored records, and `log` the events that they are said to hold.
//! - `picture` works out from those events what should be so. `rest` compares that with the real [`tasks`], and
//!   `view` with what each gateway shows.

mod chain;
pub mod journal;
mod log;
mod picture;
mod rest;
pub mod tasks;
#[cfg(test)]
mod tests;
mod view;
mod writes;

use std::fmt;

use serde::Serialize;

pub use self::{chain::Head, log::Event, view::View};
use self::{journal::Entry, picture::Picture, tasks::Tasks};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Breach {
    /// An acknowledged write is not in the log.
    Lost,
    /// The log holds a write that was refused, was never sent, or that nobody made.
    Uninvited,
    /// The log holds a part of a write, or something other than was asked.
    Garbled,
    AppliedTwice,
    /// A write precedes one that had been acknowledged before it began.
    Reordered,
    /// The records or the events do not form one unchanging sequence.
    BrokenLog,
    /// An allocation had two processes at once, or ran more often than the log says.
    RanTwice,
    /// A process runs that the log does not want there.
    Orphaned,
    /// Two processes run for one replica.
    Doubled,
    /// The log wants a process that does not run.
    Missing,
    /// A node is not ready for work.
    NodeOut,
    /// A gateway shows something other than the log leads to.
    WrongView,
    /// The log grew while nobody asked for anything.
    Restless,
}

impl Breach {
    /// Whether a cluster that is still settling may show it.
    pub fn may_pass(self) -> bool {
        use Breach::*;
        match self {
            Lost | Uninvited | Garbled | AppliedTwice | Reordered | BrokenLog | RanTwice => false,
            Orphaned | Doubled | Missing | NodeOut | WrongView | Restless => true,
        }
    }

    fn of(self, detail: impl Into<String>) -> Finding {
        Finding { breach: self, detail: detail.into() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub breach: Breach,
    pub detail: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}: {}", self.breach, self.detail)
    }
}

/// What was gathered while no client was writing.
#[derive(Debug, Clone, Copy)]
pub struct Evidence<'a> {
    pub journal: &'a [Entry],
    /// The whole log, read after the export was taken.
    pub events: &'a [Event],
    pub export: &'a [u8],
    /// Where the log ended at the check before.
    pub earlier_head: Option<Head>,
    /// The names of the nodes whose agents run.
    pub hosts: &'a [String],
    pub tasks: &'a Tasks,
    pub views: &'a [View],
    /// The stream's last sequence, as NATS gave it before and after a spell without requests.
    pub lull: (u64, u64),
}

/// Gives the head to hand to the next check, unless the export is damaged.
pub fn check(evidence: Evidence<'_>) -> (Vec<Finding>, Option<Head>) {
    let Evidence { journal, events, export, earlier_head, hosts, tasks, views, lull: (before, after) } = evidence;
    let chain = chain::check(export, earlier_head, events).map_err(|problem| Breach::BrokenLog.of(problem));
    let picture = Picture::after(events);
    let mut findings = Vec::from_iter(chain.clone().err());
    findings.extend(log::check(events));
    findings.extend(writes::check(journal, events));
    findings.extend(rest::check(&picture, hosts, tasks));
    findings.extend(views.iter().flat_map(|view| view.check(&picture)));
    if before != after {
        findings.push(Breach::Restless.of(format!("the stream went from sequence {before} to {after}")));
    }
    (findings, chain.ok())
}

/// The part of [`check`] that says whether the nodes have come to rest.
pub fn check_rest(events: &[Event], hosts: &[String], tasks: &Tasks) -> Vec<Finding> {
    rest::check(&Picture::after(events), hosts, tasks)
}
