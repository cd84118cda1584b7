//! Entering, signalling and restarting a container.

use super::Scene;
use crate::tasks::sessions::assert_can_be_entered;

#[test]
fn a_container_is_entered_signalled_and_restarted() {
    let Some(scene) = Scene::new("") else { return };
    let script = "trap 'echo hung up' HUP; trap 'exit 1' TERM; echo began; while :; do sleep 0.05; done";
    scene.run("web", &scene.docker.image("web"), script, "");
    let (alloc, cluster) = (scene.await_alloc("web", "running"), &scene.cluster);
    scene.await_output(&alloc, "began");
    assert_eq!(cluster.nomad(&["alloc", "exec", &alloc, "sh", "-c", "echo $NOMAD_ALLOC_DIR"]).ok(), "/alloc\n");
    assert_can_be_entered(cluster, &alloc);

    cluster.nomad(&["alloc", "signal", "-s", "HUP", &alloc]).ok();
    scene.await_output(&alloc, "hung up");
    cluster.nomad(&["alloc", "restart", &alloc]).ok();
    scene.await_output(&alloc, "hung up\nbegan\n");
    scene.stop("web");
    scene.await_no_container();
}
