//! The log, newest first.

use std::sync::Arc;

use axum::http::StatusCode;
use drayman_events::{Event, Index};
use drayman_hcl::quote;
use drayman_story::{Annals, Kind, Order, Selection, naming};
use maud::html;

use crate::{
    call::Call,
    http::{Failure, Outcome},
    web::{
        frame::{Page, Section},
        parts::{
            history,
            lists::{self, PER_PAGE},
            time, trouble,
        },
        visit::{Visit, serve},
    },
};

/// Among the types, it stands for all audit events.
const AUDIT: &str = "audit";

pub async fn show(call: Call) -> Outcome {
    serve(call, Section::Events, "/ui/events", page).await
}

async fn page(visit: Arc<Visit>) -> Result<Page, Failure> {
    let address = &visit.address;
    let types: Vec<_> = [AUDIT].iter().chain(Event::NAMES).copied().collect();
    let fields = html! {
        label { "Node" input #filter name="node" value=[address.get("node")]; }
        label { "Job" input name="job" value=[address.get("job")]; }
        label { "Namespace" input name="namespace" value=[address.get("namespace")]; }
        label { "Allocation" input name="alloc" value=[address.get("alloc")]; }
        (lists::choice("Type", "type", &types, address.get("type")))
    };
    // The form stays, so that a mistake in it can be put right.
    let (status, list) = match list(&visit).await {
        Ok(list) => (StatusCode::OK, list),
        Err(failure) => (failure.status, trouble(&failure)),
    };
    let form = lists::form(&visit, &["node", "job", "namespace", "alloc", "type", "before"], fields);
    Ok(Page { status, ..Page::new("Events", html! { section.card { (form) (list) } }) })
}

async fn list(visit: &Visit) -> Result<maud::Markup, Failure> {
    let (address, shown) = (&visit.address, visit.shown.index);
    let (wanted, before) = (selection(visit).await?, visit.call.query.parsed::<u64>("before")?);
    let indexes = Index::ZERO..=before.map_or(shown, |before| Index(before.saturating_sub(1)));
    let mut told = history::latest(visit, Selection { indexes, ..wanted.clone() }, PER_PAGE + 1).await?;
    let has_older = told.drain(told.len().min(PER_PAGE)..).next().is_some();
    let mut newer = None;
    if let Some(before) = before {
        let later = Selection { indexes: Index(before)..=shown, ..wanted };
        let later = visit.recall(move |annals| Ok(annals.select(&later, Order::OldestFirst, PER_PAGE + 1)?)).await?;
        newer = Some(address.maybe("before", later.get(PER_PAGE).map(|logged| logged.index)));
    }
    let base = visit.bounds.clone()?.base;
    Ok(html! {
        (history::events(visit, &told))
        nav.pager aria-label="Pages" data-key="pager" {
            span { @if base.index > Index::ZERO { "Before " (time(base.time)) ", only audit events are kept." } }
            @if let Some(newer) = newer { a.button rel="prev" href=(newer) { "Newer" } }
            @if let Some(last) = told.last().filter(|_| has_older) {
                a.button rel="next" href=(address.with("before", last.logged.index)) { "Older" }
            }
        }
    })
}

async fn selection(visit: &Visit) -> Result<Selection, Failure> {
    let address = visit.address.clone();
    let mut wanted = Selection {
        job: address.get("job").map(Into::into),
        namespace: address.get("namespace").filter(|name| *name != "*").map(Into::into),
        ..Selection::default()
    };
    match address.get("type") {
        None => {}
        Some(AUDIT) => wanted.audit_only = true,
        Some(name) => {
            let known = Event::NAMES.iter().find(|known| **known == name);
            wanted.types.push(known.ok_or_else(|| Failure::invalid(format!("There is no type {}.", quote(name))))?);
        }
    }
    let resolve = move |annals: &dyn Annals| {
        let only = |name, kind| address.get(name).map(|typed| only(annals, typed, kind)).transpose();
        wanted.node = only("node", Kind::Node)?.and_then(|it| it.node);
        wanted.alloc = only("alloc", Kind::Alloc)?.and_then(|it| it.alloc);
        Ok(wanted)
    };
    visit.recall(resolve).await
}

fn only(annals: &dyn Annals, typed: &str, kind: Kind) -> Result<Selection, Failure> {
    let (mut found, kind) = (naming::matches(annals, &[kind], typed, None, 2)?.into_iter(), kind.name());
    match (found.next(), found.next()) {
        (Some(one), None) => Ok(Selection::about(&one)),
        (None, _) => Err(Failure::new(StatusCode::NOT_FOUND, format!("No {kind} is called {}.", quote(typed)))),
        _ => Err(Failure::invalid(format!("{} fits more than one {kind}; give its ID.", quote(typed)))),
    }
}
