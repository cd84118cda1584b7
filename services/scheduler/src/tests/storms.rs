use drayman_events::{Event, Origin, Resources, Sender};

use super::*;

const JOBS: usize = 10;
const NODES: usize = 5000;

/// Without the fixture's check of every invariant after each command, which would take hours at this size.
fn submit(state: &mut State, scheduler: &mut Scheduler, actor: Actor, command: Command) -> Vec<Event> {
    let entry =
        state.decide(actor, Origin { sender: Sender::Session(1.into()), number: 0 }, command, state.cluster().time);
    assert_eq!(entry.refused, None);
    state.apply_with(&entry, |state, logged| scheduler.observe(state, logged));
    entry.events.into_iter().map(|logged| logged.event).collect()
}

#[test]
fn thousands_of_nodes_that_join_while_nothing_is_scheduled_make_one_evaluation_for_each_job() {
    let capacity = Resources { cpu_mhz: 8000, memory_mb: 8192, disk_mb: 100_000 };
    let mut story = Story::with_nodes(&[]);
    story.log.add_node(NodeProfile { capacity, ..profile("first") });
    (0..JOBS).for_each(|number| story.run(&job(&format!("system-{number}"), JobKind::System, 1)));
    let Story { mut log, seen: (mut state, _), mut scheduler } = story;
    let evals = state.evals().len();
    for number in 0..NODES {
        let profile = NodeProfile { capacity, ..profile(&format!("node-{number}")) }.into();
        submit(
            &mut state,
            &mut scheduler,
            Actor::Node(log.id()),
            Command::RegisterNode { profile, pressure: Vec::new() },
        );
    }
    assert_eq!(state.evals().len(), evals);

    let mut requested = BTreeMap::<_, usize>::new();
    while let commands @ [_, ..] = &scheduler.round(&state, log.now)[..] {
        for command in commands {
            for event in submit(&mut state, &mut scheduler, log.holder(Role::Scheduler), command.clone()) {
                if let Event::EvalRequested(request) = event {
                    *requested.entry(request.job).or_default() += 1;
                }
            }
        }
    }
    assert_eq!(requested.into_values().collect::<Vec<_>>(), [1; JOBS]);
    for node in state.nodes().values() {
        let jobs: Vec<_> = state.allocs_on(node.id).map(|alloc| &alloc.job).collect();
        assert_eq!((jobs.len(), jobs.iter().collect::<std::collections::BTreeSet<_>>().len()), (JOBS, JOBS));
    }
}
