use drayman_events::{
    HostVolume,
    job::{DiskHandover, Operator, Volume},
};

use super::*;

#[test]
fn each_replica_goes_to_its_own_volume_and_one_without_waits() {
    let mut story = Story::with_nodes(&["bare"]);
    for (name, volumes) in [("a", &["db[1]", "db[3]"][..]), ("b", &["db[0]"])] {
        let host_volumes = volumes.iter().map(|name| ((*name).to_owned(), HostVolume::default())).collect();
        story.log.add_node(NodeProfile { host_volumes, ..profile(name) });
    }
    let mut job = service("db", 4);
    job.groups[0].volumes.insert(
        "data".to_owned(),
        Volume { source: "db".to_owned(), read_only: false, per_alloc: true, sticky: false },
    );
    story.run(&job);
    let placed: Vec<_> = story.allocs(&job).iter().map(|alloc| (alloc.slot, alloc.node)).collect();
    assert_eq!(placed, [(0, story.node("b")), (1, story.node("a")), (3, story.node("a"))]);
    assert_eq!(story.waiting(&job), Some((1, vec![(Filter::Volume("db[2]".to_owned()), 3)])));
}

#[test]
fn a_sticky_replica_stays_on_its_node_although_another_would_be_chosen() {
    let (mut story, mut job) = (Story::with_nodes(&["a"]), service("db", 2));
    job.groups[0].disk_handover = DiskHandover::Sticky;
    story.run(&job);
    story.log.add_node(profile("b"));
    story.run(&changed(&job));
    assert_eq!((story.count("AllocPlaced"), story.spread(&job)), (4, vec![("a", 2)]));
}

#[test]
fn a_replica_that_never_started_leaves_the_way_to_the_disk_for_its_successors() {
    let (mut story, mut job) = (Story::with_nodes(&["a"]), service("db", 1));
    job.groups[0].disk_handover = DiskHandover::Sticky;
    story.run(&job);
    let (home, first) = (story.node("a"), story.allocs(&job)[0].id);
    story.log.add_node(profile("b"));
    let mut replace = |is_home_open| {
        let (alloc, eval) = (story.allocs(&job)[0].id, story.log.id());
        story.ask(Command::SetEligibility { node: home, eligible: is_home_open });
        story.ask(Command::StopAlloc { alloc, eval, skip_shutdown_delay: false });
        story.log.end(alloc, Ending::Stopped);
        story.schedule();
        story.allocs(&job).remove(0)
    };
    let second = replace(false);
    assert!(second.node != home && second.disk_sources().eq([first]));
    let third = replace(true);
    assert!(third.node == home && third.disk_sources().eq([second.id, first]));
    let later: Vec<_> = (0..12).map(|_| replace(true)).collect();
    let sources: Vec<_> = later[11].disk_sources().collect();
    assert_eq!((sources.len(), sources[0], sources[8]), (9, later[10].id, first));
}

#[test]
fn a_replica_waits_for_the_node_that_has_its_sticky_volume() {
    let mut story = Story::with_nodes(&[]);
    let with_volume =
        |name| NodeProfile { host_volumes: [("db".to_owned(), HostVolume::default())].into(), ..profile(name) };
    story.log.add_node(with_volume("a"));
    let mut job = service("db", 1);
    let volume = Volume { source: "db".to_owned(), read_only: false, per_alloc: false, sticky: true };
    job.groups[0].volumes.insert("data".to_owned(), volume);
    story.run(&job);
    story.log.add_node(with_volume("b"));
    let (mut elsewhere, home) = (job.clone(), story.node("a"));
    elsewhere.constraints.push(constraint("${node.unique.name}", Operator::Equal, "b"));
    story.run(&elsewhere);
    assert_eq!((story.count("AllocPlaced"), story.spread(&job)), (1, vec![("a", 1)]));

    // Nor is it forgotten while the group has no replica.
    let mut none = job.clone();
    none.groups[0].count = 0;
    story.run(&none);
    let state = &story.log.state;
    assert!(
        state.allocs().values().all(|alloc| alloc.node == home && alloc.has_ended() && !state.may_collect_alloc(alloc))
    );
    story.run(&elsewhere);
    let (_, filters) = story.waiting(&job).unwrap();
    assert!(filters.contains(&(Filter::Constraint("sticky volume on a".to_owned()), 1)), "{filters:?}");
    elsewhere.groups[0].count = 2;
    story.run(&elsewhere);
    assert_eq!(story.spread(&job), [("b", 1)]);
}

#[test]
fn the_removal_of_its_volumes_node_sets_a_waiting_replica_free() {
    let (mut story, mut job) = (Story::with_nodes(&[]), service("db", 1));
    let with_volume =
        |name| NodeProfile { host_volumes: [("db".to_owned(), HostVolume::default())].into(), ..profile(name) };
    let volume = Volume { source: "db".to_owned(), read_only: false, per_alloc: false, sticky: true };
    job.groups[0].volumes.insert("data".to_owned(), volume);
    let home = story.log.add_node(with_volume("a"));
    story.run(&job);
    story.log.add_node(with_volume("b"));
    story.drain("a", DrainSpec::default());
    story.settle();
    assert_eq!(story.spread(&job), []);
    story.ask(Command::RemoveNode { node: home, drain: DrainSpec::default() });
    story.settle();
    assert_eq!(story.spread(&job), [("b", 1)]);
}

#[test]
fn a_replica_that_has_nowhere_to_start_first_does_not_hold_up_one_that_has() {
    let (mut story, mut job) = (Story::with_nodes(&[]), service("db", 2));
    let with = |name, volumes: &[&str]| NodeProfile {
        host_volumes: volumes.iter().map(|name| ((*name).to_owned(), HostVolume::default())).collect(),
        ..profile(name)
    };
    let volume = Volume { source: "db".to_owned(), read_only: false, per_alloc: true, sticky: false };
    job.groups[0].volumes.insert("data".to_owned(), volume);
    story.log.add_node(with("a", &["db[0]", "db[1]"]));
    story.run(&job);
    story.log.add_node(with("b", &["db[1]"]));
    story.drain("a", DrainSpec { start_first: true, ..DrainSpec::default() });
    story.settle();
    assert_eq!(story.spread(&job), [("a", 1), ("b", 1)]);
}
