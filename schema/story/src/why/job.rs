//! A job's story: who asked for it, how its allocations stand, and the few of them that most need explaining.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use drayman_events::{Ending, JobKey};
use drayman_state::{Alloc, AllocStatus, JobStatus, JobVersion, State};

use super::{
    alloc::DEPTH,
    inquiry::{Found, Inquiry},
    recall::before,
};
use crate::{
    Subject,
    sentence::job_called,
    words::{counted, listed},
};

const MOST_STORIES: usize = 3;
const SHOWN_NODES: usize = 5;

/// How much an allocation calls for an explanation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Concern {
    Unwanted,
    Plain,
    Replacement,
    Restarted,
    Missing,
}

fn concern(alloc: &Alloc) -> Concern {
    match alloc.status() {
        _ if !alloc.is_wanted() || alloc.replaced_by.is_some() => Concern::Unwanted,
        AllocStatus::Ended(Ending::Succeeded) if alloc.replaces.is_none() => Concern::Plain,
        AllocStatus::Ended(Ending::Succeeded) => Concern::Replacement,
        _ if !alloc.fills_slot() => Concern::Missing,
        _ if alloc.tasks.values().any(|task| task.restarts > 0) => Concern::Restarted,
        _ if alloc.replaces.is_some() => Concern::Replacement,
        _ => Concern::Plain,
    }
}

fn standing(alloc: &Alloc) -> &'static str {
    match alloc.status() {
        AllocStatus::Lost => "lost",
        AllocStatus::Unknown => "unknown",
        AllocStatus::Ended(Ending::Succeeded) => "finished",
        _ if alloc.eviction.is_some() => "evicted",
        AllocStatus::Ended(Ending::Failed) => "failed",
        AllocStatus::Ended(Ending::Stopped) => "stopped",
        _ if alloc.stop.is_some() => "stopping",
        _ if alloc.tasks.values().any(|task| task.restarts > 0 && !task.running && task.ending.is_none()) => {
            "restarting"
        }
        AllocStatus::Pending => "starting",
        AllocStatus::Running => "running",
    }
}

impl Inquiry<'_> {
    pub fn explain_job(&mut self, key: &JobKey) -> Found<Option<String>> {
        let (subject, name) = (Subject::Job(key.clone()), job_called(key));
        let mut state = Arc::clone(&self.state);
        if state.job(key).is_none()
            && let Some(collected) = self.last(&subject, &["JobCollected"], self.at)?
        {
            self.cite(&collected);
            self.note(format!("It was collected at index {}, so only the history knows it.", collected.index));
            state = self.earlier_state(Some(key), before(collected.index))?.unwrap_or(state);
        }
        let Some(job) = state.job(key) else {
            let kept = self.recent(&subject, &[], self.at, MOST_STORIES)?;
            kept.iter().for_each(|logged| self.cite(logged));
            self.ran_out = true;
            return Ok((!kept.is_empty()).then(|| format!("Job {name} is gone, and only its audit events are left.")));
        };

        let mut allocs = self.allocs_to_tell(&state, job)?;
        allocs.sort_by_key(|alloc| Reverse((concern(alloc), alloc.modified.index)));
        let mut headline = format!("Job {name} {}{}.", self.job_standing(&state, job)?, self.tally(&allocs));
        headline.extend(self.explain_deployment(&state, job)?.map(|standing| format!(" {standing}")));
        let waiting = self.explain_waiting(key, None)?;
        headline.extend(waiting.iter().map(|waiting| format!(" {waiting}")));

        let notable = allocs.iter().take_while(|alloc| concern(alloc) > Concern::Plain).count();
        for (rank, alloc) in allocs.iter().take(notable.clamp(1, MOST_STORIES)).enumerate() {
            let story = self.story(alloc, if rank == 0 { DEPTH } else { 1 })?;
            let story = format!("Allocation {}, {}[{}], {story}", alloc.id.short(), alloc.group, alloc.slot);
            if rank == 0 && waiting.is_none() && (notable > 0 || allocs.len() == 1) {
                headline += &format!(" {story}");
            } else {
                self.find(&**alloc, story);
            }
        }
        if notable > MOST_STORIES {
            let others: Vec<_> = allocs[MOST_STORIES..notable].iter().map(|alloc| alloc.id.short()).collect();
            self.note(format!("`drayman why` has more to tell of {}.", listed(&others, SHOWN_NODES)));
        }
        Ok(Some(headline))
    }

    /// Those that no other has superseded. If gc has taken them all, the last that was placed.
    fn allocs_to_tell(&mut self, state: &State, job: &JobVersion) -> Found<Vec<Arc<Alloc>>> {
        let key = job.spec.key();
        let since_purge = |alloc: &&Arc<Alloc>| !alloc.has_ended() || alloc.created.index > job.create_index;
        let present: Vec<_> = state.present_allocs_of(&key).filter(since_purge).cloned().collect();
        if !present.is_empty() {
            return Ok(present);
        }
        let placed = self.last(&Subject::Job(key), &["AllocPlaced"], self.at)?;
        let last =
            placed.filter(|placed| placed.index > job.create_index).and_then(|placed| placed.event.about().alloc);
        Ok(last.map(|id| self.recall(id)).transpose()?.flatten().into_iter().collect())
    }

    fn job_standing(&mut self, state: &State, job: &JobVersion) -> Found<String> {
        let made = self.cite_index(job.job_index)?;
        if let Some(made) = made.as_ref().filter(|_| job.spec.parent.is_some()) {
            self.cause(made)?.iter().for_each(|launch| self.cite(launch));
        }
        if let Some(stopped) = job.stopped {
            let by = made.map(|logged| format!(" by {}", self.who(&logged.actor))).unwrap_or_default();
            return Ok(format!("was stopped{}{by}", if stopped.purged { " and purged" } else { "" }));
        }
        if job.is_stand_in() {
            self.cite_restore()?;
            let sentence = "The log had lost this job, and knows only the work that nodes reported. Nothing is placed \
                            or replaced until `drayman job run` submits it again.";
            self.find(&Subject::Job(job.spec.key()), sentence.to_owned());
            return Ok("is a stand-in".to_owned());
        }
        if job.spec.is_parent() {
            let kinds = ["JobLaunched", "JobLaunchSkipped", "JobDispatched"];
            let latest = self.recent(&Subject::Job(job.spec.key()), &kinds, self.at, MOST_STORIES)?;
            latest.iter().for_each(|logged| self.cite(logged));
            return Ok(match (job.spec.dispatch_terms(), job.spec.launch_terms()) {
                (Some(_), _) => "runs nothing itself, and waits to be dispatched",
                (None, Some(_)) => "runs nothing itself, and launches children on a schedule",
                (None, None) => "launches nothing, because its schedule is disabled",
            }
            .to_owned());
        }
        let status = match state.job_status(job) {
            JobStatus::Pending => "is pending",
            JobStatus::Running => "is running",
            JobStatus::Dead => "has ended",
        };
        Ok(status.to_owned())
    }

    /// Such as `, with 2 allocations running on web-1 and web-2; 1 failed on web-3`. One alone speaks for itself.
    fn tally(&self, allocs: &[Arc<Alloc>]) -> String {
        let mut by_standing = BTreeMap::<_, Vec<_>>::new();
        allocs.iter().for_each(|alloc| by_standing.entry(standing(alloc)).or_default().push(alloc.node));
        let parts = by_standing.into_iter().enumerate().map(|(place, (standing, mut nodes))| {
            let count = if place == 0 { counted(nodes.len(), "allocation") } else { nodes.len().to_string() };
            nodes.sort();
            nodes.dedup();
            if nodes.len() > SHOWN_NODES {
                return format!("{count} {standing} on {} nodes", nodes.len());
            }
            let mut names: Vec<_> = nodes.into_iter().map(|node| self.node(node)).collect();
            names.sort();
            format!("{count} {standing} on {}", listed(&names, SHOWN_NODES))
        });
        if allocs.len() < 2 { String::new() } else { format!(", with {}", parts.collect::<Vec<_>>().join("; ")) }
    }
}
