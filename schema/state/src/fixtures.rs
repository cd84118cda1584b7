//! Plain jobs, nodes and a log in memory, for the tests of every crate that works on the state.

use std::{collections::BTreeMap, net::Ipv4Addr};

use drayman_events::{
    Actor, AllocId, Command, DriverHealth, Ending, EvalId, Job, Logged, NodeId, NodeProfile, Origin, PortRange,
    Refused, Resources, Role, Sender, Span, TaskChange, Timestamp,
    job::{
        DelayFunction, Driver, Group, JobKind, LogPolicy, MigratePolicy, RawExec, ReschedulePolicy, RestartMode,
        RestartPolicy, Task,
    },
    record::Entry,
};

use crate::{Scope, State};

/// One group, `main`, with one task, `main`, of 100 MHz and 256 MB.
pub fn job(id: &str, kind: JobKind, count: u32) -> Job {
    let restart = RestartPolicy {
        attempts: 0,
        interval: Span::from_secs(60),
        delay: Span::from_secs(1),
        mode: RestartMode::Fail,
        render_templates: false,
    };
    let task = Task {
        name: "main".into(),
        driver: Driver::RawExec(RawExec { command: "/bin/true".to_owned(), ..RawExec::default() }),
        env: BTreeMap::new(),
        meta: BTreeMap::new(),
        constraints: Vec::new(),
        cpu_mhz: 100,
        memory_mb: 256,
        memory_max: Default::default(),
        restart,
        kill_signal: None,
        kill_timeout: Span::from_secs(5),
        shutdown_delay: Span::ZERO,
        logs: LogPolicy { max_files: 10, max_file_mb: 10, disabled: false },
        user: None,
        leader: false,
        lifecycle: None,
        affinities: Vec::new(),
        services: Vec::new(),
        artifacts: Vec::new(),
        templates: Vec::new(),
        volume_mounts: Vec::new(),
        payload_file: None,
        actions: BTreeMap::new(),
    };
    let reschedule = ReschedulePolicy {
        unlimited: true,
        attempts: 0,
        interval: Span::ZERO,
        delay: Span::from_secs(30),
        delay_function: DelayFunction::Exponential,
        max_delay: Span::from_secs(3600),
    };
    let group = Group {
        name: "main".into(),
        count,
        constraints: Vec::new(),
        restart,
        reschedule: (!kind.runs_on_every_node()).then_some(reschedule),
        migrate: (kind == JobKind::Service).then(MigratePolicy::default),
        disconnect: None,
        disk_mb: 300,
        ports: Vec::new(),
        shutdown_delay: Span::ZERO,
        meta: BTreeMap::new(),
        tasks: vec![task],
        affinities: Vec::new(),
        spreads: Vec::new(),
        update: None,
        scaling: None,
        services: Vec::new(),
        volumes: BTreeMap::new(),
        disk_handover: Default::default(),
    };
    Job {
        namespace: Default::default(),
        id: id.into(),
        name: id.to_owned(),
        region: "global".to_owned(),
        kind,
        priority: 50,
        datacenters: vec!["*".to_owned()],
        node_pool: "default".to_owned(),
        constraints: Vec::new(),
        meta: BTreeMap::new(),
        groups: vec![group],
        affinities: Vec::new(),
        spreads: Vec::new(),
        periodic: None,
        parameterized: None,
        parent: None,
        dispatch: None,
        notes: None,
    }
}

/// On port 80, with one TCP check, `up`, that runs every second.
pub fn service(name: &str) -> drayman_events::job::Service {
    use drayman_events::job::{AddressMode, Check, OnUpdate, PortChoice, Probe, Provider, Service};
    let check = Check {
        name: "up".to_owned(),
        probe: Probe::Tcp,
        port: None,
        address_mode: AddressMode::Auto,
        interval: Span::from_secs(1),
        timeout: Span::from_secs(1),
        initial_status: None,
        success_before_passing: 0,
        failures_before_critical: 0,
        restart: None,
        on_update: OnUpdate::RequireHealthy,
        notes: String::new(),
    };
    Service {
        name: name.to_owned(),
        provider: Provider::Nomad,
        port: Some(PortChoice::Number(80)),
        address: None,
        address_mode: AddressMode::Auto,
        tags: Vec::new(),
        canary_tags: Vec::new(),
        meta: BTreeMap::new(),
        canary_meta: BTreeMap::new(),
        task: None,
        checks: vec![check],
    }
}

/// Has room for four allocations of [`job`].
pub fn profile(name: &str) -> NodeProfile {
    let raw_exec = DriverHealth { detected: true, healthy: true, description: "healthy".to_owned() };
    NodeProfile {
        name: name.to_owned(),
        datacenter: "dc1".to_owned(),
        class: String::new(),
        pool: "default".to_owned(),
        attributes: [("kernel.name".to_owned(), "linux".to_owned())].into(),
        static_meta: BTreeMap::new(),
        drivers: [("raw_exec".to_owned(), raw_exec)].into(),
        capacity: Resources { cpu_mhz: 2000, memory_mb: 1024, disk_mb: 10_000 },
        reserved: Resources::default(),
        reserved_ports: Vec::new(),
        dynamic_ports: PortRange { first: 20_000, last: 32_000 },
        address: Ipv4Addr::LOCALHOST.into(),
        network_interface: "lo".to_owned(),
        host_volumes: BTreeMap::new(),
        host_networks: BTreeMap::new(),
        region: None,
    }
}

/// Decides and applies commands one by one, and checks the invariants after each.
#[derive(Debug)]
pub struct MemoryLog {
    pub state: State,
    pub entries: Vec<Entry>,
    pub now: Timestamp,
    ids: u128,
}

impl Default for MemoryLog {
    fn default() -> Self {
        let now = Timestamp::from_unix_nanos(1_800_000_000_000_000_000);
        let mut log = Self { state: State::new(Scope::Everything), entries: Vec::new(), now, ids: 0 };
        log.claim_roles();
        log
    }
}

impl MemoryLog {
    fn claim_roles(&mut self) {
        for role in [Role::Recorder, Role::Scheduler, Role::Heartbeater, Role::Gc] {
            self.must(Actor::Service(role, self.state.epoch(role).next()), Command::ClaimEpoch);
        }
    }

    pub fn id<T: From<u128>>(&mut self) -> T {
        self.ids += 1;
        (self.ids << 96 | self.ids).into()
    }

    pub fn holder(&self, role: Role) -> Actor {
        Actor::Service(role, self.state.epoch(role))
    }

    pub fn submit(&mut self, actor: Actor, command: Command) -> Result<Vec<Logged>, Refused> {
        let origin = Origin { sender: Sender::Session(1.into()), number: self.entries.len() as u64 + 1 };
        let entry = self.state.decide(actor, origin, command, self.now);
        self.state.apply(&entry);
        assert_eq!(self.state.check_invariants(), Ok(()), "after {entry:?}");
        self.entries.push(entry.clone());
        entry.refused.map_or(Ok(entry.events.into_vec()), Err)
    }

    #[track_caller]
    pub fn must(&mut self, actor: Actor, command: Command) -> Vec<Logged> {
        self.submit(actor, command).expect("the command should be accepted")
    }

    pub fn events(&self) -> impl Iterator<Item = &Logged> {
        self.entries.iter().flat_map(|entry| &entry.events)
    }

    /// Goes back to the first `entries`, as a restore does.
    pub fn restore(&mut self, entries: usize) {
        self.restore_unclaimed(entries);
        self.claim_roles();
    }

    /// No service has noticed yet.
    pub fn restore_unclaimed(&mut self, entries: usize) {
        self.entries.truncate(entries);
        self.state = State::new(Scope::Everything);
        self.entries.iter().for_each(|entry| self.state.apply(entry));
        let (to, time, actor) = (self.state.index(), self.now, self.holder(Role::Recorder));
        let origin = Origin { sender: Sender::Session(1.into()), number: entries as u64 + 1 };
        let event = drayman_events::event::LogRestored { to, to_time: self.state.cluster().time }.into();
        let cause = drayman_events::Cause::Request(origin);
        let events = [Logged { index: to.next(), time, actor: actor.clone(), cause, event }].into();
        self.entries.push(Entry { time, actor, origin, refused: None, events });
        self.state.apply(&self.entries[entries]);
    }

    pub fn add_node(&mut self, profile: NodeProfile) -> NodeId {
        let node = self.id();
        self.must(Actor::Node(node), Command::RegisterNode { profile: profile.into(), pressure: Vec::new() });
        node
    }

    pub fn mark_down(&mut self, node: NodeId) {
        let since = self.state.nodes().get(node).expect("a known node").liveness_changed.index;
        let command = Command::MarkNodeDown { node, since, reason: "silent".to_owned() };
        self.must(self.holder(Role::Heartbeater), command);
    }

    pub fn mark_up(&mut self, node: NodeId) {
        self.must(self.holder(Role::Heartbeater), Command::MarkNodeUp { node });
    }

    pub fn register(&mut self, job: Job) -> EvalId {
        let eval = self.id();
        self.must(Actor::anonymous(), Command::RegisterJob { spec: job.into(), submission: None, eval, expect: None });
        eval
    }

    pub fn stop(&mut self, job: &Job, purge: bool) -> EvalId {
        let eval = self.id();
        self.must(Actor::anonymous(), Command::StopJob { job: job.key(), eval, purge, skip_shutdown_delay: false });
        eval
    }

    fn agent_of(&self, alloc: AllocId) -> Actor {
        Actor::Node(self.state.allocs().get(alloc).expect("a known allocation").node)
    }

    /// Reports on the task `main`.
    pub fn report(&mut self, alloc: AllocId, change: TaskChange) {
        self.must(self.agent_of(alloc), Command::ReportTask { alloc, task: "main".into(), at: self.now, change });
    }

    pub fn end(&mut self, alloc: AllocId, ending: Ending) {
        self.must(self.agent_of(alloc), Command::ReportAllocEnded { alloc, at: self.now, ending });
    }
}
