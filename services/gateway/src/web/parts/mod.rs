//! Pieces that several pages show.

pub mod history;
pub mod lists;
pub mod status;

use axum::http::StatusCode;
use drayman_events::{AllocId, JobKey, Namespace, NodeId, PressureSignal, Resources, Timestamp};
use drayman_state::Alloc;
use drayman_story::{Realm, Subject};
use maud::{Markup, Render, html};

use super::visit::Visit;
use crate::http::Failure;

/// Such as `2026-12-25 03:00:00`.
pub fn plain_time(time: Timestamp) -> String {
    time.to_string().chars().take(19).map(|letter| if letter == 'T' { ' ' } else { letter }).collect()
}

pub fn time(time: Timestamp) -> Markup {
    html! { time datetime=(time.to_string()) { (plain_time(time)) } }
}

pub fn bytes(bytes: u64) -> String {
    PressureSignal::Memory.show(bytes)
}

pub fn mebibytes(count: u64) -> String {
    bytes(count.saturating_mul(1 << 20))
}

pub fn megahertz(count: u64) -> String {
    if count < 10_000 { format!("{count} MHz") } else { format!("{:.1} GHz", count as f64 / 1000.0) }
}

pub fn job_name(key: &JobKey) -> String {
    if key.namespace == Namespace::default() { key.id.to_string() } else { format!("{}@{}", key.id, key.namespace) }
}

pub fn alloc_name(alloc: &Alloc) -> String {
    let JobKey { namespace, .. } = &alloc.job;
    if *namespace == Namespace::default() { alloc.name() } else { format!("{}@{namespace}", alloc.name()) }
}

/// Just its name, for whoever may not open its page.
pub fn node_link(visit: &Visit, id: NodeId, name: &str) -> Markup {
    html! {
        @if visit.clearance.allows(Realm::Nodes) { a href=(visit.link_to(&Subject::Node(id))) { (name) } }
        @else { (name) }
    }
}

pub fn job_link(visit: &Visit, key: &JobKey) -> Markup {
    html! { a href=(visit.link_to(&Subject::Job(key.clone()))) { (job_name(key)) } }
}

pub fn alloc_link(visit: &Visit, id: AllocId) -> Markup {
    html! { a.id href=(visit.link_to(&Subject::Alloc(id))) { (id.short()) } }
}

/// The script asks again for a page that holds `data-retry`.
pub fn trouble(failure: &Failure) -> Markup {
    let may_pass = failure.status.is_server_error() || failure.status == StatusCode::TOO_MANY_REQUESTS;
    html! { p.notice data-key="trouble" data-retry[may_pass] { (failure.message) } }
}

pub fn card(title: &str, body: Markup) -> Markup {
    html! { section.card data-key=(title) { h2 { (title) } (body) } }
}

pub fn fact(name: &str, value: impl Render) -> Markup {
    html! { div data-key=(name) { dt { (name) } dd { (value) } } }
}

pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll data-key="table" {
            table { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } }
        }
    }
}

/// A bar with its percentage.
pub fn share(label: &str, part: u64, whole: u64) -> Markup {
    let percent = (u128::from(part) * 100).checked_div(whole.into()).unwrap_or(0);
    html! { span.share { progress max="100" value=(percent) aria-label=(label) {} span { (percent) "%" } } }
}

pub fn gauge(label: &str, part: u64, whole: u64, show: impl Fn(u64) -> String) -> Markup {
    html! { div.gauge { span { (label) } span.dim { (show(part)) " of " (show(whole)) } (share(label, part, whole)) } }
}

pub fn allocated(used: Resources, whole: Resources) -> Markup {
    html! {
        (gauge("CPU", used.cpu_mhz, whole.cpu_mhz, megahertz))
        (gauge("Memory", used.memory_mb, whole.memory_mb, mebibytes))
        (gauge("Disk", used.disk_mb, whole.disk_mb, mebibytes))
    }
}
