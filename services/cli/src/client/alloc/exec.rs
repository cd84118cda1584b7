//! `drayman alloc exec` and `drayman job action`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::json;

use super::{logs::choose_task, session::Session};
use crate::client::{
    api::{Api, Connection, Route},
    model::{self, Alloc, TaskPhase},
    output, resolve,
    text::table,
};

#[derive(Debug, clap::Args)]
pub struct Exec {
    /// A prefix of the allocation's ID, or with --job a job's
    alloc: String,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
    /// The task, if the allocation has several
    #[arg(long)]
    task: Option<String>,
    /// Use the newest running allocation of the job that ALLOC names
    #[arg(long)]
    job: bool,
    /// With --job, only one of this group
    #[arg(long, requires = "job")]
    group: Option<String>,
    #[command(flatten)]
    session: Session,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Args)]
pub struct Action {
    /// The action's name. Without one, the job's actions are listed
    action: Option<String>,
    /// The job's ID, or a prefix of it
    #[arg(long)]
    job: String,
    /// The group, if several have such an action
    #[arg(long)]
    group: Option<String>,
    /// The task, if several have such an action
    #[arg(long)]
    task: Option<String>,
    /// A prefix of an allocation's ID [default: the newest that runs]
    #[arg(long, requires = "action")]
    alloc: Option<String>,
    /// Print the list as JSON
    #[arg(long, conflicts_with = "action")]
    json: bool,
    #[command(flatten)]
    session: Session,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Offered {
    name: String,
    task_group_name: String,
    task_name: String,
    command: String,
    #[serde(default)]
    args: Vec<String>,
}

fn newest_running(api: &Api, job: &str, group: Option<&str>, task: Option<&str>) -> Result<Alloc> {
    let allocs: Vec<Alloc> = api.get(Route::to(&["job", job, "allocations"]))?;
    let suits = |alloc: &Alloc| {
        let mut running = alloc.task_states.iter().filter(|(_, state)| state.state == TaskPhase::Running);
        alloc.is_live()
            && group.is_none_or(|group| group == alloc.task_group)
            && running.any(|(name, _)| task.is_none_or(|task| task == name))
    };
    let named = |kind, name: Option<&str>| name.map(|name| format!(" {kind} {name:?}")).unwrap_or_default();
    allocs.into_iter().filter(suits).max_by_key(|alloc| alloc.create_index).with_context(|| {
        format!("job {job:?} has no running allocation{}{}", named("of group", group), named("with task", task))
    })
}

impl Exec {
    pub fn run(self) -> Result<ExitCode> {
        let api = self.connection.open()?;
        let found = if self.job {
            let (api, job) = resolve::job(&api, &self.alloc)?;
            newest_running(&api, &job.id, self.group.as_deref(), self.task.as_deref())?
        } else {
            resolve::alloc(&api, &self.alloc)?
        };
        let task = choose_task(&api.get(Route::to(&["allocation", &found.id]))?, self.task)?;
        let route = Route::to(&["client", "allocation", &found.id, "exec"]);
        self.session.run(&api, route.with("task", task).with("command", json!(self.command)))
    }
}

impl Action {
    pub fn run(self) -> Result<ExitCode> {
        let (api, job) = resolve::job(&self.connection.open()?, &self.job)?;
        let alloc = self.alloc.map(|typed| resolve::alloc(&api, &typed)).transpose()?;
        let group = self.group.or(alloc.as_ref().map(|alloc| alloc.task_group.clone()));
        let mut listed: Vec<serde_json::Value> =
            serde_json::from_value(api.json(Route::to(&["job", &job.id, "actions"]))?)?;
        let wanted = [("Name", &self.action), ("TaskGroupName", &group), ("TaskName", &self.task)];
        listed.retain(|it| wanted.iter().all(|(key, value)| value.as_ref().is_none_or(|value| it[key] == *value)));
        let offered: Vec<Offered> = model::read(json!(listed))?;
        let row = |it: &Offered| {
            let words: Vec<_> = [&it.command].into_iter().chain(&it.args).map(String::as_str).collect();
            [it.name.clone(), it.task_group_name.clone(), it.task_name.clone(), words.join(" ")]
        };
        let list = table(["Action", "Group", "Task", "Command"], offered.iter().map(row), "No actions");
        let Offered { name, task_group_name: group, task_name: task, .. } = match (&self.action, &offered[..]) {
            (None, _) if self.json => return output::json(&json!(listed)).map(|()| ExitCode::SUCCESS),
            (None, _) => return output::line(list).map(|()| ExitCode::SUCCESS),
            (Some(_), [only]) => only,
            (Some(name), []) => {
                bail!("no such task of job {:?} has the action {name:?}; without a name, this lists them", job.id)
            }
            (Some(name), _) => bail!("several tasks have the action {name:?}; choose with --group and --task:\n{list}"),
        };
        let alloc = alloc.map_or_else(|| newest_running(&api, &job.id, Some(group), Some(task)), Ok)?;
        let route = Route::to(&["job", &job.id, "action"]).with("action", name).with("allocID", alloc.id);
        self.session.run(&api, route.with("group", group).with("task", task))
    }
}
