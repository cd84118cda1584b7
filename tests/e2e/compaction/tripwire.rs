//! Stands between gc and NATS, and holds back a chosen one of the messages that change what NATS stores.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    thread::JoinHandle,
};

use drayman_harness::Sandbox;

pub struct Tripwire {
    pub address: SocketAddr,
    thread: JoinHandle<Option<Held>>,
}

/// A message that is still on its way.
pub struct Held {
    pub subject: String,
    message: Vec<u8>,
    server: TcpStream,
}

impl Tripwire {
    /// Serves one connection, and lets so many changes through.
    pub fn after(changes: usize, sandbox: &Sandbox) -> Self {
        Self::among(&["$O.", "$JS.API.STREAM.PURGE."], changes, sandbox)
    }

    /// The same, counting only the subjects that start with one of `prefixes`.
    pub fn among(prefixes: &'static [&'static str], changes: usize, sandbox: &Sandbox) -> Self {
        let (listener, nats) = (TcpListener::bind(sandbox.address(0)).unwrap(), sandbox.nats_address());
        let address = listener.local_addr().unwrap();
        let serve = move || {
            let (client, server) = (listener.accept().unwrap().0, TcpStream::connect(nats).unwrap());
            [&client, &server].iter().for_each(|end| end.set_nodelay(true).unwrap());
            let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || io::copy(&mut from, &mut to));
            forward(BufReader::new(client), server, prefixes, changes)
        };
        Self { address, thread: std::thread::spawn(serve) }
    }

    pub fn has_tripped(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for the trip, or for the client's end.
    pub fn held(self) -> Option<Held> {
        self.thread.join().unwrap()
    }
}

fn forward(
    mut client: BufReader<TcpStream>,
    mut server: TcpStream,
    prefixes: &[&str],
    mut changes: usize,
) -> Option<Held> {
    loop {
        let mut line = String::new();
        if client.read_line(&mut line).unwrap_or(0) == 0 {
            _ = server.shutdown(std::net::Shutdown::Both);
            return None;
        }
        let (words, mut message) = (line.split_whitespace().collect::<Vec<_>>(), line.clone().into_bytes());
        if let ["PUB" | "HPUB", subject, .., length] = words[..] {
            let length = length.parse::<u64>().ok()? + 2;
            client.by_ref().take(length).read_to_end(&mut message).ok()?;
            if prefixes.iter().any(|prefix| subject.starts_with(prefix)) {
                let Some(left) = changes.checked_sub(1) else {
                    return Some(Held { subject: subject.to_owned(), message, server });
                };
                changes = left;
            }
        }
        server.write_all(&message).ok()?;
    }
}

impl Held {
    /// Returns once NATS has taken it and closed the connection.
    pub fn deliver(mut self) {
        self.server.write_all(&self.message).unwrap();
        self.server.shutdown(std::net::Shutdown::Write).unwrap();
        _ = io::copy(&mut self.server, &mut io::sink());
    }
}
