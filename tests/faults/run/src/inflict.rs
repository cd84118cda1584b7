//! Begins and ends a round's faults.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rustix::{fs::statvfs, process::Signal};

use crate::{
    PATIENCE,
    cluster::Cluster,
    host::{Class, DISK_BYTES, Host},
    jetstream::Replicas,
    plan::{Fault, Harm, Kind, pick},
};

const TICK: Duration = Duration::from_millis(50);
const PAGE_BYTES: usize = 4096;
/// A tmpfs cannot shrink below what it holds, and that may be growing.
const SLACK_BYTES: u64 = 4 << 20;

/// What a fault takes hold of. Two faults of one host overlap only if that differs, or is the network.
#[derive(Debug, PartialEq, Eq)]
enum Grip {
    Process,
    Disk,
    Network,
}

fn grip(harm: Harm) -> Grip {
    match harm {
        Harm::Kill | Harm::KillAll | Harm::Pause | Harm::DeleteRedb | Harm::CorruptRedb | Harm::Wipe => Grip::Process,
        Harm::FullDisk => Grip::Disk,
        Harm::OneWayCut | Harm::TwoWayCut => Grip::Network,
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Turn {
    /// With how many faults are then under way.
    Began(usize),
    Ended,
}

/// Returns once every fault has come and gone.
pub fn run(cluster: &mut Cluster, mut waiting: Vec<Fault>, mut note: impl FnMut(&Fault, Turn)) -> Result<()> {
    let (start, mut active) = (Instant::now(), Vec::<(Fault, Instant)>::new());
    let deadline = start + waiting.last().map_or(Duration::ZERO, |fault| fault.due) + PATIENCE;
    while !(waiting.is_empty() && active.is_empty()) {
        cluster.tend()?;
        let is_over = |(fault, began): &(Fault, Instant)| began.elapsed() >= fault.lasts && may_end(fault).is_ok();
        let can_begin = |fault: &Fault| fault.due <= start.elapsed() && is_free(cluster, fault, &active);
        let changed = if let Some(place) = active.iter().position(is_over) {
            let (fault, _) = active.remove(place);
            end(cluster, &fault, &active).with_context(|| format!("cannot end {fault}"))?;
            note(&fault, Turn::Ended);
            Some(fault.harm)
        } else if let Some(place) = waiting.iter().position(can_begin) {
            let fault = waiting.remove(place);
            begin(cluster, &fault).with_context(|| format!("cannot begin {fault}"))?;
            note(&fault, Turn::Began(active.len() + 1));
            active.push((fault.clone(), Instant::now()));
            Some(fault.harm)
        } else {
            std::thread::sleep(TICK);
            None
        };
        if changed.is_some_and(|harm| grip(harm) == Grip::Network) {
            cluster.lab.cut(active.iter().flat_map(|(fault, _)| fault.cuts.iter().copied()))?;
        }
        for (fault, _) in active.iter().filter(|(fault, _)| fault.harm == Harm::FullDisk) {
            fill(&filler(cluster, fault.host))?;
        }
        if Instant::now() > deadline {
            active.iter().try_for_each(|(fault, _)| may_end(fault).with_context(|| format!("after {fault}")))?;
            ensure!(waiting.is_empty(), "{} stayed out of reach of its next fault", waiting[0].host);
        }
    }
    Ok(())
}

fn is_free(cluster: &Cluster, fault: &Fault, active: &[(Fault, Instant)]) -> bool {
    let needs = grip(fault.harm);
    let is_taken = active.iter().any(|(other, _)| other.host == fault.host && grip(other.harm) == needs);
    let has_file = || fs::metadata(cluster.lab.reach(fault.host.redb())).is_ok_and(|file| file.len() > 0);
    match fault.harm {
        Harm::OneWayCut | Harm::TwoWayCut => true,
        Harm::FullDisk => !is_taken,
        Harm::DeleteRedb | Harm::CorruptRedb if !has_file() => false,
        _ => !is_taken && cluster.is_running(fault.host),
    }
}

/// An empty server would vote for one that lags, so it returns only once the other two lead and agree.
fn may_end(fault: &Fault) -> Result<()> {
    if fault.harm != Harm::Wipe {
        return Ok(());
    }
    let others: Vec<_> = Host::of(Class::Nats).into_iter().filter(|server| *server != fault.host).collect();
    Replicas::on(&others)?.check_leaders()
}

fn begin(cluster: &mut Cluster, fault: &Fault) -> Result<()> {
    let host = fault.host;
    if grip(fault.harm) == Grip::Process && fault.harm != Harm::Pause && !fault.while_running {
        cluster.kill(host)?;
    }
    match fault.harm {
        Harm::Kill | Harm::OneWayCut | Harm::TwoWayCut => {}
        Harm::FullDisk => {
            // Writing all that is free would take seconds.
            let disk = statvfs(cluster.lab.reach(host.disk()))?;
            resize(cluster, host, (disk.f_blocks - disk.f_bfree) * disk.f_frsize + SLACK_BYTES)?;
        }
        // The lab's own /proc lists no other processes.
        Harm::KillAll => {
            cluster.lab.shell(&format!("for pid in $(ip netns pids {host}); do kill -9 $pid || :; done"))?
        }
        Harm::Pause => cluster.signal(host, Signal::STOP)?,
        Harm::DeleteRedb => cluster.delete_redb(host)?,
        Harm::CorruptRedb => {
            cluster.note_corruption(host);
            corrupt(&cluster.lab.reach(host.redb()), &mut Rng::with_seed(fault.seed))?;
        }
        Harm::Wipe => fs::remove_dir_all(cluster.lab.reach(host.data()))?,
    }
    Ok(())
}

fn end(cluster: &mut Cluster, fault: &Fault, active: &[(Fault, Instant)]) -> Result<()> {
    let host = fault.host;
    match fault.harm {
        Harm::OneWayCut | Harm::TwoWayCut => {}
        Harm::Pause => cluster.signal(host, Signal::CONT)?,
        Harm::FullDisk => {
            fs::remove_file(filler(cluster, host))?;
            resize(cluster, host, DISK_BYTES)?;
            // nats-server does not take up its work again by itself. docs/operations.md says to restart it.
            let is_killed = |(it, _): &(Fault, Instant)| it.host == host && matches!(it.harm, Harm::Kill | Harm::Wipe);
            if fault.kind() == Kind(Class::Nats, Harm::FullDisk) && !active.iter().any(is_killed) {
                cluster.kill(host)?;
                cluster.release(host);
            }
        }
        Harm::Kill | Harm::KillAll | Harm::DeleteRedb | Harm::CorruptRedb | Harm::Wipe => {
            cluster.kill(host)?;
            cluster.release(host);
        }
    }
    Ok(())
}

fn resize(cluster: &Cluster, host: Host, bytes: u64) -> Result<()> {
    cluster.lab.shell(&format!("mount -o remount,size={bytes} {}", host.disk().display()))
}

fn filler(cluster: &Cluster, host: Host) -> PathBuf {
    cluster.lab.reach(host.disk()).join("filler")
}

/// Takes whatever room there is, or has been freed since the last call.
fn fill(filler: &Path) -> Result<()> {
    let mut file = File::options().create(true).append(true).open(filler)?;
    match io::copy(&mut io::repeat(0), &mut file) {
        Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(()),
        written => Ok(written.map(drop)?),
    }
}

/// Aims at pages that hold something, since most of a redb file is blank.
fn corrupt(path: &Path, random: &mut Rng) -> Result<()> {
    let (bytes, file) = (fs::read(path)?, File::options().write(true).open(path)?);
    let used = bytes.chunks(PAGE_BYTES).zip((0..).step_by(PAGE_BYTES)).filter(|(page, _)| *page != [0; PAGE_BYTES]);
    let used: Vec<(&[u8], u64)> = used.collect();
    match random.u8(..5) {
        _ if used.is_empty() => file.set_len(1)?,
        0 => file.set_len(random.u64(..bytes.len() as u64))?,
        1 => file.write_all_at(&[0; PAGE_BYTES], pick(random, &used).1)?,
        2 => file.write_all_at(&std::array::from_fn::<_, PAGE_BYTES, _>(|_| random.u8(..)), pick(random, &used).1)?,
        // One bit in the header, which says which commit counts.
        3 => {
            let place = random.usize(..bytes.len().min(320));
            file.write_all_at(&[bytes[place] ^ 1 << random.u8(..8)], place as u64)?;
        }
        _ => {
            for _ in 0..random.usize(1..=used.len()) {
                let (page, offset) = pick(random, &used);
                let place = random.usize(..=page.iter().rposition(|byte| *byte != 0).unwrap_or(0));
                file.write_all_at(&[page[place] ^ 1 << random.u8(..8)], offset + place as u64)?;
            }
        }
    }
    Ok(())
}
