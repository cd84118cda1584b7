//! Request bodies, read as Go's clients write them: any case in keys, and zero values for what is unset.

use std::{str::FromStr, sync::LazyLock, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use drayman_events::InvalidId;
use drayman_hcl::quote;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::{io::AsyncWriteExt, sync::Semaphore};

use super::{
    Failure, bulk,
    quota::{Client, MIB, Quota, Share, count_limited},
};

const MAX_BODY_BYTES: usize = 4 * MIB;
const PATIENCE: Duration = Duration::from_secs(30);
const DISCARD_PATIENCE: Duration = Duration::from_secs(1);
/// Bodies as they arrive, and as trees.
static MEMORY: LazyLock<Quota> = LazyLock::new(|| Quota::of_memory("MiB of request bodies", 512, 128));
/// A job file can take a hundred times its size while it is parsed, and nothing counts that.
const PARSERS_AT_ONCE: usize = 4;
static PARSERS: Semaphore = Semaphore::const_new(PARSERS_AT_ONCE);

/// A JSON object whose fields are taken out one by one, so that what is left over can be refused.
#[derive(Debug)]
pub struct Fields {
    members: Map<String, Value>,
    memory: Option<Share>,
}

impl From<Map<String, Value>> for Fields {
    fn from(members: Map<String, Value>) -> Self {
        Self { members, memory: None }
    }
}

impl Fields {
    pub async fn read(body: Body) -> Result<Self, Failure> {
        let (bytes, memory) = receive(body).await?;
        Self::parse(&bytes, memory)
    }

    /// For a route that takes no fields, and so needs no body.
    pub async fn expect_none(body: Body) -> Result<(), Failure> {
        Self::read_if_any(body).await?.finish()
    }

    pub async fn read_if_any(body: Body) -> Result<Self, Failure> {
        let (bytes, memory) = receive(body).await?;
        match bytes.trim_ascii() {
            b"" | b"null" => Ok(Map::new().into()),
            bytes => Self::parse(bytes, memory),
        }
    }

    fn parse(bytes: &[u8], mut memory: Share) -> Result<Self, Failure> {
        MEMORY.grow(&mut memory, bytes.len() + bulk::of_json(bytes)?)?;
        let not_json = |error| Failure::invalid(format!("the body is not a JSON object: {error}"));
        Ok(Self { members: serde_json::from_slice(bytes).map_err(not_json)?, memory: Some(memory) })
    }

    /// The default if it is absent or null.
    pub fn take<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T, Failure> {
        let key = self.members.keys().find(|key| key.eq_ignore_ascii_case(name)).cloned();
        match key.and_then(|key| self.members.remove(&key)) {
            None | Some(Value::Null) => Ok(T::default()),
            Some(value) => serde_json::from_value(value)
                .map_err(|error| Failure::invalid(format!("the field {name:?} is invalid: {error}"))),
        }
    }

    /// `None` if it is absent or empty.
    pub fn take_id<T: FromStr<Err = InvalidId>>(&mut self, name: &str) -> Result<Option<T>, Failure> {
        let id = Some(self.take::<String>(name)?).filter(|text| !text.is_empty()).map(|text| text.parse());
        id.transpose().map_err(|error| Failure::invalid(format!("the field {name:?} is invalid: {error}")))
    }

    /// Refuses any remaining field that asks for something.
    pub fn finish(self) -> Result<(), Failure> {
        match self.members.iter().find(|(_, value)| !is_zero(value)) {
            Some((name, _)) => Err(Failure::invalid(format!("the field {} is not supported here", quote(name)))),
            None => Ok(()),
        }
    }

    /// Finishes, and parses what was taken out on a thread that may block. The body stays counted until that is done.
    pub async fn finish_by<T: Send + 'static>(
        mut self,
        parse: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let memory = self.memory.take();
        self.finish()?;
        let turn = PARSERS.acquire().await;
        // Both go with the work, which runs on if the client leaves.
        Ok(tokio::task::spawn_blocking(move || (parse(), memory, turn)).await?.0)
    }
}

/// A body that is not JSON.
pub async fn raw(body: Body) -> Result<Vec<u8>, Failure> {
    Ok(receive(body).await?.0)
}

/// Reads past the body of a refused request, so that its connection can carry the next one.
pub async fn discard(body: Body) {
    let mut chunks = body.into_data_stream();
    _ = tokio::time::timeout(DISCARD_PATIENCE, async { while let Some(Ok(_)) = chunks.next().await {} }).await;
}

/// Keeps a body of any size in a nameless temporary file. Only a pause counts against the sender.
pub async fn spool(body: Body) -> Result<std::fs::File, Failure> {
    let no_room = |error| {
        Failure::new(StatusCode::INSUFFICIENT_STORAGE, format!("cannot keep the body in a temporary file: {error}"))
    };
    let stalled = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, format!("the body stalled for {PATIENCE:?}"));
    let mut file = tokio::fs::File::from_std(tempfile::tempfile().map_err(no_room)?);
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = tokio::time::timeout(PATIENCE, chunks.next()).await.map_err(stalled)? {
        file.write_all(&chunk.map_err(unreadable)?).await.map_err(no_room)?;
    }
    file.flush().await.map_err(no_room)?;
    Ok(file.into_std().await)
}

fn unreadable(error: axum::Error) -> Failure {
    Failure::invalid(format!("cannot read the body: {error}"))
}

async fn receive(body: Body) -> Result<(Vec<u8>, Share), Failure> {
    tokio::time::timeout(PATIENCE, collect(body)).await.map_err(|_| {
        count_limited("body time");
        Failure::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {PATIENCE:?} to arrive"))
    })?
}

/// A length that is announced is refused, or has its room, before any of the body is read.
async fn collect(body: Body) -> Result<(Vec<u8>, Share), Failure> {
    let announced = within_limit(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    let mut memory = MEMORY.take(Client::current(), announced)?;
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::with_capacity(announced));
    while let Some(chunk) = chunks.next().await.transpose().map_err(unreadable)? {
        MEMORY.grow(&mut memory, within_limit(bytes.len() + chunk.len())?)?;
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes, memory))
}

fn within_limit(bytes: usize) -> Result<usize, Failure> {
    if bytes <= MAX_BODY_BYTES {
        return Ok(bytes);
    }
    count_limited("body size");
    Err(Failure::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is over the limit of {} MiB", MAX_BODY_BYTES / MIB),
    ))
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn parsing_keeps_its_turn_and_its_memory_when_the_client_has_left() {
        let (client, mut holds) = (Client::at([127, 0, 0, 9].into()), Vec::new());
        let fields = async || client.scope(Fields::read("{}".into())).await.unwrap();
        for _ in 0..PARSERS_AT_ONCE {
            let (hold, held) = mpsc::channel::<()>();
            assert!(fields().await.finish_by(move || held.recv()).now_or_never().is_none());
            holds.push(hold);
        }
        assert_eq!(PARSERS.available_permits(), 0);
        assert_eq!(MEMORY.take(client, usize::MAX).unwrap_err().status, StatusCode::TOO_MANY_REQUESTS);
        drop(holds);
        assert_eq!(fields().await.finish_by(|| 7).await, Ok(7));
    }
}
