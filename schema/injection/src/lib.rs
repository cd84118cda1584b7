//! From a message to an injection, with every check that needs no state.

use std::{collections::BTreeSet, fmt};

use drayman_events::{
    Event, Job, codec,
    injection::{FORMS, Form, IGNORED, Injection},
    job::{Driver, MAX_JOB_BYTES, REDACTED},
};
use drayman_hcl::{did_you_mean, nearest, quote};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value, json};

/// Gives its type's name too.
pub fn read(payload: &[u8]) -> Result<(&'static str, Injection), String> {
    let bad_json = |error| format!("the message is not valid JSON: {error}");
    serde_json::from_slice::<UniqueKeys>(payload).map_err(bad_json)?;
    let Value::Object(mut fields) = serde_json::from_slice(payload).map_err(bad_json)? else {
        return Err("the message is not a JSON object; send one event, as in {\"type\": ...}".to_owned());
    };
    let form = form(&mut fields)?;
    fields.retain(|name, _| !IGNORED.contains(&name.as_str()) && !form.output_only.contains(&name.as_str()));
    if let Some(name) = fields.keys().find(|name| !form.fields.contains(&name.as_str())) {
        let help = did_you_mean(name, form.fields.iter().copied());
        return Err(format!("{} has no field {}; {help}", form.name, quote(name)));
    }
    let injection = serde_path_to_error::deserialize(json!({form.name: fields})).map_err(|error| {
        let problem = error.inner().to_string().replace('`', "\"");
        match error.path().to_string().split_once('.') {
            Some((_, field)) => format!("the field {} of {} is wrong: {problem}", quote(field), form.name),
            None => format!("{} is incomplete: {problem}", form.name),
        }
    })?;
    check_job(&injection)?;
    Ok((form.name, injection))
}

fn form(fields: &mut Map<String, Value>) -> Result<&'static Form, String> {
    let name = match fields.remove("type") {
        Some(Value::String(name)) => name,
        Some(_) => return Err("the field \"type\" must be a string".to_owned()),
        None => return Err("the field \"type\" is missing".to_owned()),
    };
    FORMS.iter().find(|form| form.name == name).ok_or_else(|| {
        let injectable = FORMS.iter().map(|form| form.name).collect::<Vec<_>>().join(", ");
        match nearest(&name, Event::NAMES.iter().copied()) {
            _ if Event::NAMES.contains(&name.as_str()) => format!("{name} cannot be injected; these can: {injectable}"),
            Some(known) => format!("no event has the type {}; did you mean {known:?}?", quote(&name)),
            None => format!("no event has the type {}; these can be injected: {injectable}", quote(&name)),
        }
    })
}

/// A job passes only if submitting it to the API would store just the same.
fn check_job(injection: &Injection) -> Result<(), String> {
    let Injection::JobRegistered { namespace, job, spec, submission } = injection else { return Ok(()) };
    let named = [("namespace", namespace.as_deref(), &*spec.namespace), ("job", job.as_deref(), &*spec.id)];
    for (field, given, actual) in named {
        if let Some(given) = given.filter(|given| *given != actual) {
            return Err(format!("the field {field:?} says {}, but \"spec\" says {}", quote(given), quote(actual)));
        }
    }
    if has_redacted_password(spec) || submission.as_ref().is_some_and(|submission| submission.source == REDACTED) {
        return Err(format!("the job holds {REDACTED:?} in place of a credential or of its source"));
    }
    let bytes = codec::encoded_len(&(spec, submission));
    if bytes > MAX_JOB_BYTES {
        return Err(format!("the job and its source take {bytes} bytes; the limit is {MAX_JOB_BYTES}"));
    }
    let checked = drayman_jobspec::from_api(&drayman_jobspec::to_api(spec))
        .map_err(|problems| format!("the job is not valid: {}", problems.messages().join("; ")))?;
    match first_difference("spec", &json!(spec), &json!(checked.job)) {
        Some(field) => Err(format!("the job is not valid: no submitted job has that value in {}", quote(&field))),
        None => Ok(()),
    }
}

fn has_redacted_password(job: &Job) -> bool {
    job.groups.iter().flat_map(|group| &group.tasks).any(|task| {
        let mut texts = task.artifacts.iter().flat_map(|artifact| {
            [&artifact.source].into_iter().chain(artifact.options.values()).chain(artifact.headers.values())
        });
        texts.any(|text| text.contains(REDACTED))
            || matches!(&task.driver, Driver::Docker(options)
            if options.auth.as_ref().is_some_and(|auth| auth.password == REDACTED))
    })
}

fn first_difference(path: &str, ours: &Value, theirs: &Value) -> Option<String> {
    let within = || match ours {
        Value::Object(members) => {
            members.iter().find_map(|(key, ours)| first_difference(&format!("{path}.{key}"), ours, &theirs[key]))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(at, ours)| first_difference(&format!("{path}[{at}]"), ours, &theirs[at])),
        _ => None,
    };
    (ours != theirs).then(|| within().unwrap_or_else(|| path.to_owned()))
}

/// Any JSON in which no object has a key twice. A `Value` would silently keep the last.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($type:ty)?))*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    accept! { visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        let mut seen = BTreeSet::new();
        while let Some((key, Self)) = members.next_entry::<String, Self>()? {
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format!("the key {} is given twice", quote(&key))));
            }
        }
        Ok(self)
    }
}
