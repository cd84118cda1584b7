//! The list of nodes.

use std::sync::Arc;

use drayman_state::Node;
use drayman_story::Subject;
use maud::{Markup, html};

use crate::{
    call::Call,
    http::{Failure, Outcome},
    web::{
        frame::{Page, Section},
        parts::{
            lists::{self, Filter},
            share,
            status::{self, Tone},
            table,
        },
        visit::{Visit, serve},
    },
};

pub const FILTER_HINT: &str = "name, ID, pool or key=value";
const HEADINGS: &[&str] =
    &["Node", "Datacenter", "Membership", "Liveness", "Scheduling", "Pressure", "Allocations", "CPU", "Memory"];

pub async fn show(call: Call) -> Outcome {
    serve(call, Section::Nodes, "/ui/nodes", page).await
}

/// What a filter's words are looked for in.
pub fn text(node: &Node) -> String {
    let profile = &node.profile;
    let names = format!("{} {} {} {} {}", profile.name, node.id, profile.datacenter, profile.pool, profile.class);
    node.meta().into_iter().fold(names, |text, (key, value)| text + " " + key + "=" + value)
}

async fn page(visit: Arc<Visit>) -> Result<Page, Failure> {
    let (filter, mut found) = (Filter::new(&visit, status::OF_NODES)?, Vec::new());
    visit
        .each_node(|_, node| {
            let status = status::of_node(node);
            // A node that is down may be draining too, but one that takes no work is not what "ready" asks for.
            let also = status::properties(node).into_iter().filter(|other| other.0 != Tone::Good);
            if also.chain([status]).any(|status| filter.allows(status.1)) && filter.finds(|| text(node)) {
                found.push((status.0.min(Tone::Good), Arc::clone(node)));
            }
        })
        .await?;
    let (nodes, pager) = lists::page(&visit, found, "node", |(x, a), (y, b)| {
        (x, &a.profile.name, a.id).cmp(&(y, &b.profile.name, b.id))
    })
    .await?;
    let rows = html! { @for (_, node) in &nodes { (row(&visit, node).await?) } };
    let body = html! {
        section.card { (filter.form(&visit, FILTER_HINT)) (table(HEADINGS, rows)) (pager) }
    };
    Ok(Page::new("Nodes", body))
}

async fn row(visit: &Visit, node: &Node) -> Result<Markup, Failure> {
    let (used, allocs) =
        visit.read(|state| (state.usage(node.id).resources, state.live_allocs_on(node.id).count())).await?;
    let ([membership, liveness, scheduling, pressure], whole) = (status::properties(node), node.profile.allocatable());
    Ok(html! {
        tr data-key=(node.id.to_string()) {
            td { a href=(visit.link_to(&Subject::Node(node.id))) { (node.profile.name) } }
            td { (node.profile.datacenter) }
            td { (membership) }
            td { (liveness) }
            td { (scheduling) }
            td { (pressure) @for signal in node.pressure.keys() { " " (signal.resource()) } }
            td { (allocs) }
            td { (share("CPU allocated", used.cpu_mhz, whole.cpu_mhz)) }
            td { (share("Memory allocated", used.memory_mb, whole.memory_mb)) }
        }
    })
}
