//! What is old enough to go. The state says what is safe to forget, and the recorder asks it again.

use std::collections::BTreeSet;

use drayman_config::Gc;
use drayman_events::{AllocId, Garbage, Span, Timestamp};
use drayman_state::{JobVersion, Liveness, Stamp, State, Verdict};

/// As in Nomad.
const KEPT_VERSIONS: usize = 6;

/// All that may be collected at `now`, in the order in which to send it. Takes time in proportion to the state.
///
/// Collecting it can free more, so ask again until nothing is left.
pub fn garbage(state: &State, settings: &Gc, now: Timestamp) -> Vec<Garbage> {
    let mut sweep = Sweep { state, settings, now, found: Vec::new() };
    state.jobs(..).for_each(|job| sweep.job(job));
    sweep.nodes();
    sweep.tokens();
    sweep.found
}

/// Like [`garbage`], whatever its age.
pub fn all_garbage(state: &State, now: Timestamp) -> Vec<Garbage> {
    let zero = Span::ZERO;
    let ageless = Gc {
        interval: zero,
        job_threshold: zero,
        eval_threshold: zero,
        deployment_threshold: zero,
        batch_eval_threshold: zero,
        node_threshold: zero,
        token_threshold: zero,
    };
    garbage(state, &ageless, now.max(state.cluster().time))
}

/// Whether its node is down or gone, and the scheduler has yet to say what becomes of it.
pub(crate) fn awaiting_verdict(state: &State, alloc: AllocId) -> bool {
    let Some(alloc) = state.allocs().get(alloc).filter(|alloc| !alloc.has_ended()) else { return false };
    match state.nodes().get(alloc.node) {
        Some(node) => matches!(node.liveness, Liveness::Down { .. }) && alloc.verdict.is_none(),
        None => alloc.verdict != Some(Verdict::Lost),
    }
}

struct Sweep<'a> {
    state: &'a State,
    settings: &'a Gc,
    now: Timestamp,
    found: Vec<Garbage>,
}

impl Sweep<'_> {
    fn is_old(&self, changed: Stamp, threshold: Span) -> bool {
        self.now.since(changed.time) >= threshold
    }

    fn job(&mut self, job: &JobVersion) {
        let active = self.state.last_activity(job);
        if self.is_old(active, self.settings.job_threshold) && self.state.may_collect_job(job) {
            self.found.push(Garbage::Job(job.spec.key(), active.index));
        } else {
            self.history(job);
        }
    }

    /// The finished parts of a job that stays.
    fn history(&mut self, job: &JobVersion) {
        let Self { state, settings, .. } = *self;
        let key = job.spec.key();
        let threshold =
            if job.spec.kind.runs_to_completion() { settings.batch_eval_threshold } else { settings.eval_threshold };
        let (mut named_evals, mut named_versions) = (BTreeSet::new(), BTreeSet::new());
        for alloc in state.allocs_of(&key) {
            if self.is_old(alloc.modified, threshold) && state.may_collect_alloc(alloc) {
                self.found.push(Garbage::Alloc(alloc.id, alloc.modified.index));
            } else {
                named_evals.insert(alloc.eval);
                named_versions.insert(alloc.job_index);
            }
        }
        for eval in state.evals_of(&key) {
            if self.is_old(eval.modified, threshold) && state.may_collect_eval(eval) && !named_evals.contains(&eval.id)
            {
                self.found.push(Garbage::Eval(eval.id));
            } else {
                named_versions.insert(eval.job_index);
            }
        }
        for deployment in state.deployments_of(&key).filter(|deployment| state.may_collect_deployment(deployment)) {
            if self.is_old(deployment.modified, settings.deployment_threshold) {
                self.found.push(Garbage::Deployment(deployment.id));
            }
        }
        let surplus = state.versions_of(&key).rev().skip(KEPT_VERSIONS);
        let surplus = surplus.filter(|version| !state.is_fallback(version)).map(|version| version.job_index);
        self.found.extend(surplus.filter(|job_index| !named_versions.contains(job_index)).map(Garbage::JobVersion));
    }

    fn tokens(&mut self) {
        for token in self.state.registers().tokens.values().filter(|token| token.has_expired(self.now)) {
            if token.expires_at.is_some_and(|end| self.now.since(end) >= self.settings.token_threshold) {
                self.found.push(Garbage::Token(token.id));
            }
        }
    }

    fn nodes(&mut self) {
        for node in self.state.nodes().values() {
            // Any change starts the wait again, such as metadata that an operator sets for the node's return.
            if self.is_old(node.modified, self.settings.node_threshold) && self.state.may_collect_node(node) {
                self.found.push(Garbage::Node(node.id, node.modified.index));
            }
        }
    }
}
