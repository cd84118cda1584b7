//! JetStream requests that the log and the archive share. A stream's leader answers them.

use anyhow::Context as _;
use async_nats::jetstream::{Context, ErrorCode, context::GetStreamErrorKind, response::Response, stream::Info};
use base64::prelude::{BASE64_STANDARD, Engine};
use drayman_events::Timestamp;
use serde::Deserialize;
use serde_json::Value;

pub(crate) struct Stored {
    pub sequence: u64,
    pub time: Timestamp,
    pub data: Vec<u8>,
}

/// `None` if there is no such stream.
pub(crate) async fn info(jetstream: &Context, stream: &str) -> anyhow::Result<Option<Info>> {
    match jetstream.get_stream(stream).await {
        Ok(stream) => Ok(Some(stream.cached_info().clone())),
        Err(error) => match error.kind() {
            GetStreamErrorKind::JetStream(error) if error.error_code() == ErrorCode::STREAM_NOT_FOUND => Ok(None),
            _ => Err(error).context("JetStream does not answer; is it enabled?"),
        },
    }
}

/// `None` if there is no such message or stream. Its headers are not read, because junk may have any.
pub(crate) async fn fetch(jetstream: &Context, stream: &str, which: Value) -> anyhow::Result<Option<Stored>> {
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

    match jetstream.request(format!("STREAM.MSG.GET.{stream}"), &which).await? {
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
