use drayman_events::{PressureSignal::*, Rate, Relief::*, Span};

use super::*;

#[test]
fn hovering_at_the_threshold_is_one_spell_of_pressure_that_ends_after_a_full_quiet_period() {
    let mut node = Node::new(hard(&[NodefsBytes]));
    for used in [901, 900].repeat(50) {
        node.use_outside(NodefsBytes, used);
        node.pass(secs(100));
    }
    node.pass(secs(199));
    assert_eq!(node.transitions(), [(NodefsBytes, true)]);
    node.pass(secs(3));
    assert_eq!(node.transitions(), [(NodefsBytes, true), (NodefsBytes, false)]);
    assert_eq!(node.reports.len(), 3);
}

#[test]
fn a_soft_threshold_starts_pressure_at_once_but_evicts_only_after_an_unbroken_grace() {
    let mut node = Node::new(hard_and_soft(Memory));
    node.run_task(1, 50, Memory, 750);
    node.pass(secs(15));
    assert_eq!(node.transitions(), [(Memory, true)]);
    node.tasks[0].usage = 700;
    node.pass(secs(1));
    node.tasks[0].usage = 750;
    node.pass(secs(20));
    assert_eq!(node.victims(), [0; 0]);
    node.pass(secs(2));
    assert_eq!(node.victims(), [1]);
    assert!(!node.evictions[0].1.grounds.is_urgent());
}

#[test]
fn minimum_reclaim_counts_only_once_the_threshold_has_been_crossed() {
    let minimum_reclaim = [(NodefsBytes, Quantity::Amount(200))].into();
    let mut node = Node::new(Policy { minimum_reclaim, ..hard(&[NodefsBytes]) });
    node.use_outside(NodefsBytes, 550);
    (1..=3).for_each(|id| _ = node.run_task(id, 50, NodefsBytes, 100));
    node.pass(secs(5));
    assert_eq!(node.reports, []);
    node.litter.push(Litter(Cleanup::UnusedImages, NodefsBytes, 100));
    node.pass(secs(60));
    let story = [TooLittle { available: 150 }, TooLittle { available: 250 }, Enough { available: 350 }];
    assert_eq!(node.reliefs(), story);
    assert_eq!(node.victims(), [1, 2]);
}

#[test]
fn a_target_out_of_reach_costs_only_the_evictions_that_clear_the_threshold() {
    let minimum_reclaim = [(Memory, Quantity::Amount(500))].into();
    let mut node = Node::new(Policy { minimum_reclaim, ..hard(&[Memory]) });
    node.use_outside(Memory, 650);
    (1..=3).for_each(|id| _ = node.run_task(id, 50, Memory, 100));
    node.pass(secs(310));
    assert_eq!(node.victims(), [1]);
    assert_eq!(node.reliefs(), [TooLittle { available: 50 }, OutOfReach { available: 150, evictable: 200 }]);
    assert_eq!(node.transitions(), [(Memory, true), (Memory, false)]);
}

#[test]
fn inherited_pressure_ends_after_a_full_transition_period_even_if_its_signal_is_gone() {
    let mut node = Node::new(hard(&[Memory]));
    node.evictor = Evictor::new(hard(&[Memory]), &[Memory, ImagefsBytes].into());
    node.pass(secs(299));
    assert_eq!(node.reports, []);
    node.pass(secs(2));
    assert_eq!(node.transitions(), [(Memory, false), (ImagefsBytes, false)]);
}

#[test]
fn pressure_does_not_end_while_nothing_can_be_measured() {
    let mut node = Node::new(hard(&[Memory]));
    node.evictor = Evictor::new(hard(&[Memory]), &[Memory].into());
    node.unreadable = true;
    node.pass(secs(1000));
    assert_eq!(node.reports, []);
}

#[test]
fn one_filesystem_has_one_story_under_the_higher_threshold_that_was_set() {
    let threshold_with = |imagefs: Option<u64>| {
        let mut policy = Policy::default();
        policy.hard.remove(&Memory);
        policy.hard.extend(imagefs.map(|amount| (ImagefsBytes, Quantity::Amount(amount))));
        let mut node = Node::new(policy);
        [NodefsBytes, ImagefsBytes].into_iter().for_each(|signal| node.use_outside(signal, 990));
        node.pass(secs(5));
        assert_eq!(node.transitions(), [(NodefsBytes, true)]);
        let Report::PressureStarted(breach) = node.reports[0] else { panic!("{:?}", node.reports) };
        breach.threshold
    };
    assert_eq!([None, Some(50), Some(400)].map(threshold_with), [100, 100, 400]);
}

#[test]
fn pressure_that_flaps_without_a_transition_period_starts_at_once_and_ends_seldom() {
    let mut node = Node::new(Policy { pressure_transition: Span::ZERO, ..hard(&[Memory]) });
    for _ in 0..1800 {
        node.use_outside(Memory, 950);
        node.pass(secs(1));
        assert_eq!(node.transitions().last(), Some(&(Memory, true)));
        node.use_outside(Memory, 0);
        node.pass(secs(1));
    }
    node.pass(Rate::SLOW.period.into());
    assert_eq!(node.transitions().last(), Some(&(Memory, false)));
    let (spells, most) = (node.transitions().len() as u64 / 2, Rate::SLOW.most_in(Span::from_secs(3630)));
    assert!((100..=most).contains(&spells) && node.reports.len() as u64 <= 4 * spells, "{:?}", node.reports.len());
}
