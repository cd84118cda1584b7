use drayman_events::{
    job::{Constraint, Operator},
    version::{Dialect, Requirement},
};
use drayman_hcl::{did_you_mean, quote};

use super::View;
use crate::schema::tables::TASK;

const ALIASES: [(&str, Operator); 4] = [
    ("==", Operator::Equal),
    ("is", Operator::Equal),
    ("not", Operator::NotEqual),
    ("set_contains_all", Operator::SetContains),
];

/// A Nomad server adds these for a job's signals and services, so they come with the output of `job inspect`.
const IMPLIED: [(&str, Operator); 3] = [
    ("${attr.os.signals}", Operator::SetContains),
    ("${attr.nomad.service_discovery}", Operator::Equal),
    ("${attr.consul.version}", Operator::Semver),
];

/// Once compiled. A short pattern with nested counts could otherwise take megabytes.
const MAX_REGEXP_BYTES: usize = 64 * 1024;

pub(super) const NODE_PROPERTIES: [&str; 6] =
    ["node.unique.id", "node.unique.name", "node.datacenter", "node.class", "node.pool", "node.region"];

/// The constraints written in `owner`: a job, a group or a task.
pub(super) fn all(owner: &View<'_, '_>) -> Vec<Constraint> {
    let in_task = std::ptr::eq(owner.table, &TASK);
    let needed = |block: &View<'_, '_>| {
        let found = constraint(block, in_task)?;
        let is_implied = IMPLIED.contains(&(found.attribute.as_str(), found.operator));
        if is_implied {
            block.warn(
                "LTarget",
                format_args!("{} is left out: every node has what it is for", quote(&found.attribute)),
            );
        }
        (!is_implied).then_some(found)
    };
    owner.blocks("Constraints").iter().filter_map(needed).collect()
}

/// `None` also for one that is switched off.
pub(super) fn constraint(block: &View<'_, '_>, in_task: bool) -> Option<Constraint> {
    use Operator::*;
    let operators: Vec<_> = Operator::ALL.iter().map(|operator| (operator.name(), *operator)).chain(ALIASES).collect();
    let [attribute, value] = ["LTarget", "RTarget"].map(|key| side(block, key));
    let operator = match block.text("Operand") {
        None if !block.is_invalid("Operand") => Equal,
        _ => block.choice("Operand", &operators)?,
    };
    let name = operator.name();
    if in_task && matches!(operator, DistinctHosts | DistinctProperty) {
        block.error("Operand", format_args!("{name:?} belongs in a job or a group, not in a task"));
    }
    if operator != DistinctHosts && attribute.is_empty() {
        block.error("LTarget", format_args!("is missing, and the operator {name:?} needs it"));
    }
    let requirement = |dialect| {
        Requirement::parse(value, dialect)
            .err()
            .map(|_| format!("must be a {name} constraint such as \">= 1.2.0, < 2.0.0\", not {}", quote(value)))
    };
    let problem = match operator {
        DistinctHosts => match value.to_lowercase().as_str() {
            "" | "true" | "t" | "1" => None,
            "false" | "f" | "0" => return None,
            _ => Some(format!("must be true or false, not {}", quote(value))),
        },
        DistinctProperty => (!value.is_empty() && !value.parse::<u32>().is_ok_and(|limit| limit > 0))
            .then(|| format!("must be how many allocations may share a value, from 1 up, not {}", quote(value))),
        IsSet | IsNotSet => (!value.is_empty()).then(|| format!("has no meaning with the operator {name:?}")),
        _ if value.is_empty() => Some(format!("is missing, and the operator {name:?} needs it")),
        _ if value.starts_with("${") => None,
        Regexp => regex_lite::RegexBuilder::new(value)
            .size_limit(MAX_REGEXP_BYTES)
            .build()
            .err()
            .map(|error| format!("is not a regular expression: {error}")),
        Version => requirement(Dialect::Loose),
        Semver => requirement(Dialect::Semver),
        Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual | SetContains | SetContainsAny => None,
    };
    if let Some(problem) = problem {
        block.error("RTarget", problem);
    }
    if operator != DistinctHosts && !attribute.is_empty() && ![attribute, value].iter().any(|side| side.contains("${"))
    {
        block.warn(
            "LTarget",
            format_args!("{} is plain text; a node's property is written \"${{...}}\"", quote(attribute)),
        );
    }
    Some(Constraint { attribute: attribute.to_owned(), operator, value: value.to_owned() })
}

/// Plain text, or one whole `${...}` that names a property of a node.
pub(super) fn side<'a>(block: &View<'a, '_>, key: &str) -> &'a str {
    let text = block.text(key).unwrap_or_default();
    let Some(rest) = text.strip_prefix("${") else {
        if text.contains("${") {
            block.warn(key, "is compared as plain text, because `${...}` is filled in only when it stands alone");
        }
        return text;
    };
    let name = rest.strip_suffix('}').filter(|name| !name.contains('}'));
    let is_open = |name: &str| matches!(name.split_once('.'), Some(("attr" | "meta", key)) if !key.is_empty());
    if !name.is_some_and(|name| is_open(name) || NODE_PROPERTIES.contains(&name)) {
        let help = name.map_or("write one `${...}` and nothing else".to_owned(), |name| {
            let key =
                name.split_once('.').map(|(_, key)| key).filter(|key| !key.is_empty() && !name.starts_with("node."));
            let open =
                ["attr", "meta"].map(|root| format!("{root}.{}", key.filter(|key| key.len() < 64).unwrap_or("<key>")));
            did_you_mean(name, NODE_PROPERTIES.into_iter().chain(open.iter().map(String::as_str)))
        });
        block.error_at(block.place(key), format_args!("{} is not a property of a node", quote(text)), Some(help));
    }
    text
}
