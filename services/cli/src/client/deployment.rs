//! `drayman deployment`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use ureq::http::Method;

use super::{
    api::{Api, Connection, Outage, Route},
    changes::Changes,
    model::{self, Alloc, Deployment, DeploymentStatus, Eval, Receipt},
    output::{self, Style, note},
    resolve, tables,
    text::{self, escaped, fields, sections, table},
};

#[derive(Debug, clap::Args)]
pub struct Named {
    /// The deployment's ID or a prefix of it, or a job's whole ID for its latest deployment
    deployment: String,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List deployments, newest first
    List {
        /// Only those that match this expression
        #[arg(long)]
        filter: Option<String>,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        connection: Connection,
    },
    /// Describe a deployment
    Status {
        /// Follow it to its end, and exit 0 only if it succeeded
        #[arg(long)]
        monitor: bool,
        #[command(flatten)]
        named: Named,
    },
    /// Accept the canaries, and follow the rest of the rollout
    Promote {
        /// Only this group's canaries; may be repeated
        #[arg(long)]
        group: Vec<String>,
        /// Return as soon as the promotion is recorded
        #[arg(long)]
        detach: bool,
        #[command(flatten)]
        named: Named,
    },
    /// Give a deployment up; with auto_revert, its job goes back to the last stable version
    Fail {
        /// Do not follow the revert
        #[arg(long)]
        detach: bool,
        #[command(flatten)]
        named: Named,
    },
    /// Replace no more allocations until it is resumed
    Pause(Named),
    /// Go on with a deployment that is paused
    Resume(Named),
    /// Give verdicts on allocations, as `health_check = "manual"` needs
    Health {
        /// An allocation that is healthy; may be repeated
        #[arg(long, value_name = "ALLOC", required_unless_present = "unhealthy")]
        healthy: Vec<String>,
        /// An allocation that is unhealthy, which fails the deployment; may be repeated
        #[arg(long, value_name = "ALLOC")]
        unhealthy: Vec<String>,
        #[command(flatten)]
        named: Named,
    },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::List { filter, style, connection } => {
                let route = Route::to(&["deployments"]).with_some("filter", filter).with("reverse", true);
                show_list(connection.open()?.json(route)?, style)?;
            }
            Self::Status { monitor: true, named } => return named.open()?.monitor(false),
            Self::Status { monitor: false, named } => named.open()?.describe()?,
            Self::Promote { group, detach, named } => {
                let target = named.open()?;
                let answer = target.steer("promote", &json!({"All": group.is_empty(), "Groups": group}), "promoted")?;
                if !detach {
                    return target.monitor(true);
                }
                target.style.result(&answer)?;
            }
            Self::Fail { detach, named } => return named.open()?.fail(detach),
            Self::Pause(named) => named.open()?.tell("pause", &json!({"Pause": true}), "paused")?,
            Self::Resume(named) => named.open()?.tell("pause", &json!({"Pause": false}), "resumed")?,
            Self::Health { healthy, unhealthy, named } => {
                let target = named.open()?;
                let ids = |typed: &[String]| -> Result<Vec<_>> {
                    typed.iter().map(|typed| Ok(resolve::alloc(&target.api, typed)?.id)).collect()
                };
                let body = json!({"HealthyAllocationIDs": ids(&healthy)?, "UnhealthyAllocationIDs": ids(&unhealthy)?});
                target.tell(
                    "allocation-health",
                    &body,
                    if unhealthy.is_empty() { "has its verdicts" } else { "failed" },
                )?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

struct Target {
    api: Api,
    id: String,
    style: Style,
}

impl Named {
    fn open(self) -> Result<Target> {
        let (api, typed) = (self.connection.open()?, &self.deployment);
        anyhow::ensure!(!typed.is_empty(), "an empty name matches no deployment");
        let of_job = if api.namespace() == Some("*") {
            None
        } else {
            api.get::<Option<Deployment>>(Route::to(&["job", typed, "deployment"]))?
        };
        let by_prefix = || {
            // An ID says enough, so only a namespace that was asked for narrows the search.
            let api = api.clone().in_namespace(api.namespace().unwrap_or("*"));
            let mut found: Vec<Deployment> =
                api.get(Route::to(&["deployments"]).with("prefix", typed).with("per_page", 2))?;
            if found.len() > 1 {
                bail!("the IDs of several deployments start with {typed:?}");
            }
            found
                .pop()
                .with_context(|| format!("{typed:?} is neither the start of a deployment's ID nor a job that has one"))
        };
        let Deployment { id, namespace, .. } = of_job.map_or_else(by_prefix, Ok)?;
        Ok(Target { api: api.in_namespace(&namespace), id, style: self.style })
    }
}

impl Target {
    fn route(&self) -> Route {
        Route::to(&["deployment", &self.id])
    }

    fn steer(&self, verb: &str, body: &Value, outcome: &str) -> Result<Value> {
        let answer = self.api.write_json(Method::PUT, Route::to(&["deployment", verb, &self.id]), Some(body))?;
        let reverted =
            answer["RevertedJobVersion"].as_u64().map(|it| format!(", and its job goes back to version {it}"));
        self.style.progress(format_args!(
            "Deployment {} {outcome}{}",
            self.style.id(&self.id),
            reverted.unwrap_or_default()
        ));
        Ok(answer)
    }

    fn tell(&self, verb: &str, body: &Value, outcome: &str) -> Result<()> {
        self.style.result(&self.steer(verb, body, outcome)?)
    }

    fn fail(&self, detach: bool) -> Result<ExitCode> {
        let (mut answer, mut code) = (self.steer("fail", &json!({}), "failed")?, ExitCode::SUCCESS);
        if !detach && !answer["RevertedJobVersion"].is_null() {
            let eval: Eval = self.api.get(Route::to(&["evaluation", answer["EvalID"].as_str().unwrap_or_default()]))?;
            let receipt = Receipt { eval_id: eval.id, job_modify_index: eval.job_modify_index };
            code = super::job::see_through(&self.api, &eval.job_id, &receipt, false, self.style, &mut answer)?;
        }
        self.style.result(&answer).map(|()| code)
    }

    fn describe(&self) -> Result<()> {
        let (answer, style) = (self.api.json(self.route())?, self.style);
        if style.json {
            return output::json(&answer);
        }
        let allocs: Vec<Alloc> = self.api.get(Route::to(&["deployment", "allocations", &self.id]))?;
        output::line(sections([
            ("", describe(&model::read(answer)?, style)),
            ("Allocations", tables::allocs(&allocs, style, text::now())),
        ]))
    }

    /// `until_needed` also ends when only an operator can take it further.
    fn monitor(&self, until_needed: bool) -> Result<ExitCode> {
        let (changes, mut told) = (Changes::of(&self.api, [self.route()]), String::new());
        loop {
            let answer = Outage::ride_out(|| self.api.json(self.route()))?;
            let deployment: Deployment = model::read(answer.clone())?;
            let (news, has_failed) =
                (progress(&deployment, self.style), deployment.status != DeploymentStatus::Successful);
            if !deployment.is_active() && has_failed {
                note(format_args!("error: {news}"));
                return self.style.result(&answer).map(|()| ExitCode::FAILURE);
            }
            if news != told {
                self.style.progress(&news);
                told = news;
            }
            if !deployment.is_active() || (until_needed && deployment.awaits_operator()) {
                return self.style.result(&answer).map(|()| ExitCode::SUCCESS);
            }
            changes.wait(None);
        }
    }
}

/// How it stands, in one line.
pub fn progress(deployment: &Deployment, style: Style) -> String {
    let id = style.id(&deployment.id);
    let groups = deployment.task_groups.iter().map(|(name, group)| {
        let (wanted, what) =
            if group.awaits_promotion() { (group.desired_canaries, " canaries") } else { (group.desired_total, "") };
        let unhealthy = Some(group.unhealthy_allocs).filter(|it| *it > 0).map(|it| format!(" and {it} unhealthy"));
        format!("{name} has {} of {wanted}{what} healthy{}", group.healthy_allocs, unhealthy.unwrap_or_default())
    });
    escaped(match deployment.status {
        _ if deployment.awaits_operator() => {
            format!("Deployment {id} has healthy canaries; go on with `drayman deployment promote {id}`")
        }
        DeploymentStatus::Running => format!("Deployment {id}: {}", groups.collect::<Vec<_>>().join("; ")),
        DeploymentStatus::Paused => format!("Deployment {id} is paused"),
        DeploymentStatus::Successful => format!("Deployment {id} succeeded"),
        DeploymentStatus::Failed | DeploymentStatus::Cancelled => {
            format!("deployment {id} did not succeed: {}", deployment.status_description)
        }
    })
}

pub fn describe(deployment: &Deployment, style: Style) -> String {
    let now = text::now();
    let head = fields([
        ("ID", style.id(&deployment.id)),
        ("Job", deployment.job_id.clone()),
        ("Version", deployment.job_version.to_string()),
        ("Status", deployment.status.name()),
        ("Description", deployment.status_description.clone()),
    ]);
    let groups = deployment.task_groups.iter().map(|(name, group)| {
        let due = group
            .progress_due()
            .filter(|_| deployment.status == DeploymentStatus::Running && !deployment.awaits_operator());
        [
            name.clone(),
            group.desired_total.to_string(),
            format!("{}{}", group.desired_canaries, if group.promoted { ", promoted" } else { "" }),
            group.placed_allocs.to_string(),
            group.healthy_allocs.to_string(),
            group.unhealthy_allocs.to_string(),
            group.auto_revert.to_string(),
            due.map(|due| style.time(due.unix_nanos(), now)).unwrap_or_default(),
        ]
    });
    let header = ["Group", "Desired", "Canaries", "Placed", "Healthy", "Unhealthy", "Auto revert", "Progress due"];
    format!("{head}\n\n{}", table(header, groups, ""))
}

pub fn show_list(answer: Value, style: Style) -> Result<()> {
    if style.json {
        return output::json(&answer);
    }
    let rows = model::read::<Vec<Deployment>>(answer)?.into_iter().map(|it| {
        let started = style.time(it.create_time, text::now());
        [style.id(&it.id), it.job_id, it.job_version.to_string(), it.status.name(), started, it.status_description]
    });
    output::line(table(["ID", "Job", "Version", "Status", "Started", "Description"], rows, "No deployments"))
}
