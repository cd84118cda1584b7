//! Where a history comes from: a gateway, or an export with no cluster. Both answer the same routes alike.

use std::{fmt::Display, io::BufRead, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drayman_gateway::offline::Export;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{meter::Meter, when::When};
use crate::client::{
    api::{Answer, Api, Connection, Outage, Route},
    model,
    text::escaped,
};

#[derive(Debug, clap::Args)]
pub struct Source {
    /// Read this file from `drayman log export`, with no cluster
    #[arg(long, value_name = "EXPORT", conflicts_with_all = ["address", "token"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

pub enum History {
    Live(Api),
    File { export: Box<Export>, namespace: Option<String> },
}

/// A GET of a route under `/v1/drayman`.
#[derive(Debug, Clone)]
pub struct Question {
    route: &'static str,
    parameters: Vec<(String, String)>,
}

impl Source {
    pub fn open(self) -> Result<History> {
        let Some(path) = self.file else { return self.connection.open().map(History::Live) };
        let export = Export::open(&path, Meter::of_file()).map_err(|problem| anyhow!(escaped(problem)))?;
        Ok(History::File { export: export.into(), namespace: self.connection.into_namespace() })
    }
}

impl Question {
    /// Such as `log`, for `/v1/drayman/log`.
    pub fn to(route: &'static str) -> Self {
        Self { route, parameters: Vec::new() }
    }

    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.parameters.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn with_some(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |question, value| question.with(name, value))
    }

    /// Adds `from` or `since`, and `to` or `until`.
    pub fn between(self, first: Option<When>, last: Option<When>) -> Self {
        let name = |when, index, time| if matches!(when, Some(When::Index(_))) { index } else { time };
        self.with_some(name(first, "from", "since"), first).with_some(name(last, "to", "until"), last)
    }

    fn route(&self) -> Route {
        self.parameters.iter().fold(Route::to(&["drayman", self.route]), |route, (name, value)| route.with(name, value))
    }
}

impl History {
    /// For a route that answers with one JSON value.
    pub fn json(&self, question: Question) -> Result<Value> {
        if let Self::Live(api) = self {
            return Meter::while_waiting(|| api.json(question.route()));
        }
        let mut body = String::new();
        self.each_line(question, |line| {
            body.push_str(line);
            Ok(())
        })?;
        serde_json::from_str(&body).context("the answer is not JSON")
    }

    pub fn get<T: DeserializeOwned>(&self, question: Question) -> Result<T> {
        model::read(self.json(question)?)
    }

    /// For a route that answers in lines. Each comes without its line break, and empty ones are left out.
    pub fn each_line(&self, question: Question, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
        match self {
            Self::Live(api) => {
                let answer = Meter::while_waiting(|| api.open(question.route()))?;
                live_lines(api, answer, |line| if line.is_empty() { Ok(()) } else { take(line) })
            }
            Self::File { export, namespace } => {
                let Question { route, parameters } = question.with_some("namespace", namespace.as_ref());
                let mut stopped = Ok(());
                let answered = export.answer(route, parameters, &mut |line| {
                    stopped = take(line);
                    stopped.is_ok()
                });
                stopped?;
                answered.map_err(|problem| anyhow!(problem.lines().map(escaped).collect::<Vec<_>>().join("\n")))
            }
        }
    }

    /// Takes lines through a gateway's restarts. `rest` asks for those still to come, if any are. Unless the answer
    /// `may_end`, its end is an interruption too.
    pub fn follow(
        api: &Api,
        may_end: bool,
        rest: impl Fn() -> Option<Question>,
        mut take: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let (mut outage, mut has_begun) = (Outage::default(), false);
        while let Some(question) = rest() {
            let outcome = api.open(question.route()).and_then(|answer| {
                has_begun = true;
                live_lines(api, answer, |line| {
                    outage.end();
                    if line.is_empty() { Ok(()) } else { take(line) }
                })
            });
            match outcome {
                Ok(()) if may_end => break,
                Ok(()) => outage.bear(api.broke_off("the stream ended"))?,
                Err(error) if has_begun => outage.bear(error)?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn live_lines(api: &Api, Answer { mut body, .. }: Answer, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let mut line = String::new();
    loop {
        line.clear();
        if body.read_line(&mut line).map_err(|cause| api.broke_off(cause))? == 0 {
            return Ok(());
        }
        let Some(line) = line.strip_suffix('\n') else { bail!(api.broke_off("the stream ended")) };
        // The gateway's last word before it breaks off.
        if line.starts_with(r#"{"error":"#) {
            let last: Value = serde_json::from_str(line).unwrap_or_default();
            let problem = last["error"].as_str().unwrap_or(line);
            ensure!(last["resumable"] != false, escaped(problem));
            bail!(api.broke_off(problem));
        }
        take(line)?;
    }
}
