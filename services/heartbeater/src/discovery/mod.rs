//! Decides which of a discovery source's results to record. The recorder decides what follows from one.

mod listing;

use std::collections::BTreeSet;

use drayman_config::{Discovery, DiscoverySource};
use drayman_events::{Command, Damper, Rate, Span, wire::Answer};
use drayman_state::State;

pub use self::listing::{FailureKind, FetchError, Listing};
pub(crate) use self::listing::{MAX_ANSWER_BYTES, MAX_NAMES};
use crate::turn::Turn;

/// One tenure's view of the source. Every [`Span`] that is a time is on one monotonic clock.
///
/// Call [`Discoverer::take_command`] after every input and every change of the state.
#[derive(Debug)]
pub struct Discoverer {
    settings: Option<Discovery>,
    /// What the last fetch gave, unless it failed.
    latest: Option<Listing>,
    /// When that fetch began, while its result is still to be offered to the recorder.
    unoffered_since: Option<Span>,
    /// The list in the last command, and whether the recorder refused it.
    offered: Option<(Listing, bool)>,
    /// Since the last fetch that worked.
    failures: BTreeSet<FailureKind>,
    turn: Turn,
    /// A list that keeps changing is recorded seldom, as it is by then.
    changes: Damper,
    asked_at: Span,
}

impl Discoverer {
    /// With `None`, agents register themselves.
    pub fn new(settings: Option<Discovery>) -> Self {
        let (failures, changes, asked_at) = Default::default();
        Self {
            settings,
            latest: None,
            unoffered_since: None,
            offered: None,
            failures,
            turn: Turn::Free,
            changes,
            asked_at,
        }
    }

    /// Returns whether this ends a run of failures.
    pub fn fetched(&mut self, listing: Listing, began_at: Span) -> bool {
        // A file may have been caught half-written.
        let must_repeat = matches!(self.settings, Some(Discovery { source: DiscoverySource::File(_), .. }));
        self.unoffered_since = (!must_repeat || self.latest.as_ref() == Some(&listing)).then_some(began_at);
        self.latest = Some(listing);
        !std::mem::take(&mut self.failures).is_empty()
    }

    /// Returns whether this is the first failure of its kind since a fetch worked.
    pub fn fetch_failed(&mut self, kind: FailureKind) -> bool {
        (self.latest, self.unoffered_since) = (None, None);
        self.failures.insert(kind)
    }

    /// After a command there is no other until [`Discoverer::answered`] or [`Discoverer::unanswered`], and until
    /// `state` shows the answer.
    pub fn take_command(&mut self, state: &State, now: Span) -> Option<Command> {
        if !self.turn.is_free(state) {
            return None;
        }
        let command = match self.settings {
            Some(_) => self.sync(state, now),
            None => (!state.roster().source.is_empty()).then_some(Command::StopDiscovery),
        };
        command.inspect(|_| (self.turn, self.asked_at) = (Turn::Asked, now))
    }

    fn sync(&mut self, state: &State, now: Span) -> Option<Command> {
        let (began_at, listing, settings) =
            (self.unoffered_since.take()?, self.latest.as_ref()?, self.settings.as_ref()?);
        let (source, drain_deadline) = (describe(&settings.source), settings.drain_deadline);
        let is_stale = now > began_at + settings.timeout + settings.interval;
        let was_refused = self.offered.as_ref().is_some_and(|(offered, refused)| *refused && offered == listing);
        let is_early = now < self.changes.due(Rate::QUICK);
        if is_stale || is_early || was_refused || state.has_taken_in(&source, listing.names(), drain_deadline) {
            return None;
        }
        self.offered = Some((listing.clone(), false));
        Some(Command::SyncRoster { source, names: listing.names().clone(), drain_deadline })
    }

    pub fn answered(&mut self, answers: &[Answer]) {
        self.turn = Turn::answered(answers);
        self.changes.spend(Rate::QUICK, self.asked_at);
        if let Some((_, refused)) = &mut self.offered {
            *refused = answers.iter().any(|answer| answer.refused.is_some());
        }
    }

    /// The command was given up. The next fetch says what is true by then.
    pub fn unanswered(&mut self) {
        self.turn = Turn::Free;
    }
}

/// This goes into the log for all to read, so it has neither arguments nor addresses, which may hold secrets.
fn describe(source: &DiscoverySource) -> String {
    match source {
        DiscoverySource::Static(_) => "static list".to_owned(),
        DiscoverySource::File(path) => format!("file {}", path.display()),
        DiscoverySource::Etcd { prefix, .. } => format!("etcd prefix {prefix}"),
        DiscoverySource::Command { command, .. } => {
            format!("command {}", command.split_whitespace().next().unwrap_or_default())
        }
    }
}

#[cfg(test)]
mod tests;
