//! `drayman operator`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use ureq::http::Method;

use super::{
    api::{Api, Connection, Route},
    output::{self, Style},
    text,
};

/// Each type of job, with its key in `PreemptionConfig`.
const KINDS: [(&str, &str); 4] = [
    ("Service jobs preempt", "ServiceSchedulerEnabled"),
    ("Batch jobs preempt", "BatchSchedulerEnabled"),
    ("System jobs preempt", "SystemSchedulerEnabled"),
    ("Sysbatch jobs preempt", "SysBatchSchedulerEnabled"),
];

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show or change the scheduler's configuration
    #[command(subcommand)]
    Scheduler(Scheduler),
    /// End an upgrade: let the log hold what only the new release can read. It cannot be undone
    RaiseFormatLevel {
        /// Every service and agent must know it; `drayman status` shows which they do
        level: u32,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Debug, clap::Subcommand)]
pub enum Scheduler {
    /// Show which types of job may preempt
    GetConfig(Common),
    /// Change which types of job may preempt; the others stay as they are
    SetConfig(SetConfig),
}

#[derive(Debug, clap::Args)]
pub struct Common {
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Args)]
pub struct SetConfig {
    /// Whether service jobs may preempt
    #[arg(long, value_name = "BOOL")]
    preempt_service_scheduler: Option<bool>,
    /// Whether batch jobs may preempt
    #[arg(long, value_name = "BOOL")]
    preempt_batch_scheduler: Option<bool>,
    /// Whether system jobs may preempt
    #[arg(long, value_name = "BOOL")]
    preempt_system_scheduler: Option<bool>,
    /// Whether sysbatch jobs may preempt
    #[arg(long, value_name = "BOOL")]
    preempt_sysbatch_scheduler: Option<bool>,
    /// Change it only if its modify index is this
    #[arg(long, value_name = "INDEX")]
    check_index: Option<u64>,
    #[command(flatten)]
    common: Common,
}

fn route() -> Route {
    Route::to(&["operator", "scheduler", "configuration"])
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Scheduler(Scheduler::GetConfig(Common { style, connection })) => show(&connection.open()?, style),
            Self::Scheduler(Scheduler::SetConfig(command)) => command.run(),
            Self::RaiseFormatLevel { level, common } => raise(&common.connection.open()?, level, common.style),
        }
    }
}

fn raise(api: &Api, level: u32, style: Style) -> Result<()> {
    let answer =
        api.write_json(Method::PUT, Route::to(&["drayman", "format-level"]), Some(&json!({"Level": level})))?;
    if style.json { output::json(&answer) } else { output::line(format_args!("The log is at format level {level}.")) }
}

fn show(api: &Api, style: Style) -> Result<()> {
    let answer = api.json(route())?;
    if style.json {
        return output::json(&answer);
    }
    let configuration = &answer["SchedulerConfig"];
    let kinds = KINDS.map(|(name, key)| (name, configuration["PreemptionConfig"][key].to_string()));
    output::line(text::fields(kinds.into_iter().chain([("Modify index", configuration["ModifyIndex"].to_string())])))
}

impl SetConfig {
    fn run(self) -> Result<()> {
        let changes = [
            self.preempt_service_scheduler,
            self.preempt_batch_scheduler,
            self.preempt_system_scheduler,
            self.preempt_sysbatch_scheduler,
        ];
        ensure!(
            changes.iter().any(Option::is_some),
            "nothing is to change; give a flag such as --preempt-service-scheduler=true"
        );
        let api = self.common.connection.open()?;
        let answer = api.json(route())?;
        let present = &answer["SchedulerConfig"];
        let wanted = |((_, key), change): ((&str, &'static str), Option<bool>)| {
            (key, change.map_or_else(|| present["PreemptionConfig"][key].clone(), Value::from))
        };
        let body = json!({"PreemptionConfig": KINDS.into_iter().zip(changes).map(wanted).collect::<Value>()});
        let expected = self.check_index.or(present["ModifyIndex"].as_u64());
        let receipt = api.write_json(Method::PUT, route().with_some("cas", expected), Some(&body))?;
        ensure!(receipt["Updated"] == true, "the configuration was changed by somebody else; look at it again");
        show(&api, self.common.style)
    }
}
