//! One question under way: the look-ups that it makes, and what it has gathered.

use std::{cell::Cell, collections::BTreeMap, sync::Arc};

use drayman_events::{Actor, Cause, Event, Index, JobKey, Logged, NodeId, Trigger};
use drayman_state::State;

use super::{Explanation, Finding, Mention, Step};
use crate::{
    Annals, Clearance, Order, Realm, Selection, Subject, Unavailable,
    words::{node_called, who},
};

pub(super) type Found<T> = Result<T, Unavailable>;

/// Rebuilding a state is the one look-up that is dear.
const MOST_EARLIER_STATES: usize = 3;
const MOST_CAUSES: usize = 4;

pub(super) fn job_of(logged: &Logged) -> Option<JobKey> {
    logged.event.about().job.map(|(namespace, id)| JobKey::new(namespace, id))
}

pub(super) struct Inquiry<'a> {
    annals: &'a dyn Annals,
    pub at: Index,
    pub base: Index,
    pub state: Arc<State>,
    pub earlier_states: Vec<Arc<State>>,
    cited: BTreeMap<Index, Logged>,
    findings: Vec<Finding>,
    notes: Vec<String>,
    /// Something that belongs in the story has expired.
    pub ran_out: bool,
    pub clearance: Clearance,
    /// Something that belongs in the story is not for this reader.
    is_partial: Cell<bool>,
}

impl<'a> Inquiry<'a> {
    pub fn open(annals: &'a dyn Annals, at: Index) -> Found<Self> {
        let (base, state) = (annals.bounds()?.base.index, annals.state_at(at)?);
        let (earlier_states, cited, findings, notes, ran_out, is_partial) = Default::default();
        let clearance = annals.clearance();
        Ok(Self { annals, at, base, state, earlier_states, cited, findings, notes, ran_out, clearance, is_partial })
    }

    /// If not, the answer says that a step is hidden.
    pub fn may_tell(&self, realm: Realm) -> bool {
        let is_allowed = self.clearance.allows(realm);
        self.is_partial.set(self.is_partial.get() || !is_allowed);
        is_allowed
    }

    /// Of that job alone, or with `None` of everything. `None` once too many have been rebuilt.
    /// What lies before the base is answered with the base.
    pub fn earlier_state(&mut self, job: Option<&JobKey>, index: Index) -> Found<Option<Arc<State>>> {
        let index = index.max(self.base);
        let fits = |state: &&Arc<State>| state.index() == index && job.is_some_and(|job| state.job(job).is_some());
        if let Some(state) = self.earlier_states.iter().find(fits) {
            return Ok(Some(Arc::clone(state)));
        }
        if self.earlier_states.len() == MOST_EARLIER_STATES {
            return Ok(None);
        }
        self.earlier_states.push(match job {
            Some(job) => self.annals.job_at(job, index)?,
            None => self.annals.state_at(index)?,
        });
        Ok(self.earlier_states.last().cloned())
    }

    pub fn event(&mut self, index: Index) -> Found<Option<Logged>> {
        let logged = self.annals.event(index)?;
        match logged {
            None if index > self.base && !self.clearance.is_full() => self.is_partial.set(true),
            None => self.ran_out = true,
            Some(_) => {}
        }
        Ok(logged)
    }

    /// Newest first.
    pub fn recent(&self, about: &Subject, types: &[&'static str], up_to: Index, most: usize) -> Found<Vec<Logged>> {
        if matches!(about, Subject::Node(_)) && !self.may_tell(Realm::Nodes) {
            return Ok(Vec::new());
        }
        let selection = Selection { indexes: Index::ZERO..=up_to, types: types.to_vec(), ..Selection::about(about) };
        self.annals.select(&selection, Order::NewestFirst, most)
    }

    pub fn last(&self, about: &Subject, types: &[&'static str], up_to: Index) -> Found<Option<Logged>> {
        Ok(self.recent(about, types, up_to, 1)?.pop())
    }

    pub fn first(&self, about: &Subject, types: &[&'static str], from: Index) -> Found<Option<Logged>> {
        let selection = Selection { indexes: from..=self.at, types: types.to_vec(), ..Selection::about(about) };
        Ok(self.annals.select(&selection, Order::OldestFirst, 1)?.pop())
    }

    /// The event that this one answers, seen through the scheduler's evaluations.
    pub fn cause(&mut self, logged: &Logged) -> Found<Option<Logged>> {
        let mut cause = logged.cause;
        for _ in 0..MOST_CAUSES {
            let Cause::Event(index) = cause else { break };
            match self.event(index)? {
                // Its cause is merely where the log stood.
                Some(Logged { event: Event::EvalRequested(eval), .. }) if eval.trigger == Trigger::Takeover => break,
                Some(Logged { event: Event::EvalRequested(_), cause: next @ Cause::Event(_), .. }) => cause = next,
                other => return Ok(other),
            }
        }
        Ok(None)
    }

    /// Makes it a step.
    pub fn cite(&mut self, logged: &Logged) {
        self.cited.entry(logged.index).or_insert_with(|| logged.clone());
    }

    pub fn cite_index(&mut self, index: Index) -> Found<Option<Logged>> {
        Ok(self.event(index)?.inspect(|logged| self.cite(logged)))
    }

    /// For what a node made known. A cluster that was founded anew has no restore to cite.
    pub fn cite_restore(&mut self) -> Found<()> {
        self.state.cluster().restored.map_or(Ok(()), |restored| self.cite_index(restored.index).map(drop))
    }

    pub fn cite_with_causes(&mut self, logged: &Logged) -> Found<()> {
        self.cite(logged);
        let mut effect = logged.clone();
        for _ in 0..MOST_CAUSES {
            let Some(cause) = self.cause(&effect)? else { break };
            self.cite(&cause);
            effect = cause;
        }
        Ok(())
    }

    pub fn find(&mut self, about: impl Into<Mention>, sentence: String) {
        if self.findings.iter().all(|finding| finding.sentence != sentence) {
            self.findings.push(Finding { sentence, about: about.into() });
        }
    }

    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// What it was called at that moment, or else last.
    fn name(&self, node: NodeId) -> Option<String> {
        self.state.nodes().get(node).map(|node| node.profile.name.clone()).or_else(|| self.annals.node_name(node))
    }

    pub fn node(&self, node: NodeId) -> String {
        node_called(node, &|id| self.name(id))
    }

    pub fn who(&self, actor: &Actor) -> String {
        who(actor, &|id| self.name(id))
    }

    pub fn conclude(mut self, subject: &Subject, headline: String) -> Found<Explanation> {
        let began = self.cited.keys().next().copied().unwrap_or_default();
        let restores = Selection { indexes: began..=self.at, types: vec!["LogRestored"], ..Selection::default() };
        if let Some(restored) = self.annals.select(&restores, Order::NewestFirst, 1)?.first() {
            self.cite(restored);
            self.note(format!(
                "At index {}, the log was restored from a backup. What happened between that backup and the restore \
                 is not in it.",
                restored.index
            ));
        }
        if self.ran_out {
            self.note(format!(
                "This story reaches into expired history. Up to index {}, only the audit events and the state at that \
                 point are left.",
                self.base
            ));
        }
        if self.is_partial.get() {
            self.note("A step of this story is hidden, because your token may not see it.".to_owned());
        }
        let steps = self.cited.values().map(|logged| Step::of(logged, &|id| self.name(id))).collect();
        let Self { at: index, state, findings, notes, .. } = self;
        Ok(Explanation { about: subject.into(), index, time: state.cluster().time, headline, findings, steps, notes })
    }
}
