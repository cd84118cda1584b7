//! `drayman alloc fs`.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::json;

use super::{logs::newest_of_job, source::start_of_last_lines};
use crate::client::{
    api::{Api, Connection, Outage, Route},
    model,
    output::{self, note},
    resolve,
    text::table,
};

const DEFAULT_TAIL_LINES: usize = 10;
const TAIL_STEP_BYTES: u64 = 256 * 1024;

#[derive(Debug, clap::Args)]
pub struct Fs {
    /// A prefix of the allocation's ID, or with --job a job's
    alloc: String,
    /// A directory to list or a file to print, from the allocation's directory
    #[arg(default_value = "/")]
    path: String,
    /// Read the newest allocation of the job that ALLOC names, preferring one that runs
    #[arg(long)]
    job: bool,
    /// Describe the path itself
    #[arg(long, conflicts_with_all = ["follow", "tail", "lines", "bytes"])]
    stat: bool,
    /// Keep printing until the allocation ends or the file is deleted
    #[arg(short, long)]
    follow: bool,
    /// Start with the last 10 lines
    #[arg(long)]
    tail: bool,
    /// Start with this many of the last lines
    #[arg(short = 'n', value_name = "LINES")]
    lines: Option<usize>,
    /// Start with this many of the last bytes
    #[arg(short = 'c', value_name = "BYTES", conflicts_with = "lines")]
    bytes: Option<u64>,
    /// Print JSON; for a file's content, one object a line with the bytes in base64
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    name: String,
    is_dir: bool,
    size: u64,
    file_mode: String,
    mod_time: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Frame {
    data: String,
    offset: u64,
    file_event: String,
}

struct Remote {
    api: Api,
    alloc: String,
    path: String,
    json: bool,
}

impl Fs {
    pub fn run(self) -> Result<()> {
        let api = self.connection.open()?;
        let alloc =
            if self.job { newest_of_job(&api, &self.alloc, None)? } else { resolve::alloc(&api, &self.alloc)?.id };
        let remote = Remote { api, alloc, path: self.path, json: self.json };
        let stat = remote.api.json(remote.route("stat"))?;
        let entry: Entry = model::read(stat.clone())?;
        let lines = self.lines.or(self.tail.then_some(DEFAULT_TAIL_LINES));
        if self.stat {
            return if self.json { output::json(&stat) } else { show(vec![entry]) };
        }
        if entry.is_dir {
            let asks_for_content = self.follow || lines.is_some() || self.bytes.is_some();
            ensure!(!asks_for_content, "{:?} is a directory, and -f, --tail, -n and -c need a file", remote.path);
            let listing = remote.api.json(remote.route("ls"))?;
            return if self.json { output::json(&listing) } else { show(model::read(listing)?) };
        }
        let start = match (self.bytes, lines) {
            (Some(bytes), _) => entry.size.saturating_sub(bytes),
            (None, Some(lines)) => remote.start_of_last_lines(lines, entry.size)?,
            (None, None) => 0,
        };
        if self.follow { remote.follow(start) } else { remote.copy(start) }
    }
}

fn show(entries: Vec<Entry>) -> Result<()> {
    let rows = entries.into_iter().map(|Entry { name, is_dir, size, file_mode, mod_time }| {
        let modified = mod_time.split_once('.').map_or_else(|| mod_time.clone(), |(seconds, _)| format!("{seconds}Z"));
        [file_mode, size.to_string(), modified, if is_dir && name != "/" { name + "/" } else { name }]
    });
    output::line(table(["Mode", "Bytes", "Modified", "Name"], rows, "The directory is empty"))
}

impl Remote {
    fn route(&self, verb: &str) -> Route {
        Route::to(&["client", "fs", verb, &self.alloc]).with("path", &self.path)
    }

    fn print(&self, data: &[u8]) -> Result<()> {
        if self.json { output::line(json!({"data": BASE64_STANDARD.encode(data)})) } else { output::bytes(data) }
    }

    /// Walks back from `size`, and keeps nothing of what it passes.
    fn start_of_last_lines(&self, mut count: usize, size: u64) -> Result<u64> {
        let mut end = size;
        while end > 0 {
            let (start, mut data) = (end.saturating_sub(TAIL_STEP_BYTES), Vec::new());
            let mut body = self.api.open(self.route("readat").with("offset", start).with("limit", end - start))?.body;
            body.read_to_end(&mut data).map_err(|cause| self.api.broke_off(cause))?;
            // Only at the file's end does a line break start no line.
            data.extend((end < size).then_some(b'\n'));
            if let Some(found) = start_of_last_lines(&data, count) {
                return Ok(start + found as u64);
            }
            count -= data.iter().rev().skip(1).filter(|byte| **byte == b'\n').count();
            end = start;
        }
        Ok(0)
    }

    fn copy(&self, start: u64) -> Result<()> {
        let mut body = self.api.open(self.route("readat").with("offset", start))?.body;
        loop {
            let data = body.fill_buf().map_err(|cause| self.api.broke_off(cause))?;
            let count @ 1.. = data.len() else { return Ok(()) };
            self.print(data)?;
            body.consume(count);
        }
    }

    /// After an interruption it carries on from where it was.
    fn follow(&self, mut offset: u64) -> Result<()> {
        let mut outage = Outage::default();
        while let Err(error) = self.follow_once(&mut offset, &mut outage) {
            outage.bear(error)?;
        }
        Ok(())
    }

    fn follow_once(&self, offset: &mut u64, outage: &mut Outage) -> Result<()> {
        let body = self.api.open(self.route("stream").with("offset", *offset))?.body;
        for frame in serde_json::Deserializer::from_reader(body).into_iter::<Frame>() {
            let frame = frame.map_err(|cause| self.api.broke_off(cause))?;
            outage.end();
            if !frame.file_event.is_empty() {
                note(format_args!("{:?}: {}", self.path, frame.file_event.escape_debug()));
                *offset = 0;
            } else if !frame.data.is_empty() {
                self.print(&BASE64_STANDARD.decode(frame.data).context("the gateway sent a bad frame")?)?;
                *offset = frame.offset;
            }
        }
        Ok(())
    }
}
