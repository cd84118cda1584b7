//! Nothing that a released build offered to programs may go, or change its type. The command line's own tests hold its flags.

mod declared;
mod schema;

use std::collections::BTreeSet;

use drayman_harness::{
    Cluster,
    surface::{Surface, is_recording},
};

use super::story::Story;

/// What shows only by chance must not be recorded.
const RUNS_WHEN_RECORDING: usize = 3;
/// WebSockets, whose frames the stock Nomad command line is tested against.
const UNTOLD: &[&str] = &["GET /v1/client/allocation/:id/exec", "GET /v1/job/:id/action"];

fn observe() -> Surface {
    let mut story = Story::new(Cluster::new(crate::DRAYMAN, ""));
    story.tell("surface.txt");
    story.surface
}

/// Released routes and commands with `--json` whose output the story does not show.
fn untold(observed: &Surface) -> Vec<String> {
    let told: BTreeSet<_> = observed.facts().map(|(place, _)| place).collect();
    let (interface, commands) = (Surface::recorded("interface.txt"), Surface::recorded("commands.txt"));
    let routes = interface.facts().filter_map(|(place, _)| place.strip_prefix("parameters "));
    let routes = routes.filter(|route| route.contains(" /v1/") && !UNTOLD.contains(route));
    let commands = commands.facts().filter(|(_, item)| *item == "--json:switch").map(|(place, _)| place);
    let due = routes.map(|route| format!("answer {route}")).chain(commands.map(|command| format!("output {command}")));
    due.filter(|place| !told.contains(place.as_str())).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn the_surface_keeps_every_released_field_of_answers_output_and_metrics() {
    let runs = if is_recording() { RUNS_WHEN_RECORDING } else { 1 };
    let observed = (0..runs).map(|_| observe()).reduce(|all, next| all.shared_with(&next)).unwrap();
    observed.hold_to("answers.txt");
    assert_eq!(untold(&observed), [""; 0], "add these to tests/e2e/upgrades/story/surface.txt");
}
