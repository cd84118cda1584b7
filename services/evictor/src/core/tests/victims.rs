use drayman_events::{Choice, PressureSignal::*, Relief::*};

use super::*;

/// One short of the threshold, with these priorities and usages. The tasks are numbered from 1.
fn pressed(signal: PressureSignal, tasks: &[(u8, u64)]) -> Node {
    let mut node = Node::new(hard(&[signal]));
    (1..).zip(tasks).for_each(|(id, (priority, usage))| _ = node.run_task(id, *priority, signal, *usage));
    node.use_outside(signal, CAPACITY - THRESHOLD + 1 - tasks.iter().map(|(_, usage)| usage).sum::<u64>());
    node
}

fn only_victim(mut node: Node) -> (u128, Choice) {
    node.pass(secs(100));
    assert_eq!(node.evictions.len(), 1, "{:?}", node.evictions);
    (node.evictions[0].0, node.evictions[0].1.choice)
}

#[test]
fn the_order_is_over_request_then_lower_priority_then_largest_excess() {
    for signal in [Memory, NodefsBytes] {
        assert_eq!(only_victim(pressed(signal, &[(10, 50), (90, 51)])), (2, Choice::OverRequest));
        assert_eq!(only_victim(pressed(signal, &[(90, 400), (10, 60)])), (2, Choice::LowestPriority));
        assert_eq!(only_victim(pressed(signal, &[(50, 60), (50, 70), (10, 40)])), (2, Choice::LargestExcess));
    }
}

#[test]
fn nobody_requests_inodes_or_pids() {
    for signal in [Pids, NodefsInodes] {
        assert_eq!(only_victim(pressed(signal, &[(90, 400), (10, 5)])), (2, Choice::LowestPriority));
        assert_eq!(only_victim(pressed(signal, &[(50, 4), (50, 5)])), (2, Choice::LargestExcess));
    }
}

#[test]
fn critical_work_and_work_that_holds_nothing_are_passed_over() {
    assert_eq!(only_victim(pressed(Memory, &[(100, 800), (1, 0), (99, 10)])), (3, Choice::OnlyCandidate));
    let mut node = pressed(Memory, &[(100, 800), (1, 0)]);
    node.pass(secs(100));
    assert_eq!((node.reliefs(), node.victims()), (vec![OutOfReach { available: 99, evictable: 0 }], vec![]));
}

#[test]
fn missing_statistics_never_rank_a_task_first() {
    for priorities in [(90, 10), (10, 90)] {
        let mut node = pressed(NodefsBytes, &[(priorities.0, 100), (priorities.1, 500)]);
        node.tasks[0].measurable = false;
        assert_eq!(only_victim(node).0, 2);
    }
}

#[test]
fn with_no_statistics_at_all_nothing_is_evicted_or_blamed_on_the_outside() {
    let mut node = pressed(Memory, &[(50, 500)]);
    node.tasks[0].measurable = false;
    node.pass(secs(100));
    assert!(matches!(node.reliefs()[..], [Unmeasured { .. }]) && node.evictions.is_empty(), "{:?}", node.reports);
}

#[test]
fn writable_layers_count_against_nodefs_only_if_they_are_on_it() {
    for (layout, victim) in [(Layout::OneFilesystem, 1), (Layout::SeparateImagefs, 2), (Layout::NoImagefs, 2)] {
        let mut node = pressed(NodefsBytes, &[(50, 500), (50, 200)]);
        (node.layout, node.tasks[0].in_layers) = (layout, 400);
        assert_eq!(only_victim(node).0, victim);
    }
}

#[test]
fn work_that_is_stopping_anyway_is_waited_for_under_a_soft_threshold() {
    let mut node = Node::new(hard_and_soft(Memory));
    node.run_task(1, 10, Memory, 450);
    node.run_task(2, 90, Memory, 300).ends_at = Some(secs(50));
    node.pass(secs(200));
    assert_eq!(node.victims(), [0; 0]);
}

#[test]
fn a_hard_threshold_hurries_work_that_is_stopping_rather_than_evict_more() {
    for (priority, victims) in [(90, vec![2]), (100, vec![])] {
        let mut node = pressed(Memory, &[(10, 500), (priority, 20)]);
        node.tasks[1].ends_at = Some(secs(50));
        node.pass(secs(200));
        assert_eq!(node.victims(), victims);
    }
}
