//! The evictor's process, and the socket to it.

use std::{io, os::fd::OwnedFd, process::Stdio, time::Duration};

use anyhow::{Context, ensure};
use drayman_bus::telemetry;
use drayman_events::{evictor::Ask, wire};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::Serialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    process::{Child, Command},
};

const MAX_ASK_BYTES: u32 = 1 << 20;
/// A process that is stuck in the kernel, as on a dead disk, cannot be killed. Another is started all the same.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Process {
    child: Child,
    pub asks: Asks,
    pub replies: Replies,
}

pub struct Asks(OwnedReadHalf);

pub struct Replies(OwnedWriteHalf);

impl Process {
    /// The kernel kills it when the calling thread ends.
    #[allow(unsafe_code)]
    pub fn start() -> io::Result<Self> {
        let (socket, theirs) = std::os::unix::net::UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        // This name still leads to the running program after its file has been replaced.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("drayman").arg("evictor").envs(telemetry::log_variables());
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).kill_on_drop(true);
        // Ctrl-C may begin a long drain, during which the node still needs protecting.
        command.process_group(0);
        // SAFETY: it makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let (asks, replies) = UnixStream::from_std(socket)?.into_split();
        Ok(Self { asks: Asks(asks), replies: Replies(replies), child: command.spawn()? })
    }

    /// Says how it ended.
    pub async fn end(mut self) -> String {
        match tokio::time::timeout(EXIT_PATIENCE, self.child.kill()).await.map(|_| self.child.try_wait()) {
            Ok(Ok(Some(status))) => status.to_string(),
            _ => "killed".to_owned(),
        }
    }
}

impl Replies {
    pub async fn send(&mut self, message: &impl Serialize) -> anyhow::Result<()> {
        let body = wire::encode(message);
        let frame = [&u32::try_from(body.len())?.to_be_bytes()[..], &body].concat();
        self.0.write_all(&frame).await.context("it had closed its socket")
    }
}

impl Asks {
    pub async fn receive(&mut self) -> anyhow::Result<Ask> {
        let length = self.0.read_u32().await.context("it had closed its socket")?;
        ensure!(length <= MAX_ASK_BYTES, "it sent a message of {length} bytes");
        let mut body = vec![0; length as usize];
        self.0.read_exact(&mut body).await.context("it broke off a message")?;
        wire::decode(&body).context("it sent a message that cannot be read")
    }
}
