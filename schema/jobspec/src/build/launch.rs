//! `periodic` and `parameterized`.

use drayman_events::{
    Schedule,
    job::{JobKind, LOCAL_ZONE, Parameterized, PayloadRule, Periodic},
};
use drayman_hcl::quote;

use super::View;

const MAX_CRONS: usize = 100;
const PAYLOAD_RULES: &[(&str, PayloadRule)] =
    &[("optional", PayloadRule::Optional), ("required", PayloadRule::Required), ("forbidden", PayloadRule::Forbidden)];

fn block<'a, 's>(job: &View<'a, 's>, key: &str, kind: JobKind) -> Option<View<'a, 's>> {
    let block = job.block(key)?;
    if !kind.runs_to_completion() {
        job.error(key, format_args!("needs a job of the type \"batch\" or \"sysbatch\", not {:?}", kind.name()));
    }
    Some(block)
}

pub(super) fn periodic(job: &View<'_, '_>, kind: JobKind) -> Option<Periodic> {
    let block = block(job, "Periodic", kind)?;
    block.choice("SpecType", &[("cron", ())]);
    let check = |text: &str| Schedule::check_cron(text).map_err(|why| why.to_string());
    let enabled = block.flag("Enabled").unwrap_or(true);
    let mut crons = block.checked_texts("Specs", check);
    match block.owned_text("Spec") {
        Some(_) if !crons.is_empty() => block.error("Spec", "cannot be combined with `crons`"),
        Some(cron) => {
            check(&cron).unwrap_or_else(|why| block.error("Spec", format_args!("{} {why}", quote(&cron))));
            crons.push(cron);
        }
        None if crons.is_empty() && enabled && !block.is_invalid("Spec") => block.error("Specs", "is missing"),
        None if crons.len() > MAX_CRONS => {
            block.error("Specs", format_args!("has {} expressions, and the limit is {MAX_CRONS}", crons.len()))
        }
        None => {}
    }
    let zone = block.text("TimeZone").unwrap_or("UTC");
    if zone == LOCAL_ZONE {
        block.warn("TimeZone", "\"Local\" is stored as the zone that the gateway has when the job is submitted");
    } else if let Err(why) = Schedule::check_zone(zone) {
        block.error("TimeZone", format_args!("{} {why}", quote(zone)));
    }
    Some(Periodic { enabled, crons, time_zone: zone.to_owned(), prohibit_overlap: block.is_on("ProhibitOverlap") })
}

pub(super) fn parameterized(job: &View<'_, '_>, kind: JobKind) -> Option<Parameterized> {
    let block = block(job, "ParameterizedJob", kind)?;
    let check = |key: &str| {
        let is_valid = !key.is_empty() && !key.contains(|letter: char| letter == '=' || letter.is_control());
        if is_valid { Ok(()) } else { Err("is not a valid key".to_owned()) }
    };
    let [meta_required, meta_optional] = ["MetaRequired", "MetaOptional"].map(|key| block.checked_texts(key, check));
    let required: std::collections::BTreeSet<_> = meta_required.iter().collect();
    if let Some(key) = meta_optional.iter().find(|key| required.contains(key)) {
        block.error("MetaOptional", format_args!("holds {}, which is also required", quote(key)));
    }
    let payload = block.choice("Payload", PAYLOAD_RULES).unwrap_or(PayloadRule::Optional);
    Some(Parameterized { payload, meta_required, meta_optional })
}
