//! JetStream requests that the log and the archive share. A stream's leader answers them.

use std::time::Duration;

use anyhow::Context as _;
use async_nats::jetstream::{Context, ErrorCode, response::Response, stream::Info};
use base64::prelude::{BASE64_STANDARD, Engine};
use drayman_events::Timestamp;
use futures_util::{StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// Adds little to an election, which takes 4 to 9 s.
pub(crate) const ASK_AGAIN: Duration = Duration::from_millis(200);

pub(crate) struct Stored {
    pub sequence: u64,
    pub time: Timestamp,
    pub data: Vec<u8>,
}

/// For a request that changes nothing. Gives the first answer, or fails when the first attempt does.
///
/// A stream without a leader drops requests in silence, so this one is repeated while earlier attempts stay open.
pub(crate) async fn ask<T: DeserializeOwned>(
    jetstream: &Context,
    subject: String,
    question: &Value,
    again_after: Duration,
) -> anyhow::Result<Response<T>> {
    let mut attempts = FuturesUnordered::new();
    loop {
        attempts.push(jetstream.request(subject.clone(), question));
        if let Ok(Some(answer)) = tokio::time::timeout(again_after, attempts.next()).await {
            return answer
                .context("JetStream does not answer; it may be off, or have too few servers to elect a leader");
        }
    }
}

/// `None` if there is no such stream.
pub(crate) async fn info(jetstream: &Context, stream: &str) -> anyhow::Result<Option<Info>> {
    match ask(jetstream, format!("STREAM.INFO.{stream}"), &json!({}), ASK_AGAIN).await? {
        Response::Ok(info) => Ok(Some(info)),
        Response::Err { error } if error.error_code() == ErrorCode::STREAM_NOT_FOUND => Ok(None),
        Response::Err { error } => Err(error).with_context(|| format!("JetStream cannot describe {stream}")),
    }
}

/// `None` if there is no such message or stream. Its headers are not read, because junk may have any.
pub(crate) async fn fetch(
    jetstream: &Context,
    stream: &str,
    which: Value,
    again_after: Duration,
) -> anyhow::Result<Option<Stored>> {
    #[derive(Deserialize)]
    struct Found {
        message: Message,
    }
    #[derive(Deserialize)]
    struct Message {
        seq: u64,
        time: Timestamp,
        #[serde(default)]
        data: String,
    }

    match ask(jetstream, format!("STREAM.MSG.GET.{stream}"), &which, again_after).await? {
        Response::Ok(Found { message: Message { seq, time, data } }) => {
            Ok(Some(Stored { sequence: seq, time, data: BASE64_STANDARD.decode(data)? }))
        }
        Response::Err { error } => match error.error_code() {
            ErrorCode::NO_MESSAGE_FOUND | ErrorCode::STREAM_NOT_FOUND => Ok(None),
            _ => Err(error).with_context(|| format!("cannot fetch {which} from {stream}")),
        },
    }
}

pub(crate) async fn purge(jetstream: &Context, stream: &str, which: Value) -> anyhow::Result<()> {
    match jetstream.request::<_, _, Response<Value>>(format!("STREAM.PURGE.{stream}"), &which).await? {
        Response::Ok(_) => Ok(()),
        Response::Err { error } => Err(error).with_context(|| format!("cannot purge {which} from {stream}")),
    }
}
