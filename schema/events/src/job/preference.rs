//! Where a job would rather run, among the nodes that suit it.

use serde::{Deserialize, Serialize};

use super::Constraint;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Affinity {
    pub test: Constraint,
    /// From -100 to 100, and not 0.
    pub weight: i8,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Spread {
    /// One of `${node.*}`, `${attr.*}` and `${meta.*}`.
    pub attribute: String,
    /// From 1 to 100.
    pub weight: u8,
    /// Values with their percentages, which add up to 100 at most. None spreads evenly.
    pub targets: Vec<(String, u8)>,
}
