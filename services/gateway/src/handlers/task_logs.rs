//! A task's output, fetched from its node chunk by chunk.

use base64::{Engine, prelude::BASE64_STANDARD};
use drayman_events::{
    AllocId, Span, TaskName,
    job::Task,
    wire::{LogChunk, LogCursor, LogStream, NodeRequest},
};
use serde_json::json;

use super::{
    allocs,
    relay::{LONG_POLL, Relay, Stage},
};
use crate::{
    call::Call,
    http::{
        Failure, Outcome, Query,
        stream::{self, Sink},
    },
    views::AllocView,
};

struct Tail {
    relay: Relay,
    alloc: AllocId,
    task: TaskName,
    stream: LogStream,
    /// The size at which a file is rotated, from which a client can tell whether it has missed any of one.
    max_file_bytes: u64,
    follow: bool,
    plain: bool,
}

pub async fn read(call: Call) -> Outcome {
    let (query, view) = (&call.query, allocs::named(&call).await?);
    let task = logged_task(&view, &query.required::<String>("task")?)?;
    let plain = query.flag("plain")?;
    let tail = Tail {
        relay: Relay::new(&call, &view.alloc, !plain),
        alloc: view.alloc.id,
        task: task.name.clone(),
        max_file_bytes: u64::from(task.logs.max_file_mb.max(1)) << 20,
        stream: match query.text("type") {
            Some("stdout") => LogStream::Stdout,
            Some("stderr") => LogStream::Stderr,
            _ => return Err(Failure::invalid("the query parameter \"type\" must be stdout or stderr")),
        },
        follow: query.flag("follow")?,
        plain,
    };
    let (start, slot) = (start(query)?, call.gateway.node_reads.claim()?);
    let mut first = tail.fetch(start, Stage::First).await?;
    // To Nomad's clients, following from the very end means the whole of the newest file.
    let newest_file = tail.follow && start == LogCursor::BeforeEnd(0);
    if newest_file {
        first = tail.fetch(LogCursor::At { file: first.file, offset: 0 }, Stage::First).await?;
    }
    let content_type = if tail.plain { "text/plain; charset=utf-8" } else { "application/json" };
    Ok(stream::respond(content_type, slot, async move |sink| {
        tail.send_from(first, &sink).await?;
        // This is how `nomad alloc logs -f` asks for both streams. If one ends, it does not exit but spins.
        if newest_file && !tail.plain {
            loop {
                tokio::time::sleep(LONG_POLL.into()).await;
                tail.relay.heartbeat(&sink).await;
            }
        }
        Ok(())
    }))
}

fn logged_task<'a>(view: &'a AllocView, name: &str) -> Result<&'a Task, Failure> {
    let task = view.task(name)?;
    if task.logs.disabled {
        return Err(Failure::invalid(format!("the logs of task {name:?} are disabled")));
    }
    Ok(task)
}

fn start(query: &Query) -> Result<LogCursor, Failure> {
    let offset = query.parsed("offset")?.unwrap_or(0);
    match query.text("origin") {
        None | Some("start") => Ok(LogCursor::AfterStart(offset)),
        Some("end") => Ok(LogCursor::BeforeEnd(offset)),
        Some(_) => Err(Failure::invalid("the query parameter \"origin\" must be start or end")),
    }
}

impl Tail {
    async fn fetch(&self, from: LogCursor, stage: Stage<'_>) -> Result<LogChunk, Failure> {
        let wait = if self.follow && matches!(stage, Stage::Later(_)) { LONG_POLL } else { Span::ZERO };
        let request =
            NodeRequest::ReadLog { alloc: self.alloc, task: self.task.clone(), stream: self.stream, from, wait };
        self.relay.ask(&request, stage).await
    }

    async fn send_from(&self, mut chunk: LogChunk, sink: &Sink) -> Result<(), Failure> {
        // A task may write faster than the client reads, so without `follow` the end is where it was at first.
        let end = (!self.follow).then_some(chunk.end);
        loop {
            let LogChunk { data, file, offset, at_end, finished, .. } = chunk;
            let last = finished || end.is_some_and(|end| at_end || (file, offset) >= end);
            if data.is_empty() {
                if !last {
                    self.relay.heartbeat(sink).await;
                }
            } else if self.plain {
                sink.send(data).await;
            } else {
                let path = format!("alloc/logs/{}.{}.{file}", self.task, self.stream.name());
                let data = BASE64_STANDARD.encode(data);
                let mut frame = json!({"Data": data, "File": path, "Offset": offset});
                if file > 0 {
                    frame["MaxFileSize"] = self.max_file_bytes.into();
                }
                sink.send(frame.to_string()).await;
            }
            if last {
                return Ok(());
            }
            chunk = self.fetch(LogCursor::At { file, offset }, Stage::Later(sink)).await?;
        }
    }
}
