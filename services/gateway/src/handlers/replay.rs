//! The cluster as it was, and how it changed. Nothing here writes.

pub mod changes;
mod fields;
pub mod find;
mod part;
pub mod picture;
pub mod point;

use axum::{http::header::CONTENT_TYPE, response::IntoResponse};
use drayman_story::{Annals, Screened};

use self::{changes::Page, picture::Picture, point::Point};
use crate::{
    call::Call,
    http::{Failure, Outcome, Query, reply},
    routes::{Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/drayman/replay" ["to node job alloc"]      replay => Filtered;
    Get "/v1/drayman/diff"   ["from to node job alloc"] diff => Filtered;
    Get "/v1/drayman/steps"  ["from to node job alloc"] steps => Filtered;
    Get "/v1/drayman/find"   ["prefix kind"]            find => Filtered;
};

/// Somebody who steps by hand holds nothing on the gateway between pages.
const PAGE: Page = Page { steps: 1000, events: 500_000, bytes: 16 << 20 };

pub fn picture(annals: &dyn Annals, query: &Query) -> Result<Picture, Failure> {
    let clearance = annals.clearance();
    let subject = point::subject(query, &clearance)?;
    let index = match Point::of(query, "to")? {
        Some(point) => point.settle(annals)?,
        None => annals.bounds()?.head.index,
    };
    Ok(Picture::of(&*annals.state_at(index)?, subject.as_ref(), &clearance))
}

/// The slot goes with the work, which outlasts a caller who hangs up.
async fn rebuild<T: Send + 'static>(
    call: &Call,
    core: impl FnOnce(&Screened, &Query) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let (slot, query) = (call.gateway.replays.claim_within(super::why::PATIENCE).await?, call.query.clone());
    let clearance = call.clearance();
    let look = move |whole: &dyn Annals| {
        let _slot = slot;
        core(&Screened { whole, clearance }, &query)
    };
    call.gateway.consult(look).await
}

async fn replay(call: Call) -> Outcome {
    reply::large(&call.query, rebuild(&call, |annals, query| picture(annals, query)).await?).await
}

async fn diff(call: Call) -> Outcome {
    reply::large(&call.query, rebuild(&call, |annals, query| changes::difference(annals, query)).await?).await
}

async fn steps(call: Call) -> Outcome {
    let page = rebuild(&call, |annals, query| {
        let mut lines = String::new();
        changes::steps(annals.whole, &annals.clearance, query, PAGE, &mut |line| {
            lines.extend([line, "\n"]);
            true
        })?;
        Ok(lines)
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], page.await?).into_response())
}

async fn find(call: Call) -> Outcome {
    let query = call.query.clone();
    call.json(&call.consult(move |annals| find::matches(annals, &query)).await?)
}
