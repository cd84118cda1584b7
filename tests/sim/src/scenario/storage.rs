//! Host volumes, disks that follow their replicas, and artifacts.

use drayman_events::{
    HostVolume, NodeProfile,
    job::{Artifact, ArtifactMode, DiskHandover, Group, JobKind, Volume},
};

use crate::dice::Dice;

const VOLUME: &str = "data";

/// Each machine has some of the volumes, and some of those are read-only.
pub fn equip(profile: &mut NodeProfile, dice: &mut Dice) {
    let names = (0..4).map(|slot| format!("{VOLUME}[{slot}]")).chain([VOLUME.to_owned()]);
    for name in names {
        let volume = HostVolume { path: format!("/srv/{name}"), read_only: dice.percent(15) };
        profile.host_volumes.extend(dice.percent(65).then_some((name, volume)));
    }
}

pub fn furnish(group: &mut Group, kind: JobKind, dice: &mut Dice) {
    let has_slots = !kind.runs_on_every_node();
    if dice.percent(40) {
        let (per_alloc, sticky) = dice.pick(&[(false, false), (has_slots, false), (false, has_slots)]);
        let volume = Volume { source: VOLUME.to_owned(), read_only: dice.percent(30), per_alloc, sticky };
        group.volumes.insert(VOLUME.to_owned(), volume);
        // A canary would share its replica's volume, so a job file may not ask for both.
        if let Some(update) = group.update.as_mut().filter(|_| per_alloc) {
            (update.canary, update.auto_promote) = (0, false);
        }
    }
    group.disk_handover = dice.pick(&[DiskHandover::Nothing, DiskHandover::Sticky, DiskHandover::Migrate]);
    for task in &mut group.tasks {
        task.artifacts.extend(dice.percent(40).then(artifact));
    }
}

fn artifact() -> Artifact {
    Artifact {
        source: "https://files.example/app.tar.gz".to_owned(),
        destination: "local".to_owned(),
        mode: ArtifactMode::Any,
        options: Default::default(),
        headers: Default::default(),
        insecure: false,
        chown: false,
    }
}
