//! `drayman log`.

use std::cell::Cell;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::{
    names::Names,
    source::{History, Question, Source},
    stretch::Stretch,
    told::Told,
    when::When,
};
use crate::client::output::{self, Style};

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Log {
    #[command(subcommand)]
    upkeep: Option<super::upkeep::Upkeep>,
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    stretch: Stretch,
    /// Only the last N of the events that match
    #[arg(short = 'n', long, visible_alias = "tail", value_name = "N")]
    last: Option<usize>,
    /// Keep printing events as they happen
    #[arg(short, long, conflicts_with = "file")]
    follow: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    source: Source,
}

impl Log {
    pub fn run(self) -> Result<()> {
        let Self { upkeep, names, stretch, last, follow, style, source } = self;
        if let Some(upkeep) = upkeep {
            return upkeep.run();
        }
        let (history, from, to) = (source.open()?, stretch.from, stretch.to);
        let question = names
            .narrow(Question::to("log"), &history, follow)?
            .with_some("type", stretch.types())
            .with_some("told", (!style.json).then_some(true));
        let print = |line: &str| match style.json {
            true => output::line(line),
            false => output::line(Told::read(line)?.line(style)),
        };

        let resume = Cell::new(None);
        if let Some(count) = last {
            // Even with none to show, the newest says where following starts.
            let newest = question.clone().between(from, to).with("reverse", true).with("limit", count.max(1));
            let mut lines = Vec::new();
            history.each_line(newest, |line| {
                lines.push(line.to_owned());
                Ok(())
            })?;
            lines.iter().take(count).rev().try_for_each(|line| print(line))?;
            resume.set(lines.first().map(|line| after(line)).transpose()?);
        }
        match &history {
            History::Live(api) if follow => {
                let rest = || match (resume.get(), to) {
                    (Some(When::Index(next)), Some(When::Index(to))) if next > to => None,
                    (next, to) => Some(question.clone().between(next.or(from), to).with("follow", true)),
                };
                History::follow(api, to.is_some(), rest, |line| {
                    resume.set(Some(after(line)?));
                    print(line)
                })
            }
            _ if last.is_some() => Ok(()),
            _ => history.each_line(question.between(from, to), print),
        }
    }
}

/// Where to go on after a line, told or plain.
fn after(line: &str) -> Result<When> {
    let line: Value = serde_json::from_str(line).unwrap_or_default();
    let index = u64::deserialize(line.get("index").unwrap_or(&line["event"]["index"]));
    Ok(When::Index(index.context("the gateway sent a line that is no event")?.saturating_add(1)))
}
