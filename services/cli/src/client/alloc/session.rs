//! Joins this process's standard streams to those of a program inside a task.

use std::{
    io::{self, IsTerminal, Read},
    process::ExitCode,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::timeout,
};
use tokio_tungstenite::tungstenite::Message;

use super::terminal::{self, Escape, RawMode};
use crate::client::{
    api::{Api, Route, Socket},
    output,
    text::escaped,
};

const READ_BYTES: usize = 64 * 1024;
/// The gateway pings every few seconds.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const PARTING_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub struct Session {
    /// Pass standard input on
    #[arg(short = 'i', value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(default_value = "true", action = clap::ArgAction::Set)]
    input: bool,
    /// Give the program a terminal [default: if standard input and output are one]
    #[arg(short = 't', value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    tty: Option<bool>,
    /// With a terminal, this and a dot at the start of a line end the session; `none` for no such character
    #[arg(short = 'e', value_name = "CHARACTER", default_value = "~")]
    escape: String,
}

impl Session {
    /// Gives the program's exit code.
    pub fn run(self, api: &Api, route: Route) -> Result<ExitCode> {
        let has_terminal = self.input && io::stdin().is_terminal();
        let tty = self.tty.unwrap_or(has_terminal && io::stdout().is_terminal());
        ensure!(has_terminal || !tty, "-t needs a terminal as standard input, and cannot go with -i=false");
        let escape = match self.escape.as_bytes() {
            b"none" => None,
            [character] => tty.then(|| Escape::new(*character)),
            _ => bail!("-e takes one ASCII character or `none`, not {:?}", self.escape),
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let (mut sink, mut messages) = api.socket(route.with("tty", tty)).await?.split();
            let mut terminated = signal(SignalKind::terminate())?;
            let _raw = tty.then(RawMode::begin).transpose()?;
            let outcome = tokio::select! {
                code = show_output(api, &mut messages) => code,
                left = send_input(&mut sink, self.input, tty, escape) => left.map(|()| ExitCode::SUCCESS),
                _ = terminated.recv() => Ok(ExitCode::from(128 + 15)),
            };
            _ = timeout(PARTING_PATIENCE, sink.close()).await;
            outcome
        })
    }
}

/// Returns only if the user leaves. If the connection fails, the output's side says why.
async fn send_input(
    sink: &mut SplitSink<Socket, Message>,
    has_input: bool,
    tty: bool,
    mut escape: Option<Escape>,
) -> Result<()> {
    let (queue, mut typed) = mpsc::channel(1);
    thread::spawn(move || has_input.then(|| read_input(&queue)));
    let size = || terminal::size().map(|(height, width)| json!({"tty_size": {"height": height, "width": width}}));
    let (mut resized, mut is_open) = (signal(SignalKind::window_change())?, true);
    let mut frame = size().filter(|_| tty);
    loop {
        if let Some(frame) = frame
            && sink.send(Message::text(frame.to_string())).await.is_err()
        {
            return std::future::pending().await;
        }
        frame = tokio::select! {
            _ = resized.recv() => size().filter(|_| tty),
            data = typed.recv(), if is_open => match data.transpose().context("cannot read standard input")? {
                Some(data) => {
                    let passed = if let Some(escape) = &mut escape { escape.filter(&data) } else { Some(data) };
                    let Some(passed) = passed else { return Ok(()) };
                    Some(json!({"stdin": {"data": BASE64_STANDARD.encode(passed)}}))
                }
                None => {
                    is_open = false;
                    Some(json!({"stdin": {"close": true}}))
                }
            },
        };
    }
}

fn read_input(queue: &mpsc::Sender<io::Result<Vec<u8>>>) {
    let mut buffer = vec![0; READ_BYTES];
    loop {
        let data = match io::stdin().read(&mut buffer) {
            Ok(0) => return,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read.map(|length| buffer[..length].to_vec()),
        };
        if queue.blocking_send(data).is_err() {
            return;
        }
    }
}

async fn show_output(api: &Api, messages: &mut SplitStream<Socket>) -> Result<ExitCode> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Frame {
        stdout: Piece,
        stderr: Piece,
        exited: bool,
        result: Ending,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Piece {
        data: String,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Ending {
        exit_code: i64,
    }

    loop {
        let message = timeout(SILENCE_TIMEOUT, messages.next()).await.map_err(|late| api.broke_off(late))?;
        let text = match message.transpose().map_err(|cause| api.broke_off(cause))? {
            Some(Message::Text(text)) => text,
            Some(Message::Close(Some(close))) if !close.reason.is_empty() => bail!("{}", escaped(close.reason)),
            Some(Message::Close(_)) | None => return Err(api.broke_off("the program had not ended")),
            Some(_) => continue,
        };
        let frame: Frame = serde_json::from_str(&text).context("the gateway sent a bad message")?;
        let decode = |piece: Piece| BASE64_STANDARD.decode(piece.data).context("the gateway sent bad output");
        output::bytes(&decode(frame.stdout)?)?;
        output::write(io::stderr().lock(), &decode(frame.stderr)?)?;
        if frame.exited {
            return Ok(u8::try_from(frame.result.exit_code).unwrap_or(u8::MAX).into());
        }
    }
}
