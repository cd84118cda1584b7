//! `affinity` and `spread`.

use std::collections::BTreeSet;

use drayman_events::job::{Affinity, JobKind, Operator, Spread};
use drayman_hcl::quote;

use super::{View, constraint};

const DEFAULT_WEIGHT: u8 = 50;
/// In a job, and in each group. The scheduler sorts every node by each of them.
const MAX_SPREADS: usize = 8;

/// A job that runs on every node has no choice to make.
fn blocks<'a, 's>(owner: &View<'a, 's>, key: &str, kind: JobKind) -> Vec<View<'a, 's>> {
    let blocks = owner.blocks(key);
    if kind.runs_on_every_node() && !blocks.is_empty() {
        let problem = format_args!("has no meaning in a {} job, which runs on every node that suits", kind.name());
        // Nomad refuses it only in the one.
        if kind == JobKind::System {
            owner.error(key, problem)
        } else {
            owner.warn(key, problem)
        }
        return Vec::new();
    }
    blocks
}

pub(super) fn affinities(owner: &View<'_, '_>, kind: JobKind) -> Vec<Affinity> {
    let affinity = |block: &View<'_, '_>| {
        let test = constraint::constraint(block, false)?;
        if matches!(test.operator, Operator::DistinctHosts | Operator::DistinctProperty) {
            block.error("Operand", format_args!("{:?} belongs in a `constraint`", test.operator.name()));
        }
        let weight = block.number("Weight", -100..=100).unwrap_or(DEFAULT_WEIGHT.cast_signed());
        if weight == 0 {
            block.error("Weight", "must not be 0");
        }
        Some(Affinity { test, weight })
    };
    blocks(owner, "Affinities", kind).iter().filter_map(affinity).collect()
}

pub(super) fn spreads(owner: &View<'_, '_>, kind: JobKind) -> Vec<Spread> {
    let blocks = blocks(owner, "Spreads", kind);
    if blocks.len() > MAX_SPREADS {
        owner.error("Spreads", format_args!("is given {} times, and the limit is {MAX_SPREADS}", blocks.len()));
    }
    blocks.iter().map(spread).collect()
}

fn spread(block: &View<'_, '_>) -> Spread {
    block.required_text("Attribute");
    let attribute = constraint::side(block, "Attribute");
    if !attribute.is_empty() && !attribute.contains("${") {
        block.warn("Attribute", format_args!("{} is plain text, and so the same on every node", quote(attribute)));
    }
    let (mut targets, mut seen) = (Vec::new(), BTreeSet::new());
    for target in block.blocks("SpreadTarget") {
        let value = target.required_text("Value").unwrap_or_default();
        if !seen.insert(value) {
            target.error("Value", "is given twice");
        }
        targets.push((value.to_owned(), target.number("Percent", 0..=100).unwrap_or(0)));
    }
    let sum: u64 = targets.iter().map(|(_, percent)| u64::from(*percent)).sum();
    if sum > 100 {
        block.error("SpreadTarget", format_args!("percentages add up to {sum}, which is more than 100"));
    }
    let weight = block.number("Weight", 1..=100).unwrap_or(DEFAULT_WEIGHT);
    Spread { attribute: attribute.to_owned(), weight, targets }
}
