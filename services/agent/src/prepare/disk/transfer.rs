//! Fetches a disk from another node, a piece at a time, and unpacks it as it comes.

use std::{
    io::{self, Cursor, Read},
    path::PathBuf,
    time::Duration,
};

use drayman_bus::Bus;
use drayman_events::{
    NodeId,
    disk::{DiskReply, FetchDisk},
    subjects::FromNode,
    wire,
};
use tokio::{sync::mpsc, time::Instant};

use super::{Gathered, PAUSE, Turn, begin_afresh};
use crate::{
    confined::Place,
    prepare::tree::{self, Interest, Provenance, Tree},
};

const PATIENCE: Duration = Duration::from_secs(15);
/// Of every gateway. Then the task's `restart` block decides.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

pub async fn receive(bus: &Bus, node: NodeId, first: FetchDisk, into: PathBuf, turn: Turn) -> Gathered {
    let ((pieces, arrived), interest) = (mpsc::channel(4), Interest::default());
    let unlimited = interest.allow(0, "");
    let unpack = crate::blocking(move || {
        let _turn = turn;
        begin_afresh(&into)?;
        let (root, provenance, entries) = (Place::directory(&into)?, Provenance::Forerunner, unlimited.clone());
        let mut tree = Tree { root, provenance, subdirectory: Vec::new(), entries, bytes: unlimited, taken: 0 };
        let mut incoming = Incoming { arrived, piece: Cursor::default() };
        tree::read_tar(&mut incoming, &mut |entry| tree.add(entry))?;
        io::copy(&mut incoming, &mut io::sink()).map(drop)
    });
    match tokio::join!(fetch(bus, node, first, pieces), unpack) {
        (Ok(Ok(())), unpacked) => unpacked.map(Ok),
        (fetched, _) => fetched,
    }
}

/// It also ends well if the pieces are no longer taken, since the taker then has the error.
async fn fetch(bus: &Bus, node: NodeId, mut next: FetchDisk, pieces: mpsc::Sender<Vec<u8>>) -> Gathered {
    let mut heard = Instant::now();
    loop {
        let answer = bus.request(FromNode::Disk.subject(node), wire::encode(&next).into(), PATIENCE).await;
        let reply = match answer {
            Ok(reply) => {
                heard = Instant::now();
                wire::decode(&reply).map_err(io::Error::other)?
            }
            Err(_) if heard.elapsed() < LONGEST_SILENCE => DiskReply::Wait,
            Err(_) => return Err(io::Error::other("no gateway answers")),
        };
        match reply {
            DiskReply::Piece(piece) => {
                next.offset += piece.len() as u64;
                if piece.is_empty() || pieces.send(piece).await.is_err() {
                    return Ok(Ok(()));
                }
            }
            DiskReply::Wait => tokio::time::sleep(PAUSE).await,
            DiskReply::Broken(why) => return Err(io::Error::other(why)),
            DiskReply::Nothing(why) => return Ok(Err(why)),
        }
    }
}

struct Incoming {
    arrived: mpsc::Receiver<Vec<u8>>,
    piece: Cursor<Vec<u8>>,
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            self.piece = Cursor::new(self.arrived.blocking_recv().unwrap_or_default());
        }
        self.piece.read(buffer)
    }
}
