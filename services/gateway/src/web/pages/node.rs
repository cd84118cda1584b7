//! One node.

use std::{collections::BTreeSet, sync::Arc};

use drayman_events::{
    Document, PressureSignal,
    wire::{HostStats, NodeRequest},
};
use drayman_state::{Alloc, Drain, DrainEnding, Liveness, Membership, Node, Phase};
use drayman_story::Subject;
use maud::{Markup, html};

use super::{AGENT_PATIENCE, allocs, find};
use crate::{
    call::Call,
    http::{Failure, Outcome},
    shapes,
    views::{NodeView, Waiting},
    web::{
        address::Address,
        frame::{Page, Section},
        parts::{
            alloc_link, alloc_name, allocated, bytes, card, fact, gauge, history, lists::PER_PAGE, megahertz, status,
            table, time,
        },
        visit::{Visit, serve},
    },
};

pub async fn show(call: Call) -> Outcome {
    let Ok(id) = call.uuid() else { return find::look_up(&call) };
    let subject = Subject::Node(id);
    serve(call, Section::Nodes, Address::of(&subject).path(), async move |visit: Arc<Visit>| {
        match visit
            .read(|state| Some(NodeView::new(state, state.nodes().get(id)?, visit.clock).screened(&visit.clearance)))
            .await?
        {
            Some(view) => page(&visit, &view).await,
            None => {
                let name = visit.recall(move |annals| Ok(annals.node_name(id))).await?;
                history::absent(&visit, &Subject::Node(id), name.unwrap_or_else(|| id.short())).await
            }
        }
    })
    .await
}

async fn page(visit: &Visit, NodeView { node, waiting, .. }: &NodeView) -> Result<Page, Failure> {
    let (subject, profile) = (Subject::Node(node.id), &node.profile);
    let (used, mut held): (_, Vec<_>) =
        visit.read(|state| (state.usage(node.id).resources, state.allocs_on(node.id).cloned().collect())).await?;
    held.retain(|alloc| visit.clearance.sees_job(&alloc.job));
    let about = html! {
        dl {
            (fact("ID", html! { code { (node.id.to_string()) } }))
            (fact("Address", profile.address.to_string()))
            (fact("Datacenter", &profile.datacenter))
            (fact("Pool", &profile.pool))
            @if !profile.class.is_empty() { (fact("Class", &profile.class)) }
            @for (name, driver) in profile.drivers.iter().filter(|(_, driver)| driver.detected) {
                (fact(&format!("Driver {name}"), if driver.healthy { "healthy" } else { &driver.description }))
            }
        }
        details { summary { "Attributes" } dl { @for (name, value) in &profile.attributes { (fact(name, value)) } } }
    };
    let body = html! {
        (history::fate(visit, &subject).await)
        (properties(node))
        @if let Some(drain) = &node.drain { (card("Drain", progress(visit, drain, waiting, &held))) }
        (history::why(visit, &subject).await)
        div.tiles.wide data-key="usage" {
            (card("Allocated", allocated(used, profile.allocatable())))
            (card("In use", measured(visit, node).await))
        }
        (card("Allocations", allocs::among(visit, held).await?))
        div.tiles.wide data-key="about" { (card("Metadata", metadata(node))) (card("About", about)) }
        (history::recent(visit, Some(&subject)).await)
    };
    Ok(Page { aside: html! { (status::of_node(node)) }, ..Page::new(&profile.name, body) })
}

fn properties(node: &Node) -> Markup {
    let [membership, liveness, scheduling, pressure] = status::properties(node);
    let membership = html! {
        (membership)
        p.dim {
            @match node.membership() {
                Membership::Member => { "First seen " (time(node.created.time)) }
                Membership::Left(why) => { "Because " (why.to_string()) }
                Membership::Removed(removal) => {
                    "By " (removal.by.to_string()) " at " (time(removal.at.time)) ". " (removal.reason)
                }
            }
        }
    };
    let liveness = html! {
        (liveness)
        p.dim {
            "Since " (time(node.liveness_changed.time))
            @if let Liveness::Down { reason, .. } | Liveness::Disconnected { reason, .. } = &node.liveness {
                ": " (reason)
            }
        }
    };
    let scheduling = html! {
        (scheduling)
        p.dim {
            @if let Some(why) = node.closed_to_work() { "Takes no work: " (why.to_string()) } @else { "Takes new work" }
        }
        @if let Some(problem) = &node.health_problem { p.dim { (problem) } }
        @if let (None, Some(past)) = (&node.drain, &node.last_drain) {
            @let ending = match past.ending {
                DrainEnding::Completed => "completed",
                DrainEnding::Canceled => "canceled",
                DrainEnding::Abandoned => "abandoned",
            };
            p.dim { "Drain " (ending) " " (time(past.ended.time)) }
        }
    };
    let pressure = html! {
        (pressure)
        @for (signal, short) in &node.pressure {
            p.dim {
                (short.breach.explain()) @if let Some((relief, _)) = &short.relief { "; " (relief.explain(*signal)) }
            }
        }
    };
    html! {
        div.tiles #properties data-key="properties" {
            (card("Membership", membership)) (card("Liveness", liveness))
            (card("Scheduling", scheduling)) (card("Pressure", pressure))
        }
    }
}

fn progress(visit: &Visit, drain: &Drain, waiting: &[Waiting], held: &[Arc<Alloc>]) -> Markup {
    let has_gone = |alloc: &&Arc<Alloc>| match alloc.phase {
        Phase::Ended { recorded, .. } => recorded.index > drain.started.index,
        Phase::Placed | Phase::Running => false,
    };
    let gone = held.iter().filter(has_gone).count() as u64;
    let shown = &waiting[..waiting.len().min(PER_PAGE)];
    let strategy = shapes::drain::strategy(drain, shown);
    let rows = html! {
        @for (position, Waiting { alloc, .. }) in shown.iter().enumerate() {
            tr data-key=(alloc.id.to_string()) {
                td { (alloc_link(visit, alloc.id)) }
                td { (alloc_name(alloc)) }
                td.prose { (strategy["Waiting"][position]["Message"].as_str().unwrap_or_default()) }
            }
        }
    };
    html! {
        (gauge("Allocations gone", gone, gone + waiting.len() as u64, |count| count.to_string()))
        dl {
            (fact("Started", html! { (time(drain.started.time)) " by " (drain.by.to_string()) }))
            (fact("Because", drain.purpose.to_string()))
            @if !drain.spec.reason.is_empty() { (fact("Reason", &drain.spec.reason)) }
            (fact("Deadline", drain.deadline_at.map_or(html! { "none" }, time)))
        }
        (table(&["Allocation", "Name", "Why it is still here"], rows))
        @if waiting.len() > shown.len() { p.more { "And " (waiting.len() - shown.len()) " more." } }
    }
}

async fn measured(visit: &Visit, node: &Node) -> Markup {
    if visit.is_past() {
        return html! { p.empty { "Real usage is not recorded, so the past has none." } };
    }
    if !node.is_ready() {
        return html! { p.empty { "The node is out of reach." } };
    }
    let answer =
        visit.call.gateway.bus.ask_node::<Document<HostStats>>(node.id, &NodeRequest::HostStats, AGENT_PATIENCE);
    let host = match answer.await {
        Ok(host) => host,
        Err(error) => return html! { p.empty data-retry { (error.to_string()) } },
    };
    let taken = |label, available: u64, total: u64| gauge(label, total.saturating_sub(available), total, bytes);
    html! {
        (gauge("CPU", host.cpu_used_mhz as u64, node.profile.capacity.cpu_mhz, megahertz))
        (taken("Memory", host.memory_available_bytes, host.memory_total_bytes))
        (taken("Disk", host.disk_available_bytes, host.disk_total_bytes))
        @if let Some(inodes) = host.signals.get(&PressureSignal::NodefsInodes) {
            @let used = inodes.capacity.saturating_sub(inodes.available);
            (gauge("Inodes", used, inodes.capacity, |count| count.to_string()))
        }
        p.more { "Measured at " (time(host.at)) }
    }
}

fn metadata(node: &Node) -> Markup {
    let fixed = &node.profile.static_meta;
    let keys: BTreeSet<_> = fixed.keys().chain(node.dynamic_meta.keys()).collect();
    let rows = html! {
        @for key in &keys {
            tr data-key=(key) {
                td { code { (key) } }
                @match (fixed.get(*key), node.dynamic_meta.get(*key)) {
                    (Some(old), Some(Some(value))) => {
                        td { (value) " " del.dim { (old) } } td { "dynamic, over static" }
                    }
                    (None, Some(Some(value))) => { td { (value) } td { "dynamic" } }
                    (old, Some(None)) => { td { del.dim { (old.map_or("", String::as_str)) } } td { "hidden" } }
                    (value, None) => { td { (value.map_or("", String::as_str)) } td { "static" } }
                }
            }
        }
    };
    html! { @if keys.is_empty() { p.empty { "None." } } @else { (table(&["Key", "Value", "Source"], rows)) } }
}
