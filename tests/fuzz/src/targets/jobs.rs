//! Jobs as files, as the API's JSON, and as events from outside.

use drayman_events::{Document, Job, codec, injection::FORMS};
use drayman_jobspec::{Inputs, from_api, load, parse, to_api, with_defaults, with_every_key};
use serde_json::{Value, json};

use super::{file_of, judged, samples};
use crate::{Target, Verdict, mutate};

pub const JOB_HCL: Target =
    Target { name: "job-hcl", check: job_file, samples: || samples(FILES), mutation: mutate::text };

pub const JOB_JSON: Target = Target {
    name: "job-json",
    check: |input| {
        _ = serde_json::from_slice(input).map(|job| judged(&from_api(&job)));
        job_file(input)
    },
    samples: || {
        let written = FILES.iter().filter_map(|file| parse("job", file.as_bytes(), &Inputs::default()).ok());
        samples(written.map(|parsed| json!({"Job": parsed.api})).chain(jobs().map(|job| to_api(&job))).map(compact))
    },
    mutation: mutate::json,
};

pub const INJECTION: Target =
    Target { name: "injection", check: injection, samples: injections, mutation: mutate::json };

const FILES: &[&str] = &[
    file_of!("schema/jobspec/fixtures/drivers.nomad.hcl"),
    file_of!("schema/jobspec/fixtures/full.nomad.hcl"),
    file_of!("schema/jobspec/fixtures/lacking.nomad.hcl"),
    file_of!("schema/jobspec/fixtures/language.nomad.hcl"),
    file_of!("schema/jobspec/fixtures/launched.nomad.hcl"),
    file_of!("schema/jobspec/fixtures/moving.nomad.hcl"),
    file_of!("schema/jobspec/fixtures/old.nomad.hcl"),
    file_of!("schema/jobspec/fixtures/runs.nomad.hcl"),
    file_of!("ops/examples/container.nomad.hcl"),
    file_of!("ops/examples/cron.nomad.hcl"),
    file_of!("ops/examples/web.nomad.hcl"),
];

fn compact(json: Value) -> String {
    json.to_string()
}

fn jobs() -> impl Iterator<Item = Job> {
    FILES.iter().filter_map(|file| Some(load("job", file.as_bytes()).ok()?.1.job))
}

fn job_file(input: &[u8]) -> Verdict {
    let parsed = parse("job", input, &Inputs::default());
    let Ok(file) = &parsed else { return judged(&parsed) };
    // What `/v1/jobs/parse` answers.
    with_every_key(with_defaults(file.api.clone()));
    let validated = file.validate();
    let Ok(job) = validated.as_ref().map(|validated| &validated.job) else { return judged(&validated) };

    for (form, json) in [("as it was written", &file.api), ("as the API gives it", &to_api(job))] {
        let submitted = from_api(json).unwrap_or_else(|errors| panic!("the job is refused {form}: {errors}"));
        assert_eq!(submitted.job, *job, "the job changes if it is submitted {form}");
    }
    let stored = Document::from(job.clone());
    assert_eq!(codec::decode(&codec::encode(&stored)).as_ref(), Ok(&stored));
    Verdict::Accepted
}

fn injections() -> Vec<Vec<u8>> {
    let is_injectable = |line: &&str| FORMS.iter().any(|form| line.contains(&format!("\"type\":\"{}\"", form.name)));
    let logged = file_of!("schema/events/golden/level-1.events.jsonl").lines().filter(is_injectable).map(str::to_owned);
    samples(logged.chain(jobs().map(|job| compact(json!({"type": "JobRegistered", "spec": job})))))
}

fn injection(input: &[u8]) -> Verdict {
    let read = drayman_injection::read(input);
    match &read {
        Err(reason) => assert!(!reason.is_empty()),
        Ok((kind, _)) => {
            let message: Value = serde_json::from_slice(input).unwrap();
            assert_eq!(message["type"], *kind);
            assert_eq!(drayman_injection::read(compact(message).as_bytes()), read, "its spelling matters");
        }
    }
    read.into()
}
