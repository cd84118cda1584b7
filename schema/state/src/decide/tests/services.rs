use drayman_events::{
    Actor, AllocId, Command, Conclusion, Ending, NodeId, Placement, Plan, Role, Span, Step, TaskChange, Trigger,
    catalogue::{CheckResult, Instance},
    job::{CheckStatus, CheckStatus::*, Group, HealthCheck, JobKind, OnUpdate},
};

use crate::fixtures::{self, MemoryLog};

struct Scene {
    log: MemoryLog,
    node: NodeId,
    alloc: AllocId,
    group: Group,
}

impl Scene {
    fn new() -> Self {
        let (mut log, mut job) = (MemoryLog::default(), fixtures::job("web", JobKind::Service, 1));
        job.groups[0].services.push(fixtures::service("web"));
        let (node, alloc, eval) = (log.add_node(fixtures::profile("a")), log.id(), log.register(job.clone()));
        let job_index = log.state.job(&job.key()).unwrap().job_index;
        let place = Placement { alloc, node, group: "main".into(), slot: 0, ports: Vec::new(), replaces: None };
        let plan = Plan {
            job: job.key(),
            job_index,
            eval,
            trigger: Trigger::JobRegistered,
            cause: job_index,
            seen: log.state.index(),
            steps: vec![Step::Place(place)],
            conclusion: Some(Conclusion::Satisfied),
        };
        log.must(log.holder(Role::Scheduler), Command::Plan(plan));
        log.report(alloc, TaskChange::Started);
        Self { log, node, alloc, group: job.groups.remove(0) }
    }

    /// A second later. Gives the names of the events.
    fn report(&mut self, status: Option<CheckStatus>) -> Vec<&'static str> {
        let declared = self.group.declared_services().next().unwrap();
        let id = declared.check_id(&declared.service.checks[0]);
        let instance = Instance {
            key: declared.key,
            name: "web".to_owned(),
            address: "127.0.0.1".to_owned(),
            port: 80,
            tags: Vec::new(),
            meta: Default::default(),
            health: status,
            checks: vec![CheckResult { id, name: "up".to_owned(), status, output: String::new(), http_status: None }],
            problem: None,
        };
        self.log.now = self.log.now + Span::from_secs(1);
        let report = Command::ReportServices { alloc: self.alloc, at: self.log.now, instances: vec![instance] };
        self.log.must(Actor::Node(self.node), report).iter().map(|logged| logged.event.name()).collect()
    }

    /// For how many seconds.
    fn sound_for(&self, by: HealthCheck) -> Option<u64> {
        let since = self.log.state.allocs().get(self.alloc)?.sound_since(&self.group, by)?;
        Some(self.log.now.since(since).as_nanos() / 1_000_000_000)
    }

    fn serving(&self) -> usize {
        self.log.state.instances(&Default::default(), "web").filter(|it| it.instance.is_serving()).count()
    }
}

#[test]
fn checks_decide_soundness_and_only_changes_are_recorded() {
    let mut scene = Scene::new();
    assert_eq!(scene.report(None), ["ServiceRegistered"]);
    assert_eq!((scene.sound_for(HealthCheck::Checks), scene.sound_for(HealthCheck::TaskStates)), (None, Some(1)));
    assert_eq!((scene.serving(), scene.report(Some(Passing))), (0, vec!["ServiceCheckChanged"]));
    assert!(scene.report(Some(Passing)).is_empty());
    assert_eq!((scene.serving(), scene.sound_for(HealthCheck::Checks)), (1, Some(1)));
    scene.report(Some(Warning));
    assert_eq!((scene.serving(), scene.sound_for(HealthCheck::Checks)), (1, None));

    scene.report(Some(Passing));
    scene.group.services[0].checks[0].on_update = OnUpdate::IgnoreWarnings;
    assert_eq!(scene.sound_for(HealthCheck::Checks), None, "a changed check has to prove itself");
    assert_eq!(scene.report(Some(Passing)), ["ServiceRegistered"]);
    scene.report(Some(Warning));
    assert_eq!(scene.sound_for(HealthCheck::Checks), Some(1));
    scene.group.services[0].checks[0].on_update = OnUpdate::Ignore;
    scene.report(Some(Critical));
    assert!(scene.sound_for(HealthCheck::Checks).is_some());
}

#[test]
fn an_allocation_with_services_survives_bincode() {
    use drayman_events::codec;
    let mut scene = Scene::new();
    scene.report(Some(Passing));
    let alloc = scene.log.state.allocs().get(scene.alloc).unwrap();
    assert_eq!(&codec::decode::<std::sync::Arc<crate::Alloc>>(&codec::encode(alloc)).unwrap(), alloc);
}

#[test]
fn an_instance_is_listed_only_while_its_node_is_heard_and_its_allocation_lasts() {
    let mut scene = Scene::new();
    scene.report(Some(Passing));
    let mut changes_to = |serving: usize, step: &dyn Fn(&mut Scene)| {
        let before = scene.log.state.catalogue_index();
        step(&mut scene);
        assert_eq!((scene.serving(), scene.log.state.catalogue_index() > before), (serving, true));
    };
    changes_to(0, &|scene| scene.log.mark_down(scene.node));
    changes_to(1, &|scene| scene.log.mark_up(scene.node));
    changes_to(0, &|scene| {
        let delete = Command::DeleteService { alloc: scene.alloc, key: "group-main-web-80".to_owned() };
        scene.log.must(Actor::anonymous(), delete);
    });
    changes_to(1, &|scene| {
        scene.group.services[0].checks[0].notes = "changed".to_owned();
        scene.report(Some(Passing));
    });
    changes_to(0, &|scene| scene.log.end(scene.alloc, Ending::Failed));
}
