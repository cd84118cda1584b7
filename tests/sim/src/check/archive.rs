//! At every step of a compaction, the archive and the stream together hold all that has not expired.

use anyhow::{Result, ensure};
use drayman_archive::Snapshot;
use drayman_bus::Object;
use drayman_state::{Scope, State};

use super::{Check, Note, Scene};
use crate::jetstream::{JetStream, Read, Wanted};

/// The last record that has expired.
#[derive(Clone, Default)]
pub struct Archive(u64);

impl Check for Archive {
    fn back_up(&self) -> Option<Box<dyn Check>> {
        Some(Box::new(self.clone()))
    }

    fn note(&mut self, note: &Note, scene: &Scene) -> Result<()> {
        let Note::Archived = note else { return Ok(()) };
        let jetstream = scene.cluster.world.jetstream.borrow();
        let (listing, extent) = (jetstream.list(jetstream.incarnation()), jetstream.extent);
        let trimmed = jetstream.history.len() as u64 - (extent.last_sequence + 1 - extent.first_sequence);
        let end = |object: Option<&Object>| object.map_or(0, |object| object.end().serial);
        ensure!(trimmed <= end(listing.head()), "the stream starts after record {trimmed}, beyond the archive");
        ensure!(trimmed <= end(listing.newest_snapshot()), "no snapshot reaches record {trimmed}");
        let (earlier, base) = (std::mem::replace(&mut self.0, listing.base_serial()), listing.base_serial());
        ensure!(earlier <= base, "the base has gone back from record {earlier} to {base}");
        if earlier < base {
            let expired = &jetstream.history[earlier as usize..base as usize];
            let times = expired.iter().flat_map(|stored| &stored.record.entries).map(|entry| entry.time);
            let retention = scene.cluster.world.settings.history.retention;
            // A record from the future is as old as its segment, which only the store knows.
            let is_young = |time| scene.furthest_time().since(time) < retention;
            let is_early = times.max().is_some_and(is_young) && !scene.cluster.world.features.clock_steps;
            ensure!(!is_early, "record {base} has expired within the retention of {retention}");
        }
        Ok(())
    }

    fn settled(&self, scene: &Scene) -> Result<()> {
        let jetstream = scene.cluster.world.jetstream.borrow();
        let listing = jetstream.list(jetstream.incarnation());
        let (expired, retained) = jetstream.history.split_at(listing.base_serial() as usize);
        let (reads, _) = jetstream.read(None, Wanted::History, jetstream.extent.last_sequence)?;
        let messages = reads.iter().filter_map(|read| match read {
            Read::Record(stored, _) => Some(&stored.message),
            Read::Snapshot(..) => None,
        });
        ensure!(messages.eq(retained.iter().map(|stored| &stored.message)), "the retained records are not the log's");
        let audit = expired.iter().flat_map(|stored| stored.record.events()).filter(|logged| logged.event.is_audit());
        ensure!(audit.eq(&jetstream.kept_audit()?), "the kept audit events are not the log's");
        listing.base().into_iter().chain(listing.newest_snapshot()).try_for_each(|it| check_snapshot(it, &jetstream))
    }
}

fn check_snapshot(object: &Object, jetstream: &JetStream) -> Result<()> {
    let Snapshot { position, state } = Snapshot::decode(jetstream.get(object)?, Scope::Everything)?;
    let mut replay = State::new(Scope::Everything);
    jetstream.history[..position.serial as usize].iter().for_each(|stored| replay.apply_record(&stored.record));
    ensure!(state.entities().eq(replay.entities()), "the snapshot at record {} differs from a replay", position.serial);
    Ok(())
}
