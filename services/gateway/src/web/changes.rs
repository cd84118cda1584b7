//! Tells open pages when the log has moved, as server-sent events.

use std::{sync::LazyLock, time::Duration};

use drayman_state::State;
use serde_json::json;

use crate::{
    call::Call,
    http::{
        Outcome,
        stream::{self, Limit},
    },
    topics::Topic,
};

/// A page takes a few of these missed in a row for a lost gateway.
const HEARTBEAT: Duration = Duration::from_secs(10);
const LEAST_GAP: Duration = Duration::from_millis(250);

static OPEN_PAGES: LazyLock<Limit> = LazyLock::new(|| Limit::new("live pages", 512));

pub async fn stream(call: Call) -> Outcome {
    let mut index = call.read(State::index).await?;
    Ok(stream::respond("text/event-stream", OPEN_PAGES.claim()?, async move |sink| {
        let projection = &call.gateway.projection;
        loop {
            let news = json!({"index": index, "cutOff": projection.cut_off_for().is_some()});
            sink.send(format!("data: {news}\n\n")).await;
            tokio::time::sleep(LEAST_GAP).await;
            index = projection.watch(Topic::Everything, HEARTBEAT, State::index, move |now| *now != index).await?;
        }
    }))
}
