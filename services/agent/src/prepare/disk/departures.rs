//! Packs the disks that other nodes fetch. The fetcher sets the pace.

use std::{
    collections::BTreeMap,
    io::{self, BufWriter, Write},
    path::Path,
    sync::Arc,
    time::Duration,
};

use drayman_events::{
    AllocId,
    disk::{Claim, DiskReply, NoDisk},
};
use tar::{EntryType, Header};
use tokio::{
    sync::{Mutex, mpsc},
    time::Instant,
};

use super::{Part, find, holder, judge, parts};
use crate::{
    layout::DataDir,
    prepare::tree::{self, Entry, Kind},
    runner::SharedCore,
};

const PIECE_BYTES: usize = 256 * 1024;
/// A transfer that nobody has asked about for this long is given up.
const IDLE: Duration = Duration::from_secs(120);
/// How often it is noted that one goes on.
const NOTE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Departures {
    core: SharedCore,
    data: DataDir,
    transfers: Mutex<BTreeMap<AllocId, Arc<Mutex<Transfer>>>>,
}

struct Transfer {
    pieces: mpsc::Receiver<io::Result<Vec<u8>>>,
    /// Kept in case its answer was lost.
    last: Vec<u8>,
    sent: u64,
    asked: Instant,
}

impl Departures {
    pub fn new(core: SharedCore, data: DataDir) -> Self {
        Self { core, data, transfers: Mutex::default() }
    }

    pub async fn read(self: &Arc<Self>, alloc: AllocId, claim: Claim, offset: u64) -> DiskReply {
        let unknown = || Err(NoDisk::Untaken("its node has no files of it".to_owned()));
        if let Err(why) = judge(&self.core, &self.data, alloc, &claim).await.unwrap_or_else(unknown) {
            return DiskReply::Nothing(why);
        }
        if offset == 0 {
            self.begin(alloc, parts(&claim.tasks)).await;
        }
        let lost = || DiskReply::Broken("its node has lost track of the transfer".to_owned());
        let Some(transfer) = self.transfers.lock().await.get(&alloc).cloned() else { return lost() };
        let mut transfer = transfer.lock().await;
        if offset == 0 || transfer.asked.elapsed() >= NOTE_INTERVAL {
            transfer.asked = Instant::now();
            self.core.tell(|core, now| core.handing_over(alloc, now.steady));
        }
        if offset == transfer.sent {
            transfer.last = match transfer.pieces.recv().await.transpose() {
                Ok(piece) => piece.unwrap_or_default(),
                Err(error) => {
                    // Asked again, it must not seem to have come to its end.
                    transfer.sent = u64::MAX;
                    return DiskReply::Broken(format!("its node cannot read it: {error}"));
                }
            };
            transfer.sent += transfer.last.len() as u64;
        } else if offset != transfer.sent - transfer.last.len() as u64 {
            return lost();
        }
        if transfer.last.is_empty() {
            self.core.tell(|core, _| core.handed_over(alloc));
        }
        DiskReply::Piece(transfer.last.clone())
    }

    async fn begin(self: &Arc<Self>, alloc: AllocId, parts: Vec<Part>) {
        let ((packed, pieces), home) = (mpsc::channel(2), self.data.alloc(alloc));
        tokio::task::spawn_blocking(move || {
            if let Err(error) = pack(&home, &parts, BufWriter::with_capacity(PIECE_BYTES, Outgoing(&packed))) {
                _ = packed.blocking_send(Err(error));
            }
        });
        let transfer = Arc::new(Mutex::new(Transfer { pieces, last: Vec::new(), sent: 0, asked: Instant::now() }));
        let (this, watched) = (self.clone(), Arc::downgrade(&transfer));
        self.transfers.lock().await.insert(alloc, transfer);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(IDLE).await;
                let Some(transfer) = watched.upgrade() else { return };
                if transfer.lock().await.asked.elapsed() >= IDLE {
                    return this.transfers.lock().await.retain(|_, other| !Arc::ptr_eq(other, &transfer));
                }
            }
        });
    }
}

fn pack(alloc_dir: &Path, parts: &[Part], out: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(out);
    for part in parts {
        let Some((_, top)) = find(&holder(alloc_dir, part), part) else { continue };
        tree::read_directory(&top, &Path::new(&part.0).join(part.1), &mut |entry, size| {
            let (Entry { path, kind, mode, owner, modified }, mut header) = (entry, Header::new_gnu());
            header.set_mode(mode);
            header.set_uid(owner.uid.unwrap_or(0).into());
            header.set_gid(owner.gid.unwrap_or(0).into());
            header.set_mtime(modified.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0));
            header.set_size(0);
            match kind {
                Kind::File(content) => {
                    header.set_size(size);
                    archive.append_data(&mut header, path, content)
                }
                Kind::Link(target) => {
                    header.set_entry_type(EntryType::Symlink);
                    archive.append_link(&mut header, path, target)
                }
                Kind::Directory => {
                    header.set_entry_type(EntryType::Directory);
                    archive.append_data(&mut header, path, io::empty())
                }
                Kind::HardLink(_) | Kind::Special => Ok(()),
            }
        })?;
    }
    archive.into_inner()?.flush()
}

struct Outgoing<'a>(&'a mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for Outgoing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        self.0.blocking_send(Ok(piece.to_vec())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
