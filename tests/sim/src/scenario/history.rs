//! Compactions, backups and restores.

use drayman_events::NodeId;
use drayman_state::State;

use crate::{
    check::{KEPT, Note},
    cluster::Cluster,
    node::Fuse,
    services::Compactions,
};

pub fn compact(cluster: &mut Cluster, _: &State, _: NodeId) {
    let dice = &mut cluster.world.dice;
    let fuse = Fuse(dice.percent(50).then(|| dice.number(0..=16)));
    let stall = dice.percent(60).then(|| dice.millis(2500..=12_000));
    cluster.world.compactions = Compactions { is_due: true, fuse: (fuse, stall) };
    cluster.alert_services();
}

/// Any backup may be restored, and more than once. Agents and services run on meanwhile.
pub fn back_up_or_restore(cluster: &mut Cluster, _: &State, _: NodeId) {
    let world = &mut cluster.world;
    let (count, mut jetstream) = (world.backups.len() as u32, world.jetstream.borrow_mut());
    if jetstream.history.is_empty() || world.now < jetstream.full_until {
        return;
    }
    let outcome = if count == 0 || world.dice.percent(25) {
        world.tell(format_args!("backup {count} is made"));
        jetstream.back_up().map(|backup| world.backups.push(backup)).map(|()| Note::BackedUp)
    } else {
        let number = world.dice.number(0..=count - 1) as usize;
        world.tell(format_args!("backup {number} is restored"));
        let log = world.dice.id();
        jetstream.restore(&world.backups[number], log, world.now).map(|()| Note::Restored(number, log))
    };
    drop(jetstream);
    world.notes.push(outcome.unwrap_or_else(|error| Note::Broke(KEPT, error)));
    cluster.push_log(None);
}
