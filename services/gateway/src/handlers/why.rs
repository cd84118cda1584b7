//! The chain of causes behind a job, an allocation or a node.

use std::time::Duration;

use axum::http::StatusCode;
use drayman_story::{
    Annals, Explanation, Unexplained,
    naming::{self, Unnamed},
};

use super::replay::point::Point;
use crate::{
    call::Call,
    http::{Failure, Outcome, Query, reply},
    routes::{Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/drayman/why" ["subject at"] why => Filtered;
};

pub const PATIENCE: Duration = Duration::from_secs(10);

pub fn explanation(annals: &dyn Annals, query: &Query) -> Result<Explanation, Failure> {
    let typed: String = query.required("subject")?;
    let at = match Point::of(query, "at")? {
        Some(point) => point.settle(annals)?,
        None => annals.bounds()?.head.index,
    };
    let subject = naming::subject(annals, &typed, query.namespace().as_ref(), at)?;
    drayman_story::why(annals, &subject, at).map_err(|error| match error {
        Unexplained::Unavailable(error) => error.into(),
        Unexplained::NoTrace { .. } => Failure::new(StatusCode::NOT_FOUND, error.to_string()),
    })
}

async fn why(call: Call) -> Outcome {
    let (slot, query) = (call.gateway.replays.claim_within(PATIENCE).await?, call.query.clone());
    let explained = call.consult(move |annals| {
        let _slot = slot;
        explanation(annals, &query)
    });
    reply::json(&call.query, &explained.await?)
}

impl From<Unnamed> for Failure {
    fn from(error: Unnamed) -> Self {
        match error {
            Unnamed::Unavailable(error) => error.into(),
            Unnamed::Unknown { .. } | Unnamed::Elsewhere { .. } => Self::new(StatusCode::NOT_FOUND, error.to_string()),
            Unnamed::Ambiguous { .. } => Self::invalid(error.to_string()),
        }
    }
}
