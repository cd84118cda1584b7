//! Copies a container's output from the engine to its allocation's log files.
//!
//! The engine keeps the newest output, so it can be read again after the agent or the connection has been away.

mod sink;

use std::{
    collections::HashMap,
    convert::Infallible,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use bollard::{container::LogOutput, models::HostConfigLogConfig, query_parameters::LogsOptions};
use drayman_events::{
    job::{Driver, LogPolicy},
    wire::LogStream,
};
use futures_util::{Stream, StreamExt};
use tokio::{sync::oneshot, time::sleep};
use tracing::warn;

use self::sink::{Destination, Sink};
use super::{
    client::{Client, Failure, RETRY_DELAY, Refusal, within},
    lock,
};
use crate::{driver::Launch, supervisor::contract::LogSpec};

/// Each is at most 16 KiB.
const ENTRIES_AT_ONCE: usize = 256;
/// How long an entry waits for others to be written with.
const LINGER: Duration = Duration::from_millis(20);
/// For the next of the entries of a container that has ended.
const PATIENCE: Duration = Duration::from_secs(60);
/// At an engine that answers, but cannot read its own copy.
const LAST_TRIES: u32 = 3;

/// `local`, because `json-file` replaces every byte that is not UTF-8.
pub fn engine_config(policy: LogPolicy) -> HostConfigLogConfig {
    if policy.disabled {
        return HostConfigLogConfig { typ: Some("none".to_owned()), config: None };
    }
    let bounds = [("max-size", "8m"), ("max-file", "3"), ("compress", "false")];
    let config = HashMap::from(bounds.map(|(name, value)| (name.to_owned(), value.to_owned())));
    HostConfigLogConfig { typ: Some("local".to_owned()), config: Some(config) }
}

/// What [`Copier::copy`] needs, for the container to carry. Empty if its output is not kept.
pub fn label(Launch { task, dirs, .. }: &Launch) -> Result<String, String> {
    let chosen = if let Driver::Docker(options) = &task.driver { options.logging.as_ref() } else { None };
    if task.logs.disabled || chosen.is_some_and(|logging| logging.name == "none") {
        return Ok(String::new());
    }
    let destination = Destination::new(LogSpec {
        alloc_dir: dirs.alloc.clone(),
        task: task.name.to_string(),
        max_files: task.logs.max_files.max(1).into(),
        max_file_bytes: u64::from(task.logs.max_file_mb.max(1)) << 20,
    });
    serde_json::to_string(&destination).map_err(|error| format!("cannot describe its logs: {error}"))
}

pub struct Copier<'a> {
    client: &'a Client,
    container: &'a str,
    bookmark: PathBuf,
    has_terminal: bool,
}

type Ended = oneshot::Receiver<Infallible>;

impl<'a> Copier<'a> {
    pub fn new(client: &'a Client, container: &'a str, bookmark: PathBuf, has_terminal: bool) -> Self {
        Self { client, container, bookmark, has_terminal }
    }

    /// Returns once the container has `ended`, and all of its output is copied.
    pub async fn copy(self, label: String, mut ended: Ended) {
        let destination = match serde_json::from_str(&label) {
            Ok(destination) => destination,
            Err(_) if label.is_empty() => return,
            Err(error) => return warn!(container = self.container, %error, "cannot tell where its output goes"),
        };
        let bookmark = self.bookmark.clone();
        let sink = Arc::new(Mutex::new(crate::blocking(|| Sink::resume(destination, bookmark)).await));
        while ended.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
            if matches!(self.read(&sink, Some(&mut ended)).await, Ok(Stop::Ended)) {
                break;
            }
            tokio::select! {
                _ = &mut ended => break,
                () = sleep(RETRY_DELAY) => {}
            }
        }
        // An engine may end a followed stream before the last entries.
        let mut refusals = 0;
        while let Err(failure) = self.read(&sink, None).await {
            refusals += u32::from(matches!(failure, Failure::Refused(..)));
            if refusals == LAST_TRIES || failure.is(Refusal::NotFound) || failure.is(Refusal::Conflict) {
                return warn!(container = self.container, %failure, "cannot read the last of its output");
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// Follows until `ended`, if that is given. A write is never left under way, so that readings cannot mix.
    async fn read(&self, sink: &Arc<Mutex<Sink>>, mut ended: Option<&mut Ended>) -> Result<Stop, Failure> {
        let (follow, since) = (ended.is_some(), lock(sink).rewind());
        let options = LogsOptions { follow, since, stdout: true, stderr: true, timestamps: true, ..Default::default() };
        let mut entries = self.client.api()?.logs(self.container, Some(options)).fuse();
        loop {
            let first = match &mut ended {
                Some(ended) => tokio::select! {
                    biased;
                    _ = ended => return Ok(Stop::Ended),
                    first = entries.next() => first,
                },
                None => within(PATIENCE, async { Ok(entries.next().await) }).await?,
            };
            let (Some(first), sink) = (first, sink.clone()) else { return Ok(Stop::Closed) };
            let (batch, has_terminal) = (gather(first, &mut entries, sleep(LINGER)).await, self.has_terminal);
            crate::blocking(move || {
                let mut sink = lock(&sink);
                let taken = batch.into_iter().try_for_each(|entry| take(&mut sink, entry?, has_terminal));
                sink.flush();
                taken
            })
            .await?;
        }
    }
}

/// The connection hands over one entry and then pauses, however many have arrived. So `ready_chunks` would cost a
/// thread switch and a write for each line.
async fn gather<T>(first: T, rest: impl Stream<Item = T>, until: impl Future) -> Vec<T> {
    let more = rest.take(ENTRIES_AT_ONCE - 1).take_until(until);
    futures_util::stream::iter([first]).chain(more).collect().await
}

enum Stop {
    Ended,
    Closed,
}

fn take(sink: &mut Sink, entry: LogOutput, has_terminal: bool) -> Result<(), Failure> {
    let taken = match &entry {
        LogOutput::StdOut { message } => sink.take(LogStream::Stdout, message),
        LogOutput::StdErr { message } => sink.take(LogStream::Stderr, message),
        LogOutput::Console { message } if has_terminal => sink.take(LogStream::Stdout, message),
        // The engine's own complaint, or an entry that was cut short.
        LogOutput::Console { .. } | LogOutput::StdIn { .. } => None,
    };
    taken.ok_or_else(|| Failure::Refused(Refusal::Other, "the Docker engine sent a damaged entry".to_owned()))
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;

    #[tokio::test]
    async fn entries_that_come_one_by_one_are_written_together_and_none_waits_for_ever() {
        let one_by_one = stream::iter(1..300).then(async |entry| {
            tokio::task::yield_now().await;
            entry
        });
        let mut entries = std::pin::pin!(one_by_one);
        assert_eq!(gather(0, &mut entries, std::future::pending::<()>()).await, Vec::from_iter(0..256));
        assert_eq!(entries.next().await, Some(256));
        assert_eq!(gather(0, stream::pending(), sleep(LINGER)).await, [0]);
    }
}
