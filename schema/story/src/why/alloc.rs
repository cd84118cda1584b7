//! An allocation's story: how it came to be, what became of it, and what follows.

use std::sync::Arc;

use drayman_events::{AllocId, Ending, Event, Index, JobKey, Logged};
use drayman_state::{Alloc, FollowUp, Phase};

use super::{
    Mention,
    inquiry::{Found, Inquiry, job_of},
    recall::before,
};
use crate::{
    Subject,
    sentence::job_called,
    words::{counted, lasting},
};

/// How many forerunners are told of before the rest are only counted.
pub(super) const DEPTH: usize = 3;

impl From<&Alloc> for Mention {
    fn from(alloc: &Alloc) -> Self {
        let JobKey { namespace, id } = alloc.job.clone();
        Self { node: Some(alloc.node), namespace: Some(namespace), job: Some(id), alloc: Some(alloc.id) }
    }
}

impl Inquiry<'_> {
    pub fn explain_alloc(&mut self, id: AllocId) -> Found<Option<String>> {
        if self.state.allocs().get(id).is_none()
            && let Some(collected) = self.collection_of(id)?
        {
            self.cite(&collected);
            self.note(format!("It was collected at index {}, so only the history knows it.", collected.index));
            // That state alone is sure to know what replaced it.
            self.earlier_state(job_of(&collected).as_ref(), before(collected.index))?;
        }
        let Some(alloc) = self.recall(id)? else {
            let last = self.last(&Subject::Alloc(id), &[], self.at)?;
            let job = last.as_ref().and_then(job_of);
            let Some((job, fate)) = job.zip(self.fate_on_record(id)?) else { return Ok(None) };
            let successor = self.state.present_allocs_of(&job).find(|alloc| alloc.replaces == Some(id));
            let sequel =
                successor.map(|it| format!(" Its replacement is {} on {}.", it.id.short(), self.node(it.node)));
            let (job, sequel) = (job_called(&job), sequel.unwrap_or_default());
            return Ok(Some(format!("Allocation {} of {job} {fate}.{sequel}", id.short())));
        };
        let story = self.story(&alloc, DEPTH)?;
        if !alloc.fills_slot() && alloc.replaced_by.is_none() && alloc.is_wanted() {
            self.explain_waiting(&alloc.job, Some(&alloc.group))?;
        }
        Ok(Some(format!("Allocation {} of {} {story}", id.short(), job_called(&alloc.job))))
    }

    /// Whole sentences, of which the first follows the allocation's name.
    pub fn story(&mut self, alloc: &Arc<Alloc>, depth: usize) -> Found<String> {
        let mut story = format!("{}.", self.fate(alloc)?);
        let origin = self.origin(alloc)?;
        self.tell_of_victims(alloc)?;
        if alloc.fills_slot() {
            story += &format!(" It {origin}.");
        } else {
            story += &self.sequel(alloc)?.map(|sequel| format!(" {sequel}.")).unwrap_or_default();
            if depth > 0 && (alloc.replaces.is_some() || depth == DEPTH) {
                self.find(&**alloc, format!("Allocation {} {origin}.", alloc.id.short()));
            }
        }
        self.trace_forerunners(alloc, depth)?;
        Ok(story)
    }

    fn trace_forerunners(&mut self, alloc: &Arc<Alloc>, depth: usize) -> Found<()> {
        let (mut oldest, mut told) = (Arc::clone(alloc), 1);
        while let Some(id) = oldest.replaces {
            let Some(forerunner) = self.recall(id)? else { return Ok(()) };
            if told >= depth && forerunner.replaces.is_some() {
                self.count_forerunners(&forerunner);
                return Ok(());
            }
            let origin = self.origin(&forerunner)?;
            if forerunner.replaces.is_some() {
                self.find(&*forerunner, format!("Allocation {} had {origin}.", id.short()));
            }
            (oldest, told) = (forerunner, told + 1);
        }
        Ok(())
    }

    /// From what the state already holds, since a crash loop may be long.
    fn count_forerunners(&mut self, alloc: &Arc<Alloc>) {
        let states = || [&self.state].into_iter().chain(&self.earlier_states);
        let earlier = |later: &&Arc<Alloc>| states().find_map(|state| state.allocs().get(later.replaces?));
        let line: Vec<_> = std::iter::successors(Some(alloc), earlier).collect();
        let oldest = line.last().copied().unwrap_or(alloc);
        let failed = line[1..].iter().filter(|alloc| alloc.ending() == Some(Ending::Failed) && alloc.stop.is_none());
        let (count, failed) = (line.len() - 1, failed.count() + oldest.reschedules.len());
        let (hedge, count) = match oldest.replaces {
            None => ("", count),
            Some(_) => ("at least ", count + (oldest.reschedules.len() + oldest.evicted_forerunners as usize).max(1)),
        };
        let failures = if failed == 0 { String::new() } else { format!(", of which {hedge}{failed} failed") };
        let (id, count) = (alloc.id.short(), counted(count, "more allocation"));
        self.note(format!("Before {id} came {hedge}{count}{failures}. `drayman why {id}` goes further back."));
    }

    /// Follows "It".
    fn origin(&mut self, alloc: &Alloc) -> Found<String> {
        let placed = self.cite_index(alloc.created.index)?;
        let job_index = match placed.as_ref().map(|logged| &logged.event) {
            Some(Event::AllocPlaced(placed)) => placed.job_index,
            _ => alloc.job_index,
        };
        if alloc.was_recounted() {
            self.cite_restore()?;
        }
        let Some(old) = alloc.replaces else {
            if alloc.was_recounted() {
                return Ok("was reported by its node, as the log had lost its placement".to_owned());
            }
            let wait = self.wait(alloc, placed.as_ref(), job_index)?;
            return Ok(format!("was placed {}{wait}", self.occasion(job_index)?));
        };
        let forerunner = self.recall(old)?;
        let fate = match &forerunner {
            Some(forerunner) => Some(self.fate(forerunner)?),
            None => self.fate_on_record(old)?,
        };
        if let Some(vacated) = forerunner.and_then(|forerunner| forerunner.vacated) {
            let wait = self.wait(alloc, placed.as_ref(), vacated.index)?;
            if !wait.is_empty() {
                self.find(
                    alloc,
                    format!("Allocation {} was placed{}.", alloc.id.short(), wait.trim_start_matches(',')),
                );
            }
        }
        let old = old.short();
        Ok(match fate {
            Some(fate) => format!("replaced {old}, which {fate}"),
            None if self.ran_out => format!("replaced {old}, whose history has expired"),
            None => format!("replaced {old}, of which `drayman why {old}` tells more"),
        })
    }

    fn occasion(&mut self, job_index: Index) -> Found<String> {
        Ok(match self.cite_index(job_index)? {
            Some(Logged { event: Event::JobRegistered(job), actor, .. }) => match job.version {
                0 => format!("for the job that {} submitted", self.who(&actor)),
                version => format!("for version {version} of the job, a change by {}", self.who(&actor)),
            },
            _ => match self.state.versions().get(job_index) {
                Some(job) => format!("for version {} of the job", job.version),
                None => "for an earlier version of the job".to_owned(),
            },
        })
    }

    /// Such as `, after waiting 3m for room, when web-4 joined`, or nothing. It was due from the event `due`.
    fn wait(&mut self, alloc: &Alloc, placed: Option<&Logged>, due: Index) -> Found<String> {
        let Some(placed) = placed else { return Ok(String::new()) };
        let mut wait = String::new();
        let blocked = self.first(&Subject::Job(alloc.job.clone()), &["EvalBlocked"], due)?;
        if let Some(blocked @ Logged { event: Event::EvalBlocked(eval), .. }) = &blocked
            && blocked.index < placed.index
            && eval.shortfalls.iter().any(|shortfall| shortfall.group == alloc.group)
        {
            self.cite(blocked);
            wait = format!(", after waiting {} for a node", lasting(placed.time.since(blocked.time)));
        }
        // The scheduler may have looked for any of several reasons. Only one about this very node explains anything.
        let opening =
            self.cause(placed)?.filter(|cause| cause.index > due && cause.event.about().node == Some(alloc.node));
        let Some(opening) = opening else { return Ok(wait) };
        let node = self.node(alloc.node);
        let when = match &opening.event {
            Event::NodeRegistered(_) | Event::NodeJoined(_) => format!("{node} registered"),
            Event::AllocEnded(it) if !wait.is_empty() => {
                format!("{} of {} made room", it.alloc.short(), job_called(&JobKey::new(&it.namespace, &it.job)))
            }
            event if event.about().alloc.is_none() => format!("{node} changed"),
            _ => return Ok(wait),
        };
        self.cite(&opening);
        Ok(format!("{wait}, when {when}"))
    }

    /// What follows one that no longer fills its slot.
    fn sequel(&mut self, alloc: &Alloc) -> Found<Option<String>> {
        if let Some(id) = alloc.replaced_by {
            let successor = self.last(&Subject::Alloc(id), &["AllocPlaced"], self.at)?.inspect(|it| self.cite(it));
            let node = successor.and_then(|placed| placed.event.about().node);
            let node = node.or_else(|| Some(self.state.allocs().get(id)?.node));
            let node = node.map(|node| format!(" on {}", self.node(node))).unwrap_or_default();
            return Ok(Some(format!("Its replacement is {}{node}", id.short())));
        }
        let is_current = self.state.job(&alloc.job).is_some_and(|job| job.job_index == alloc.job_index);
        let is_stand_in = self.state.job(&alloc.job).is_some_and(|job| job.is_stand_in() && job.stopped.is_none());
        Ok(match (alloc.follow_up, alloc.phase) {
            (None, Phase::Ended { ending: Ending::Succeeded, .. }) => None,
            _ if is_stand_in => Some("Nothing replaces it while its job is a stand-in".to_owned()),
            (Some(FollowUp::Never), _) => Some("It will not be replaced: no reschedule attempt is left".to_owned()),
            (Some(FollowUp::At(due)), Phase::Ended { recorded, .. }) if is_current => {
                Some(format!("Its replacement is due {} after it ended", lasting(due.since(recorded.time))))
            }
            _ => (is_current && alloc.is_wanted()).then(|| "Nothing has replaced it yet".to_owned()),
        })
    }
}
