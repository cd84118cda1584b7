use drayman_events::{
    Actor, AllocId, AssignedPort, Cause, Command, Conclusion, Ending, Epoch, Incarnation, Index, Job, NodeId,
    Placement, Plan, RefusalKind, Role, Step, StopReason, TaskChange, Trigger,
    job::{JobKind, Port},
};

use crate::{
    AllocStatus, Scope, State,
    fixtures::{MemoryLog, job, profile},
    slice::{Feed, Gap},
};

/// One node with room for four, and a service of eight.
struct Bench {
    log: MemoryLog,
    node: NodeId,
    job: Job,
}

impl Bench {
    fn new(edit: impl FnOnce(&mut Job)) -> Self {
        let (mut log, mut job) = (MemoryLog::default(), job("web", JobKind::Service, 8));
        edit(&mut job);
        let node = log.add_node(profile("a"));
        log.register(job.clone());
        Self { log, node, job }
    }

    fn place(&self, alloc: u128, slot: u32, ports: &[u16]) -> Step {
        let ports = ports.iter().map(|port| AssignedPort { label: "http".to_owned(), port: *port }).collect();
        Step::Place(Placement {
            alloc: alloc.into(),
            node: self.node,
            group: "main".into(),
            slot,
            ports,
            replaces: None,
        })
    }

    fn command(&mut self, steps: Vec<Step>) -> Command {
        let (job, cause) = (self.job.key(), self.log.state.index());
        let job_index = self.log.state.job(&job).unwrap().job_index;
        let conclusion = Some(Conclusion::Satisfied);
        Command::Plan(Plan {
            job,
            job_index,
            eval: self.log.id(),
            trigger: Trigger::Takeover,
            cause,
            seen: cause,
            steps,
            conclusion,
        })
    }

    /// The reason, if it is refused.
    fn plan(&mut self, steps: Vec<Step>) -> Result<(), String> {
        let command = self.command(steps);
        self.log.submit(self.log.holder(Role::Scheduler), command).map(drop).map_err(|refused| refused.reason)
    }

    #[track_caller]
    fn refuses(&mut self, steps: Vec<Step>, reason: &str) {
        let (index, outcome) = (self.log.state.index(), self.plan(steps));
        assert!(outcome.as_ref().is_err_and(|given| given.contains(reason)), "{outcome:?}");
        assert_eq!(self.log.state.index(), index);
    }
}

fn id(alloc: u128) -> AllocId {
    alloc.into()
}

#[test]
fn a_node_is_never_given_more_than_it_has_and_room_is_held_until_the_end_is_reported() {
    let mut bench = Bench::new(|_| {});
    let places = |bench: &Bench, count: u32| (0..count).map(|slot| bench.place(slot.into(), slot, &[])).collect();
    bench.refuses(places(&bench, 5), "memory exhausted");
    bench.plan(places(&bench, 4)).unwrap();
    bench.plan(vec![Step::Stop(id(0), StopReason::NotNeeded)]).unwrap();
    bench.refuses(vec![bench.place(9, 4, &[])], "memory exhausted");
    bench.log.end(id(0), Ending::Stopped);
    bench.plan(vec![bench.place(9, 4, &[])]).unwrap();
}

#[test]
fn a_slot_and_a_port_are_given_out_once() {
    let mut bench =
        Bench::new(|job| job.groups[0].ports = vec![Port { label: "http".to_owned(), fixed: None, ..Port::default() }]);
    bench.refuses(vec![bench.place(1, 0, &[80]), bench.place(2, 0, &[81])], "already placed");
    bench.refuses(vec![bench.place(1, 0, &[80]), bench.place(2, 1, &[80])], "port 80 exhausted");
    bench.plan(vec![bench.place(1, 0, &[80])]).unwrap();
    bench.refuses(vec![bench.place(2, 0, &[81])], "already placed");
    bench.refuses(vec![bench.place(2, 1, &[80])], "port 80 exhausted");
    bench.refuses(vec![bench.place(2, 1, &[])], "not those that its group asks for");
    bench.refuses(vec![bench.place(2, 8, &[81])], "no place for replica 8");
    bench.refuses(vec![bench.place(1, 1, &[81])], "already exists");
}

#[test]
fn a_restore_deposes_the_services_that_read_the_replaced_log() {
    let mut bench = Bench::new(|_| {});
    let plan = bench.command(vec![bench.place(1, 0, &[])]);
    bench.log.restore_unclaimed(bench.log.entries.len());
    assert_eq!(bench.log.submit(bench.log.holder(Role::Scheduler), plan).unwrap_err().kind, RefusalKind::Deposed);
}

#[test]
fn a_plan_for_an_older_version_or_from_an_older_epoch_is_refused() {
    let mut bench = Bench::new(|_| {});
    let (stale, scheduler) = (bench.command(vec![bench.place(1, 0, &[])]), bench.log.holder(Role::Scheduler));
    bench.log.register(Job { priority: 60, ..bench.job.clone() });
    assert_eq!(bench.log.submit(scheduler.clone(), stale).unwrap_err().kind, RefusalKind::Conflict);

    let fresh = bench.command(vec![bench.place(1, 0, &[])]);
    let rival = Actor::Service(Role::Scheduler, Epoch(2));
    bench.log.must(rival.clone(), Command::ClaimEpoch);
    assert_eq!(bench.log.submit(rival.clone(), Command::ClaimEpoch).unwrap_err().kind, RefusalKind::Deposed);
    assert_eq!(bench.log.submit(scheduler, fresh.clone()).unwrap_err().kind, RefusalKind::Deposed);
    assert_eq!(bench.log.submit(Actor::anonymous(), fresh.clone()).unwrap_err().kind, RefusalKind::Forbidden);
    bench.log.must(rival, fresh);
}

#[test]
fn lost_is_only_for_silence_and_a_late_report_supersedes_it() {
    let mut bench = Bench::new(|_| {});
    bench.plan(vec![bench.place(1, 0, &[])]).unwrap();
    bench.refuses(vec![Step::MarkLost(id(1))], "is not silent");
    bench.log.mark_down(bench.node);
    let down = bench.log.state.index();
    bench.refuses(vec![bench.place(2, 1, &[])], "node is down");
    bench.plan(vec![Step::MarkLost(id(1))]).unwrap();
    assert_eq!(bench.log.events().find(|logged| logged.event.name() == "AllocLost").unwrap().cause, Cause::Event(down));
    assert_eq!(bench.log.state.allocs().get(id(1)).unwrap().status(), AllocStatus::Lost);

    bench.log.end(id(1), Ending::Succeeded);
    assert_eq!(bench.log.state.allocs().get(id(1)).unwrap().status(), AllocStatus::Ended(Ending::Succeeded));
}

#[test]
fn what_a_node_reported_only_moves_forward_and_only_that_node_reports() {
    let mut bench = Bench::new(|_| {});
    bench.plan(vec![bench.place(1, 0, &[])]).unwrap();
    let (at, agent) = (bench.log.now, Actor::Node(bench.node));
    let started = |task: &str| Command::ReportTask { alloc: id(1), task: task.into(), at, change: TaskChange::Started };
    assert_eq!(bench.log.submit(Actor::Node(NodeId::MAX), started("main")).unwrap_err().kind, RefusalKind::Forbidden);
    assert_eq!(bench.log.submit(agent.clone(), started("other")).unwrap_err().kind, RefusalKind::Invalid);
    bench.log.end(id(1), Ending::Failed);
    assert_eq!(bench.log.submit(agent.clone(), started("main")).unwrap_err().kind, RefusalKind::Conflict);
    assert_eq!(bench.log.must(agent, Command::ReportAllocEnded { alloc: id(1), at, ending: Ending::Succeeded }), []);
}

#[test]
fn a_job_gets_a_version_only_when_it_changes_and_starts_again_after_a_purge() {
    let Bench { mut log, job, .. } = Bench::new(|_| {});
    let version = |log: &MemoryLog| log.state.job(&job.key()).unwrap().version;
    log.register(job.clone());
    assert_eq!(version(&log), 0);
    log.stop(&job, false);
    log.register(job.clone());
    assert_eq!(version(&log), 2);

    let batch = Job { kind: JobKind::Batch, ..job.clone() };
    let retyped = Command::RegisterJob { spec: batch.clone().into(), submission: None, eval: log.id(), expect: None };
    assert_eq!(log.submit(Actor::anonymous(), retyped).unwrap_err().kind, RefusalKind::Invalid);
    log.stop(&job, true);
    log.register(batch);
    assert_eq!(version(&log), 0);
}

/// Two allocations through a job change, one of them to its end.
fn short_history() -> Bench {
    let mut bench = Bench::new(|_| {});
    bench.plan(vec![bench.place(1, 0, &[]), bench.place(2, 1, &[])]).unwrap();
    bench.log.report(id(1), TaskChange::Started);
    bench.log.register(Job { priority: 60, ..bench.job.clone() });
    bench.plan(vec![Step::Update(id(1)), Step::Stop(id(2), StopReason::NotNeeded)]).unwrap();
    bench.log.end(id(2), Ending::Stopped);
    bench
}

#[test]
fn a_checkpoint_at_any_point_and_the_rest_of_the_log_equal_the_whole_log() {
    let log = short_history().log;
    let (mut live, mut stored) = (State::new(Scope::Everything), std::collections::BTreeMap::new());
    for (done, entry) in log.entries.iter().enumerate() {
        live.apply(entry);
        stored.extend(
            live.take_changes().into_iter().map(|change| (change.key, serde_json::to_vec(&change.entity).unwrap())),
        );
        let mut loaded =
            State::from_entities(Scope::Everything, stored.values().map(|json| serde_json::from_slice(json).unwrap()));
        log.entries[done + 1..].iter().for_each(|entry| loaded.apply(entry));
        assert!(loaded.entities().eq(log.state.entities()), "from entry {done}");
        assert_eq!(loaded.check_invariants(), Ok(()));
    }
}

#[test]
fn a_slice_that_follows_the_feed_equals_one_fetched_whole_and_gets_each_version_once() {
    let (Bench { log, node, .. }, incarnation) = (short_history(), Incarnation::MIN);
    let mut state = State::new(Scope::Work);
    let mut events = log.events();
    events
        .by_ref()
        .take_while(|logged| {
            state.evolve(logged);
            state.nodes().is_empty()
        })
        .for_each(drop);
    let (mut slice, mut versions_sent) = (state.slice(node, incarnation), 0);
    for logged in events {
        let feed = Feed {
            previous: state.slice_head(node, incarnation),
            items: state.feed_item(logged).map(|(_, item)| item).into_iter().collect(),
        };
        state.evolve(logged);
        versions_sent += feed.items.iter().filter(|item| item.version.is_some()).count();
        let received = Feed::decode(&feed.encode()[0]).unwrap();
        assert_eq!(slice.follow(received.clone()).unwrap().len(), feed.items.len());
        assert_eq!(slice.follow(received), Ok(Vec::new()));
        assert_eq!(slice, state.slice(node, incarnation));
    }
    assert_eq!((versions_sent, slice.versions.len()), (2, 1));

    let mut beyond = Feed { previous: slice.head, items: Vec::new() };
    beyond.previous.index = Index(slice.head.index.0 + 1);
    assert_eq!(slice.follow(beyond), Err(Gap));
}

#[test]
fn a_slice_that_missed_its_nodes_purge_does_not_follow_its_new_registration() {
    let Bench { mut log, node, .. } = Bench::new(|_| {});
    let mut slice = log.state.slice(node, 1.into());
    log.must(Actor::anonymous(), Command::PurgeNode { node });
    let purged = log.state.clone();
    let events =
        log.must(Actor::Node(node), Command::RegisterNode { profile: profile("a").into(), pressure: Vec::new() });
    let items = events.iter().filter_map(|logged| Some(purged.feed_item(logged)?.1)).collect();
    assert_eq!(slice.follow(Feed { previous: purged.slice_head(node, 1.into()), items }), Err(Gap));
}
