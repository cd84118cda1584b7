//! Refuses a run-time reference in a field that no node fills in. Nomad would keep it as text, which nobody means.

use drayman_hcl::{Entry, Node, Report, Value, quote};

use crate::{
    Format,
    schema::{Field, Kind, Support, Table},
};

/// Goes through a shaped block and all within it. What it refuses becomes [`Value::Invalid`].
pub(crate) fn refuse(block: &mut Node, table: &Table, context: &str, format: Format, report: &mut Report<'_>) {
    let Value::Object(entries) = &mut block.value else { return };
    for Entry { key, node, .. } in entries {
        let is_built = |field: &&Field| field.key() == key.text && matches!(field.support, Support::Built);
        let Some(field) = table.fields.iter().find(is_built) else { continue };
        let (inner, blocks): (_, Vec<_>) = match (field.kind, &mut node.value) {
            (Kind::Blocks(inner), Value::List(items)) => (inner, items.iter_mut().collect()),
            (Kind::BlockMap(inner), Value::Object(all)) => (inner, all.iter_mut().map(|it| &mut it.node).collect()),
            (Kind::Block(inner), _) => (inner, vec![node]),
            (Kind::Text | Kind::TextList, _) if !table.interpolated => {
                refuse_in_text(node, &format!("{context}{}", field.title(format)), report);
                continue;
            }
            _ => continue,
        };
        for block in blocks {
            let name = block.entries().iter().find(|entry| inner.label == Some(&entry.key.text));
            let context = inner.context(context, name.and_then(|name| name.node.value.to_text()).as_deref());
            refuse(block, inner, &context, format, report);
        }
    }
}

/// A word without quotes reads as a reference, so that is the likely mistake.
fn refuse_in_text(node: &mut Node, title: &str, report: &mut Report<'_>) {
    match &mut node.value {
        Value::List(items) => items.iter_mut().for_each(|item| refuse_in_text(item, title, report)),
        Value::String(text) => {
            let Some((name, _)) = text.split_once("${").and_then(|(_, rest)| rest.split_once('}')) else { return };
            let problem = format!("{title} cannot hold a run-time reference: {}", quote(text));
            report.error(node.place, problem).help(format!("plain text needs quotes, as in {}", quote(name)));
            node.value = Value::Invalid;
        }
        _ => {}
    }
}
