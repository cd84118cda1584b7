//! A task's output, fetched from its node chunk by chunk.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use drayman_bus::{AskError, Bus};
use drayman_events::{
    AllocId, NodeId, Span, TaskName,
    job::Task,
    wire::{LogChunk, LogCursor, LogStream, NodeError, NodeRequest},
};
use drayman_hcl::{did_you_mean, quote};
use serde_json::json;
use tokio::time::Instant;

use super::allocs;
use crate::{
    call::Call,
    http::{
        Failure, Outcome, Query,
        stream::{self, Sink},
    },
    views::AllocView,
};

/// How long the agent holds a question when there is no new output, and so the time between heartbeats.
const LONG_POLL: Span = Span::from_secs(1);
const ANSWER_PATIENCE: Duration = Duration::from_secs(4);
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// How long an agent may be away before the answer has begun, and after.
const FIRST_ABSENCE: Duration = Duration::from_secs(3);
const LATER_ABSENCE: Duration = Duration::from_secs(60);

struct Tail {
    bus: Bus,
    node: NodeId,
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
    let tail = Tail {
        bus: call.gateway.bus.clone(),
        node: view.alloc.node,
        alloc: view.alloc.id,
        task: task.name.clone(),
        max_file_bytes: u64::from(task.logs.max_file_mb.max(1)) << 20,
        stream: match query.text("type") {
            Some("stdout") => LogStream::Stdout,
            Some("stderr") => LogStream::Stderr,
            _ => return Err(Failure::invalid("the query parameter \"type\" must be stdout or stderr")),
        },
        follow: query.flag("follow")?,
        plain: query.flag("plain")?,
    };
    let (start, slot) = (start(query)?, call.gateway.task_logs.claim()?);
    // A node hears of an allocation a moment after the gateway does.
    let on_its_way = view.alloc.tasks.is_empty() && !view.alloc.has_ended();
    let mut first = tail.fetch(start, None, on_its_way).await?;
    // To Nomad's clients, following from the very end means the whole of the newest file.
    let newest_file = tail.follow && start == LogCursor::BeforeEnd(0);
    if newest_file {
        first = tail.fetch(LogCursor::At { file: first.file, offset: 0 }, None, false).await?;
    }
    let content_type = if tail.plain { "text/plain; charset=utf-8" } else { "application/json" };
    Ok(stream::respond(content_type, slot, async move |sink| {
        tail.send_from(first, &sink).await?;
        // This is how `nomad alloc logs -f` asks for both streams. If one ends, it does not exit but spins.
        if newest_file && !tail.plain {
            loop {
                tokio::time::sleep(LONG_POLL.into()).await;
                tail.heartbeat(&sink).await;
            }
        }
        Ok(())
    }))
}

fn logged_task<'a>(view: &'a AllocView, name: &str) -> Result<&'a Task, Failure> {
    let tasks = view.version.spec.group(&view.alloc.group).map_or(&[][..], |group| &group.tasks);
    match tasks.iter().find(|task| *task.name == *name) {
        Some(task) if task.logs.disabled => Err(Failure::invalid(format!("the logs of task {name:?} are disabled"))),
        Some(task) => Ok(task),
        None => {
            let help = did_you_mean(name, tasks.iter().map(|task| task.name.as_str()));
            Err(Failure::invalid(format!("the allocation has no task {}; {help}", quote(name))))
        }
    }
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
    /// Rides out the agent's absence, and with `expected` its not knowing the allocation, as just after its start.
    /// `begun` is the answer, once it is under way.
    async fn fetch(&self, from: LogCursor, begun: Option<&Sink>, expected: bool) -> Result<LogChunk, Failure> {
        let wait = if self.follow && begun.is_some() { LONG_POLL } else { Span::ZERO };
        let request =
            NodeRequest::ReadLog { alloc: self.alloc, task: self.task.clone(), stream: self.stream, from, wait };
        let deadline = Instant::now() + if begun.is_some() { LATER_ABSENCE } else { FIRST_ABSENCE };
        let mut last_heartbeat = Instant::now();
        loop {
            let answer = self.bus.ask_node(self.node, &request, ANSWER_PATIENCE).await;
            let passing = match &answer {
                Err(AskError::Unanswered(_)) => true,
                Err(AskError::Node(NodeError::NotFound(_))) => expected,
                _ => false,
            };
            if !passing || Instant::now() >= deadline {
                return Ok(answer?);
            }
            if let Some(sink) = begun.filter(|_| last_heartbeat.elapsed() >= Duration::from(LONG_POLL)) {
                self.heartbeat(sink).await;
                last_heartbeat = Instant::now();
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    async fn heartbeat(&self, sink: &Sink) {
        if !self.plain {
            sink.send("{}").await;
        }
    }

    async fn send_from(&self, mut chunk: LogChunk, sink: &Sink) -> Result<(), Failure> {
        // A task may write faster than the client reads, so without `follow` the end is where it was at first.
        let end = (!self.follow).then_some(chunk.end);
        loop {
            let LogChunk { data, file, offset, at_end, finished, .. } = chunk;
            let last = finished || end.is_some_and(|end| at_end || (file, offset) >= end);
            if data.is_empty() {
                if !last {
                    self.heartbeat(sink).await;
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
            chunk = self.fetch(LogCursor::At { file, offset }, Some(sink), true).await?;
        }
    }
}
