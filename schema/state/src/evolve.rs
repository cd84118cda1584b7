//! Applies events. They have happened, so nothing here can refuse; one about an unknown entity changes nothing.

use std::{borrow::Borrow, sync::Arc};

use drayman_events::{
    AllocId, Brake, EvalId, Event, Index, Job, JobKey, Logged, Trigger,
    event::{AllocPlaced, JobRegistered, JobStopped},
    job::Submission,
    record::{Entry, Record},
};

use crate::{
    Alloc, Eval, EvalStatus, JobVersion, Node, Scope, Stamp, State, Stopped,
    ahead::ROWS_FETCHED_AHEAD,
    deployment::{Counted, tally},
    index::Listing,
};

const SOURCES_TRIED: usize = 16;

impl State {
    /// Applies every entry of a record.
    pub fn apply_record(&mut self, record: &Record) {
        self.apply_record_with(record, |_, _| {});
    }

    /// Like [`State::apply_record`], but shows `before` each event with the state that it meets.
    pub fn apply_record_with(&mut self, record: &Record, mut before: impl FnMut(&Self, &Logged)) {
        for entries in record.entries.chunks(ROWS_FETCHED_AHEAD) {
            self.fetch_ahead(entries.iter().flat_map(|entry| &entry.events));
            entries.iter().for_each(|entry| self.apply_with(entry, &mut before));
        }
    }

    /// Applies all that became of one command.
    pub fn apply(&mut self, entry: &Entry) {
        self.apply_with(entry, |_, _| {});
    }

    /// Like [`State::apply`], but shows `before` each event with the state that it meets.
    pub fn apply_with(&mut self, entry: &Entry, mut before: impl FnMut(&Self, &Logged)) {
        for logged in &entry.events {
            before(self, logged);
            self.evolve(logged);
        }
        if self.scope >= Scope::Decisions {
            self.note_receipt(entry);
        }
    }

    /// Like [`State::evolve`] for each in turn, but quicker.
    pub fn evolve_all(&mut self, events: &[impl Borrow<Logged>]) {
        for events in events.chunks(ROWS_FETCHED_AHEAD) {
            self.fetch_ahead(events.iter().map(Borrow::borrow));
            events.iter().for_each(|logged| self.evolve(logged.borrow()));
        }
    }

    pub fn evolve(&mut self, logged: &Logged) {
        let at = Stamp::from(logged);
        (self.cluster.index, self.cluster.time) = (at.index, at.time);
        self.note_catalogue_change(logged);
        let about = logged.event.about();
        if let Some(node) = about.node.and_then(|node| self.nodes.edit(node, at.index)) {
            node.evolve(logged);
        }
        if self.scope == Scope::Nodes && about.job.is_some() {
            return;
        }
        match &logged.event {
            Event::FormatLevelRaised(event) => self.cluster.format_level = event.level,
            Event::EpochClaimed(event) => {
                self.cluster.epochs.insert(event.role, event.epoch);
                self.cluster.vacated.remove(&event.role);
            }
            Event::BrakeEngaged(event) => {
                self.cluster.brake = Some((Brake { silent: event.silent, nodes: event.nodes }, at))
            }
            Event::BrakeReleased(_) => self.cluster.brake = None,
            Event::LogRestored(_) => self.log_restored(at),
            Event::DiscoveryChanged(_) | Event::DiscoveryHeld(_) | Event::DiscoveryStopped(_) => {
                self.roster.insert((), self.roster().evolved(logged), at.index);
            }

            Event::PolicyApplied(_)
            | Event::PolicyDeleted(_)
            | Event::TokenCreated(_)
            | Event::TokenUpdated(_)
            | Event::TokenDeleted(_)
            | Event::NodeEnrolled(_)
            | Event::NodeCredentialRevoked(_) => self.evolve_access(&logged.event, at),
            Event::VariableWritten(event) => self.variable_written(event, at),
            Event::VariableDeleted(event) => self.variable_deleted(event, at),
            Event::NamespaceApplied(event) => self.namespace_applied(event, at),
            Event::NamespaceLimited(event) => self.namespace_limited(event, at),
            Event::NodePoolApplied(event) => self.pool_applied(event, at),
            Event::NodePoolDeleted(event) => _ = self.registers.pools.remove(event.pool.clone(), at.index),
            Event::JobLaunched(event) => self.note_launch(JobKey::new(&event.namespace, &event.job), event.due, at),
            Event::JobLaunchSkipped(event) => {
                self.note_launch(JobKey::new(&event.namespace, &event.job), Some(event.due), at)
            }
            Event::JobDispatched(_) => {}
            Event::NamespaceDeleted(event) => _ = self.registers.namespaces.remove(event.namespace.clone(), at.index),

            Event::NodeRegistered(event) if self.nodes.get(event.node).is_none() => {
                let mut node = Node::new(event.node, Arc::clone(&event.profile.0), at);
                // It may have joined after the backup, and have run work ever since.
                if self.cluster.restored.is_some() {
                    node.ask_for_recount(at);
                }
                self.nodes.insert(event.node, node, at.index);
            }
            Event::NodePurged(event) if !event.keeps_tombstone => {
                self.nodes.remove(event.node, at.index);
                if self.scope >= Scope::Work {
                    self.cluster.collected = at.index;
                }
            }
            // The node has applied these itself, above.
            Event::NodeRegistered(_)
            | Event::NodeDown(_)
            | Event::NodeDisconnected(_)
            | Event::NodeUp(_)
            | Event::NodeVerdictLifted(_)
            | Event::NodeLeft(_)
            | Event::NodeJoined(_)
            | Event::NodeRemoved(_)
            | Event::NodeReadmitted(_)
            | Event::NodePurged(_)
            | Event::NodeEligibilityChanged(_)
            | Event::NodeHealthChanged(_)
            | Event::NodeRecounted(_)
            | Event::NodeMetaSet(_)
            | Event::NodeMetaUnset(_)
            | Event::NodeMetaReset(_)
            | Event::NodeDrainStarted(_)
            | Event::NodeDrainCompleted(_)
            | Event::NodeDrainCanceled(_)
            | Event::NodeDrainAbandoned(_)
            | Event::NodePressureStarted(_)
            | Event::NodePressureEnded(_)
            | Event::NodeReclaimed(_)
            | Event::NodeTidied(_) => {}

            Event::JobRegistered(event) => self.job_registered(event, at),
            Event::JobStopped(event) => self.job_stopped(event, at),
            Event::JobVersionCollected(event) => self.forget_version(event.job_index, at),
            Event::JobCollected(event) => self.forget_job(&JobKey::new(&event.namespace, &event.job), at),
            Event::EvalCollected(event) => self.forget_eval(event.eval, at),
            Event::AllocCollected(event) => self.forget_alloc(event.alloc, at),

            Event::DeploymentStarted(_)
            | Event::DeploymentPaused(_)
            | Event::DeploymentResumed(_)
            | Event::DeploymentPromoted(_)
            | Event::DeploymentSucceeded(_)
            | Event::DeploymentFailed(_)
            | Event::DeploymentCancelled(_)
            | Event::DeploymentCollected(_) => self.evolve_deployment(logged, at),
            Event::JobStabilitySet(_) | Event::JobScaled(_) => self.evolve_ledger(logged, at),
            Event::JobReverted(_) => {}

            Event::EvalRequested(event) => {
                self.open_eval(event.eval, JobKey::new(&event.namespace, &event.job), event.trigger, at);
            }
            Event::EvalBlocked(event) => {
                self.open_eval(event.eval, JobKey::new(&event.namespace, &event.job), Trigger::Waiting, at);
                self.edit_eval(event.eval, at, |eval| {
                    (eval.status, eval.shortfalls) = (EvalStatus::Blocked, event.shortfalls.clone());
                });
            }
            Event::EvalCompleted(event) => {
                let blocked = event.blocked_eval.and_then(|id| self.evals.get(id));
                let shortfalls = blocked.map(|blocked| blocked.shortfalls.clone()).unwrap_or_default();
                self.edit_eval(event.eval, at, |eval| {
                    (eval.status, eval.blocked_eval) = (EvalStatus::Complete, event.blocked_eval);
                    eval.shortfalls = shortfalls;
                });
            }
            Event::EvalCanceled(event) => self.edit_eval(event.eval, at, |eval| eval.status = EvalStatus::Canceled),

            Event::ServiceRegistered(_)
            | Event::ServiceDeregistered(_)
            | Event::ServiceCheckChanged(_)
            | Event::ServiceDeleted(_) => self.evolve_catalogue(logged),
            Event::SchedulerConfigured(event) => self.cluster.preemption = Some((event.preemption, at.index)),
            Event::JobRebalanceStarted(event) => self.edit_rebalance(event.eval, at, |_| {}),
            Event::JobRebalanceEnded(event) => self.edit_rebalance(event.eval, at, |it| it.left = Some(event.left)),
            Event::AllocMoveStarted(event) => {
                self.edit_rebalance(event.eval, at, |it| (it.moves, it.advanced_at) = (it.moves + 1, at.time));
                self.edit_alloc(event.alloc, at, |alloc| alloc.evolve(logged, false));
            }

            Event::AllocPlaced(event) => self.alloc_placed(event, at),
            Event::AllocUpdated(_)
            | Event::AllocHealthy(_)
            | Event::AllocUnhealthy(_)
            | Event::AllocPromoted(_)
            | Event::AllocStopRequested(_)
            | Event::AllocEnded(_)
            | Event::AllocEvicted(_)
            | Event::AllocPreempted(_)
            | Event::TaskPreparing(_)
            | Event::TaskTemplated(_)
            | Event::AllocLost(_)
            | Event::AllocUnknown(_)
            | Event::AllocFound(_)
            | Event::AllocRescheduleDelayed(_)
            | Event::AllocRescheduleDenied(_)
            | Event::AllocRestartRequested(_)
            | Event::AllocSignalRequested(_)
            | Event::AllocExecRequested(_)
            | Event::TaskSignalled(_)
            | Event::TaskStarted(_)
            | Event::TaskStartFailed(_)
            | Event::TaskExited(_)
            | Event::TaskRestarting(_)
            | Event::TaskStopping(_)
            | Event::TaskEnded(_) => {
                let keep_changes = self.scope == Scope::Everything;
                if let Some(id) = about.alloc {
                    self.edit_alloc(id, at, |alloc| alloc.evolve(logged, keep_changes));
                }
            }
        }
    }

    fn log_restored(&mut self, at: Stamp) {
        self.keep_launches_given_up(at);
        (self.cluster.restored, self.cluster.vacated) = (Some(at), self.cluster.epochs.keys().copied().collect());
        for id in self.nodes.values().map(|node| node.id).collect::<Vec<_>>() {
            self.nodes.edit(id, at.index).into_iter().for_each(|node| node.ask_for_recount(at));
        }
    }

    fn job_registered(&mut self, event: &JobRegistered, at: Stamp) {
        let earlier = self.job(&event.spec.key()).filter(|_| event.version > 0);
        let submission = event.submission.as_ref().filter(|_| self.scope == Scope::Everything);
        self.add_version(JobVersion {
            job_index: at.index,
            create_index: earlier.map_or(at.index, |earlier| earlier.create_index),
            version: event.version,
            submitted_at: at.time,
            stopped: None,
            spec: Arc::clone(&event.spec.0),
            submission: submission.map(|it| Arc::clone(&it.0)).or_else(|| self.known_source(&event.spec, earlier?)),
        });
    }

    /// A job that is reverted, scaled or started again comes without its text, which an earlier version has.
    fn known_source(&self, spec: &Job, last: &JobVersion) -> Option<Arc<Submission>> {
        let versions = self.versions_of(&spec.key()).rev().take(SOURCES_TRIED);
        let mut known = versions.filter(|it| it.create_index == last.create_index && it.submission.is_some());
        known.find(|it| it.spec.with_counts_of(spec) == *spec)?.submission.clone()
    }

    fn job_stopped(&mut self, event: &JobStopped, at: Stamp) {
        let Some(earlier) = self.job(&JobKey::new(&event.namespace, &event.job)) else { return };
        self.add_version(JobVersion {
            job_index: at.index,
            version: event.version,
            submitted_at: at.time,
            stopped: Some(Stopped { purged: event.purge, skip_shutdown_delay: event.skip_shutdown_delay }),
            ..JobVersion::clone(earlier)
        });
        if event.purge {
            self.close_ledger(&JobKey::new(&event.namespace, &event.job), at);
        }
    }

    fn forget_job(&mut self, key: &JobKey, at: Stamp) {
        let Some(job) = self.indexes.jobs.get(key).cloned() else { return };
        self.close_ledger(key, at);
        job.deployments.into_iter().for_each(|(_, id)| self.forget_deployment(id, at));
        job.allocs.into_iter().for_each(|id| self.forget_alloc(id, at));
        job.evals.into_iter().for_each(|id| self.forget_eval(id, at));
        job.versions.into_iter().for_each(|job_index| self.forget_version(job_index, at));
        self.indexes.jobs.remove(key);
        self.registers.launches.remove(key.clone(), at.index);
    }

    fn forget_version(&mut self, job_index: Index, at: Stamp) {
        self.strike_from_ledger(job_index, at);
        self.versions.remove(job_index, at.index).inspect(|version| self.indexes.remove_version(version));
        self.cluster.collected = at.index;
    }

    fn forget_eval(&mut self, id: EvalId, at: Stamp) {
        self.evals.remove(id, at.index).inspect(|eval| self.indexes.remove_eval(eval));
        self.cluster.collected = at.index;
    }

    fn forget_alloc(&mut self, id: AllocId, at: Stamp) {
        self.allocs.remove(id, at.index).inspect(|alloc| self.indexes.remove_alloc(alloc));
        self.cluster.collected = at.index;
    }

    fn add_version(&mut self, version: JobVersion) {
        let job_index = version.job_index;
        self.indexes.add_version(&version);
        self.versions.insert(job_index, version, job_index);
    }

    fn open_eval(&mut self, id: EvalId, job: JobKey, trigger: Trigger, at: Stamp) {
        let (None, Some(version)) = (self.evals.get(id), self.job(&job)) else { return };
        let eval = Eval {
            id,
            job_index: version.job_index,
            job,
            trigger,
            status: EvalStatus::Pending,
            shortfalls: Vec::new(),
            blocked_eval: None,
            rebalance: None,
            created: at,
            modified: at,
        };
        self.indexes.refresh_eval(&eval);
        self.evals.insert(id, eval, at.index);
    }

    pub(crate) fn edit_eval(&mut self, id: EvalId, at: Stamp, change: impl FnOnce(&mut Eval)) {
        let Some(eval) = self.evals.edit(id, at.index) else { return };
        change(eval);
        eval.modified = at;
        self.indexes.refresh_eval(eval);
    }

    fn alloc_placed(&mut self, event: &AllocPlaced, at: Stamp) {
        let kin = [event.replaces, self.indexes.last_placed.replace(event.alloc)];
        let kin = kin.map(|id| self.allocs.get(id?).map(Arc::as_ref));
        let alloc = Alloc::placed(event, at, kin, self.earlier_disks(event));
        self.indexes.add_alloc(&alloc);
        tally(&mut self.deployments, &alloc, None, at);
        self.allocs.insert(alloc.id, alloc, at.index);
        if let Some(forerunner) = event.replaces {
            self.edit_alloc(forerunner, at, |forerunner| forerunner.note_successor(event.alloc, at));
        }
    }

    fn edit_alloc(&mut self, id: AllocId, at: Stamp, change: impl FnOnce(&mut Alloc)) {
        let Some(alloc) = self.allocs.edit(id, at.index) else { return };
        let (before, counted) = (Listing::of(alloc), Counted::of(alloc));
        change(alloc);
        alloc.modified = at;
        self.indexes.refresh_alloc(alloc, before);
        tally(&mut self.deployments, alloc, counted, at);
    }
}
