use drayman_events::job::Port;
use drayman_state::{EvalStatus, JobStatus};

use super::*;

fn ids(allocs: &[Arc<Alloc>]) -> Vec<drayman_events::AllocId> {
    allocs.iter().map(|alloc| alloc.id).collect()
}

#[test]
fn a_changed_job_replaces_its_allocations_once_the_old_ones_have_ended() {
    let (mut story, mut web) = (Story::with_nodes(&["a"]), service("web", 1));
    web.groups[0].ports = vec![Port { label: "http".to_owned(), fixed: Some(80), ..Port::default() }];
    story.run(&web);
    let old = story.allocs(&web)[0].id;

    let eval = story.log.register(changed(&web));
    story.schedule();
    assert_eq!((story.allocs(&web).len(), story.log.state.evals().get(eval).unwrap().status), (0, EvalStatus::Pending));
    story.restart_scheduler();
    story.settle();
    assert_eq!((story.allocs(&web)[0].replaces, story.allocs(&web)[0].eval), (Some(old), eval));
    assert_eq!(
        (story.log.state.evals().get(eval).unwrap().status, story.count("EvalBlocked")),
        (EvalStatus::Complete, 0)
    );
}

#[test]
fn a_new_count_disturbs_no_replica_that_stays() {
    let mut story = Story::with_nodes(&["a", "b"]);
    story.run(&service("web", 2));
    let before = ids(&story.allocs(&service("web", 2)));
    for count in [5, 1] {
        let web = service("web", count);
        story.run(&web);
        let (after, current) = (story.allocs(&web), story.log.state.job(&web.key()).unwrap().job_index);
        assert_eq!((after.len(), after[0].id), (count as usize, before[0]));
        assert!(after.iter().all(|alloc| alloc.job_index == current));
    }
}

#[test]
fn a_change_that_fits_nowhere_takes_nothing_down_until_it_does() {
    let (mut story, web, other) = (Story::with_nodes(&["a"]), service("web", 1), service("other", 1));
    story.run(&web);
    story.run(&other);
    let (old, mut larger) = (ids(&story.allocs(&web)), web.clone());
    larger.groups[0].tasks[0].memory_mb = 1024;
    story.run(&larger);
    assert_eq!((ids(&story.allocs(&web)), story.waiting(&web).unwrap().0), (old, 1));

    story.log.stop(&other, false);
    story.settle();
    assert_eq!((story.allocs(&web)[0].resources.memory_mb, story.waiting(&web)), (1024, None));
}

#[test]
fn a_new_constraint_moves_only_what_breaks_it() {
    let (mut story, mut web) = (Story::with_nodes(&["a"]), service("web", 2));
    story.run(&web);
    let stays = story.allocs(&web)[0].id;
    story.log.add_node(profile("b"));
    web.constraints.push(constraint("", Operator::DistinctHosts, ""));
    story.run(&web);
    assert_eq!((story.spread(&web), story.allocs(&web)[0].id), (vec![("a", 1), ("b", 1)], stays));
}

#[test]
fn a_stopped_job_ends_its_work_and_stops_waiting() {
    let (mut story, web) = (Story::with_nodes(&["a"]), service("web", 5));
    story.run(&web);
    story.log.stop(&web, false);
    story.settle();
    assert_eq!((story.count("AllocEnded"), story.count("EvalCanceled"), story.waiting(&web)), (4, 1, None));
    assert_eq!(story.log.state.job_status(story.log.state.job(&web.key()).unwrap()), JobStatus::Dead);
    story.run(&web);
    assert_eq!(story.allocs(&web).len(), 4);
}

#[test]
fn finished_batch_work_runs_again_only_for_a_new_version() {
    let (mut story, batch) = (Story::with_nodes(&["a"]), job("batch", JobKind::Batch, 6));
    story.run(&batch);
    for _ in 0..2 {
        story.allocs(&batch).iter().for_each(|alloc| story.log.end(alloc.id, Ending::Succeeded));
        story.settle();
    }
    story.restart_scheduler();
    story.run(&batch);
    assert_eq!((story.count("AllocPlaced"), story.allocs(&batch).len()), (6, 0));
    assert_eq!(story.log.state.job_status(story.log.state.job(&batch.key()).unwrap()), JobStatus::Dead);
    story.run(&changed(&batch));
    assert_eq!(story.allocs(&batch).len(), 4);
}

#[test]
fn the_room_that_an_update_frees_goes_to_its_successor_and_not_to_waiting_work() {
    for takeover in [false, true] {
        let (mut story, web) = (Story::with_nodes(&["a"]), service("web", 4));
        story.run(&web);
        story.run(&Job { priority: 90, ..service("other", 1) });
        story.log.register(changed(&web));
        story.schedule();
        if takeover {
            story.restart_scheduler();
        }
        story.settle();
        assert_eq!(story.allocs(&web).len(), 4);
    }
}

#[test]
fn groups_may_be_renamed_or_trade_their_ports_without_ever_being_reported_as_waiting() {
    let with_ports = |groups: &[(&str, u16)]| {
        let mut web = service("web", 1);
        let group = |(name, port): &(&str, u16)| drayman_events::job::Group {
            name: (*name).into(),
            ports: vec![Port { label: "http".to_owned(), fixed: Some(*port), ..Port::default() }],
            ..web.groups[0].clone()
        };
        web.groups = groups.iter().map(group).collect();
        web
    };
    let mut story = Story::with_nodes(&["a"]);
    for groups in [[("a", 1), ("b", 2)], [("a", 2), ("b", 1)], [("a", 2), ("c", 1)]] {
        let web = with_ports(&groups);
        story.run(&web);
        let mut running: Vec<_> =
            story.allocs(&web).iter().map(|it| (it.group.to_string(), it.ports[0].port)).collect();
        running.sort();
        assert_eq!(running, groups.map(|(name, port)| (name.to_owned(), port)));
    }
    assert_eq!(story.count("EvalBlocked"), 0);
}
