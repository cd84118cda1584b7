//! The socket to the agent.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{fs::FileTypeExt, net::UnixStream},
    },
};

use anyhow::{Context, ensure};
use drayman_events::wire;
use serde::{Serialize, de::DeserializeOwned};

const LARGEST_MESSAGE: u32 = 64 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the agent has gone")]
pub struct Closed;

#[derive(Debug)]
pub struct Link(pub UnixStream);

impl Link {
    pub fn on_standard_input() -> anyhow::Result<Self> {
        const BY_HAND: &str = "the evictor is not run by hand: `drayman agent` starts its own, which ends with it";
        let input = std::fs::File::from(io::stdin().as_fd().try_clone_to_owned().context(BY_HAND)?);
        ensure!(input.metadata().is_ok_and(|input| input.file_type().is_socket()), BY_HAND);
        let socket = UnixStream::from(std::os::fd::OwnedFd::from(input));
        socket.set_nonblocking(false)?;
        Ok(Self(socket))
    }

    pub fn send(&mut self, message: &impl Serialize) -> anyhow::Result<()> {
        let message = wire::encode(message);
        let length = u32::try_from(message.len())?.to_be_bytes();
        self.0.write_all(&[&length[..], &message].concat()).map_err(explain)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        const FOREIGN: &str = "what came on standard input is not from this build's agent";
        let mut length = [0; 4];
        self.0.read_exact(&mut length).map_err(explain)?;
        let length = u32::from_be_bytes(length);
        ensure!(length <= LARGEST_MESSAGE, FOREIGN);
        let mut message = vec![0; length as usize];
        self.0.read_exact(&mut message).map_err(explain)?;
        wire::decode(&message).context(FOREIGN)
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Closed.into(),
        _ => anyhow::Error::new(error).context("cannot talk to the agent"),
    }
}
