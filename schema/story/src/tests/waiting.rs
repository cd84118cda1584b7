use drayman_events::{
    AssignedPort, Shortfall,
    job::{Constraint, Operator, Port},
};

use super::*;

/// With no record of which nodes were ruled out, so that none can be copied from it.
fn block(world: &mut World, steps: Vec<Step>) {
    let shortfalls = vec![Shortfall { group: "main".into(), missing: 1, nodes: 0, excluded: Vec::new() }];
    let eval = world.log.id();
    world.plan_to(steps, Conclusion::Blocked { eval, shortfalls });
}

#[test]
fn a_taken_port_is_named_with_its_holder_and_a_closed_node_with_its_cause() {
    let mut spec = job("web", JobKind::Service, 2);
    spec.groups[0].ports.push(Port { label: "http".into(), fixed: Some(80), ..Port::default() });
    let mut world = World::with(spec);
    let (alloc, ports) = (world.log.id(), vec![AssignedPort { label: "http".into(), port: 80 }]);
    let placement = Placement { alloc, node: world.nodes[0], group: "main".into(), slot: 0, ports, replaces: None };
    block(&mut world, vec![Step::Place(placement)]);
    world.log.mark_down(world.nodes[1]);
    let told = world.why_job();
    let port = format!("The need for port 80 rules out web-1 (taken by {} of web).", alloc.short());
    assert_eq!(findings(&told)[..2], ["Being down rules out web-2.", &port]);
    assert!(kinds(&told).contains(&"NodeDown"));
}

#[test]
fn work_that_waited_says_for_how_long_and_what_let_it_in() {
    let mut spec = job("web", JobKind::Service, 1);
    spec.constraints.push(Constraint {
        attribute: "${meta.gpu}".into(),
        operator: Operator::IsSet,
        value: String::new(),
    });
    let mut world = World::with(spec);
    assert_says(&world.why_job().headline, "The scheduler has yet to look at it");
    block(&mut world, Vec::new());
    assert_eq!(
        findings(&world.why_job()),
        ["The constraint ${meta.gpu} is_set rules out web-1 (not set) and web-2 (not set)."]
    );

    world.pass(90);
    let mut fitting = profile("gpu-1");
    fitting.static_meta.insert("gpu".into(), "yes".into());
    let node = world.log.add_node(fitting);
    world.start_slot(0, node, None);
    assert_says(&world.why_job().headline, "submitted, after waiting 1m30s for a node, when gpu-1 registered.");
}
