//! `drayman job dispatch` and `drayman job periodic`, and what the other commands say of a parent job.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use drayman_events::{
    Schedule,
    job::{LOCAL_ZONE, MAX_PAYLOAD_BYTES, Periodic},
};
use serde_json::{Value, json};
use ureq::http::Method;

use super::{file::JobFile, run};
use crate::client::{
    api::{Api, Connection, Route},
    argument::pair,
    model::{Eval, Job, Receipt},
    output::Style,
    resolve, tables,
    text::{self, clock, fields, relative, sections},
};

/// What both commands do with the child.
#[derive(Debug, clap::Args)]
pub struct Following {
    /// Return as soon as the child is recorded
    #[arg(long)]
    detach: bool,
    /// Follow the child to its end, and exit 0 only if it succeeded
    #[arg(long, conflicts_with = "detach")]
    wait: bool,
    #[command(flatten)]
    style: Style,
}

#[derive(Debug, clap::Args)]
pub struct Dispatch {
    /// The parameterized job's ID, or a prefix of it
    job: String,
    /// A file that holds the payload; `-` is standard input
    payload: Option<PathBuf>,
    /// Give a metadata key that the job asks for; may repeat
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    meta: Vec<(String, String)>,
    /// If a child was dispatched with this token already, make no other
    #[arg(long, value_name = "TEXT")]
    idempotency_token: Option<String>,
    /// Put this into the child's ID
    #[arg(long, value_name = "TEXT")]
    id_prefix_template: Option<String>,
    /// From 1 to 100 [default: the parent's]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=100))]
    priority: Option<u8>,
    #[command(flatten)]
    following: Following,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
pub enum PeriodicCommand {
    /// Launch a child now, even if another still runs
    Force {
        /// The periodic job's ID, or a prefix of it
        job: String,
        #[command(flatten)]
        following: Following,
        #[command(flatten)]
        connection: Connection,
    },
}

/// A token may be allowed to dispatch a job and not to list any, so what was typed stands if it cannot be looked up.
fn parent(api: Api, typed: &str, fits: fn(&Job) -> bool) -> Result<(Api, String)> {
    let Ok(mut jobs) = api.get::<Vec<Job>>(Route::to(&["jobs"]).with("prefix", typed)) else {
        return Ok((api, typed.to_owned()));
    };
    let is_whole = jobs.iter().any(|job| job.id == typed);
    jobs.retain(|job| if is_whole { job.id == typed } else { fits(job) });
    let job = resolve::at_most_one("job", typed, jobs, |job| [job.id.clone(), job.namespace.clone()])?;
    Ok(match job {
        Some(job) => (api.in_namespace(&job.namespace), job.id),
        None => (api, typed.to_owned()),
    })
}

impl Dispatch {
    pub fn run(self) -> Result<ExitCode> {
        let payload = self.payload.as_deref().map(JobFile::read).transpose()?.map(|file| file.bytes);
        let payload = payload.unwrap_or_default();
        ensure!(payload.len() <= MAX_PAYLOAD_BYTES, "the payload is over the limit of {MAX_PAYLOAD_BYTES} bytes");
        let (api, id) = parent(self.connection.open()?, &self.job, Job::is_parameterized)?;
        let body = json!({
            "Payload": BASE64_STANDARD.encode(payload),
            "Meta": self.meta.into_iter().collect::<std::collections::BTreeMap<_, _>>(),
            "IdPrefixTemplate": self.id_prefix_template,
            "Priority": self.priority,
        });
        let route = Route::to(&["job", &id, "dispatch"]).with_some("idempotency_token", self.idempotency_token);
        let answer = api.write_json(Method::PUT, route, Some(&body))?;
        let [child, eval] = ["DispatchedJobID", "EvalID"].map(|key| answer[key].as_str().unwrap_or_default());
        self.following.run(&api, child, eval)
    }
}

impl PeriodicCommand {
    pub fn run(self) -> Result<ExitCode> {
        let Self::Force { job, following, connection } = self;
        let (api, id) = parent(connection.open()?, &job, Job::is_periodic)?;
        let receipt: Receipt = api.write(Method::PUT, Route::to(&["job", &id, "periodic", "force"]), None)?;
        let eval: Eval = api
            .get(Route::to(&["evaluation", &receipt.eval_id]))
            .with_context(|| format!("job {id:?} has launched a child, which could not be looked up"))?;
        following.run(&api, &eval.job_id, &eval.id)
    }
}

impl Following {
    /// `eval` is empty for a child that an earlier dispatch made, or that is periodic.
    fn run(&self, api: &Api, child: &str, eval: &str) -> Result<ExitCode> {
        let style = self.style;
        match eval {
            "" => style.progress(format_args!("Job {child:?} is recorded")),
            _ => style.progress(format_args!("Job {child:?} submitted (evaluation {})", style.id(eval))),
        }
        let (mut result, mut code) = (json!({"job": child, "eval": eval, "outcome": "submitted"}), ExitCode::SUCCESS);
        if !self.detach && (self.wait || !eval.is_empty()) {
            let mut follow = || -> Result<ExitCode> {
                let job: Job = api.get(Route::to(&["job", child]))?;
                ensure!(!job.is_parent(), "it is periodic, and has no end");
                let evals: Vec<Eval> = api.get(Route::to(&["job", child, "evaluations"]))?;
                let first = evals.iter().min_by_key(|eval| eval.create_index).context("it has no evaluation")?;
                let receipt = Receipt { eval_id: first.id.clone(), job_modify_index: job.create_index };
                run::see_through(api, child, &receipt, self.wait, style, &mut result)
            };
            code = follow().with_context(|| format!("job {child:?} is recorded, but could not be followed"))?;
        }
        style.result(&result).map(|()| code)
    }
}

fn next_launch(periodic: &Periodic) -> String {
    let now = text::now();
    match Schedule::new(periodic).ok().and_then(|schedule| schedule.first_after(now)) {
        _ if !periodic.enabled => "none, because the schedule is disabled".to_owned(),
        _ if periodic.time_zone == LOCAL_ZONE => "by the gateway's time zone; see `drayman job status`".to_owned(),
        Some(time) => format!("{} ({})", clock(time, "%Y-%m-%dT%H:%M:%S%:z"), relative(time, now)),
        None => "none, because the schedule has no time left".to_owned(),
    }
}

/// What comes next for a parent that has been submitted.
pub fn outlook(job: &drayman_events::Job) -> String {
    match job.periodic.as_ref().filter(|_| job.dispatch_terms().is_none()) {
        Some(periodic) => format!("Next launch: {}", next_launch(periodic)),
        None => format!("Start it with: drayman job dispatch {}", job.id),
    }
}

fn texts(list: &Value) -> Vec<String> {
    let items = list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice);
    items.iter().filter_map(Value::as_str).filter(|text| !text.is_empty()).map(str::to_owned).collect()
}

/// The part of `job status` that stands in for a parent's allocations.
pub fn describe(api: &Api, job: &Job, style: Style) -> Result<String> {
    let mut terms = Vec::new();
    if job.is_periodic() {
        let periodic = Periodic {
            enabled: job.periodic["Enabled"] == true,
            crons: [texts(&job.periodic["Spec"]), texts(&job.periodic["Specs"])].concat(),
            time_zone: texts(&job.periodic["TimeZone"]).concat(),
            prohibit_overlap: job.periodic["ProhibitOverlap"] == true,
        };
        terms.push(("Schedule", format!("{} ({})", periodic.crons.join("; "), periodic.time_zone)));
        terms.push(("Overlap", if periodic.prohibit_overlap { "prohibited" } else { "allowed" }.to_owned()));
        terms.extend((!job.stop && !job.is_parameterized()).then(|| ("Next launch", next_launch(&periodic))));
    }
    if job.is_parameterized() {
        let keys =
            [("Payload", "Payload"), ("Required metadata", "MetaRequired"), ("Optional metadata", "MetaOptional")];
        terms.extend(keys.map(|(title, key)| (title, texts(&job.parameterized[key]).join(", "))));
    }
    let mut children: Vec<Job> = api.get(Route::to(&["jobs"]).with("prefix", format!("{}/", job.id)))?;
    children.retain(|child| child.parent_id == job.id);
    children.sort_by_key(|child| child.create_index);
    Ok(sections([("Launches", fields(terms)), ("Children", tables::jobs(&children, style, text::now()))]))
}
