//! `drayman job restart`.

use std::{num::NonZeroUsize, process::ExitCode, str::FromStr, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drayman_events::Span;
use serde_json::{Value, json};

use crate::client::{
    alloc::intervene::{self, Sequel},
    api::{Api, Connection, Outage, Route},
    changes::Changes,
    model::{Alloc, ClientStatus, Desired, Job, TaskPhase},
    output::{Style, note},
    resolve,
    text::counted,
};

#[derive(Debug, clap::Args)]
pub struct Restart {
    /// The job's whole ID
    job: String,
    /// Only allocations of this group; may repeat
    #[arg(long)]
    group: Vec<String>,
    /// Only this task; may repeat [default: all that run]
    #[arg(long, conflicts_with_all = ["all_tasks", "reschedule"])]
    task: Vec<String>,
    /// Also run the tasks that have finished again, in the order of their hooks
    #[arg(long)]
    all_tasks: bool,
    /// Stop the allocations, so that new ones replace them
    #[arg(long)]
    reschedule: bool,
    /// How many allocations at a time: a number, or a share such as 25%
    #[arg(long, value_name = "N", default_value = "1")]
    batch_size: BatchSize,
    /// The pause between batches
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    batch_wait: Span,
    /// What to do after a batch in which something failed
    #[arg(long, value_enum, default_value = "fail")]
    on_error: OnError,
    /// Signal the tasks without waiting for their shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    /// Accept a prefix of the job's ID
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum OnError {
    Fail,
    Continue,
}

#[derive(Debug, Clone, Copy)]
enum BatchSize {
    Count(NonZeroUsize),
    Percent(NonZeroUsize),
}

impl FromStr for BatchSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size =
            text.strip_suffix('%').map_or_else(|| text.parse().map(Self::Count), |it| it.parse().map(Self::Percent));
        size.map_err(|_| "write a whole number above 0, with or without `%`")
    }
}

impl BatchSize {
    fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count.get(),
            Self::Percent(percent) => total.saturating_mul(percent.get()).div_ceil(100).max(1),
        }
    }
}

impl Restart {
    pub fn run(self) -> Result<ExitCode> {
        let ((api, Job { id, .. }), style) = (resolve::job(&self.connection.clone().open()?, &self.job)?, self.style);
        ensure!(
            id == self.job || self.yes,
            "there is no job {:?}; to restart {id:?}, give its whole ID or --yes",
            self.job
        );
        self.check_names(&api.get(Route::to(&["job", &id]))?)?;
        let mut allocs: Vec<Alloc> = api.get(Route::to(&["job", &id, "allocations"]))?;
        allocs.retain(|alloc| {
            alloc.is_live()
                && alloc.desired_status == Desired::Run
                && (self.group.is_empty() || self.group.contains(&alloc.task_group))
                && (self.task.is_empty() || self.task.iter().any(|task| alloc.task_states.contains_key(task)))
        });
        allocs.sort_by_key(|alloc| alloc.create_index);

        let (mut done, mut failures) = (Vec::new(), 0);
        for (number, batch) in allocs.chunks(self.batch_size.of(allocs.len())).enumerate() {
            if failures > 0 && self.on_error == OnError::Fail {
                break;
            }
            thread::sleep(if number == 0 { Span::ZERO } else { self.batch_wait }.into());
            let outcomes: Vec<_> = thread::scope(|scope| {
                let workers: Vec<_> = batch.iter().map(|alloc| scope.spawn(|| self.renew(&api, alloc))).collect();
                workers
                    .into_iter()
                    .map(|worker| worker.join().unwrap_or_else(|_| Err(anyhow!("its thread failed"))))
                    .collect()
            });
            for (alloc, outcome) in batch.iter().zip(outcomes) {
                done.push(outcome.unwrap_or_else(|error| {
                    failures += 1;
                    note(format_args!("error: allocation {}: {error:#}", style.id(&alloc.id)));
                    json!({"alloc": alloc.id, "error": format!("{error:#}")})
                }));
            }
        }
        style.progress(format_args!("Restarted {} of {}", done.len() - failures, counted(allocs.len(), "allocation")));
        style.result(&json!({"job": id, "allocations": done}))?;
        Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn check_names(&self, job: &Job) -> Result<()> {
        if let Some(name) = self.group.iter().find(|name| job.group(name).is_none()) {
            bail!("job {:?} has no group {name:?}", job.id);
        }
        let groups = job.task_groups.iter().filter(|group| self.group.is_empty() || self.group.contains(&group.name));
        let tasks: Vec<_> = groups.flat_map(|group| &group.tasks).map(|task| &task.name).collect();
        match self.task.iter().find(|name| !tasks.contains(name)) {
            Some(name) => bail!("there is no task {name:?} to restart, only {tasks:?}"),
            None => Ok(()),
        }
    }

    /// Returns once the allocation, or its replacement, runs again.
    fn renew(&self, api: &Api, alloc: &Alloc) -> Result<Value> {
        let (style, skip_delay) = (self.style, self.no_shutdown_delay);
        let id = style.id(&alloc.id);
        if self.reschedule {
            let new = match intervene::await_sequel(api, alloc, &intervene::stop(api, &alloc.id, skip_delay)?)? {
                Sequel::Replaced(new) => new.id,
                Sequel::Waiting => bail!("it is stopped, and its replacement fits nowhere for now"),
                Sequel::Vacant => bail!("it is stopped, and nothing replaces it"),
            };
            style.progress(format_args!("Allocation {id} was replaced by {}", style.id(&new)));
            return Ok(json!({"alloc": alloc.id, "replacement": new}));
        }
        let named =
            self.task.iter().filter(|task| alloc.task_states.contains_key(*task)).map(|task| Some(task.as_str()));
        let mut tasks = Vec::new();
        for task in named.chain(self.task.is_empty().then_some(None)) {
            tasks.extend(intervene::restart(api, &alloc.id, task, self.all_tasks, skip_delay)?);
        }
        await_running(api, &alloc.id, &tasks).context("it did not come back")?;
        style.progress(format_args!("Allocation {id} has restarted {tasks:?}"));
        Ok(json!({"alloc": alloc.id, "tasks": tasks}))
    }
}

/// The gateway waits only so long for a start.
fn await_running(api: &Api, id: &str, tasks: &[String]) -> Result<()> {
    let route = Route::to(&["allocation", id]);
    let changes = Changes::of(api, [route.clone()]);
    loop {
        let alloc: Alloc = Outage::ride_out(|| api.get(route.clone()))?;
        ensure!(alloc.is_live() || alloc.client_status == ClientStatus::Complete, "it is {}", alloc.status());
        if let Some((name, _)) = alloc.task_states.iter().find(|(_, task)| task.failed) {
            bail!("task {name:?} has failed");
        }
        if tasks.iter().filter_map(|name| alloc.task_states.get(name)).all(|task| task.state != TaskPhase::Pending) {
            return Ok(());
        }
        changes.wait(None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_rounded_up() {
        assert_eq!(["3", "25%", "1%", "200%"].map(|text| text.parse::<BatchSize>().unwrap().of(10)), [3, 3, 1, 20]);
        assert!(["0", "0%", "-1", "half"].iter().all(|text| text.parse::<BatchSize>().is_err()));
    }
}
