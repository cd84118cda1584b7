//! `drayman alloc logs`.

use std::{io, sync::mpsc, thread};

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use drayman_events::wire::LogStream;
use serde_json::json;

use super::LogSource;
use crate::client::{
    api::{Api, Connection, Outage, Route},
    model::{self, Alloc},
    output, resolve,
};

const DEFAULT_TAIL_LINES: usize = 10;

#[derive(Debug, clap::Args)]
pub struct Logs {
    /// A prefix of the allocation's ID, or with --job a job's
    alloc: String,
    /// The task, if the allocation has several
    #[arg(value_name = "TASK")]
    named_task: Option<String>,
    /// The task, as a flag
    #[arg(long, conflicts_with = "named_task")]
    task: Option<String>,
    /// Read the newest allocation of the job that ALLOC names, preferring one that runs
    #[arg(long)]
    job: bool,
    /// Keep printing until the task ends; shows both streams unless one is chosen
    #[arg(short, long)]
    follow: bool,
    /// Print the task's standard output [default]
    #[arg(long)]
    stdout: bool,
    /// Print the task's standard error
    #[arg(long)]
    stderr: bool,
    /// Start with the last 10 lines
    #[arg(long)]
    tail: bool,
    /// Start with this many of the last lines
    #[arg(short = 'n', value_name = "LINES")]
    lines: Option<usize>,
    /// Print one object a line, with the bytes in base64
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy)]
struct Printing {
    tail: Option<usize>,
    follow: bool,
    json: bool,
    /// The task's standard error goes to ours, apart from its output.
    both_streams: bool,
}

impl Logs {
    pub fn run(self) -> Result<()> {
        let api = self.connection.open()?;
        let task = self.task.or(self.named_task);
        let id = if self.job {
            newest_of_job(&api, &self.alloc, task.as_deref())?
        } else {
            resolve::alloc(&api, &self.alloc)?.id
        };
        let alloc: Alloc = api.get(Route::to(&["allocation", &id]))?;
        let task = choose_task(&alloc, task)?;
        if self.follow && !has_begun(&alloc, &task) {
            await_start(&api, &id, &task)?;
        }
        let streams: &[_] = match (self.stdout, self.stderr, self.follow) {
            (true, true, _) | (false, false, true) => &[LogStream::Stdout, LogStream::Stderr],
            (false, true, _) => &[LogStream::Stderr],
            (_, false, _) => &[LogStream::Stdout],
        };
        let tail = self.lines.or(self.tail.then_some(DEFAULT_TAIL_LINES));
        let printing = Printing { tail, follow: self.follow, json: self.json, both_streams: streams.len() > 1 };

        // The first failure ends the command, without waiting for the other stream.
        let (done, results) = mpsc::channel();
        for &stream in streams {
            let (api, alloc, task, done) = (api.clone(), id.clone(), task.clone(), done.clone());
            thread::spawn(move || {
                done.send(printing.print(LogSource { api: &api, alloc: &alloc, task: &task, stream }))
            });
        }
        drop(done);
        results.into_iter().collect()
    }
}

impl Printing {
    fn print(self, source: LogSource<'_>) -> Result<()> {
        let sink = |data: &[u8]| match source.stream {
            _ if data.is_empty() => Ok(()),
            _ if self.json => {
                output::line(json!({"stream": source.stream.name(), "data": BASE64_STANDARD.encode(data)}))
            }
            LogStream::Stderr if self.both_streams => output::write(io::stderr().lock(), data),
            LogStream::Stdout | LogStream::Stderr => output::bytes(data),
        };
        let Some(count) = self.tail else { return source.copy(None, self.follow, sink) };
        let (lines, end) = source.tail(count)?;
        sink(&lines)?;
        if self.follow { source.copy(end, true, sink) } else { Ok(()) }
    }
}

pub fn newest_of_job(api: &Api, typed: &str, task: Option<&str>) -> Result<String> {
    let (api, job) = resolve::job(api, typed).map(|(api, job)| (api, job.id))?;
    let allocs: Vec<Alloc> = api.get(Route::to(&["job", &job, "allocations"]))?;
    let has_task = |alloc: &Alloc| task.is_some_and(|task| alloc.task_states.contains_key(task));
    let newest = allocs.into_iter().max_by_key(|alloc| (has_task(alloc), alloc.is_live(), alloc.create_index));
    Ok(newest.with_context(|| format!("job {job:?} has no allocations; `drayman job status` says why"))?.id)
}

pub fn choose_task(alloc: &Alloc, typed: Option<String>) -> Result<String> {
    let group = alloc.job.iter().filter_map(|job| job.group(&alloc.task_group));
    let tasks: Vec<_> = group.flat_map(|group| &group.tasks).map(|task| &task.name).collect();
    match (typed, &tasks[..]) {
        (Some(typed), _) if tasks.contains(&&typed) => Ok(typed),
        (Some(typed), _) => bail!("allocation {:.8} has no task {typed:?}, only {tasks:?}", alloc.id),
        (None, [only]) => Ok((*only).clone()),
        (None, _) => bail!("allocation {:.8} has several tasks, so name one of {tasks:?}", alloc.id),
    }
}

/// Until then its node may not have heard of it.
fn has_begun(alloc: &Alloc, task: &str) -> bool {
    !alloc.is_live() || alloc.task_states.get(task).is_some_and(|task| !task.events.is_empty())
}

fn await_start(api: &Api, id: &str, task: &str) -> Result<()> {
    let mut index = 0;
    loop {
        let alloc: Alloc = Outage::ride_out(|| {
            let answer = api.open(Route::to(&["allocation", id]).after(index))?;
            index = answer.index;
            model::read(api.read(answer)?)
        })?;
        if has_begun(&alloc, task) {
            return Ok(());
        }
    }
}
