//! Bounds a job's parts before they are checked against each other, which takes the product of their numbers.

use drayman_hcl::{Node, Report, Value};

const MAX_BLOCKS: usize = 16_384;
/// As in a request's body.
const MAX_VALUES: usize = 131_072;

/// `None` after an error.
pub(crate) fn bounded(document: Node, report: &mut Report<'_>) -> Option<Node> {
    let (mut blocks, mut values, mut ahead) = (0, 0, vec![&document]);
    while let Some(node) = ahead.pop() {
        (blocks, values) = (blocks + usize::from(matches!(node.value, Value::Object(_))), values + 1);
        ahead.extend(node.items().iter().chain(node.entries().iter().map(|entry| &entry.node)));
    }
    if blocks <= MAX_BLOCKS && values <= MAX_VALUES {
        return Some(document);
    }
    let limits = format!("the limits are {MAX_BLOCKS} blocks and {MAX_VALUES} values");
    report.error(document.place, format!("the job has {blocks} blocks and {values} values; {limits}"));
    None
}
