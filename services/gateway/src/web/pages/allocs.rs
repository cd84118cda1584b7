//! Lists of allocations: the cluster's, a node's and a job's.

use std::{cmp::Reverse, sync::Arc};

use drayman_events::{Index, NodeId};
use drayman_state::{Alloc, State};
use drayman_story::Subject;
use maud::{Markup, html};

use crate::{
    call::Call,
    http::{Failure, Outcome},
    web::{
        frame::{Page, Section},
        parts::{
            alloc_link, alloc_name,
            lists::{self, Filter, PER_PAGE},
            node_link, status, table, time,
        },
        visit::{Visit, serve},
    },
};

/// With its place in the list: those that have not ended come first, and then the newest.
type Ranked = ((bool, Reverse<Index>), Arc<Alloc>);

pub async fn show(call: Call) -> Outcome {
    serve(call, Section::Allocs, "/ui/allocations", page).await
}

async fn page(visit: Arc<Visit>) -> Result<Page, Failure> {
    let (filter, mut found) = (Filter::new(&visit, status::OF_ALLOCS)?, Vec::new());
    visit.each_alloc(|state, alloc| found.extend(pick(&filter, state, alloc))).await?;
    Ok(Page::new("Allocations", html! { section.card { (list(&visit, &filter, found).await?) } }))
}

pub async fn among(visit: &Visit, allocs: Vec<Arc<Alloc>>) -> Result<Markup, Failure> {
    let (filter, mut found) = (Filter::new(visit, status::OF_ALLOCS)?, Vec::new());
    for slice in allocs.chunks(10 * PER_PAGE) {
        visit.read(|state| found.extend(slice.iter().filter_map(|alloc| pick(&filter, state, alloc)))).await?;
        tokio::task::yield_now().await;
    }
    list(visit, &filter, found).await
}

pub fn node_name(state: &State, id: NodeId) -> String {
    state.nodes().get(id).map_or_else(|| id.short(), |node| node.profile.name.clone())
}

fn pick(filter: &Filter, state: &State, alloc: &Arc<Alloc>) -> Option<Ranked> {
    let text = || format!("{} {} {}", alloc.id, alloc_name(alloc), node_name(state, alloc.node));
    (filter.allows(status::of_alloc(alloc).1) && filter.finds(text))
        .then(|| ((alloc.has_ended(), Reverse(alloc.created.index)), Arc::clone(alloc)))
}

async fn list(visit: &Visit, filter: &Filter, found: Vec<Ranked>) -> Result<Markup, Failure> {
    let (allocs, pager) = lists::page(visit, found, "allocation", |a, b| a.0.cmp(&b.0)).await?;
    let nodes: Vec<_> = visit.read(|state| allocs.iter().map(|(_, it)| node_name(state, it.node)).collect()).await?;
    let rows = html! {
        @for ((_, alloc), node) in allocs.iter().zip(&nodes) {
            tr data-key=(alloc.id.to_string()) {
                td { (alloc_link(visit, alloc.id)) }
                td { a href=(visit.link_to(&Subject::Job(alloc.job.clone()))) { (alloc_name(alloc)) } }
                td { (status::of_alloc(alloc)) }
                td { (node_link(visit, alloc.node, node)) }
                td.dim { (time(alloc.created.time)) }
                td { @if let Some(id) = alloc.replaced_by { (alloc_link(visit, id)) } }
            }
        }
    };
    Ok(html! {
        (filter.form(visit, "ID, job, group or node"))
        (table(&["Allocation", "Name", "Status", "Node", "Placed", "Replaced by"], rows))
        (pager)
    })
}
