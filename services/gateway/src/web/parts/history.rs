//! What pages tell from the log: events, causes, and things that are not there.

use axum::http::StatusCode;
use drayman_events::{Actor, Cause, Index, JobKey, Logged};
use drayman_state::{Stamp, State};
use drayman_story::{Annals, Explanation, Mention, Order, Selection, Subject, Unexplained, sentence};
use maud::{Markup, html};

use super::{alloc_link, card, job_link, node_link, table, time, trouble};
use crate::{
    http::Failure,
    web::{frame::Page, visit::Visit},
};

const RECENT: usize = 10;

#[derive(Debug)]
pub struct Told {
    pub logged: Logged,
    pub sentence: String,
    node_name: Option<String>,
    actor: String,
}

impl Told {
    pub fn new(annals: &dyn Annals, logged: Logged) -> Self {
        let actor = match &logged.actor {
            Actor::Node(id) => annals.node_name(*id).unwrap_or_else(|| id.short()),
            Actor::Service(role, _) => role.to_string(),
            other => other.to_string(),
        };
        let node_name = logged.event.about().node.and_then(|id| annals.node_name(id));
        Self { sentence: sentence(&logged, &|id| annals.node_name(id)), node_name, actor, logged }
    }
}

/// Newest first, and none after the page's moment.
pub async fn latest(visit: &Visit, mut selection: Selection, limit: usize) -> Result<Vec<Told>, Failure> {
    selection.indexes = *selection.indexes.start()..=visit.shown.index.min(*selection.indexes.end());
    let tell = move |annals: &dyn Annals| {
        let events = annals.select(&selection, Order::NewestFirst, limit)?;
        Ok(events.into_iter().map(|logged| Told::new(annals, logged)).collect())
    };
    visit.recall(tell).await
}

/// A link to this page as it was just after that event.
fn moment(visit: &Visit, index: Index) -> Markup {
    html! { a.id href=(visit.at(index)) title="Show this page at that moment" { "#" (index.0) } }
}

pub fn events(visit: &Visit, told: &[Told]) -> Markup {
    let rows = html! {
        @for Told { logged, sentence, node_name, actor } in told {
            @let about = logged.event.about();
            tr data-key=(logged.index.0) {
                td { (moment(visit, logged.index)) }
                td.dim { (time(logged.time)) }
                td.prose title=(logged.event.name()) { (sentence) }
                td.links {
                    @if let Some(id) = about.node {
                        (node_link(visit, id, &node_name.clone().unwrap_or(id.short())))
                        " "
                    }
                    @if let Some((namespace, id)) = about.job { (job_link(visit, &JobKey::new(namespace, id))) " " }
                    @if let Some(id) = about.alloc { (alloc_link(visit, id)) }
                }
                td.dim.tight { (actor) @if let Cause::Event(cause) = logged.cause { ", after #" (cause.0) } }
            }
        }
    };
    html! {
        @if told.is_empty() { p.empty { "No events." } } @else {
            div.events { (table(&["Event", "Time", "What happened", "About", "By"], rows)) }
        }
    }
}

pub async fn recent(visit: &Visit, subject: Option<&Subject>) -> Markup {
    let told = latest(visit, subject.map(Selection::about).unwrap_or_default(), RECENT).await;
    let all = visit.link("/ui/events");
    let all = match subject {
        None => all,
        Some(Subject::Node(id)) => all.with("node", id),
        Some(Subject::Job(key)) => all.with("job", &key.id).with("namespace", &key.namespace),
        Some(Subject::Alloc(id)) => all.with("alloc", id),
    };
    let list = told.map_or_else(|failure| trouble(&failure), |told| events(visit, &told));
    card("Recent events", html! { (list) p.more { a href=(all) { "All events" } } })
}

pub async fn why(visit: &Visit, subject: &Subject) -> Markup {
    let (asked, at) = (subject.clone(), visit.shown.index);
    let explain = move |annals: &dyn Annals| {
        drayman_story::why(annals, &asked, at).map_err(|error| match error {
            Unexplained::Unavailable(error) => error.into(),
            Unexplained::NoTrace { .. } => Failure::new(StatusCode::NOT_FOUND, error.to_string()),
        })
    };
    let told = visit.recall(explain).await;
    card("Why", told.map_or_else(|failure| trouble(&failure), |told| explanation(visit, subject, &told)))
}

fn explanation(visit: &Visit, subject: &Subject, told: &Explanation) -> Markup {
    let other = |about: &Mention| {
        let job = about.namespace.as_ref().zip(about.job.as_ref()).map(|(namespace, id)| JobKey::new(namespace, id));
        let other = about.alloc.map(Subject::Alloc).or(job.map(Subject::Job)).or(about.node.map(Subject::Node));
        html! {
            @if let Some(other) = other.filter(|other| other != subject) {
                " " a.aside href=(visit.link_to(&other)) { "See the " (other.kind().name()) }
            }
        }
    };
    html! {
        p #why { (told.headline) }
        ul.findings { @for finding in &told.findings { li { (finding.sentence) (other(&finding.about)) } } }
        ol.steps {
            @for step in &told.steps {
                li data-key=(step.index.0) {
                    span.dim { (time(step.time)) } (moment(visit, step.index)) span {
                        (step.sentence) (other(&step.about))
                    }
                }
            }
        }
        @for note in &told.notes { p.more { (note) } }
    }
}

fn exists(state: &State, subject: &Subject) -> bool {
    match subject {
        Subject::Node(id) => state.nodes().get(*id).is_some(),
        Subject::Job(key) => state.job(key).is_some(),
        Subject::Alloc(id) => state.allocs().get(*id).is_some(),
    }
}

/// Says so if what a page of the past shows is no more.
pub async fn fate(visit: &Visit, subject: &Subject) -> Markup {
    let gone = visit.is_past() && visit.call.read(|state| !exists(state, subject)).await.unwrap_or(false);
    html! { @if gone { p.notice data-key="fate" { "This " (subject.kind().name()) " has since been collected." } } }
}

/// The page of something that the state does not hold at this moment.
pub async fn absent(visit: &Visit, subject: &Subject, title: String) -> Result<Page, Failure> {
    let (about, shown, kind) = (Selection::about(subject), visit.shown.index, subject.kind().name());
    let nearest = move |annals: &dyn Annals| {
        let one = |indexes, order| {
            annals.select(&Selection { indexes, ..about.clone() }, order, 1).map(|found| found.first().map(Stamp::from))
        };
        Ok((one(Index::ZERO..=shown, Order::NewestFirst)?, one(shown.next()..=Index(u64::MAX), Order::OldestFirst)?))
    };
    let (last, next) = visit.recall(nearest).await?;
    let base = visit.bounds.clone()?.base.index;
    let body = html! {
        p.notice data-key="absent" {
            @match (last, next) {
                (Some(last), _) if last.index > base => {
                    "This " (kind) " was collected at " (time(last.time)) ". "
                    a href=(visit.at(Index(last.index.0 - 1))) { "See it just before that." }
                }
                (Some(_), _) => { "This " (kind) " was collected, and all but its audit events have expired." }
                (None, Some(next)) => {
                    "This " (kind) " did not exist yet. "
                    a href=(visit.at(next.index)) { "See it appear, at " (time(next.time)) "." }
                }
                (None, None) => { "There is no such " (kind) ", now or in the history that is kept." }
            }
        }
        @if last.is_some() { (why(visit, subject).await) (recent(visit, Some(subject)).await) }
    };
    let status = if last.or(next).is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    Ok(Page { status, ..Page::new(title, body) })
}
