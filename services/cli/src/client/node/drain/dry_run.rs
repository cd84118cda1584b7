//! What a drain would do.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::Value;
use ureq::http::Method;

use crate::client::{
    api::Route,
    model::{self, DryRun, Fate, Move},
    node::target::Target,
    output::note,
    text::{counted, table},
};

pub fn show(target: &Target, route: Route, request: &Value) -> Result<ExitCode> {
    let style = target.style;
    let answer = target.api.write_json(Method::PUT, route, Some(request))?;
    let DryRun { mut moves } = model::read(answer.clone())?;
    moves.sort_by(|one, other| one.name.cmp(&other.name));
    if !style.json {
        let rows = moves.iter().map(|it| [style.id(&it.alloc_id), it.name.clone(), fate(it)]);
        style.progress(table(["ID", "Name", "Would"], rows, &target.sentence("has no work")));
    }
    style.result(&answer)?;
    match moves.iter().filter(|it| it.fate == Fate::FitsNowhere).count() {
        0 => {
            style.progress("Everything would fit. Nothing was changed.");
            Ok(ExitCode::SUCCESS)
        }
        homeless => {
            note(format_args!("{} would fit nowhere. Nothing was changed.", counted(homeless, "allocation")));
            Ok(ExitCode::from(2))
        }
    }
}

fn fate(it: &Move) -> String {
    match it.fate {
        Fate::Moves => format!("move to {}", it.node_name),
        Fate::FitsNowhere => {
            let reasons =
                it.excluded.iter().map(|(filter, nodes)| format!("{} excluded: {filter}", counted(*nodes, "node")));
            format!("fit nowhere ({})", reasons.collect::<Vec<_>>().join("; "))
        }
        Fate::Stops => "stop".to_owned(),
        Fate::Stays => "stay".to_owned(),
        Fate::Unknown => "meet a fate that this build does not know".to_owned(),
    }
}
