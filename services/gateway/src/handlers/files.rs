//! An allocation's files. Its agent decides which may be seen.

use std::time::Duration;

use axum::http::StatusCode;
use base64::{Engine, prelude::BASE64_STANDARD};
use drayman_events::{
    AllocId, Span,
    wire::{FileChunk, FileCursor, FileListing, FileStat, NodeRequest},
};
use serde_json::{Value, json};

use super::{
    allocs,
    relay::{LONG_POLL, Relay, Stage},
};
use crate::{
    call::Call,
    http::{
        Failure, Outcome,
        stream::{self, Sink},
    },
    routes::{Route, routes},
    shapes::file,
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/client/fs/ls/:id"     ["path"]                      list => Alloc(ReadFs);
    Get "/v1/client/fs/stat/:id"   ["path"]                      stat => Alloc(ReadFs);
    Get "/v1/client/fs/cat/:id"    ["path"]                      cat => Alloc(ReadFs);
    Get "/v1/client/fs/readat/:id" ["path offset limit"]         read_at => Alloc(ReadFs);
    Get "/v1/client/fs/stream/:id" ["path offset origin follow"] follow => Alloc(ReadFs);
};

const MAX_PATH_BYTES: usize = 4096;
/// A followed file that vanishes may be in the middle of being replaced.
const RETURN_PATIENCE: Duration = Duration::from_secs(1);

/// A path in an allocation.
struct Target {
    relay: Relay,
    alloc: AllocId,
    path: String,
}

async fn list(call: Call) -> Outcome {
    let target = Target::of(&call, call.query.text("path").unwrap_or("/").to_owned(), false).await?;
    let (slot, pretty) = (call.gateway.node_reads.claim()?, call.query.pretty());
    let mut page = target.page(Vec::new(), Stage::First).await?;
    Ok(stream::respond("application/json", slot, async move |sink| {
        let (mut text, mut separator) = ("[".to_owned(), "");
        loop {
            for entry in page.entries.drain(..).map(|entry| file::info(&entry, None)) {
                text += &if pretty { format!("{separator}{entry:#}") } else { format!("{separator}{entry}") };
                separator = ",";
            }
            let Some(after) = page.more_after else { break };
            sink.send(std::mem::take(&mut text)).await;
            page = target.page(after, Stage::Later(&sink)).await?;
        }
        sink.send(text + "]").await;
        Ok(())
    }))
}

async fn stat(call: Call) -> Outcome {
    let Target { relay, alloc, path } = Target::of(&call, call.query.required("path")?, false).await?;
    let _slot = call.gateway.node_reads.claim()?;
    let found: FileStat = relay.ask(&NodeRequest::StatFile { alloc, path }, Stage::First).await?;
    call.json(&file::info(&found.info, found.is_text))
}

async fn cat(call: Call) -> Outcome {
    copy(&call, 0, u64::MAX).await
}

async fn read_at(call: Call) -> Outcome {
    // Nomad's command line asks for the rest with -1.
    let limit = call.query.parsed::<i64>("limit")?.filter(|limit| *limit > 0).map(i64::unsigned_abs);
    copy(&call, call.query.required("offset")?, limit.unwrap_or(u64::MAX)).await
}

/// A task may write faster than the client reads, so the end is where it was at first.
async fn copy(call: &Call, offset: u64, limit: u64) -> Outcome {
    let target = Target::of(call, call.query.required("path")?, false).await?;
    let slot = call.gateway.node_reads.claim()?;
    let mut chunk = target.chunk(FileCursor::AfterStart(offset), limit, Span::ZERO, Stage::First).await?;
    let (end, identity) = (offset.saturating_add(limit).min(chunk.size), chunk.identity);
    Ok(stream::respond("text/plain; charset=utf-8", slot, async move |sink| {
        loop {
            sink.send(chunk.data).await;
            let Some(left) = end.checked_sub(chunk.offset).filter(|left| *left > 0) else { return Ok(()) };
            chunk = target.chunk(FileCursor::AfterStart(chunk.offset), left, Span::ZERO, Stage::Later(&sink)).await?;
            if chunk.identity != identity || chunk.data.is_empty() {
                let message = format!("{:?} was replaced or cut short while it was read", target.path);
                return Err(Failure::new(StatusCode::CONFLICT, message));
            }
        }
    }))
}

async fn follow(call: Call) -> Outcome {
    let target = Target::of(&call, call.query.required("path")?, true).await?;
    let offset = call.query.parsed("offset")?.unwrap_or(0);
    let from = match call.query.text("origin") {
        None | Some("start") => FileCursor::AfterStart(offset),
        Some("end") => FileCursor::BeforeEnd(offset),
        Some(_) => return Err(Failure::invalid("the query parameter \"origin\" must be start or end")),
    };
    let (follows, slot) = (call.query.flag_or("follow", true)?, call.gateway.node_reads.claim()?);
    let first = target.chunk(from, u64::MAX, Span::ZERO, Stage::First).await?;
    Ok(stream::respond("application/json", slot, async move |sink| {
        let end = if follows { u64::MAX } else { first.size };
        target.send_frames(&call, first, end, &sink).await
    }))
}

impl Target {
    async fn of(call: &Call, path: String, framed: bool) -> Result<Self, Failure> {
        if path.len() > MAX_PATH_BYTES || path.contains('\0') {
            return Err(Failure::invalid(format!("a path may have {MAX_PATH_BYTES} bytes, none of them NUL")));
        }
        let alloc = allocs::named(call).await?.alloc;
        Ok(Self { relay: Relay::new(call, &alloc, framed), alloc: alloc.id, path })
    }

    async fn page(&self, after: Vec<u8>, stage: Stage<'_>) -> Result<FileListing, Failure> {
        self.relay.ask(&NodeRequest::ListFiles { alloc: self.alloc, path: self.path.clone(), after }, stage).await
    }

    async fn chunk(&self, from: FileCursor, most: u64, wait: Span, stage: Stage<'_>) -> Result<FileChunk, Failure> {
        let request = NodeRequest::ReadFile { alloc: self.alloc, path: self.path.clone(), from, most, wait };
        self.relay.ask(&request, stage).await
    }

    /// Up to `end`, or until the allocation has ended and all has been sent.
    async fn send_frames(&self, call: &Call, mut chunk: FileChunk, end: u64, sink: &Sink) -> Result<(), Failure> {
        let frame = |mut frame: Value| {
            frame["File"] = self.path.as_str().into();
            sink.send(frame.to_string())
        };
        let mut is_over = false;
        loop {
            let FileChunk { data, offset, size, identity } = chunk;
            if data.is_empty() {
                self.relay.heartbeat(sink).await;
            } else {
                frame(json!({"Data": BASE64_STANDARD.encode(data), "Offset": offset})).await;
            }
            if offset >= end || (offset >= size && (is_over || end != u64::MAX)) {
                return Ok(());
            }
            // Before reading, so that tasks that have ended have also written all that they will.
            is_over = call.read(|state| state.allocs().get(self.alloc).is_none_or(|alloc| alloc.has_ended())).await?;
            let wait = if is_over { Span::ZERO } else { LONG_POLL };
            let next = match self.chunk(FileCursor::AfterStart(offset), end - offset, wait, Stage::Later(sink)).await {
                Ok(next) if next.identity == identity && next.size >= offset => {
                    chunk = next;
                    continue;
                }
                Err(failure) if failure.status == StatusCode::NOT_FOUND => {
                    tokio::time::sleep(RETURN_PATIENCE).await;
                    self.chunk(FileCursor::AfterStart(0), end, Span::ZERO, Stage::Later(sink)).await
                }
                Ok(_) => self.chunk(FileCursor::AfterStart(0), end, Span::ZERO, Stage::Later(sink)).await,
                Err(failure) => Err(failure),
            };
            chunk = match next {
                Err(failure) if failure.status == StatusCode::NOT_FOUND => {
                    frame(json!({"FileEvent": "file deleted"})).await;
                    return Ok(());
                }
                next => next?,
            };
            frame(json!({"FileEvent": "file truncated"})).await;
        }
    }
}
