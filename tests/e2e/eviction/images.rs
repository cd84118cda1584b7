//! The engine's own disk is never filled. It is put under pressure by a threshold above what it has free.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

use drayman_harness::{
    docker::{Docker, docker_job, needs_docker},
    needs, needs_root,
};

use super::*;

/// It has Docker, and its files on a tmpfs if `apart`. With the node's ID.
fn node_with_docker(apart: bool, eviction: &str) -> Option<(Cluster, String)> {
    let docker = "plugin \"docker\" {\n config { enabled = true }\n}";
    let mut cluster = (needs_docker() && (!apart || needs_root())).then(|| control_plane_with(docker))?;
    if apart {
        cluster.tmpfs(SMALL, 100, 3000);
    }
    let node = cluster.add_agent(SMALL, &config(eviction));
    Some((cluster, node))
}

fn engine_root(docker: &Docker) -> PathBuf {
    docker.run(&["info", "--format", "{{.DockerRootDir}}"]).ok().trim().into()
}

/// With room to spare for whatever else goes on on that disk.
fn just_above_what_is_free(docker: &Docker, signals: &[&str]) -> String {
    let disk = rustix::fs::statvfs(engine_root(docker)).unwrap();
    let threshold = disk.f_bavail * disk.f_frsize + (8 << 30);
    let thresholds: Vec<_> = signals.iter().map(|signal| format!("{signal:?} = \"{threshold}\"")).collect();
    format!("hard = {{ {} }}", thresholds.join(", "))
}

/// Has the agent pull an image and run it to its end. Gives the image and the allocation's directory.
fn leave_litter(cluster: &Cluster, docker: &Docker) -> (String, PathBuf) {
    let registry = docker.registry();
    let image = registry.publish("pulled");
    cluster.submit(&docker_job("finished", "batch", &image, "true", "", "", ""));
    let alloc = cluster.await_allocs("finished", "complete", 1)[0]["ID"].as_str().unwrap().to_owned();
    let directory = cluster.path(SMALL).join("alloc").join(alloc);
    assert!(docker.has_image(&image) && directory.exists());
    (image, directory)
}

#[test]
fn with_two_filesystems_pressure_on_nodefs_removes_directories_and_no_image() {
    let hard = r#"hard = { "nodefs.available" = "30Mi" }"#;
    let Some((cluster, node)) = node_with_docker(true, hard) else { return };
    let docker = Docker::new();
    let (image, directory) = leave_litter(&cluster, &docker);
    await_reading(&cluster, &node, "imagefs.available", |_| true);
    disk::fill(&cluster, 80);
    assert_eq!(cleanups(&await_relief(&cluster, "out_of_reach")), ["alloc_dirs"]);
    assert!(docker.has_image(&image) && !directory.exists());
}

#[test]
fn with_two_filesystems_pressure_on_imagefs_removes_unused_images_and_no_directory() {
    let Some((mut cluster, _)) = node_with_docker(true, "") else { return };
    let docker = Docker::new();
    let (image, directory) = leave_litter(&cluster, &docker);
    let foreign = docker.image("foreign");
    settled_service(&cluster, "innocent", 50, "true");
    restart(&mut cluster, &just_above_what_is_free(&docker, &["imagefs.available"]));

    let cycle = await_relief(&cluster, "out_of_reach");
    assert_eq!(cycle["before"]["signal"], "imagefs.available");
    assert_eq!(cleanups(&cycle), ["dead_containers", "unused_images"]);
    assert!(!docker.has_image(&image) && docker.has_image(&foreign) && directory.exists());
    assert_eq!(victims(&cluster), [""; 0]);
}

#[test]
fn with_one_filesystem_every_clean_up_runs_and_the_story_is_told_once() {
    let Some((mut cluster, _)) = node_with_docker(false, "") else { return };
    let docker = Docker::new();
    let device = |path| fs::metadata(path).map(|found| found.dev()).ok();
    if !needs("its folder on the engine's disk", device(cluster.path("")) == device(engine_root(&docker))) {
        return;
    }
    let (image, directory) = leave_litter(&cluster, &docker);
    restart(&mut cluster, &just_above_what_is_free(&docker, &["nodefs.available", "imagefs.available"]));

    let cycle = await_relief(&cluster, "out_of_reach");
    assert_eq!(cleanups(&cycle), ["dead_containers", "alloc_dirs", "unused_images"]);
    wait_until("the image to go", || !docker.has_image(&image));
    assert!(!directory.exists());
    let spells = cluster.events_of_type("NodePressureStarted");
    assert!(spells.len() == 1 && spells[0]["breach"]["signal"] == "nodefs.available", "{spells:?}");
}
