//! The maps of `client { eviction }`, whose keys are signals.

use std::collections::BTreeMap;

use drayman_events::{PressureSignal, Span, evictor::Quantity};
use drayman_hcl::Value;

use crate::{
    draft::{Draft, Problems},
    quantity,
    values::{self, Read},
};

/// A soft threshold and its grace may be in different files.
#[derive(Default)]
pub(crate) struct SoftKeys {
    thresholds: BTreeMap<PressureSignal, Option<Quantity>>,
    graces: BTreeMap<PressureSignal, Span>,
}

pub(crate) fn hard(draft: &mut Draft, signal: PressureSignal, value: &Value) -> Read<()> {
    let hard = &mut draft.config.client.eviction.hard;
    match quantity::threshold(value)? {
        Some(threshold) => hard.insert(signal, threshold),
        None => hard.remove(&signal),
    };
    Ok(())
}

pub(crate) fn soft(draft: &mut Draft, signal: PressureSignal, value: &Value) -> Read<()> {
    draft.soft.thresholds.insert(signal, quantity::threshold(value)?);
    Ok(())
}

pub(crate) fn soft_grace(draft: &mut Draft, signal: PressureSignal, value: &Value) -> Read<()> {
    draft.soft.graces.insert(signal, values::span(value)?);
    Ok(())
}

pub(crate) fn minimum_reclaim(draft: &mut Draft, signal: PressureSignal, value: &Value) -> Read<()> {
    draft.config.client.eviction.minimum_reclaim.insert(signal, quantity::quantity(value)?);
    Ok(())
}

/// Gives each soft threshold its grace.
pub(crate) fn pair_soft_keys(draft: &mut Draft, problems: &mut Problems) {
    for signal in PressureSignal::ALL {
        let threshold = draft.soft.thresholds.get(&signal).copied().flatten();
        let given = |map: &str| draft.origin(&format!("client.eviction.{map}.{signal}").to_lowercase());
        let lacks = |map: &str| {
            let misspelt = |block: &str| draft.has_unknown_keys_in.contains(block);
            given(map).is_none() && !misspelt("client.eviction") && !misspelt(&format!("client.eviction.{map}"))
        };
        if let Some(origin) = given("soft").filter(|_| threshold.is_some() && lacks("soft_grace")) {
            problems.push((origin, format!("the soft threshold of \"{signal}\" needs a grace period in `soft_grace`")));
        }
        if let Some(origin) = given("soft_grace").filter(|_| lacks("soft")) {
            problems.push((origin, format!("the grace period of \"{signal}\" needs a threshold in `soft`")));
        }
        let pair = threshold.zip(draft.soft.graces.get(&signal).copied());
        draft.config.client.eviction.soft.extend(pair.map(|pair| (signal, pair)));
    }
}
