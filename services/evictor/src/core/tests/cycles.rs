use drayman_events::{Cleanup::*, Grounds, PressureSignal::*, Relief::*};

use super::*;

fn cleanups_of_first_cycle(node: &Node) -> Vec<Cleanup> {
    node.cycles().next().unwrap().0.iter().map(|cleaned| cleaned.cleanup).collect()
}

#[test]
fn a_clean_up_that_fails_does_not_stop_the_next_and_nothing_is_evicted_if_that_is_enough() {
    for signal in [NodefsBytes, NodefsInodes] {
        let mut node = Node::new(hard(&[signal]));
        node.run_task(1, 50, signal, 600);
        node.litter.push(Litter(UnusedImages, signal, 350));
        node.failing = Some(DeadContainers);
        node.pass(secs(60));
        assert_eq!(cleanups_of_first_cycle(&node), [DeadContainers, AllocDirs, UnusedImages]);
        assert_eq!(node.cycles().next().unwrap().0[0].error.as_deref(), Some("busy"));
        assert_eq!((node.reliefs(), node.victims()), (vec![Enough { available: 400 }], vec![]));
    }
}

#[test]
fn only_clean_ups_that_can_free_the_pressed_resource_run() {
    let cases: [(_, &[_]); 4] =
        [(NodefsInodes, &[AllocDirs]), (ImagefsBytes, &[DeadContainers, UnusedImages]), (Memory, &[]), (Pids, &[])];
    for (signal, cleanups) in cases {
        let mut node = Node::new(hard(&PressureSignal::ALL));
        node.layout = Layout::SeparateImagefs;
        node.use_outside(signal, 950);
        node.pass(secs(5));
        assert_eq!(cleanups_of_first_cycle(&node), cleanups);
    }
}

#[test]
fn what_a_clean_up_removed_counts_for_nothing_until_it_is_measured() {
    let mut node = Node::new(hard(&[NodefsBytes]));
    node.run_task(1, 50, NodefsBytes, 950);
    node.litter.push(Litter(UnusedImages, NodefsBytes, 0));
    node.pass(secs(5));
    assert_eq!(node.reliefs(), [TooLittle { available: 50 }, Enough { available: 1000 }]);
}

#[test]
fn a_failed_measurement_is_reported_and_retried_and_evicts_nothing() {
    let mut node = Node::new(hard(&[NodefsBytes]));
    node.run_task(1, 50, NodefsBytes, 950);
    node.pass(Duration::from_millis(1));
    node.unreadable = true;
    node.pass(secs(600));
    assert_eq!((node.reliefs(), node.victims()), (vec![Unmeasured { error: "input/output error".into() }], vec![]));
    node.unreadable = false;
    node.pass(secs(2));
    assert_eq!(node.victims(), [1]);
}

#[test]
fn space_that_comes_back_during_a_long_walk_saves_the_victim() {
    let reliefs: [fn(&mut Node); 2] = [|node| node.tasks[1].usage = 0, |node| node.tasks[1].ends_at = Some(node.now)];
    for relieve in reliefs {
        let mut node = Node::new(hard(&[NodefsBytes]));
        node.slowness = secs(10);
        node.run_task(1, 10, NodefsBytes, 500);
        node.run_task(2, 90, NodefsBytes, 450);
        node.pass(secs(35));
        assert!(matches!(node.under_way[..], [(_, Step::SizeUp(_))]));
        relieve(&mut node);
        node.pass(secs(100));
        assert_eq!((node.reliefs(), node.victims()), (vec![Enough { available: 500 }], vec![]));
    }
}

#[test]
fn space_that_is_slow_to_return_costs_no_second_victim() {
    for (signal, lag) in [(NodefsBytes, secs(8)), (Memory, Duration::from_millis(800))] {
        let mut node = Node::new(hard(&[signal]));
        node.lag = lag;
        (1..=3).for_each(|id| _ = node.run_task(id, 50, signal, 310));
        node.pass(secs(100));
        assert_eq!(node.victims(), [1]);
    }
}

#[test]
fn a_victim_that_never_ends_is_waited_for_only_so_long() {
    let mut node = Node::new(hard(&[Memory]));
    node.run_task(1, 10, Memory, 500).stuck = true;
    node.run_task(2, 50, Memory, 450);
    node.pass(secs(29));
    assert_eq!(node.victims(), [1]);
    node.pass(secs(600));
    assert_eq!(node.victims(), [1, 2]);
}

#[test]
fn memory_does_not_wait_for_a_slow_clean_up_or_a_long_walk() {
    for into_the_cycle in [5, 35] {
        let mut node = Node::new(hard(&[Memory, NodefsBytes]));
        node.slowness = secs(10);
        node.run_task(1, 50, NodefsBytes, 950);
        node.pass(secs(into_the_cycle));
        node.run_task(2, 50, Memory, 950);
        node.pass(secs(1));
        assert_eq!(node.victims(), [2]);
        node.pass(secs(200));
        assert_eq!(node.victims(), [2, 1]);
    }
}

#[test]
fn a_hard_crossing_cuts_a_soft_victims_time_short() {
    let mut node = Node::new(hard_and_soft(Memory));
    node.run_task(1, 10, Memory, 400);
    node.run_task(2, 50, Memory, 350);
    node.pass(secs(25));
    node.tasks[1].usage = 550;
    node.pass(secs(1));
    let urgency: Vec<_> = node.evictions.iter().map(|(id, eviction)| (*id, eviction.grounds.is_urgent())).collect();
    assert_eq!(urgency, [(1, false), (1, true)]);
    node.pass(secs(100));
    assert_eq!(node.victims(), [1, 1]);
}

#[test]
fn lasting_pressure_from_outside_is_said_once_and_costs_little() {
    let mut node = Node::new(hard(&[NodefsBytes]));
    node.use_outside(NodefsBytes, 950);
    node.run_task(1, 50, NodefsBytes, 30);
    node.pass(secs(3600));
    assert_eq!((node.reliefs(), node.victims()), (vec![OutOfReach { available: 20, evictable: 30 }], vec![]));
    assert!(node.walks < 70, "{}", node.walks);

    node.use_outside(NodefsBytes, 850);
    node.tasks[0].usage = 130;
    node.pass(secs(62));
    assert_eq!(node.victims(), [1]);
}

#[test]
fn a_signal_that_cannot_be_relieved_does_not_hold_up_another() {
    let mut node = Node::new(hard(&[Memory, Pids]));
    node.use_outside(Memory, 950);
    node.run_task(1, 50, Pids, 950);
    node.pass(secs(1));
    assert_eq!(node.victims(), [1]);
}

#[test]
fn ephemeral_disk_is_enforced_only_if_asked_and_an_idle_evictor_walks_nothing_otherwise() {
    for enforce_ephemeral_disk in [false, true] {
        let mut node = Node::new(Policy { enforce_ephemeral_disk, ..hard(&[NodefsBytes]) });
        for (id, priority, usage) in [(1, 50, 50), (2, 50, 51), (3, 100, 200)] {
            node.run_task(id, priority, NodefsBytes, usage);
        }
        node.pass(secs(100));
        let evicted: Vec<_> = node.evictions.iter().map(|(id, eviction)| (*id, eviction.grounds)).collect();
        assert_eq!(evicted, Vec::from_iter(enforce_ephemeral_disk.then_some((2, Grounds::EphemeralDisk))));
        assert_eq!((node.walks > 0, node.reports.len()), (enforce_ephemeral_disk, 0));
    }
}

#[test]
fn the_reading_after_a_victim_is_recorded_even_if_no_cycle_follows() {
    let mut node = Node::new(hard(&[PressureSignal::Memory]));
    node.run_task(1, 50, PressureSignal::Memory, 950);
    node.pass(secs(10));
    assert_eq!(node.reliefs(), [Relief::TooLittle { available: 50 }, Relief::Enough { available: 1000 }]);
}

#[test]
fn on_tmpfs_memory_is_cleaned_up_before_anybody_is_evicted_for_it_while_the_disk_has_its_own_cycle() {
    use PressureSignal::{Memory, NodefsBytes};
    let mut node = Node::new(hard(&[Memory, NodefsBytes]));
    node.evictor = node.evictor.with_nodefs_in_memory(true);
    node.run_task(1, 50, Memory, 450);
    node.litter.extend([Litter(Cleanup::AllocDirs, Memory, 500), Litter(Cleanup::UnusedImages, NodefsBytes, 950)]);
    node.pass(secs(10));
    assert_eq!(node.reliefs(), [Relief::Enough { available: 550 }, Relief::Enough { available: 1000 }]);
    assert!(node.evictions.is_empty());
}
