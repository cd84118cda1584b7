//! Drains and eligibility.

use std::collections::BTreeMap;

use axum::{
    body::Body,
    http::{HeaderValue, header::WARNING},
};
use drayman_events::{
    Command, DrainSpec, NodeId, Span,
    preview::Previewed,
    wire::{Fate, PreviewedMove},
};
use drayman_hcl::quote;
use drayman_state::State;
use serde_json::{Map, json};

use super::nodes::{body_about, updated};
use crate::{
    call::Call,
    http::{Failure, Fields, Outcome},
    shapes::drain::{self, MESSAGE_KEY},
};

/// Where the stock CLI puts the `-m` of a cancel, beside the notes of the drain itself.
const CANCEL_MESSAGE_KEY: &str = "cancel_message";

pub async fn set_eligibility(call: Call, body: Body) -> Outcome {
    let (node, mut fields) = body_about(&call, body).await?;
    let eligible = match fields.take::<String>("Eligibility")?.as_str() {
        "eligible" => true,
        "ineligible" => false,
        other => {
            let problem = format!("\"Eligibility\" must be \"eligible\" or \"ineligible\", not {}", quote(other));
            return Err(Failure::invalid(problem));
        }
    };
    fields.finish()?;
    updated(&call, call.change(Command::SetEligibility { node, eligible }).await?)
}

fn drain_spec(mut fields: Fields, reason: String, meta: BTreeMap<String, String>) -> Result<DrainSpec, Failure> {
    let deadline = match fields.take::<i64>("Deadline")? {
        0 => None,
        nanos => Some(u64::try_from(nanos).map_or(Span::ZERO, Span::from_nanos)),
    };
    let (ignore_system, start_first) = (fields.take("IgnoreSystemJobs")?, fields.take("StartFirst")?);
    let reason = Some(fields.take::<String>("Reason")?).filter(|own| !own.is_empty()).unwrap_or(reason);
    fields.finish().map(|()| DrainSpec { deadline, ignore_system, start_first, reason, meta })
}

pub async fn update(call: Call, body: Body) -> Outcome {
    let (node, mut fields) = body_about(&call, body).await?;
    let (meta, mark_eligible): (BTreeMap<String, String>, _) = (fields.take("Meta")?, fields.take("MarkEligible")?);
    let mut spec = fields.take::<Option<Map<_, _>>>("DrainSpec")?;
    // A widespread client's examples have this member, which Nomad passes over.
    let has_duration = spec.as_mut().and_then(|spec| spec.remove("Duration")).is_some();
    let message = meta.get(if spec.is_some() { MESSAGE_KEY } else { CANCEL_MESSAGE_KEY }).cloned();
    let reason = Some(fields.take::<String>("Reason")?).filter(|own| !own.is_empty()).or(message).unwrap_or_default();
    let spec = spec.map(|spec| drain_spec(spec.into(), reason.clone(), meta)).transpose()?;
    fields.finish()?;
    let mut answer = match (spec, call.query.flag("dry_run")?) {
        (Some(spec), false) => start(&call, node, spec).await,
        (Some(spec), true) => preview(&call, node, spec.ignore_system).await,
        (None, false) => updated(&call, call.change(Command::CancelDrain { node, mark_eligible, reason }).await?),
        (None, true) => Err(Failure::invalid("a dry run needs a \"DrainSpec\"")),
    }?;
    if has_duration {
        let warning = HeaderValue::from_static(r#"299 - "Duration has no effect; Deadline ends a drain""#);
        answer.headers_mut().insert(WARNING, warning);
    }
    Ok(answer)
}

/// Nomad's monitor waits for a change after the index that this gives. A drain may end in the same write that starts
/// it, so that is the index of its start.
async fn start(call: &Call, node: NodeId, spec: DrainSpec) -> Outcome {
    let written = call.change(Command::StartDrain { node, spec }).await?;
    let started = call.read(|state| Some(drain::latest(state.nodes().get(node)?)?.0.started.index)).await?;
    updated(call, started.map_or(written, |started| started.min(written)))
}

async fn preview(call: &Call, node: NodeId, ignore_system: bool) -> Outcome {
    call.read(|state| state.nodes().get(node).map(drop)).await?.ok_or_else(|| Failure::missing("node"))?;
    let (moves, index): (Vec<PreviewedMove>, _) = call.preview(Previewed::Drain { node, ignore_system }).await?;
    let look = |state: &State| {
        let with_rows = |PreviewedMove { alloc, fate }| {
            let target = if let Fate::MovesTo(target) = fate { state.nodes().get(target).cloned() } else { None };
            Some((state.allocs().get(alloc).cloned()?, fate, target))
        };
        moves.into_iter().filter_map(with_rows).collect::<Vec<_>>()
    };
    let moves = call.read(look).await?;
    let moves = moves.iter().map(|(alloc, fate, target)| {
        let mut row = drain::previewed(alloc, fate, target.as_deref());
        if !call.may_read(&alloc.job) {
            drain::conceal(&mut row);
        }
        row
    });
    call.indexed(index, call.json(&json!({"Moves": moves.collect::<Vec<_>>()})))
}
