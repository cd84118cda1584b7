//! `drayman alloc restart`, `signal` and `stop`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use ureq::http::Method;

use crate::client::{
    api::{Api, Connection, Outage, Route},
    changes::Changes,
    model::{Alloc, ClientStatus, Eval, EvalStatus, Receipt},
    output::{Style, note},
    resolve,
};

#[derive(Debug, clap::Args)]
struct Target {
    /// A prefix of the allocation's ID
    alloc: String,
    /// Only this task [default: all that run]
    #[arg(value_name = "TASK")]
    named_task: Option<String>,
    /// The task, as a flag
    #[arg(long, conflicts_with = "named_task")]
    task: Option<String>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Args)]
pub struct Restart {
    /// Also run the tasks that have finished again, in the order of their hooks
    #[arg(long, conflicts_with_all = ["task", "named_task"])]
    all_tasks: bool,
    /// Signal the tasks without waiting for their shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, clap::Args)]
pub struct Signal {
    /// The signal's name
    #[arg(short, default_value = "SIGKILL")]
    signal: drayman_events::Signal,
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, clap::Args)]
pub struct Stop {
    /// A prefix of the allocation's ID
    alloc: String,
    /// Return as soon as the stop is recorded
    #[arg(long)]
    detach: bool,
    /// Signal the tasks without waiting for their shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

/// What has become of a stopped allocation's slot.
pub enum Sequel {
    Replaced(Box<Alloc>),
    /// Its replacement fits nowhere for now.
    Waiting,
    Vacant,
}

fn tasks_of(mut answer: Value) -> Result<Vec<String>> {
    serde_json::from_value(answer["Tasks"].take()).context("cannot understand the gateway's answer")
}

/// Gives the tasks that were restarted.
pub fn restart(api: &Api, alloc: &str, task: Option<&str>, all_tasks: bool, skip_delay: bool) -> Result<Vec<String>> {
    let route = Route::to(&["client", "allocation", alloc, "restart"]).with("no_shutdown_delay", skip_delay);
    tasks_of(api.write_and_wait(route, &json!({"TaskName": task, "AllTasks": all_tasks}))?)
}

/// Gives the evaluation's ID.
pub fn stop(api: &Api, alloc: &str, skip_delay: bool) -> Result<String> {
    let route = Route::to(&["allocation", alloc, "stop"]).with("no_shutdown_delay", skip_delay);
    Ok(api.write::<Receipt>(Method::PUT, route, None)?.eval_id)
}

/// Waits until the replacement has started, or it is clear that there is none for now.
pub fn await_sequel(api: &Api, old: &Alloc, eval: &str) -> Result<Sequel> {
    let api = api.clone().in_namespace(&old.namespace);
    let changes = Changes::of(&api, ["evaluations", "allocations"].map(|list| Route::to(&["job", &old.job_id, list])));
    let alloc = |id: &str| Outage::ride_out(|| api.get::<Alloc>(Route::to(&["allocation", id])));
    loop {
        // First, so that the allocation shows all that the evaluation has led to.
        let eval: Eval = Outage::ride_out(|| api.get(Route::to(&["evaluation", eval])))?;
        let now = alloc(&old.id)?;
        if !now.next_allocation.is_empty() {
            let new = alloc(&now.next_allocation)?;
            match new.client_status {
                ClientStatus::Pending => {}
                ClientStatus::Running if new.job.as_ref().is_some_and(|job| job.is_starting(&new)) => {}
                ClientStatus::Running | ClientStatus::Complete => return Ok(Sequel::Replaced(new.into())),
                _ => bail!("the replacement {0:.8} is {1}; `drayman why {0:.8}` says more", new.id, new.status()),
            }
        } else if eval.status != EvalStatus::Pending && !now.is_live() {
            return Ok(if eval.shortfalls.contains_key(&old.task_group) { Sequel::Waiting } else { Sequel::Vacant });
        }
        changes.wait(None);
    }
}

impl Target {
    /// `act` gives the tasks that it has `done` something to.
    fn apply(self, done: &str, act: impl FnOnce(&Api, &str, Option<&str>) -> Result<Vec<String>>) -> Result<ExitCode> {
        let (api, style) = (self.connection.open()?, self.style);
        let id = resolve::alloc(&api, &self.alloc)?.id;
        let tasks = act(&api, &id, self.task.or(self.named_task).as_deref())?;
        tasks.iter().for_each(|task| style.progress(format_args!("Task {task:?} of {} {done}", style.id(&id))));
        if tasks.is_empty() {
            style.progress(format_args!("No task of {} was running", style.id(&id)));
        }
        style.result(&json!({"alloc": id, "tasks": tasks})).map(|()| ExitCode::SUCCESS)
    }
}

impl Restart {
    pub fn run(self) -> Result<ExitCode> {
        self.target
            .apply("was restarted", |api, id, task| restart(api, id, task, self.all_tasks, self.no_shutdown_delay))
    }
}

impl Signal {
    pub fn run(self) -> Result<ExitCode> {
        self.target.apply(&format!("was sent {}", self.signal), |api, id, task| {
            let (route, body) =
                (Route::to(&["client", "allocation", id, "signal"]), json!({"Task": task, "Signal": self.signal}));
            tasks_of(api.write_json(Method::PUT, route, Some(&body))?)
        })
    }
}

impl Stop {
    pub fn run(self) -> Result<ExitCode> {
        let (api, style) = (self.connection.open()?, self.style);
        let old = resolve::alloc(&api, &self.alloc)?;
        let (eval, id) = (stop(&api, &old.id, self.no_shutdown_delay)?, style.id(&old.id));
        style.progress(format_args!("Allocation {id} is stopping (evaluation {})", style.id(&eval)));
        let sequel = (!self.detach).then(|| await_sequel(&api, &old, &eval)).transpose();
        let (outcome, replacement, code) = match sequel.with_context(|| format!("the stop of {id} is recorded"))? {
            None => ("stopping", None, 0),
            Some(Sequel::Replaced(new)) => {
                style.progress(format_args!(
                    "Allocation {} has replaced it, on {:?}",
                    style.id(&new.id),
                    new.node_name
                ));
                ("replaced", Some(new.id), 0)
            }
            Some(Sequel::Vacant) => {
                style.progress(format_args!("Nothing replaces it; `drayman why {id}` says why"));
                ("stopped", None, 0)
            }
            Some(Sequel::Waiting) => {
                note(format_args!("warning: its replacement fits nowhere for now; `drayman why {id}` says why"));
                ("waiting", None, 2)
            }
        };
        style.result(&json!({"alloc": old.id, "eval": eval, "outcome": outcome, "replacement": replacement}))?;
        Ok(code.into())
    }
}
