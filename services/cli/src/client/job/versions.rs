//! The commands that read a job's versions, or make a new one without a job file.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use ureq::http::Method;

use super::{diff, run::see_through};
use crate::client::{
    api::{Api, Connection, Route},
    deployment,
    model::{self, Job, Receipt, ScaleStatus},
    output::{self, Style},
    resolve,
    text::{self, sections, table},
};

#[derive(Debug, clap::Args)]
pub struct Named {
    /// The job's ID, or a prefix of it
    job: String,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

/// As with `job run`.
#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Patience {
    /// Return as soon as the change is recorded
    #[arg(long)]
    detach: bool,
    /// Follow its deployment, or a batch job, to the end
    #[arg(long, conflicts_with = "detach")]
    wait: bool,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List a job's versions, newest first
    History {
        #[command(flatten)]
        named: Named,
        /// Also show how each differs from the one before it
        #[arg(short = 'p', long)]
        patch: bool,
    },
    /// List a job's deployments, newest first
    Deployments(Named),
    /// Submit an earlier version of a job again
    Revert {
        #[command(flatten)]
        named: Named,
        version: u64,
        #[command(flatten)]
        patience: Patience,
    },
    /// Mark a version as one that auto_revert may go back to
    Stable {
        #[command(flatten)]
        named: Named,
        version: u64,
        /// Take the mark away instead
        #[arg(long)]
        unset: bool,
    },
    /// Start a job that is stopped
    Start {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        patience: Patience,
    },
    /// Change a group's count
    Scale {
        #[command(flatten)]
        named: Named,
        /// The count, after the group's name if the job has several
        #[arg(value_name = "[GROUP] COUNT", required = true, num_args = 1..=2)]
        target: Vec<String>,
        /// Why, for the job's scaling events
        #[arg(long, default_value = "", hide_default_value = true)]
        message: String,
        #[command(flatten)]
        patience: Patience,
    },
    /// Show each group's counts, and how it was scaled
    ScalingEvents(Named),
}

struct Target {
    api: Api,
    job: Job,
    style: Style,
}

impl Named {
    fn open(self) -> Result<Target> {
        let (api, stub) = resolve::job(&self.connection.open()?, &self.job)?;
        Ok(Target { job: api.get(Route::to(&["job", &stub.id]))?, api, style: self.style })
    }
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::History { named, patch } => named.open()?.history(patch)?,
            Self::Deployments(named) => {
                let target = named.open()?;
                deployment::show_list(target.api.json(target.below("deployments"))?, target.style)?;
            }
            Self::ScalingEvents(named) => named.open()?.scalings()?,
            Self::Stable { named, version, unset } => {
                let (target, body) = (named.open()?, json!({"JobVersion": version, "Stable": !unset}));
                let answer = target.api.write_json(Method::PUT, target.below("stable"), Some(&body))?;
                let mark = if unset { "not stable" } else { "stable" };
                target.style.progress(format_args!("Version {version} of job {:?} is {mark}", target.job.id));
                target.style.result(&answer)?;
            }
            Self::Revert { named, version, patience } => {
                let target = named.open()?;
                let body = json!({"JobVersion": version, "EnforcePriorVersion": target.job.version});
                return target.amend("revert", &body, &format!("reverted to version {version}"), patience);
            }
            Self::Start { named, patience } => return named.open()?.start(patience),
            Self::Scale { named, target, message, patience } => {
                return named.open()?.scale(&target, &message, patience);
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Target {
    fn below(&self, route: &str) -> Route {
        Route::to(&["job", &self.job.id, route])
    }

    fn amend(&self, route: &str, body: &Value, news: &str, Patience { detach, wait }: Patience) -> Result<ExitCode> {
        let (id, style) = (&self.job.id, self.style);
        let receipt: Receipt = self.api.write(Method::PUT, self.below(route), Some(body))?;
        // A periodic or parameterized job has no evaluation to follow.
        // Nor has a version that stops the job anything to wait for.
        let stops = |now: Job| now.stop && now.job_modify_index == receipt.job_modify_index;
        let detach = detach || receipt.eval_id.is_empty() || self.api.find(Route::to(&["job", id]))?.is_some_and(stops);
        match receipt.eval_id.as_str() {
            "" => style.progress(format_args!("Job {id:?} {news}")),
            eval => style.progress(format_args!("Job {id:?} {news} (evaluation {})", style.id(eval))),
        }
        let mut result = json!({"job": id, "eval": receipt.eval_id, "job_modify_index": receipt.job_modify_index, "outcome": "submitted"});
        let code =
            if detach { ExitCode::SUCCESS } else { see_through(&self.api, id, &receipt, wait, style, &mut result)? };
        style.result(&result).map(|()| code)
    }

    fn versions(&self) -> Result<Vec<Job>> {
        model::read(self.api.json(self.below("versions"))?["Versions"].take())
    }

    fn history(&self, patch: bool) -> Result<()> {
        let answer = self.api.json(self.below("versions").with("diffs", patch))?;
        if self.style.json {
            return output::json(&answer);
        }
        let model::JobHistory { versions, diffs } = model::read(answer)?;
        let rows = versions.iter().map(|it| {
            let counts: Vec<_> = it.task_groups.iter().map(|group| format!("{} {}", group.name, group.count)).collect();
            let groups = if it.stop { "stopped".to_owned() } else { counts.join(", ") };
            [it.version.to_string(), it.stable.to_string(), self.style.time(it.submit_time, text::now()), groups]
        });
        let list = (String::new(), table(["Version", "Stable", "Submitted", "Groups"], rows, ""));
        let changes = versions
            .iter()
            .zip(&diffs)
            .map(|(it, changes)| (format!("Version {}", it.version), diff::render(changes, self.style.verbose)));
        output::line(sections([list].into_iter().chain(changes)))
    }

    fn start(&self, patience: Patience) -> Result<ExitCode> {
        ensure!(self.job.stop, "job {:?} is not stopped", self.job.id);
        let last = self.versions()?.into_iter().find(|version| !version.stop);
        let last =
            last.with_context(|| format!("no version of job {:?} is left to start; submit its file", self.job.id))?;
        let body = json!({"JobVersion": last.version, "EnforcePriorVersion": self.job.version});
        self.amend("revert", &body, "started", patience)
    }

    fn scale(&self, typed: &[String], message: &str, patience: Patience) -> Result<ExitCode> {
        let (group, count) = match (typed, &self.job.task_groups[..]) {
            ([group, count], _) => (group, count),
            ([count], [only]) => (&only.name, count),
            _ => bail!("job {:?} has several groups, so name one before the count", self.job.id),
        };
        let count: u32 = count.parse().ok().with_context(|| format!("{count:?} is not a count"))?;
        let body = json!({"Count": count, "Target": {"Group": group}, "Message": message});
        self.amend("scale", &body, &format!("has {group:?} scaled to {count}"), patience)
    }

    fn scalings(&self) -> Result<()> {
        let answer = self.api.json(self.below("scale"))?;
        if self.style.json {
            return output::json(&answer);
        }
        let groups = model::read::<ScaleStatus>(answer)?.task_groups;
        let counts = groups.iter().map(|(name, it)| {
            [name as &dyn ToString, &it.desired, &it.placed, &it.running, &it.healthy, &it.unhealthy]
                .map(ToString::to_string)
        });
        let mut events: Vec<_> =
            groups.iter().flat_map(|(name, it)| it.events.iter().map(move |it| (name, it))).collect();
        events.sort_by_key(|(_, event)| std::cmp::Reverse(event.time));
        let events = events.into_iter().map(|(name, event)| {
            let count =
                event.count.map_or(if event.error { "error" } else { "" }.to_owned(), |count| count.to_string());
            let time = self.style.time(event.time, text::now());
            [name.clone(), event.previous_count.to_string(), count, time, event.message.clone()]
        });
        output::line(sections([
            ("", table(["Group", "Desired", "Placed", "Running", "Healthy", "Unhealthy"], counts, "")),
            ("Events", table(["Group", "From", "To", "When", "Message"], events, "")),
        ]))
    }
}
