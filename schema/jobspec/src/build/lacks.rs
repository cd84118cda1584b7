//! Refuses what asks for a feature that Drayman lacks, and warns of what has no effect.

use std::cell::RefCell;

use drayman_hcl::{Node, Report};

use super::View;
use crate::{
    Format,
    schema::{Idle, Support, tables::FILE},
};

/// Goes through a block and all within it.
pub(super) fn refuse_within(view: &View<'_, '_>) {
    refuse_in(view);
    for field in
        view.table.fields.iter().filter(|field| matches!(field.support, Support::Built) && !field.api.is_empty())
    {
        view.blocks(field.api).iter().for_each(refuse_within);
    }
}

/// Only what stands around the job.
pub(crate) fn refuse_in_file(node: &Node, format: Format, report: &mut Report<'_>) {
    refuse_in(&View { node, table: &FILE, context: String::new(), format, report: &RefCell::new(report) });
}

fn refuse_in(view: &View<'_, '_>) {
    for field in view.table.fields.iter().filter(|field| !field.api.is_empty() && !view.is_invalid(field.api)) {
        let asks = |idle: Idle| view.get(field.api).is_some_and(|node| !idle.covers(&node.to_json()));
        match field.support {
            Support::Lacking(idle, advice) if asks(idle) => view.refuse(field.api, advice),
            Support::Inert(idle, why) if asks(idle) => view.warn(field.api, format_args!("has no effect: {why}")),
            _ => {}
        }
    }
}
