use drayman_events::job::{Affinity, Spread};

use super::*;

pub(super) fn over_racks(targets: &[(&str, u8)]) -> Spread {
    let targets = targets.iter().map(|(value, percent)| ((*value).to_owned(), *percent)).collect();
    Spread { attribute: "${meta.rack}".to_owned(), weight: 50, targets }
}

pub(super) fn for_rack(rack: &str, weight: i8) -> Affinity {
    Affinity { test: constraint("${meta.rack}", Operator::Equal, rack), weight }
}

impl Story {
    /// A node's rack is the first letter of its name.
    pub(super) fn with_racks(names: &[&str]) -> Self {
        let mut story = Self::with_nodes(&[]);
        names.iter().for_each(|name| _ = story.log.add_node(in_rack(name, &name[..1])));
        story
    }

    pub(super) fn racks(&self, job: &Job) -> Vec<(&str, usize)> {
        let mut racks = BTreeMap::new();
        self.spread(job).into_iter().for_each(|(node, count)| *racks.entry(&node[..1]).or_default() += count);
        racks.into_iter().collect()
    }
}

#[test]
fn affinities_add_up_and_give_way_when_a_node_is_full() {
    let (mut story, mut web) = (Story::with_racks(&["a", "b", "c", "d"]), service("web", 3));
    web.affinities.push(for_rack("a", -20));
    web.groups[0].affinities.extend([for_rack("b", 30), for_rack("c", 40)]);
    web.groups[0].tasks[0].affinities.push(for_rack("b", 30));
    story.run(&web);
    assert_eq!(story.spread(&web), [("b", 3)]);
    web.groups[0].count = 13;
    story.run(&web);
    assert_eq!(story.spread(&web), [("a", 1), ("b", 4), ("c", 4), ("d", 4)]);
}

#[test]
fn an_even_spread_counts_racks_and_takes_a_node_without_one_last() {
    let (mut story, mut web) = (Story::with_racks(&["a1", "a2", "a3", "b"]), service("web", 6));
    story.log.add_node(profile("x"));
    web.spreads.push(over_racks(&[]));
    story.run(&web);
    assert_eq!(story.spread(&web), [("a1", 1), ("a2", 1), ("a3", 1), ("b", 3)]);
    web.groups[0].count = 17;
    story.run(&web);
    assert_eq!(story.racks(&web), [("a", 12), ("b", 4), ("x", 1)]);
}

#[test]
fn targets_get_their_shares_and_other_values_the_rest() {
    let cases = [
        (vec![("a", 70), ("b", 30)], vec![("a", 7), ("b", 3)]),
        (vec![("a", 50), ("b", 30)], vec![("a", 5), ("b", 3), ("c", 2)]),
        (vec![("a", 0), ("b", 60), ("*", 40)], vec![("b", 6), ("c", 4)]),
    ];
    for (targets, expected) in cases {
        let (mut story, mut web) = (Story::with_racks(&["a1", "a2", "b1", "b2", "c"]), service("web", 10));
        web.groups[0].spreads.push(over_racks(&targets));
        story.run(&web);
        assert_eq!(story.racks(&web), expected);
    }
}

#[test]
fn a_spread_holds_through_a_change_and_either_kind_of_drain() {
    for start_first in [false, true] {
        let (mut story, mut web) = (Story::with_racks(&["a1", "a2", "b1", "b2", "b3"]), service("web", 4));
        web.spreads.push(over_racks(&[]));
        story.run(&web);
        story.run(&changed(&web));
        story.drain("a1", DrainSpec { start_first, ..DrainSpec::default() });
        story.settle();
        story.pass(60);
        assert_eq!((story.spread(&web)[0], story.racks(&web)), (("a2", 2), vec![("a", 2), ("b", 2)]));
    }
}
