//! `periodic` and `parameterized`.

use drayman_events::job::{JobKind, Parameterized, PayloadRule, Periodic};
use drayman_hcl::quote;

use super::View;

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
    let mut crons = block.texts("Specs");
    match block.owned_text("Spec") {
        Some(_) if !crons.is_empty() => block.error("Spec", "cannot be combined with `crons`"),
        Some(cron) => crons.push(cron),
        None if crons.is_empty() && !block.is_invalid("Spec") => block.error("Specs", "is missing"),
        None => {}
    }
    Some(Periodic {
        enabled: block.flag("Enabled").unwrap_or(true),
        crons,
        time_zone: block.text("TimeZone").unwrap_or("UTC").to_owned(),
        prohibit_overlap: block.is_on("ProhibitOverlap"),
    })
}

pub(super) fn parameterized(job: &View<'_, '_>, kind: JobKind) -> Option<Parameterized> {
    let block = block(job, "ParameterizedJob", kind)?;
    let (meta_required, meta_optional) = (block.texts("MetaRequired"), block.texts("MetaOptional"));
    let required: std::collections::BTreeSet<_> = meta_required.iter().collect();
    if let Some(key) = meta_optional.iter().find(|key| required.contains(key)) {
        block.error("MetaOptional", format_args!("holds {}, which is also required", quote(key)));
    }
    let payload = block.choice("Payload", PAYLOAD_RULES).unwrap_or(PayloadRule::Optional);
    Some(Parameterized { payload, meta_required, meta_optional })
}
