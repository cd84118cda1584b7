//! The evictor as a process.

use drayman_harness::{Sandbox, Signal, is_alive, signal};

use super::*;

#[test]
fn run_by_hand_the_evictor_says_who_starts_it() {
    let output = Sandbox::new(crate::DRAYMAN).drayman(&["evictor"]);
    assert!(output.code == Some(1) && output.stderr.contains("`drayman agent` starts"), "{output:?}");
}

#[test]
fn the_evictor_outlasts_signals_to_its_group_and_ends_with_its_agent() {
    let Some((mut cluster, node)) = disk::small_node("") else { return };
    await_reading(&cluster, &node, "nodefs.available", |_| true);
    let evictor = evictor(&cluster);
    [Signal::INT, Signal::TERM, Signal::HUP].into_iter().for_each(|which| signal(evictor, which));
    disk::fill(&cluster, 50);
    await_reading(&cluster, &node, "nodefs.available", |available| available < 50 * MEBIBYTE);
    assert!(is_alive(evictor));

    cluster.kill(SMALL);
    wait_until("the evictor to end", || !is_alive(evictor));
}
