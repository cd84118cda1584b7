//! Tells a log that has been replaced what this node runs and has run. Nothing is stopped for being unknown to it.

use drayman_events::{
    AllocId, Command, Ending, Job, RefusalKind, Refused, Span, TaskStopCause, Timestamp,
    job::ALL_POOLS,
    recount::{AllocAccount, PastWork, TaskAccount},
    wire::SliceHead,
};
use drayman_state::slice::Slice;

use super::{AllocRecord, Assignment, Core, Notice, Now, Steady, record::TaskPhase};

const PAST_WORK_PER_REPORT: usize = 128;

impl Core {
    /// Once for each log, and again if it asks. The log must know the node, or it would refuse the reports.
    pub(super) fn recount_if_due(&mut self, now: Now) {
        let Some(Slice { head, node: Some(node), allocs, .. }) = &self.slice else { return };
        let incarnation = head.incarnation;
        let owed = node.recount_owed;
        let is_asked_anew = std::mem::replace(&mut self.recount_owed, owed) != owed && owed.is_some();
        if self.recounted.replace(incarnation) == Some(incarnation) && !is_asked_anew {
            return;
        }
        let is_foreign = |record: &AllocRecord| record.placed.is_some_and(|placed| placed.incarnation != incarnation);
        let mut past = self.context.finished.take_untold(incarnation);
        if owed.is_none() && past.is_empty() && !self.records.values().any(is_foreign) {
            return;
        }

        // A node that was purged meanwhile is asked again, and its first account may have been refused.
        let is_due =
            |(id, record): &(&AllocId, &AllocRecord)| is_foreign(record) || owed.is_some() && allocs.contains_key(id);
        let mut records: Vec<_> = self.records.iter().filter(is_due).collect();
        // What has ended goes first, since it frees its slot and its ports.
        records.sort_by_key(|(id, record)| (!record.has_ended(), !allocs.contains_key(id), record.assigned));
        for (id, record) in records.into_iter().filter(|(id, record)| allocs.contains_key(id) || !record.has_ended()) {
            self.context.outbox.put(Command::RecountAlloc(record.account(*id, now).into()));
        }
        // Of several attempts at one slot, the recorder takes the first that it is given.
        past.sort_by_key(|(_, finished, _)| (finished.ending != Ending::Succeeded, std::cmp::Reverse(finished.at)));
        for some in past.chunks(PAST_WORK_PER_REPORT) {
            let work = some.iter().map(|(alloc, finished, slot)| PastWork {
                alloc: *alloc,
                slot: slot.clone(),
                at: wall_time(finished.at, now),
                ending: finished.ending,
            });
            self.context.outbox.put(Command::RecountPastWork(work.collect::<Vec<_>>().into()));
        }
        self.recount_to_finish = owed;
        self.records.values_mut().for_each(|record| record.offers.repeat());
        self.note_listed();
    }

    /// That opens the node to new work, so whatever takes room on it must be listed first, or have ended.
    pub(super) fn finish_recount(&mut self) {
        let is_unseen = |id| self.records.get(id).is_some_and(|record| !record.has_ended());
        if let Some(owed) = self.recount_to_finish.take_if(|_| !self.unlisted.iter().any(is_unseen)) {
            self.context.outbox.put(Command::FinishRecount { owed_since: owed.time });
        }
    }

    /// Work that the log has been told of, and cannot list, would run on unseen.
    pub fn report_refused(&mut self, report: &Command, refused: &Refused, now: Now) {
        if let (Command::RecountAlloc(account), RefusalKind::Conflict) = (report, refused.kind)
            && let Some(mut step) = self.step(account.alloc, now).filter(|step| !step.record.is_stopping())
        {
            step.context.say(Notice::AllocForgotten(account.alloc));
            step.stop(&TaskStopCause::Forgotten, false);
        }
    }

    /// What the present log lists belongs to it from then on, once that log has been told how it stands.
    pub(super) fn note_listed(&mut self) {
        let Some(slice) = self.slice.as_ref().filter(|slice| self.recounted == Some(slice.head.incarnation)) else {
            return;
        };
        for alloc in slice.allocs.values() {
            let placed = Some(SliceHead { index: alloc.created.index, ..slice.head });
            if let Some(record) = self.records.get_mut(&alloc.id).filter(|record| record.placed != placed) {
                record.placed = placed;
                self.context.changed.insert(alloc.id);
            }
        }
    }
}

fn wall_time(then: Steady, now: Now) -> Timestamp {
    let ago = i64::try_from(Span::as_nanos(now.steady.since(then))).unwrap_or(i64::MAX);
    Timestamp::from_unix_nanos(now.wall.unix_nanos().saturating_sub(ago))
}

impl AllocRecord {
    fn account(&self, alloc: AllocId, now: Now) -> AllocAccount {
        let tasks = self.tasks.iter().filter_map(|(name, task)| match task.phase {
            TaskPhase::Running { asked } => Some((name.clone(), TaskAccount::RunningSince(wall_time(asked, now)))),
            TaskPhase::Ended(ending) => Some((name.clone(), TaskAccount::Ended(ending))),
            TaskPhase::Waiting { .. } | TaskPhase::Starting { .. } => None,
        });
        let Assignment { job, job_name, job_meta, region, kind, priority, group, slot, ports, .. } =
            Assignment::clone(&self.assignment);
        let job = Job {
            namespace: job.namespace,
            id: job.id,
            name: job_name,
            region,
            kind,
            priority,
            datacenters: Vec::new(),
            node_pool: ALL_POOLS.to_owned(),
            constraints: Vec::new(),
            meta: job_meta,
            groups: vec![group],
            affinities: Vec::new(),
            spreads: Vec::new(),
            periodic: None,
            parameterized: None,
            parent: self.assignment.parent.clone(),
            dispatch: self.assignment.dispatch.clone(),
            notes: None,
        };
        let (is_stopping, ending) = (self.is_stopping(), self.ending());
        AllocAccount { alloc, job, slot, ports, tasks: tasks.collect(), is_stopping, ending }
    }
}
