//! What is round every page: the sections, the search and the time slider.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use axum::{
    http::{
        StatusCode,
        header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY},
    },
    response::{IntoResponse, Response},
};
use drayman_events::Index;
use drayman_story::{Clearance, Realm};
use maud::{DOCTYPE, Markup, html};

use super::{
    ICON, SCRIPT, STYLE,
    address::Address,
    parts::{plain_time, trouble},
    session,
    visit::Visit,
};
use crate::http::Failure;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

static ASSETS: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    (SCRIPT, STYLE, ICON).hash(&mut hasher);
    hasher.finish()
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Overview,
    Nodes,
    Jobs,
    Allocs,
    Timeline,
    Events,
    Other,
}

impl Section {
    /// Other sections are merely empty for a reader who may see nothing in them.
    pub fn is_open_to(self, clearance: &Clearance) -> bool {
        !matches!(self, Self::Nodes | Self::Timeline) || clearance.allows(Realm::Nodes)
    }
}

const SECTIONS: [(Section, &str, &str); 6] = [
    (Section::Overview, "/ui/", "Overview"),
    (Section::Nodes, "/ui/nodes", "Nodes"),
    (Section::Jobs, "/ui/jobs", "Jobs"),
    (Section::Allocs, "/ui/allocations", "Allocations"),
    (Section::Timeline, "/ui/timeline", "Timeline"),
    (Section::Events, "/ui/events", "Events"),
];

#[derive(Debug)]
pub struct Page {
    pub status: StatusCode,
    pub title: String,
    /// Beside the title.
    pub aside: Markup,
    pub body: Markup,
}

impl Page {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { status: StatusCode::OK, title: title.into(), aside: html! {}, body }
    }
}

impl From<Failure> for Page {
    fn from(failure: Failure) -> Self {
        Self { status: failure.status, ..Self::new("Nothing to show", trouble(&failure)) }
    }
}

pub fn respond(visit: &Visit, section: Section, page: Page) -> Response {
    send(page.status, document(visit, section, &page))
}

/// A page that tells nothing of the cluster.
pub fn respond_bare(status: StatusCode, title: &str, body: &Markup) -> Response {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head { (head(html! { (title) })) }
            body { header.top { (brand(Address::new("/ui/"))) } main #main { (body) } }
        }
    };
    send(status, document)
}

fn head(title: Markup) -> Markup {
    html! {
        meta charset="utf-8";
        meta name="viewport" content="width=device-width, initial-scale=1";
        title { (title) " · Drayman" }
        link rel="stylesheet" href={ "/ui/app.css?v=" (*ASSETS) };
        link rel="icon" href={ "/ui/icon.svg?v=" (*ASSETS) };
    }
}

fn brand(home: Address) -> Markup {
    html! { a.brand href=(home) { img src={ "/ui/icon.svg?v=" (*ASSETS) } alt=""; "Drayman" } }
}

fn send(status: StatusCode, document: Markup) -> Response {
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (CACHE_CONTROL, "no-store"),
        // With none at all, a browser gives a form the origin "null", which passes for a foreign one.
        (REFERRER_POLICY, "same-origin"),
    ];
    (status, headers, document.into_string()).into_response()
}

fn document(visit: &Visit, current: Section, page: &Page) -> Markup {
    let past = visit.address.get("at").is_some();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                (head(html! { (page.title) @if visit.is_past() { " at #" (visit.shown.index) } }))
                script type="module" src={ "/ui/app.js?v=" (*ASSETS) } {}
            }
            body.past[past] data-index=(visit.shown.index.0) {
                a.skip href="#main" { "Skip to the content" }
                header.top {
                    (brand(visit.link("/ui/")))
                    nav aria-label="Sections" {
                        @for (section, path, name) in SECTIONS.into_iter().filter(|it| it.0.is_open_to(&visit.clearance)) {
                            a href=(visit.link(path)) aria-current=[(section == current).then_some("page")] { (name) }
                        }
                    }
                    form action="/ui/find" role="search" {
                        input #find type="search" name="q" required placeholder="Find by name or ID"
                            aria-label="Find a node, job or allocation";
                        (visit.link("").hidden_fields(&[]))
                    }
                    (session::corner(visit))
                }
                div.sticky { (slider(visit, past)) p #connection role="alert" data-keep {} }
                main #main tabindex="-1" {
                    div.title { h1 { (page.title) } (page.aside) }
                    (page.body)
                }
                footer {
                    "Times are in UTC. " kbd { "[" } " " kbd { "]" } " step through events, " kbd { "n" } " now, "
                    kbd { "t" } " time slider, " kbd { "/" } " filter."
                }
            }
        }
    }
}

fn slider(visit: &Visit, past: bool) -> Markup {
    let (shown, now) = (visit.shown.index, visit.address.without("at"));
    let bounds = visit.bounds.clone().unwrap_or_default();
    let (first, last) = (bounds.base.index.max(Index(1)), bounds.head.index.max(shown));
    let earlier = visit.at(Index(shown.0.saturating_sub(1)).max(first));
    let later = if shown < last && past { visit.at(shown.next().max(first)) } else { now.clone() };
    let (mode, when) = match (past, visit.is_past()) {
        (false, _) => ("Live", format!("event #{shown}")),
        (true, true) if shown == Index::ZERO => ("Past", "before the first event".to_owned()),
        (true, true) => ("Past", format!("{} · event #{shown}", plain_time(visit.clock))),
        (true, false) => ("Past", "no such moment".to_owned()),
    };
    html! {
        section.when aria-label="Moment shown" data-retry[visit.bounds.is_err()] {
            p #moment { strong.mode { (mode) } " " span { (when) } }
            div.scrub {
                a.button #earlier href=(earlier) data-move aria-label="One event earlier" title="One event earlier"
                    aria-disabled=[(shown <= first).then_some("true")] { "‹" }
                input #slider type="range" min=(first.0) max=(last.0) value=(if past { shown.0 } else { last.0 })
                    autocomplete="off" aria-label="Time" aria-valuetext={ (mode) ", " (when) };
                a.button #later href=(later) data-move aria-label="One event later" title="One event later"
                    aria-disabled=[(!past).then_some("true")] { "›" }
            }
            form action=(visit.address.path()) {
                input #at name="at" required placeholder="Go to time, age or #" autocomplete="off"
                    aria-label="Go to a time in UTC, an age such as 2h, or an event's index";
                (visit.address.hidden_fields(&["at"]))
            }
            a.button #now href=(now) data-move aria-disabled=[(!past).then_some("true")] { "Back to now" }
        }
    }
}
