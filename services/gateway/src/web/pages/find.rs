//! Addresses that lead to other pages.

use axum::http::StatusCode;
use drayman_events::EvalId;
use drayman_story::{Annals, Kind, Subject, naming};
use maud::html;

use crate::{
    call::Call,
    http::{Failure, Outcome},
    web::{
        address::{Address, escape},
        frame::{Page, Section},
        parts::{job_name, lists::PER_PAGE, table},
        visit::serve,
    },
};

fn at_same_moment(call: &Call, path: &str) -> Address {
    Address::new(path).maybe("at", call.query.text("at"))
}

pub async fn home(call: Call) -> Outcome {
    at_same_moment(&call, "/ui/").redirect()
}

/// For a name or the start of an ID where a whole ID belongs.
pub fn look_up(call: &Call) -> Outcome {
    at_same_moment(call, "/ui/find").with("q", &call.id).redirect()
}

pub async fn clients(call: Call) -> Outcome {
    at_same_moment(&call, format!("/ui/nodes/{}", escape(&call.id)).trim_end_matches('/')).redirect()
}

/// An evaluation is shown by its job's page.
pub async fn evaluation(call: Call) -> Outcome {
    let id = call.query.parsed::<EvalId>("currentEval")?;
    let job = call.read(|state| Some(state.evals().get(id?)?.job.clone())).await?;
    let job = job.filter(|key| call.clearance().sees_job(key)).map(Subject::Job);
    at_same_moment(&call, job.map_or(Address::new("/ui/jobs"), |job| Address::of(&job)).path()).redirect()
}

pub async fn nothing(call: Call) -> Outcome {
    let (path, failure) =
        (format!("/ui/{}", escape(&call.id)), Failure::new(StatusCode::NOT_FOUND, "There is no such page."));
    serve(call, Section::Other, &path, |_| std::future::ready(Err(failure))).await
}

pub async fn show(call: Call) -> Outcome {
    let typed = call.query.text("q").unwrap_or_default().trim().to_owned();
    let search = move |annals: &dyn Annals| {
        let named = |subject| match &subject {
            Subject::Node(id) => {
                ("node", format!("{} ({})", annals.node_name(*id).unwrap_or_default(), id.short()), subject)
            }
            Subject::Job(key) => ("job", job_name(key), subject),
            Subject::Alloc(id) => ("allocation", id.to_string(), subject),
        };
        Ok(naming::matches(annals, &Kind::ALL, &typed, None, PER_PAGE)?.into_iter().map(named).collect::<Vec<_>>())
    };
    let found = call.consult(search).await;
    if let Ok([(.., subject)]) = found.as_deref() {
        return at_same_moment(&call, Address::of(subject).path()).redirect();
    }
    serve(call, Section::Other, "/ui/find", |visit| async move {
        let (found, typed) = (found?, visit.address.get("q").unwrap_or_default());
        if found.is_empty() {
            return Err(Failure::new(StatusCode::NOT_FOUND, format!("No name or ID begins with “{typed}”.")));
        }
        let rows = html! {
            @for (kind, name, subject) in &found {
                tr { td { a href=(visit.link_to(subject)) { (name) } } td { (kind) } }
            }
        };
        let more = html! { @if found.len() == PER_PAGE { p.more { "There may be more. Type more of the name." } } };
        Ok(Page::new(
            format!("Found for “{typed}”"),
            html! { section.card { (table(&["Name", "Kind"], rows)) (more) } },
        ))
    })
    .await
}
