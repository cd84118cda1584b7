//! From what people type to the node, job or allocation that they mean, even one that gc has collected.

use anyhow::{Result, bail};
use serde::Deserialize;

use super::source::{History, Question};
use crate::client::{
    output::note,
    text::{columns, escaped},
};

const SHOWN_MATCHES: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Names {
    /// Only this node and its allocations, by name or ID prefix
    #[arg(long)]
    node: Option<String>,
    /// Only this job and its allocations, by ID or prefix
    #[arg(long)]
    job: Option<String>,
    /// Only this allocation, by ID prefix
    #[arg(long)]
    alloc: Option<String>,
}

#[derive(Deserialize)]
struct Found {
    id: String,
    #[serde(default)]
    name: Option<String>,
    #[serde(default)]
    ready: bool,
}

impl Names {
    pub fn count(&self) -> usize {
        [&self.node, &self.job, &self.alloc].into_iter().flatten().count()
    }

    /// Adds their whole IDs. Whoever `awaits` events may name a job that is yet to come.
    pub fn narrow(&self, mut question: Question, history: &History, awaits: bool) -> Result<Question> {
        if let Some(typed) = &self.node {
            let Some(id) = find(history, "node", typed)? else {
                bail!("no node is named {typed:?} or has an ID that starts with it")
            };
            question = question.with("node", id);
        }
        if let Some(typed) = &self.job {
            let id = match find(history, "job", typed)? {
                Some(id) => id,
                None if awaits => {
                    note(format_args!("No job's ID is or starts with {typed:?} yet. Waiting for one with that ID."));
                    typed.clone()
                }
                None => bail!("no job's ID is or starts with {typed:?}"),
            };
            question = question.with("job", id);
        }
        if let Some(typed) = &self.alloc {
            let Some(id) = find(history, "allocation", typed)? else {
                bail!("no allocation's ID starts with {typed:?}")
            };
            question = question.with("alloc", id);
        }
        Ok(question)
    }
}

fn find(history: &History, kind: &str, typed: &str) -> Result<Option<String>> {
    // An unset shell variable must not pick the only job there is.
    if typed.is_empty() {
        bail!("an empty name matches no {kind}");
    }
    let found: Vec<Found> = history.get(Question::to("find").with("prefix", typed).with("kind", kind))?;
    // A machine that was set up afresh shares its name with its old record.
    let is_shared = found.iter().all(|it| it.name.as_deref() == Some(typed));
    let ready: Vec<_> = found.iter().filter(|it| it.ready).collect();
    match (found.as_slice(), ready.as_slice()) {
        ([], _) => Ok(None),
        ([only], _) => Ok(Some(only.id.clone())),
        // The same ID in several namespaces, when all are asked for.
        ([first, rest @ ..], _) if rest.iter().all(|it| it.id == first.id) => Ok(Some(first.id.clone())),
        (all, [ready]) if is_shared => {
            let id = escaped(&ready.id);
            note(format_args!("{} nodes are named {typed:?}. This is the one that is ready, {id:.8}.", all.len()));
            Ok(Some(ready.id.clone()))
        }
        (all, _) => {
            let rows = all.iter().take(SHOWN_MATCHES).map(|it| [it.id.clone(), it.name.clone().unwrap_or_default()]);
            let more = if all.len() > SHOWN_MATCHES { "\n..." } else { "" };
            bail!("{typed:?} matches several {kind}s; give the ID of one:\n{}{more}", columns(rows))
        }
    }
}
