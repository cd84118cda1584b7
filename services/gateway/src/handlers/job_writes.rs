//! Requests that bring a job, or stop one.

use axum::body::Body;
use drayman_acl::Capability;
use drayman_events::{
    Amendment, Command, Document, EvalId, Index, JobKey, RefusalKind, Schedule, codec,
    job::{LOCAL_ZONE, MAX_JOB_BYTES, Submission},
    wire::Answer,
};
use drayman_hcl::quote;
use drayman_jobspec::{Diagnostics, Inputs, Validated};
use jiff::tz::TimeZone;
use serde_json::{Map, Value, json};

use crate::{
    access::require,
    call::Call,
    http::{Failure, Fields, Outcome},
};

/// Takes the job and the fields that clients add to every write, and refuses whatever else is left.
pub(super) async fn checked_job(call: &Call, mut fields: Fields) -> Result<Result<Validated, Diagnostics>, Failure> {
    let job: Option<Map<_, _>> = fields.take("Job")?;
    let mut job = job.ok_or_else(|| Failure::invalid("the body has no \"Job\"; send {\"Job\": {...}}"))?;
    let region: String = fields.take("Region")?;
    call.gateway.region.check(&region)?;
    let namespace: String = fields.take("Namespace")?;
    // Clients repeat their token here, but only the header's counts.
    fields.take::<String>("SecretID")?;
    fields.take::<String>("AuthToken")?;

    // As in Nomad, the query's namespace beats the body's, and both beat the job's own.
    let named = [call.query.text("namespace").unwrap_or_default(), &namespace];
    if let Some(name) = named.into_iter().find(|name| !["", "*"].contains(name)) {
        job.retain(|key, _| !key.eq_ignore_ascii_case("Namespace"));
        job.insert("Namespace".to_owned(), name.into());
    }
    let mut checked = fields.finish_by(move || drayman_jobspec::from_api(&job.into())).await?;
    if let Ok(Validated { job, .. }) = &mut checked {
        // And so do their regions.
        if region.is_empty() && call.query.text("region").is_none() {
            call.gateway.region.check(&job.region)?;
        }
        job.region.clone_from(&call.gateway.region.0);
        if let Some(periodic) = job.periodic.as_mut().filter(|periodic| periodic.time_zone == LOCAL_ZONE) {
            periodic.time_zone = local_zone()?;
        }
    }
    Ok(checked)
}

/// A machine that has no zone keeps UTC.
fn local_zone() -> Result<String, Failure> {
    let zone = TimeZone::try_system().unwrap_or(TimeZone::UTC);
    let name = zone.iana_name().filter(|name| Schedule::check_zone(name).is_ok()).map(str::to_owned);
    name.ok_or_else(|| {
        Failure::invalid(
            "`time_zone` is \"Local\", but the gateway's zone has no name; \
             write one such as \"Europe/Berlin\" in the job, or in the gateway's TZ",
        )
    })
}

fn submission(mut fields: Fields) -> Result<Submission, Failure> {
    let submission = Submission {
        source: fields.take("Source")?,
        format: fields.take("Format")?,
        variable_flags: fields.take("VariableFlags")?,
        variables: fields.take("Variables")?,
    };
    fields.finish().map(|()| submission)
}

pub async fn register(call: Call, body: Body) -> Outcome {
    let mut fields = Fields::read(body).await?;
    let source = fields.take::<Option<Map<_, _>>>("Submission")?.map(|source| submission(source.into())).transpose()?;
    let expect = match (fields.take("EnforceIndex")?, fields.take("JobModifyIndex")?) {
        (true, index) => Some(index),
        (false, Index::ZERO) => None,
        (false, _) => return Err(Failure::invalid("the field \"JobModifyIndex\" needs \"EnforceIndex\": true")),
    };
    let keep_counts: bool = fields.take("PreserveCounts")?;
    let Validated { job, warnings } = checked_job(&call, fields).await??;
    require(call.caller.grants.namespace(&job.namespace, Capability::RegisterJob))?;
    require(call.caller.may_mount_volumes_of(&job))?;
    if !call.id.is_empty() && *call.id != *job.id {
        return Err(Failure::invalid(format!("the job's ID is {:?}, but the path names {}", job.id, quote(&call.id))));
    }
    let (spec, submission) = (Document::from(job), source.filter(|it| !it.source.is_empty()).map(Document::from));
    // The recorder checks this too, but NATS would not carry a much larger job to it.
    let bytes = codec::encoded_len(&(&spec, &submission));
    if bytes > MAX_JOB_BYTES {
        return Err(Failure::invalid(format!(
            "the job and its source take {bytes} bytes; the limit is {MAX_JOB_BYTES}"
        )));
    }
    let (key, eval) = (spec.key(), drayman_bus::random_id());
    let command = if keep_counts {
        Command::AmendJob { amendment: Amendment::KeepCounts { spec, submission, expect }, eval }
    } else {
        Command::RegisterJob { spec, submission, eval, expect }
    };
    let answer = call.write(command).await?;
    receipt(&call, answer, (&key, eval), &warnings).await
}

pub async fn stop(call: Call) -> Outcome {
    let (job, eval) = (call.job_key()?, drayman_bus::random_id());
    let (purge, skip_shutdown_delay) = (call.query.flag("purge")?, call.query.flag("no_shutdown_delay")?);
    require(!purge || call.caller.grants.namespace(&job.namespace, Capability::PurgeJob))?;
    let mut answer = call.write(Command::StopJob { job, eval, purge, skip_shutdown_delay }).await?;
    // As in Nomad, stopping what is not there succeeds, with no evaluation.
    answer.refused.take_if(|refused| refused.kind == RefusalKind::NotFound);
    written(&call, answer, eval, &[]).await
}

/// For a write to the job that the path names.
pub async fn written(call: &Call, answer: Answer, eval: EvalId, warnings: &[String]) -> Outcome {
    receipt(call, answer, (&call.job_key()?, eval), warnings).await
}

async fn receipt(call: &Call, answer: Answer, (job, eval): (&JobKey, EvalId), warnings: &[String]) -> Outcome {
    if let Some(refused) = answer.refused {
        return Err(refused.into());
    }
    let look = |state: &drayman_state::State| match state.evals().get(eval) {
        Some(eval) => (eval.id.to_string(), eval.created.index, eval.job_index),
        // A periodic or parameterized job has no evaluation.
        None => {
            let version = state.versions_of(job).rfind(|it| it.job_index <= answer.index && it.spec.is_parent());
            (String::new(), Index::ZERO, version.map_or(Index::ZERO, |version| version.job_index))
        }
    };
    let (id, created, job_index) = call.read(look).await?;
    let reply = json!({
        "EvalID": id,
        "EvalCreateIndex": created,
        "JobModifyIndex": job_index,
        "Warnings": warnings.join("\n"),
        "Index": answer.index,
    });
    call.receipt(answer.index, reply)
}

pub async fn validate(call: Call, body: Body) -> Outcome {
    let (errors, warnings) = match checked_job(&call, Fields::read(body).await?).await? {
        Ok(Validated { job, warnings }) => require(call.may_read(&job.key())).map(|()| (Vec::new(), warnings))?,
        Err(diagnostics) => (diagnostics.messages(), Vec::new()),
    };
    call.json(&json!({
        "DriverConfigValidated": true,
        "Error": errors.join("\n"),
        "ValidationErrors": (!errors.is_empty()).then_some(errors),
        "Warnings": warnings.join("\n"),
    }))
}

pub async fn parse(call: Call, body: Body) -> Outcome {
    const FILE_NAME: &str = "input.hcl";
    let mut fields = Fields::read(body).await?;
    let (source, with_defaults): (String, bool) = (fields.take("JobHCL")?, fields.take("Canonicalize")?);
    let variables: String = fields.take("Variables")?;
    if source.is_empty() {
        fields.finish()?;
        return Err(Failure::invalid("the body has no \"JobHCL\""));
    }
    let job = fields.finish_by(move || -> Result<Value, Diagnostics> {
        // These inputs name no folder, so a caller cannot read this machine's files.
        let mut inputs = Inputs::default();
        inputs.lenient = true;
        inputs.set_from_file("Variables", variables.as_bytes())?;
        let job = drayman_jobspec::parse(FILE_NAME, source.as_bytes(), &inputs)?.api;
        Ok(drayman_jobspec::with_every_key(if with_defaults { drayman_jobspec::with_defaults(job) } else { job }))
    });
    call.json(&job.await??)
}
