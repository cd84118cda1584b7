//! A command that prints the nodes.

use std::{io, process::Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

use super::Fetched;
use crate::discovery::{FailureKind, FetchError, Listing, MAX_ANSWER_BYTES};

const SHOWN_ERROR_BYTES: u64 = 512;

/// Ends all that the command started, however the fetch ends.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

pub async fn fetch(program: &str, args: &[String]) -> Fetched {
    let broken = |error: io::Error| FailureKind::Unavailable.because(format!("cannot run {program:?}: {error}"));
    let mut command = Command::new(program);
    command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(broken)?;
    let _group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let (mut stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).expect("both were piped");

    let output = async {
        let output = read_start(&mut stdout, MAX_ANSWER_BYTES as u64 + 1).await.map_err(broken)?;
        if output.len() > MAX_ANSWER_BYTES {
            let reason = format!("{program:?} printed over {} MiB", MAX_ANSWER_BYTES >> 20);
            return Err(FailureKind::TooLarge.because(reason));
        }
        Ok(output)
    };
    let complaint = async {
        let start = read_start(&mut stderr, SHOWN_ERROR_BYTES).await.map_err(broken)?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.map_err(broken)?;
        Ok::<_, FetchError>(start)
    };
    let (output, complaint) = tokio::try_join!(output, complaint)?;
    let status = child.wait().await.map_err(broken)?;
    if !status.success() {
        let complaint = String::from_utf8_lossy(&complaint);
        return Err(FailureKind::Failed.because(format!("{program:?} ended with {status}: {:?}", complaint.trim())));
    }
    Listing::parse(&output)
}

async fn read_start(pipe: impl AsyncRead + Unpin, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(limit).read_to_end(&mut bytes).await?;
    Ok(bytes)
}
