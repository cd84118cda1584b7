//! `drayman log compact`, `verify`, `export` and `restore`.

mod target;

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use drayman_bus::backup::{self, Report, RestoreOptions, Summary};
use drayman_events::{Incarnation, Index, PressureSignal, Span, wire::Compacted};
use serde_json::json;
use ureq::http::Method;

use self::target::Target;
use super::meter::Meter;
use crate::client::{api::Connection, output::Style, text::escaped};

#[derive(Debug, clap::Subcommand)]
pub enum Upkeep {
    /// Snapshot, archive, trim and expire the log now
    Compact {
        /// Expire what is older than this, instead of gc's configured period
        #[arg(long, value_name = "DURATION")]
        retention: Option<Span>,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        connection: Box<Connection>,
    },
    /// Check the whole log, or an export, and name the first damage
    Verify {
        /// An export to check, with no cluster; `-` is standard input
        #[arg(value_name = "FILE", conflicts_with_all = ["file", "nats", "address"])]
        export: Option<PathBuf>,
        /// The same as FILE
        #[arg(long, conflicts_with_all = ["nats", "address"])]
        file: Option<PathBuf>,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        target: Box<Target>,
    },
    /// Back up all retained history to one file
    Export {
        /// `-` is standard output
        file: PathBuf,
        /// Export the archive of a log whose stream was lost, by the ID in the recorder's or gc's warning
        #[arg(long, value_name = "ID", requires = "nats", conflicts_with = "address")]
        archive: Option<Incarnation>,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        target: Box<Target>,
    },
    /// Put an export back, into a cluster where no job has been registered
    Restore {
        /// `-` is standard input
        file: PathBuf,
        /// Discard the cluster's log even if it has had jobs
        #[arg(long)]
        replace: bool,
        /// How many NATS servers hold the log, if they have no stream yet [default: 1]
        #[arg(long, value_name = "N", requires = "nats", conflicts_with = "address")]
        #[arg(value_parser = clap::value_parser!(u8).range(1..=5))]
        replicas: Option<u8>,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        target: Box<Target>,
    },
}

impl Upkeep {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Compact { retention, style, connection } => compact(retention, style, *connection),
            Self::Verify { export, file, style, target } => match export.or(file) {
                Some(path) => verify_file(&path, style),
                None => verify(&Meter::during("Verifying", |reached| target.verify(reached))?, style),
            },
            Self::Export { file, archive, style, target } if is_standard(&file) => {
                ensure!(archive.is_none(), "--archive needs a file to write to");
                ensure!(!style.json, "--json cannot share standard output with the export");
                ensure!(!io::stdout().is_terminal(), "an export is binary; send it to a file or a pipe");
                Meter::during("Exporting", |reached| target.export_into(io::stdout().lock(), reached))
            }
            Self::Export { file, archive, style, target } => {
                let summary = Meter::during("Exporting", |reached| match archive {
                    Some(incarnation) => target.salvage(incarnation, &file, reached),
                    None => target.export_to(&file, reached),
                })?;
                conclude(style, format!("Wrote {}: {}", shown(&file), describe(&summary)), &summary)
            }
            Self::Restore { file, replace, replicas, style, target } => {
                restore(&file, RestoreOptions { replace, replicas: replicas.map(usize::from) }, style, *target)
            }
        }
    }
}

fn compact(retention: Option<Span>, style: Style, connection: Connection) -> Result<()> {
    let api = connection.open()?;
    let route = target::route("compact").with_some("retention", retention).with("progress", true);
    let done: Compacted =
        Meter::during("Compacting", |reached| target::outcome(&api, api.begin(Method::PUT, route)?, reached))?;
    let Compacted { snapshot_index, base_index, archived_events, expired_events, .. } = done;
    let [stream, archive, snapshots, audit] =
        [done.stream_bytes, done.archive_bytes, done.snapshot_bytes, done.audit_bytes]
            .map(|bytes| PressureSignal::Memory.show(bytes));
    let words = format!(
        "Compacted up to index {snapshot_index}: {archived_events} events archived, {expired_events} expired. \
         History starts at index {}\nStream {stream}, archive {archive}, snapshots {snapshots}, kept audit events {audit}",
        base_index.next()
    );
    conclude(style, words, &done)
}

fn verify(report: &Report, style: Style) -> Result<()> {
    let Report { damage, summary, snapshots, segments, skipped, first_skipped } = report;
    let mut words = match damage {
        None => format!("The log is intact: {}", describe(summary)),
        Some(_) => format!("The log is intact only up to index {}", summary.last_index),
    };
    words += &format!("\nChecked {} records, {segments} segments and {snapshots} snapshots", summary.records);
    if *skipped > 0 {
        let places: Vec<_> = first_skipped.iter().map(u64::to_string).collect();
        let more = if *skipped > places.len() as u64 { ", ..." } else { "" };
        words += &format!("\nSkipped {skipped} junk or repeated messages in the stream: {}{more}", places.join(", "));
    }
    conclude(style, words, report)?;
    damage.as_ref().map_or(Ok(()), |damage| bail!("the log is damaged: {}", escaped(damage)))
}

fn verify_file(path: &Path, style: Style) -> Result<()> {
    let input: Box<dyn Read> = if is_standard(path) { Box::new(io::stdin().lock()) } else { Box::new(open(path)?) };
    match Meter::during("Verifying", |reached| backup::inspect(input, reached)) {
        Ok((summary, _)) => {
            let mut result = json!(summary);
            result["damage"] = json!(null);
            conclude(style, format!("{} is intact: {}", shown(path), describe(&summary)), &result)
        }
        Err(damage) => {
            style.result(&json!({"damage": damage.to_string()}))?;
            bail!("{} cannot be used: {}", shown(path), escaped(damage))
        }
    }
}

fn restore(path: &Path, options: RestoreOptions, style: Style, target: Target) -> Result<()> {
    let mut file = rereadable(path)?;
    Meter::during("Verifying", |reached| backup::inspect(&file, reached)).map_err(|damage| {
        anyhow::anyhow!("{} is refused, and nothing was changed: {}", shown(path), escaped(damage))
    })?;
    file.rewind()?;
    let summary = Meter::during("Restoring", |reached| target.restore(file, options, reached))?;
    conclude(style, format!("Restored {}: {}", shown(path), describe(&summary)), &summary)
}

/// A restore checks the whole export before it uses any, so what comes through a pipe is kept in a nameless file.
fn rereadable(path: &Path) -> Result<File> {
    let mut input: Box<dyn Read> = match (!is_standard(path)).then(|| open(path)).transpose()? {
        Some(file) if file.metadata()?.is_file() => return Ok(file),
        Some(pipe) => Box::new(pipe),
        None => Box::new(io::stdin().lock()),
    };
    let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
    io::copy(&mut input, &mut copy).with_context(|| format!("cannot copy {} to a temporary file", shown(path)))?;
    copy.rewind()?;
    Ok(copy)
}

fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot read {}", shown(path)))
}

fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

fn shown(path: &Path) -> String {
    if is_standard(path) { "standard input".to_owned() } else { escaped(path.display()) }
}

fn describe(summary: &Summary) -> String {
    let Summary { base_index, last_index, last_time, kept_audit_events, nodes, jobs, .. } = *summary;
    let history = match base_index {
        Index::ZERO => "every event".to_owned(),
        base => format!("the state at index {base}, its {kept_audit_events} audit events, and every later event"),
    };
    format!("{history} up to index {last_index} ({last_time}); nodes: {nodes}, jobs: {jobs}")
}

fn conclude(style: Style, words: String, result: &impl serde::Serialize) -> Result<()> {
    if !style.json {
        style.progress(words);
    }
    style.result(&json!(result))
}
