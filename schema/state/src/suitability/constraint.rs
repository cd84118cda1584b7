//! One constraint, compiled once and then tested against nodes.

use std::{borrow::Cow, cmp::Ordering};

use crate::Node;
use drayman_events::{
    job::{Constraint, Operator},
    version::{Dialect, Requirement},
};
use regex_lite::Regex;

/// One side of a constraint.
#[derive(Debug, Clone)]
pub(super) enum Operand {
    Literal(String),
    Property(String),
}

impl Operand {
    pub fn new(text: &str) -> Self {
        match text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
            Some(name) => Self::Property(name.to_owned()),
            None => Self::Literal(text.to_owned()),
        }
    }

    pub fn on<'a>(&'a self, node: &'a Node) -> Option<Cow<'a, str>> {
        match self {
            Self::Literal(text) => Some(text.into()),
            Self::Property(name) => node.property(name),
        }
    }
}

#[derive(Debug)]
enum Pattern {
    Regex(Regex),
    Version(Requirement),
}

impl Pattern {
    fn compile(operator: Operator, text: &str) -> Option<Self> {
        match operator {
            Operator::Regexp => Regex::new(text).ok().map(Self::Regex),
            Operator::Version => Requirement::parse(text, Dialect::Loose).ok().map(Self::Version),
            Operator::Semver => Requirement::parse(text, Dialect::Semver).ok().map(Self::Version),
            _ => None,
        }
    }

    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Regex(regex) => regex.is_match(text),
            Self::Version(requirement) => requirement.allows(text),
        }
    }
}

#[derive(Debug)]
pub(super) struct Test {
    /// As the job wrote it.
    pub text: String,
    left: Operand,
    operator: Operator,
    right: Operand,
    /// `None` if the pattern comes from the node.
    pattern: Option<Pattern>,
}

impl Test {
    pub fn new(constraint: &Constraint) -> Self {
        let (operator, right) = (constraint.operator, Operand::new(&constraint.value));
        let pattern = match &right {
            Operand::Literal(text) => Pattern::compile(operator, text),
            Operand::Property(_) => None,
        };
        Self { text: shown(constraint), left: Operand::new(&constraint.attribute), operator, right, pattern }
    }

    pub fn passes(&self, node: &Node) -> bool {
        use Operator::*;
        let (left, right) = (self.left.on(node), self.right.on(node));
        let (Some(left), Some(right)) = (left.as_deref(), right.as_deref()) else {
            return match self.operator {
                IsSet => left.is_some(),
                IsNotSet => left.is_none(),
                NotEqual => left != right,
                _ => false,
            };
        };
        let has = |wanted: &str| left.split(',').any(|member| member.trim() == wanted.trim());
        match self.operator {
            Equal => left == right,
            NotEqual => left != right,
            Less => order(left, right).is_lt(),
            LessOrEqual => order(left, right).is_le(),
            Greater => order(left, right).is_gt(),
            GreaterOrEqual => order(left, right).is_ge(),
            SetContains => right.split(',').all(has),
            SetContainsAny => right.split(',').any(has),
            Regexp | Version | Semver => match &self.pattern {
                Some(pattern) => pattern.matches(left),
                None => Pattern::compile(self.operator, right).is_some_and(|pattern| pattern.matches(left)),
            },
            IsNotSet => false,
            // The last two depend on where other allocations are, which `Crowding` counts.
            IsSet | DistinctHosts | DistinctProperty => true,
        }
    }
}

/// A constraint as it is recorded for each group that it holds up, so not at any length.
pub(super) fn shown(constraint: &Constraint) -> String {
    clipped(constraint.to_string())
}

pub(super) fn clipped(text: String) -> String {
    text.char_indices().nth(200).map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

/// By value if both are numbers, and as text otherwise.
fn order(left: &str, right: &str) -> Ordering {
    let whole = || Some(left.parse::<i64>().ok()?.cmp(&right.parse().ok()?));
    let fractional = || left.parse::<f64>().ok()?.partial_cmp(&right.parse().ok()?);
    whole().or_else(fractional).unwrap_or_else(|| left.cmp(right))
}
