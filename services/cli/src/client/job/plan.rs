//! `drayman job plan`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::ArgAction;
use serde_json::json;
use ureq::http::Method;

use super::{
    diff,
    file::{self, JobFile},
    variables::Variables,
};
use crate::client::{
    api::{Connection, Route},
    model::{self, Change},
    output::{self, Style, note},
    tables,
    text::{self, counted, escaped},
};

/// 1 is taken: it says that allocations would change.
const FAILED: u8 = 255;

#[derive(Debug, clap::Args)]
pub struct Plan {
    /// A job file in HCL or JSON; `-` is standard input
    file: PathBuf,
    /// With `=false`, leave out the difference from the present version
    #[arg(long, default_value_t = true, action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_name = "BOOL")]
    diff: bool,
    #[command(flatten)]
    variables: Variables,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

impl Plan {
    pub fn run(self) -> ExitCode {
        ExitCode::from(self.plan().unwrap_or_else(|error| {
            note(format_args!("error: {error:#}"));
            FAILED
        }))
    }

    fn plan(self) -> Result<u8> {
        let (source, style) = (JobFile::read(&self.file)?, self.style);
        let given = self.variables.read()?;
        let (parsed, valid) = match drayman_jobspec::load_with(&source.name, &source.bytes, &given.inputs) {
            Ok(loaded) => loaded,
            Err(diagnostics) => {
                note(diagnostics);
                return Ok(FAILED);
            }
        };
        file::warn(&valid.warnings);
        let api = file::in_its_namespace(self.connection.open()?, &parsed.api, &valid.job.namespace);
        let request = json!({"Job": parsed.api, "Diff": true});
        let answer = api.write_json(Method::PUT, Route::to(&["job", &valid.job.id, "plan"]), Some(&request))?;
        let plan: model::Plan = model::read(answer.clone())?;

        if style.json {
            output::json(&answer)?;
        } else {
            let submit = format!("drayman job run --check-index {} {}", plan.job_modify_index, self.file.display());
            output::line(text::sections([
                ("", if self.diff { diff::render(&plan.diff, style.verbose) } else { String::new() }),
                ("Placement", placement(&plan)),
                ("Preempted", preempted(&plan, style)),
                ("To submit it, unless the job has changed meanwhile:", escaped(submit)),
            ]))?;
        }
        let disturbs =
            |it: &model::DesiredUpdates| it.place + it.stop + it.migrate + it.destructive_update + it.canary > 0;
        Ok((plan.diff.change != Change::None && plan.annotations.groups.values().any(disturbs)).into())
    }
}

fn placement(plan: &model::Plan) -> String {
    let mut lines: Vec<_> =
        plan.shortfalls.iter().map(|(group, shortfall)| tables::unplaced(group, shortfall)).collect();
    lines.extend(plan.next_periodic_launch.iter().map(|at| format!("The next launch would be at {}", escaped(at))));
    if lines.is_empty() { "Everything fits".to_owned() } else { lines.join("\n") }
}

fn preempted(plan: &model::Plan, style: Style) -> String {
    let victims = &plan.annotations.preempted_allocs;
    let rows = victims.iter().map(|alloc| [style.id(&alloc.id), alloc.name.clone(), alloc.node_name.clone()]);
    let all: usize = plan.annotations.groups.values().map(|updates| updates.preemptions as usize).sum();
    let unlisted = all.checked_sub(victims.len()).filter(|more| *more > 0);
    let unlisted = unlisted.map(|more| format!("\n{} not shown", counted(more, "allocation"))).unwrap_or_default();
    (text::table(["ID", "Name", "Node"], rows, "") + &unlisted).trim_start().to_owned()
}
