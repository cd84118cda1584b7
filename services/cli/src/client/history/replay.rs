//! `drayman replay`.

mod changes;
mod keys;

use anyhow::{Context, Result, ensure};
use drayman_events::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use self::{changes::Change, keys::Pace};
use super::{
    names::Names,
    source::{History, Question, Source},
    told::Told,
    when::{self, When},
};
use crate::client::{
    model::{self, Alloc, Eval, EvalStatus, Job, Node},
    output::{self, PipeClosed, Style},
    tables,
    text::{self, columns, sections},
};

#[derive(Debug, clap::Args)]
pub struct Replay {
    /// An event's index, or a time such as 2h, 03:00 or "2026-12-25 03:00" [default: the last event]
    #[arg(long, value_name = "INDEX|TIME", value_parser = when::typed)]
    to: Option<When>,
    /// Show what changed after this point
    #[arg(long, value_name = "INDEX|TIME", value_parser = when::typed)]
    from: Option<When>,
    /// Show each event with what it changed; on a terminal, wait for a key after each
    #[arg(long)]
    step: bool,
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    source: Source,
}

#[derive(Deserialize)]
struct Moment {
    index: u64,
    time: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Past {
    index: u64,
    time: Option<Timestamp>,
    nodes: Vec<Node>,
    jobs: Vec<Job>,
    allocations: Vec<Alloc>,
    evaluations: Vec<Eval>,
}

#[derive(Deserialize)]
struct Difference {
    from: Moment,
    to: Moment,
    changes: Vec<Change>,
}

/// A step, or the end of a page of them.
#[derive(Deserialize)]
struct Step {
    #[serde(default)]
    changes: Vec<Change>,
    more: Option<Rest>,
}

#[derive(Deserialize)]
struct Rest {
    from: u64,
    to: u64,
}

impl Replay {
    pub fn run(self) -> Result<()> {
        let Self { to, from, step, names, style, source } = self;
        ensure!(names.count() <= 1, "give only one of --node, --job and --alloc");
        let history = source.open()?;
        let route = match (step, from) {
            (true, _) => "steps",
            (false, Some(_)) => "diff",
            (false, None) => "replay",
        };
        let question = names.narrow(Question::to(route), &history, false)?;
        if step {
            steps(&history, &question, from, to, style)?;
        } else {
            let answer = history.json(question.with_some("from", from).with_some("to", to))?;
            match (style.json, from) {
                (true, _) => output::json(&answer),
                (false, Some(_)) => output::line(difference(
                    serde_json::from_value(answer).context("the answer is no difference")?,
                    style,
                )),
                (false, None) => output::line(picture(answer, style)?),
            }?;
        }
        if let (History::File { export, .. }, Some(When::Time(time))) = (&history, to)
            && let Some((index, end)) = export.end().filter(|(_, end)| *end < time)
        {
            output::note(format_args!("The export ends before that time, with event {index}, at {}.", exactly(end)));
        }
        Ok(())
    }
}

fn exactly(time: Timestamp) -> String {
    text::clock(time, "%Y-%m-%d %H:%M:%S%.3f %Z")
}

fn picture(mut answer: Value, style: Style) -> Result<String> {
    let subject = ["node", "job", "allocation"].into_iter().find_map(|kind| Some((kind, answer.get_mut(kind)?.take())));
    let mut past: Past = model::read(answer)?;
    let Some(then) = past.time else { return Ok("Nothing had happened yet".to_owned()) };
    let after = format!("after event {}, at {}.", past.index, exactly(then));
    let ages = if style.verbose { "" } else { " Ages count from then." };
    let allocs = tables::allocs(&past.allocations, style, then);
    past.evaluations.retain(|eval| style.verbose || matches!(eval.status, EvalStatus::Pending | EvalStatus::Blocked));
    let evals = if past.evaluations.is_empty() { String::new() } else { tables::evals(&past.evaluations, style, then) };
    let evals = (if style.verbose { "Evaluations" } else { "Open evaluations" }, evals);
    Ok(match subject {
        None => sections([
            ("", format!("The cluster {after}{ages}")),
            ("Nodes", tables::nodes(&past.nodes, style)),
            ("Jobs", tables::jobs(&past.jobs, style, then)),
            ("Allocations", allocs),
            evals,
        ]),
        Some((kind, Value::Null)) => format!("The {kind} did not exist {after}"),
        Some((kind, whole)) => {
            let mut rows = Vec::new();
            changes::leaves("", &whole, &mut rows);
            let allocs = if kind == "allocation" { String::new() } else { allocs };
            sections([("", format!("The {kind} {after}{ages}")), ("", columns(rows)), ("Allocations", allocs), evals])
        }
    })
}

fn difference(Difference { from, to, changes }: Difference, style: Style) -> String {
    let [from, to] = [from, to].map(|Moment { index, time }| {
        time.map_or_else(|| "the beginning".to_owned(), |time| format!("event {index} ({})", exactly(time)))
    });
    if changes.is_empty() {
        return format!("Nothing differs between {from} and {to}.");
    }
    let changes: Vec<_> = changes.iter().map(|change| change.lines(style)).collect();
    format!("From {from} to {to}:\n\n{}", changes.join("\n"))
}

fn steps(history: &History, question: &Question, from: Option<When>, to: Option<When>, style: Style) -> Result<()> {
    let (mut page, mut pace, mut is_first) = (Some((from, to)), Pace::first(), true);
    while let Some((from, to)) = page.take() {
        history.each_line(question.clone().with_some("from", from).with_some("to", to), |line| {
            let step: Step = serde_json::from_str(line).context("the gateway sent a line that is no step")?;
            if let Some(Rest { from, to }) = step.more {
                page = Some((Some(When::Index(from)), Some(When::Index(to))));
                return Ok(());
            }
            if !std::mem::take(&mut is_first) && pace == Pace::ByKey {
                pace = Pace::ask()?;
            }
            ensure!(pace != Pace::Quit, PipeClosed);
            if style.json {
                return output::line(line);
            }
            let changes = step.changes.iter().map(|change| change.lines(style).replace('\n', "\n       "));
            let lines: Vec<_> = [Told::read(line)?.line(style)].into_iter().chain(changes).collect();
            output::line(lines.join("\n       "))
        })?;
    }
    Ok(())
}
