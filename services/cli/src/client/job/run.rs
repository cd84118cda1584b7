//! `drayman job run`.

use std::{mem, path::PathBuf, process::ExitCode, time::Instant};

use anyhow::{Context, Result, bail};
use drayman_events::wire::LogStream;
use serde_json::{Value, json};
use ureq::http::Method;

use super::{
    file::{self, JobFile},
    progress::Progress,
    variables::Variables,
    verdict::{self, Failure, Goal, Outcome, SETTLING},
    watch::{Sight, Watch},
};
use crate::client::{
    alloc::LogSource,
    api::{Api, Connection, Route},
    deployment,
    model::{Alloc, Desired, Job, Receipt},
    output::{self, Style, note},
    tables,
    text::{counted, escaped},
};

const SHOWN_STDERR_LINES: usize = 10;
const SHOWN_LINE_CHARS: usize = 300;

#[derive(Debug, clap::Args)]
pub struct Run {
    /// A job file in HCL or JSON; `-` is standard input
    file: PathBuf,
    /// Return as soon as the job is recorded
    #[arg(long)]
    detach: bool,
    /// Follow a batch job or a deployment to its end, and exit 0 only if it succeeded
    #[arg(long, conflicts_with = "detach")]
    wait: bool,
    /// Print the job as the API's JSON, and submit nothing
    #[arg(long, conflicts_with = "wait")]
    output: bool,
    /// Keep the counts that the job has now, as after `job scale`
    #[arg(long)]
    preserve_counts: bool,
    /// Submit only if the job's modify index is this; 0 means that the job must be new
    #[arg(long, value_name = "INDEX")]
    check_index: Option<u64>,
    #[command(flatten)]
    variables: Variables,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        let (source, style) = (JobFile::read(&self.file)?, self.style);
        let given = self.variables.read()?;
        if self.output {
            return match drayman_jobspec::parse(&source.name, &source.bytes, &given.inputs) {
                Ok(parsed) => output::json(&json!({"Job": parsed.api})).map(|()| ExitCode::SUCCESS),
                Err(diagnostics) => Ok(file::reject(&diagnostics)),
            };
        }
        let (parsed, valid) = match drayman_jobspec::load_with(&source.name, &source.bytes, &given.inputs) {
            Ok(loaded) => loaded,
            Err(diagnostics) => return Ok(file::reject(&diagnostics)),
        };
        file::warn(&valid.warnings);
        let id = valid.job.id.as_str();
        if self.wait && !valid.job.kind.runs_to_completion() && valid.job.groups.iter().all(|it| it.update.is_none()) {
            bail!("--wait is for batch jobs and deployments; {id:?} is a {} job without either", valid.job.kind.name());
        }
        if self.wait && valid.job.is_parent() {
            bail!("{id:?} runs nothing itself; --wait goes with `job dispatch` and `job periodic force`");
        }
        let api = file::in_its_namespace(self.connection.open()?, &parsed.api, &valid.job.namespace);
        let before: Option<Job> = api.find(Route::to(&["job", id]))?;
        let request = json!({
            "Job": parsed.api,
            "Submission": given.submission(&source, parsed.format),
            "PreserveCounts": self.preserve_counts,
            "EnforceIndex": self.check_index.is_some(),
            "JobModifyIndex": self.check_index.unwrap_or(0),
        });
        let receipt: Receipt = api.write(Method::PUT, Route::to(&["jobs"]), Some(&request))?;
        let changed = before.as_ref().is_none_or(|before| before.job_modify_index != receipt.job_modify_index);
        let news = match before {
            _ if !changed => "is unchanged",
            Some(before) if !before.stop => "updated",
            _ => "submitted",
        };
        if valid.job.is_parent() {
            style.progress(format_args!("Job {id:?} {news}\n{}", super::launch::outlook(&valid.job)));
        } else {
            style.progress(format_args!("Job {id:?} {news} (evaluation {})", style.id(&receipt.eval_id)));
        }

        let mut result = json!({
            "job": id,
            "eval": receipt.eval_id,
            "job_modify_index": receipt.job_modify_index,
            "changed": changed,
            "outcome": "submitted",
        });
        let code = if self.detach || valid.job.is_parent() {
            ExitCode::SUCCESS
        } else {
            see_through(&api, id, &receipt, self.wait, style, &mut result)?
        };
        style.result(&result).map(|()| code)
    }
}

/// Follows the version that a write has made, and says how it went.
pub fn see_through(
    api: &Api,
    id: &str,
    receipt: &Receipt,
    to_end: bool,
    style: Style,
    result: &mut Value,
) -> Result<ExitCode> {
    let goal = Goal { job_index: receipt.job_modify_index, to_end };
    let (outcome, sight) = follow(&Watch::start(api, id, &receipt.eval_id), goal, style)
        .with_context(|| format!("job {id:?} is recorded, but could not be followed"))?;
    Ok(conclude(api, id, (outcome, &sight), style, result))
}

fn follow(watch: &Watch<'_>, goal: Goal, style: Style) -> Result<(Outcome, Sight)> {
    let mut progress = Progress::new(style);
    let mut standing = None;
    loop {
        // Taken first, so that an outcome is confirmed by a look that began after its time was up.
        let looked = Instant::now();
        let sight = watch.look()?;
        let mut deadline = progress.tell(&sight);
        if let Some(followed) = verdict::followed(&sight, goal).filter(|it| it.is_active() && !it.awaits_operator()) {
            progress.remark(deployment::progress(followed, style));
        }
        match verdict::judge(&sight, goal) {
            Some(verdict) => {
                let kind = mem::discriminant(&verdict.outcome);
                let since = standing.filter(|(earlier, _)| *earlier == kind).map_or(looked, |(_, since)| since);
                if looked >= since + verdict.hold {
                    return Ok((verdict.outcome, sight));
                }
                if matches!(verdict.outcome, Outcome::Up { .. }) {
                    progress.remark(format!("Watching the tasks for up to {}s", SETTLING.as_secs()));
                }
                (standing, deadline) = (Some((kind, since)), Some(since + verdict.hold));
            }
            None => standing = None,
        }
        let waiting = tables::waiting(&sight.evals);
        if goal.to_end && !waiting.is_empty() {
            progress.remark("Some allocations are queued until there is room".to_owned());
        }
        watch.wait(deadline);
    }
}

/// Says how it went, to people and in `result`.
fn conclude(api: &Api, id: &str, (outcome, sight): (Outcome, &Sight), style: Style, result: &mut Value) -> ExitCode {
    let standing = || sight.deployment.as_ref().map(|it| deployment::progress(it, style)).unwrap_or_default();
    let (code, name, message) = match &outcome {
        Outcome::Up { running: 0, succeeded: 0 } => (0, "idle", format!("Job {id:?} has nothing to run")),
        Outcome::Up { running: 0, succeeded } => {
            (0, "succeeded", format!("Job {id:?} succeeded: {}", counted(*succeeded, "allocation")))
        }
        Outcome::Up { running, succeeded } => {
            let others = if *succeeded > 0 { format!(", and {succeeded} succeeded") } else { String::new() };
            (0, "running", format!("Job {id:?} is running: {}{others}", counted(*running, "allocation")))
        }
        Outcome::Unplaced(why) => {
            let is_outdated = |alloc: &&Alloc| sight.job.as_ref().is_some_and(|job| alloc.job_version != job.version);
            let kept = match sight
                .allocs
                .iter()
                .filter(|alloc| alloc.is_live() && alloc.desired_status == Desired::Run)
                .filter(is_outdated)
                .count()
            {
                0 => String::new(),
                kept => format!("\nUntil then, an earlier version runs on in {}", counted(kept, "allocation")),
            };
            (2, "unplaced", format!("{why}\nJob {id:?} stays queued, and starts when a node can take it{kept}"))
        }
        Outcome::Failed(failure) => (1, "failed", explain(api, failure, sight, style)),
        Outcome::AwaitsPromotion => (0, "awaits_promotion", standing()),
        Outcome::RolloutFailed => (1, "failed", format!("{}\nFor more: drayman why {}", standing(), escaped(id))),
        Outcome::Overtaken(how) => (1, "overtaken", format!("job {id:?} was {how} by somebody else")),
    };
    match code {
        0 => style.progress(&message),
        1 => note(format_args!("error: {message}")),
        _ => note(&message),
    }
    let replicas = sight.job.iter().flat_map(|job| verdict::replicas(sight, job));
    result["allocations"] = replicas
        .map(|alloc| json!({"id": alloc.id, "name": alloc.name, "node": alloc.node_name, "status": alloc.status()}))
        .collect();
    result["deployment"] = sight.deployment.as_ref().map(|it| it.id.as_str()).into();
    result["outcome"] = name.into();
    result["message"] = message.into();
    ExitCode::from(code)
}

fn explain(api: &Api, failure: &Failure, sight: &Sight, style: Style) -> String {
    let task = failure.task.as_ref().map(|task| format!("task {task:?} of ")).unwrap_or_default();
    let alloc = sight.allocs.iter().find(|alloc| alloc.id == failure.alloc);
    let place = alloc.map(|alloc| format!(" ({} on {})", alloc.name, alloc.node_name)).unwrap_or_default();
    let short = style.id(&failure.alloc);
    let mut lines = vec![format!("{task}allocation {short}{place} {}", failure.what)];
    if let Some(task) = &failure.task {
        // A task that never started has no log, and the failure matters more than a log that cannot be read.
        let source = LogSource { api, alloc: &failure.alloc, task, stream: LogStream::Stderr };
        let stderr = source.last_lines(SHOWN_STDERR_LINES).unwrap_or_default();
        if !stderr.is_empty() {
            lines.push("Its standard error ends:".to_owned());
            lines.extend(String::from_utf8_lossy(&stderr).lines().map(|line| {
                let cut = if line.chars().count() > SHOWN_LINE_CHARS { "..." } else { "" };
                format!("  {line:.SHOWN_LINE_CHARS$}{cut}").replace('\t', "    ")
            }));
        }
    }
    lines.push(format!("The job stays registered. For more: drayman alloc status {short}"));
    lines.iter().map(escaped).collect::<Vec<_>>().join("\n")
}
