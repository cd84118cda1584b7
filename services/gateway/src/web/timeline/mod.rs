//! The timeline: a lane for each node.

mod draw;
mod lane;
mod window;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
};

use drayman_events::{Event, Index, NodeId, Span, Timestamp};
use drayman_story::{Annals, Order, Selection};
use maud::{Markup, html};

use self::{lane::Lane, window::Window};
use super::{
    frame::{Page, Section},
    moment::before,
    pages::nodes,
    parts::{
        card, history,
        lists::{self, Filter},
        status::{self, Tone},
        time,
    },
    visit::{Visit, serve},
};
use crate::{
    call::Call,
    http::{Failure, Outcome},
};

const INCIDENTS: &[&str] = &[
    "NodeDown",
    "NodeDisconnected",
    "NodeRemoved",
    "NodeDrainStarted",
    "NodePressureStarted",
    "AllocEvicted",
    "AllocLost",
];
/// How many events are read to choose the lanes that come first.
const MOST_INCIDENTS: usize = 1000;
const LISTED_INCIDENTS: usize = 10;
const USUAL_SPAN: Span = Span::from_secs(24 * 3600);
const PRESETS: [(&str, &str); 5] = [("5m", "5m"), ("1h", "1h"), ("1d", "24h"), ("7d", "168h"), ("30d", "720h")];

pub async fn show(call: Call) -> Outcome {
    serve(call, Section::Timeline, "/ui/timeline", page).await
}

async fn page(visit: Arc<Visit>) -> Result<Page, Failure> {
    let (query, base, shown) = (&visit.call.query, visit.bounds.clone()?.base, visit.shown.index);
    let (span, to) = (query.parsed::<Span>("span")?, query.parsed::<Timestamp>("to")?);
    let to = to.map_or(visit.clock, |to| to.min(visit.clock));
    let frame = move |annals: &dyn Annals| {
        let began = annals.event(base.index.next())?.map_or(base.time, |first| first.time);
        let window = Window::ending(to, span.unwrap_or_else(|| to.since(began).min(USUAL_SPAN)));
        let index_at = |time| annals.index_at(time).map(|index| index.min(shown).max(base.index));
        Ok((window, index_at(window.from)?, index_at(window.to)?))
    };
    let (window, start, end) = visit.recall(frame).await?;
    let indexes = start.next()..=end;

    let filter = Filter::new(&visit, &[])?;
    let (nodes, pager) =
        lists::page(&visit, candidates(&visit, &filter, indexes.clone()).await?, "node", Ord::cmp).await?;
    let incidents = Selection { indexes: indexes.clone(), types: INCIDENTS.to_vec(), ..Selection::default() };
    let read = move |annals: &dyn Annals| {
        let state = annals.state_at(start)?;
        let lane =
            |(_, name, id)| Ok((id, name, Lane::read(annals, id, state.nodes().get(id).map(Arc::as_ref), &indexes)?));
        nodes.into_iter().map(lane).collect::<Result<Vec<_>, Failure>>()
    };
    let lanes = visit.call.consult(read).await?;
    let incidents = history::latest(&visit, incidents, LISTED_INCIDENTS).await?;
    let body = html! {
        section.card data-key="lanes" {
            div.controls { (filter.form(&visit, nodes::FILTER_HINT)) (zoom(&visit, window)) }
            div.scroll {
                div.lanes {
                    (draw::axis(window)) @for (id, name, lane) in &lanes {
                        (draw::lane(&visit, window, *id, name, lane))
                    }
                }
            }
            @if base.index > Index::ZERO && window.from < base.time {
                p.more { "History before " (time(base.time)) " has expired." }
            }
            div.controls data-key="legend" { (draw::legend()) (pager) }
        }
        (card("Latest incidents in this range", history::events(&visit, &incidents)))
    };
    Ok(Page {
        aside: html! { span.dim { (time(window.from)) " to " (time(window.to)) } },
        ..Page::new("Timeline", body)
    })
}

/// Whether each node was quiet, its name and its ID. Nodes that have been purged since the window began are among them.
async fn candidates(
    visit: &Visit,
    filter: &Filter,
    indexes: RangeInclusive<Index>,
) -> Result<Vec<(bool, String, NodeId)>, Failure> {
    let since = *indexes.start()..=visit.shown.index;
    let look = move |annals: &dyn Annals| {
        let select = |indexes, types| {
            annals.select(&Selection { indexes, types, ..Selection::default() }, Order::NewestFirst, MOST_INCIDENTS)
        };
        Ok((select(indexes, INCIDENTS.to_vec())?, select(since, vec!["NodePurged"])?))
    };
    let (incidents, purges) = visit.recall(look).await?;
    let troubled: BTreeSet<_> = incidents.iter().filter_map(|logged| logged.event.about().node).collect();
    let mut found = BTreeMap::new();
    for logged in purges {
        if let Event::NodePurged(purged) = logged.event
            && filter.finds(|| format!("{} {}", purged.name, purged.node))
        {
            found.insert(purged.node, (true, purged.name));
        }
    }
    visit
        .each_node(|_, node| {
            if filter.finds(|| nodes::text(node)) {
                found.insert(node.id, (status::of_node(node).0 >= Tone::Good, node.profile.name.clone()));
            }
        })
        .await?;
    Ok(found.into_iter().map(|(id, (well, name))| (well && !troubled.contains(&id), name, id)).collect())
}

fn zoom(visit: &Visit, window: Window) -> Markup {
    let (half, address) = (window.half(), &visit.address);
    // A range that reaches the page's moment names no end, and so moves with it.
    let range = |span: Span, to: Timestamp| address.with("span", span).maybe("to", (to < visit.clock).then_some(to));
    let inward =
        if window.to < visit.clock { before(window.to, Span::from_nanos(half.as_nanos() / 2)) } else { window.to };
    html! {
        nav.tabs aria-label="Range" {
            a.button data-move href=(range(half.times(2), before(window.to, half))) { "Earlier" }
            a.button data-move href=(range(half.times(2), window.to + half)) { "Later" }
            a.button data-move href=(range(half, inward)) { "Zoom in" }
            a.button data-move href=(range(half.times(4), window.to + half)) { "Zoom out" }
            @for (label, span) in PRESETS {
                a.button data-move href=(address.with("span", span).without("to"))
                    aria-current=[(address.get("span") == Some(span)).then_some("true")] { (label) }
            }
        }
    }
}
