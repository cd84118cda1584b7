//! The content of the golden files: every event of level 1, and every variant of what they hold.

use std::collections::BTreeMap;

use crate::{event::*, job::*, record::*, *};

const CLUSTER: u128 = 0xc1c1_c1c1_0000_4000_8000_0000_0000_0001;
const NODE: u128 = 0x0d0e_0d0e_0000_4000_8000_0000_0000_0002;
const ALLOC: u128 = 0xa110_ca11_0000_4000_8000_0000_0000_0003;
const EVAL: u128 = 0xe7a1_e7a1_0000_4000_8000_0000_0000_0004;
const DEPLOYMENT: u128 = 0xde91_0de9_0000_4000_8000_0000_0000_0005;
const AT: Timestamp = Timestamp::from_unix_nanos(1_798_191_552_123_456_789);

pub fn start() -> Position {
    Position::start(CLUSTER.into())
}

fn texts(key: &str, value: &str) -> BTreeMap<String, String> {
    [(key.to_owned(), value.to_owned())].into()
}

fn container() -> Docker {
    let sources = [
        MountSource::Bind { path: "local/conf".to_owned(), propagation: Some("rprivate".to_owned()) },
        MountSource::Volume { name: Some("data".to_owned()), no_copy: true, labels: Default::default(), driver: None },
        MountSource::Tmpfs { size: Some(4096), mode: Some(0o700) },
    ];
    Docker {
        image: "redis:7".to_owned(),
        auth: Some(RegistryAuth { username: "ci".to_owned(), ..RegistryAuth::default() }),
        ports: vec!["http".to_owned()],
        mounts: sources.map(|source| Mount { source, target: "/data".to_owned(), readonly: false }).into(),
        ..Docker::default()
    }
}

fn job(kind: JobKind, mode: RestartMode, delay_function: DelayFunction) -> Job {
    let constraint = |operator: &Operator| Constraint {
        attribute: "${meta.rack}".to_owned(),
        operator: *operator,
        value: "1".to_owned(),
    };
    let (interval, delay) = (Span::from_secs(1800), Span::from_millis(1500));
    let restart = RestartPolicy { attempts: 2, interval, delay, mode, render_templates: false };
    let (health_check, reconcile) = match kind {
        JobKind::Service => (HealthCheck::Checks, Reconcile::BestScore),
        JobKind::Batch => (HealthCheck::TaskStates, Reconcile::KeepOriginal),
        JobKind::System => (HealthCheck::Checks, Reconcile::KeepReplacement),
        JobKind::Sysbatch => (HealthCheck::Checks, Reconcile::LongestRunning),
    };
    let (command, args) = ("/bin/echo".to_owned(), vec!["héllo \"world\"".to_owned()]);
    let work_dir = Some("/srv".to_owned());
    let (driver, memory_max) = match kind {
        JobKind::Service => (Driver::Docker(container().into()), MemoryMax::Mb(600)),
        JobKind::Batch => (Driver::Exec(Exec { command, args, work_dir, ..Exec::default() }), MemoryMax::Request),
        _ => (Driver::RawExec(RawExec { command, args, work_dir, ..RawExec::default() }), MemoryMax::Unlimited),
    };
    let task = Task {
        name: "server".into(),
        driver,
        env: texts("PORT", "${NOMAD_PORT_http}"),
        meta: texts("level", "task"),
        constraints: vec![constraint(&Operator::Equal)],
        cpu_mhz: 100,
        memory_mb: 300,
        restart,
        memory_max,
        kill_signal: Some(Signal::Term),
        kill_timeout: Span::from_secs(5),
        shutdown_delay: Span::from_secs(1),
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
    let group = Group {
        name: "api".into(),
        count: 3,
        constraints: vec![constraint(&Operator::IsSet)],
        restart,
        reschedule: Some(ReschedulePolicy {
            unlimited: false,
            attempts: 1,
            interval,
            delay,
            delay_function,
            max_delay: interval,
        }),
        migrate: Some(MigratePolicy { health_check, ..MigratePolicy::default() }),
        disconnect: Some(DisconnectPolicy {
            lost_after: Some(interval),
            replace: true,
            stop_on_client_after: None,
            reconcile,
        }),
        disk_mb: 300,
        ports: vec![Port { label: "http".to_owned(), fixed: Some(8080), to: Some(80), ..Port::default() }],
        shutdown_delay: Span::ZERO,
        meta: texts("level", "group"),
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
        namespace: Namespace::default(),
        id: "web".into(),
        name: "Web".to_owned(),
        region: "global".to_owned(),
        kind,
        priority: 50,
        datacenters: vec!["dc*".to_owned()],
        node_pool: "default".to_owned(),
        constraints: Operator::ALL.iter().filter(|_| kind == JobKind::Service).map(constraint).collect(),
        meta: texts("level", "job"),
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

fn profile() -> NodeProfile {
    NodeProfile {
        name: "web-1".to_owned(),
        datacenter: "dc1".to_owned(),
        class: "small".to_owned(),
        pool: "default".to_owned(),
        attributes: texts("kernel.name", "linux"),
        static_meta: texts("rack", "r7"),
        drivers: [(
            "raw_exec".to_owned(),
            DriverHealth { detected: true, healthy: true, description: "healthy".to_owned() },
        )]
        .into(),
        capacity: Resources { cpu_mhz: 8000, memory_mb: 16384, disk_mb: 500_000 },
        reserved: Resources { cpu_mhz: 500, memory_mb: 512, disk_mb: 1024 },
        reserved_ports: vec![PortRange { first: 22, last: 22 }],
        dynamic_ports: PortRange { first: 20_000, last: 32_000 },
        address: [192, 0, 2, 1].into(),
        network_interface: "eth0".to_owned(),
        host_volumes: [("data".to_owned(), crate::HostVolume { path: "/srv".to_owned(), read_only: true })].into(),
        host_networks: BTreeMap::new(),
        region: None,
    }
}

macro_rules! of_job {
    ($event:ident { $($fields:tt)* }) => {
        Event::from($event { namespace: Namespace::default(), job: "web".into(), $($fields)* })
    };
}

macro_rules! of_alloc {
    ($event:ident { $($fields:tt)* }) => {
        of_job!($event { alloc: ALLOC.into(), node: NODE.into(), $($fields)* })
    };
}

macro_rules! of_node {
    ($event:ident { $($fields:tt)* }) => {
        Event::from($event { node: NODE.into(), name: "web-1".to_owned(), $($fields)* })
    };
}

fn cluster_events() -> Vec<Event> {
    let mut events = vec![FormatLevelRaised { level: 1 }.into()];
    let roles = [Role::Recorder, Role::Relay, Role::Scheduler, Role::Heartbeater, Role::Gc];
    events.extend(roles.map(|role| EpochClaimed { role, epoch: Epoch(300) }.into()));
    events.extend([BrakeEngaged { silent: 7, nodes: 9 }.into(), BrakeReleased {}.into(), DiscoveryStopped {}.into()]);
    let (source, drain_deadline) = ("file /etc/nodes".to_owned(), Span::from_secs(3600));
    let (added, dropped) = (vec!["web-2".to_owned()], vec!["web-1".to_owned()]);
    events.push(
        DiscoveryChanged { source: source.clone(), added: added.clone(), dropped: dropped.clone(), drain_deadline }
            .into(),
    );
    events.push(DiscoveryHeld { source, added, dropped, drain_deadline, would_leave: 2, members: 3 }.into());
    events.extend(node_events());
    events.push(LogRestored { to: Index(9), to_time: AT }.into());
    events.extend(pressure_events());
    events.extend(access_events());
    events.extend(launch_events());
    events.extend(placement_events());
    events
}

fn access_events() -> Vec<Event> {
    let (policy, description, rules) = (PolicyName::from("deploy"), "For CI", "node { policy = \"read\" }".to_owned());
    let (token, name, key) = (TokenId::from(EVAL), || "ci".to_owned(), || CredentialKey::from("UAKEY"));
    let (rights, secret_hash, expires_at) = (Rights::Management, SecretHash::of("secret"), Some(AT));
    vec![
        PolicyApplied { policy: policy.clone(), description: description.to_owned(), rules }.into(),
        PolicyDeleted { policy: policy.clone() }.into(),
        TokenCreated { token, name: name(), rights, global: true, expires_at, bootstrap: true, secret_hash }.into(),
        TokenUpdated { token, name: name(), rights: Rights::Policies([policy].into()) }.into(),
        TokenDeleted { token, name: name(), expired: true }.into(),
        of_node!(NodeEnrolled { key: key() }),
        of_node!(NodeCredentialRevoked { key: key(), reason: "it was purged".to_owned() }),
        NamespaceApplied { namespace: "ci".into(), description: description.to_owned(), meta: texts("team", "a") }
            .into(),
        NamespaceDeleted { namespace: "ci".into() }.into(),
        VariableWritten {
            namespace: "ci".into(),
            path: "nomad/jobs/web".into(),
            items: variable::Sealed { key_id: "0123456789abcdef".to_owned(), data: "c2VhbGVk".to_owned() },
        }
        .into(),
        VariableDeleted { namespace: "ci".into(), path: "nomad/jobs/web".into() }.into(),
    ]
}

fn launch_events() -> Vec<Event> {
    let (child, pool) = (|| JobId::from("web/periodic-1798191552"), || "gpu".to_owned());
    let drivers = Permitted { enabled: vec!["docker".to_owned()], disabled: vec!["raw_exec".to_owned()] };
    let limits = NamespaceLimits { drivers, network_modes: Permitted::default() };
    vec![
        of_job!(JobLaunched { child: child(), due: Some(AT), missed_from: Some(AT) }),
        of_job!(JobLaunchSkipped { child: child(), due: AT }),
        of_job!(EvalRequested { eval: EVAL.into(), trigger: Trigger::Launched }),
        of_job!(JobDispatched { child: "web/dispatch-1798191552-e7a1e7a1".into() }),
        NodePoolApplied { pool: pool(), description: "For training".to_owned(), meta: texts("team", "a") }.into(),
        NodePoolDeleted { pool: pool() }.into(),
        NamespaceLimited { namespace: "ci".into(), limits }.into(),
    ]
}

fn placement_events() -> Vec<Event> {
    use crate::{Misfit, Preemption, Preemptor};
    let by = Preemptor { alloc: (ALLOC + 2).into(), namespace: "ci".into(), job: "logs".into(), priority: 90 };
    let eval = EVAL.into();
    let mut events = vec![
        SchedulerConfigured { preemption: Preemption { service: true, ..Preemption::default() } }.into(),
        of_alloc!(AllocPreempted { name: "web-1".to_owned(), group: "api".into(), slot: 2, priority: 50, by }),
        of_job!(EvalRequested { eval, trigger: Trigger::Rebalance }),
        of_job!(JobRebalanceStarted { eval }),
        of_job!(JobRebalanceEnded { eval, left: 1 }),
    ];
    let misfits = [Misfit::Unsuited(Filter::Datacenter), Misfit::Spread("${meta.rack}".to_owned())];
    events.extend(misfits.map(|misfit| of_alloc!(AllocMoveStarted { eval, misfit })));
    let reasons = [StopReason::Preempted, StopReason::Rebalanced, StopReason::MoveAbandoned];
    events.extend(reasons.map(|reason| of_alloc!(AllocStopRequested { reason, skip_shutdown_delay: false })));
    events
}

fn node_events() -> Vec<Event> {
    use DrainPurpose::*;
    let (node, key, reason) = (NODE.into(), || "rack".to_owned(), || "kernel upgrade".to_owned());
    let mut events = vec![
        NodeRegistered { node, profile: profile().into() }.into(),
        NodeMetaSet { node, key: key(), value: "r8".to_owned() }.into(),
        NodeMetaUnset { node, key: key(), hides_static: true }.into(),
        NodeMetaReset { node, key: key() }.into(),
        of_node!(NodeDown { reason: "no heartbeat for 8s".to_owned(), held: false }),
        of_node!(NodeDisconnected { reason: "no heartbeat for 8s".to_owned(), until: AT }),
        of_node!(NodeUp {}),
        of_node!(NodeVerdictLifted {}),
        of_node!(NodeRecounted {}),
        of_node!(NodeLeft { why: Departure::Shutdown }),
        of_node!(NodeLeft { why: Departure::Unlisted }),
        of_node!(NodeJoined {}),
        of_node!(NodeRemoved { reason: reason() }),
        of_node!(NodeReadmitted {}),
        of_node!(NodePurged { reason: reason(), keeps_tombstone: true }),
        of_node!(NodeEligibilityChanged { eligible: false }),
        of_node!(NodeHealthChanged { problem: Some("exit code 1".to_owned()) }),
        of_node!(NodeDrainCompleted {}),
        of_node!(NodeDrainCanceled { reason: reason() }),
        of_node!(NodeDrainAbandoned { reason: "the node was purged".to_owned() }),
    ];
    let (deadline, deadline_at) = (Some(Span::from_secs(300)), Some(AT));
    events.extend([Operator, Shutdown, Discovery, Removal].map(|purpose| {
        let (reason, meta) = (reason(), texts("ticket", "7"));
        of_node!(NodeDrainStarted {
            purpose,
            deadline,
            deadline_at,
            ignore_system: true,
            start_first: false,
            reason,
            meta
        })
    }));
    events
}

fn breach(signal: PressureSignal, severity: Severity) -> Breach {
    Breach { signal, severity, threshold: 1000, target: 1500, available: 900, capacity: 10_000 }
}

fn pressure_events() -> Vec<Event> {
    use {Relief::*, Retention::*};
    let (at, before) = (AT, breach(PressureSignal::NodefsInodes, Severity::Hard));
    let started = |signal| of_node!(NodePressureStarted { at, breach: breach(signal, Severity::Soft) });
    let mut events = PressureSignal::ALL.map(started).to_vec();
    events.push(of_node!(NodePressureEnded { at, signal: before.signal }));
    let cleaned =
        |cleanup| Cleaned { cleanup, count: 1, removed: vec!["redis:7".to_owned()], error: Some("busy".to_owned()) };
    let cleanups = [Cleanup::DeadContainers, Cleanup::AllocDirs, Cleanup::UnusedImages].map(cleaned);
    let reliefs = [
        Enough { available: 1600 },
        TooLittle { available: 1400 },
        OutOfReach { available: 900, evictable: 20 },
        Unmeasured { error: "input/output error".to_owned() },
    ];
    events.extend(reliefs.map(|after| of_node!(NodeReclaimed { at, before, cleanups: cleanups.to_vec(), after })));
    let (percent, limit) = (85, 80);
    let rules = [
        DiskUsage { percent, limit },
        InodeUsage { percent, limit },
        MaxAllocs { count: 51, limit: 50 },
        Age,
        Requested,
    ];
    events.extend(rules.map(|rule| of_node!(NodeTidied { at, rule, cleaned: cleaned(Cleanup::UnusedImages) })));
    let choices = [Choice::OnlyCandidate, Choice::OverRequest, Choice::LowestPriority, Choice::LargestExcess];
    events.extend(choices.into_iter().zip([Grounds::EphemeralDisk, Grounds::Pressure(before)].repeat(2)).map(
        |(choice, grounds)| {
            let eviction =
                Eviction { grounds, usage: Some(700), request: Some(300), priority: 50, choice, candidates: 3 };
            of_alloc!(AllocEvicted { name: "web-1".to_owned(), group: "api".into(), slot: 2, at, eviction })
        },
    ));
    events
}

fn job_events() -> Vec<Event> {
    use {
        DelayFunction::*,
        Dimension::*,
        JobKind::*,
        RestartMode::*,
        Trigger::{AllocChanged, NodeChanged, Takeover, Waiting},
    };
    let submission = Submission {
        source: "job \"web\" {}\n".to_owned(),
        format: "hcl2".to_owned(),
        variable_flags: texts("a", "1"),
        variables: "b = 2".to_owned(),
    };
    let jobs = [
        job(Service, Fail, Constant),
        job(Batch, Delay, Exponential),
        job(System, Fail, Fibonacci),
        job(Sysbatch, Fail, Constant),
    ];
    let registered = |spec: Job| {
        of_job!(JobRegistered { version: 7, spec: spec.into(), submission: Some(submission.clone().into()) })
    };
    let mut events = jobs.map(registered).to_vec();
    events.push(of_job!(JobStopped { version: 8, purge: true, skip_shutdown_delay: false }));

    let eval = EVAL.into();
    let triggers = [Trigger::JobRegistered, Trigger::JobStopped, NodeChanged, AllocChanged, Waiting, Takeover];
    events.extend(triggers.map(|trigger| of_job!(EvalRequested { eval, trigger })));
    let mut filters = vec![Filter::NodeDown, Filter::Datacenter, Filter::NodePool, Filter::Driver("docker".to_owned())];
    filters.push(Filter::Constraint("${meta.rack} = r7".to_owned()));
    filters.extend([Cpu, Memory, Disk, Dimension::Port(8080), DynamicPorts].map(Filter::Exhausted));
    filters.extend([Filter::NodeLeft, Filter::NodeRemoved, Filter::Draining, Filter::Ineligible, Filter::Unhealthy]);
    filters.extend([Filter::Pressure(PressureSignal::Memory), Filter::Uncounted]);
    filters.extend([Filter::Volume("data[0]".to_owned()), Filter::ReadOnlyVolume("data".to_owned())]);
    let shortfall =
        Shortfall { group: "api".into(), missing: 2, nodes: 120, excluded: filters.into_iter().zip(1..).collect() };
    events.push(of_job!(EvalBlocked { eval, shortfalls: vec![shortfall] }));
    events.push(of_job!(EvalCompleted { eval, blocked_eval: Some((EVAL + 1).into()) }));
    events.extend([of_job!(EvalCanceled { eval }), of_job!(EvalCollected { eval })]);
    events.extend(deployment_events());
    events.extend([of_job!(JobVersionCollected { job_index: Index(9) }), of_job!(JobCollected {})]);
    events
}

fn deployment_events() -> Vec<Event> {
    let (deployment, group) = (DEPLOYMENT.into(), || GroupName::from("api"));
    let groups = vec![RolloutTerms { group: group(), total: 3, canaries: 1, baseline: Some(Index(9)) }];
    let meta = [("load".to_owned(), 0.75.into())].into_iter().collect();
    let remark = ScalingRemark { message: "busy".to_owned(), is_error: false, meta }.into();
    let mut events = vec![
        of_job!(DeploymentStarted { deployment, job_index: Index(10), version: 8, groups }),
        of_job!(DeploymentPaused { deployment }),
        of_job!(DeploymentResumed { deployment }),
        of_job!(DeploymentPromoted { deployment, groups: vec![group()] }),
        of_job!(DeploymentSucceeded { deployment }),
        of_job!(DeploymentCancelled { deployment, job_stopped: true }),
        of_job!(DeploymentCollected { deployment }),
        of_alloc!(AllocHealthy { deployment }),
        of_alloc!(AllocPromoted { deployment }),
        of_alloc!(AllocStopRequested { reason: StopReason::CanaryDropped, skip_shutdown_delay: false }),
        of_job!(EvalRequested { eval: EVAL.into(), trigger: Trigger::Deployment }),
        of_job!(JobStabilitySet { job_index: Index(10), version: 8, stable: true }),
        of_job!(JobReverted { to: 7 }),
        of_job!(JobScaled { group: group(), count: Some(5), previous: 3, remark, eval: Some(EVAL.into()) }),
    ];
    let setbacks = [Setback::ProgressDeadline(group()), Setback::Unhealthy(group()), Setback::Marked];
    events.extend(setbacks.map(|setback| of_job!(DeploymentFailed { deployment, setback, reverts_to: Some(7) })));
    let ailments = [Ailment::Failed, Ailment::HealthyDeadline, Ailment::Marked];
    events.extend(ailments.map(|ailment| of_alloc!(AllocUnhealthy { deployment, ailment })));
    events
}

fn service_events() -> Vec<Event> {
    let (key, service) = (|| "group-api-web-http".to_owned(), || "web".to_owned());
    let check = |status| catalogue::CheckResult {
        id: "00c0ffee00c0ffee".to_owned(),
        name: "alive".to_owned(),
        status,
        output: "HTTP 200".to_owned(),
        http_status: Some(200),
    };
    let instance = catalogue::Instance {
        key: key(),
        name: service(),
        address: "192.0.2.1".to_owned(),
        port: 8080,
        tags: vec!["public".to_owned()],
        meta: texts("team", "a"),
        health: None,
        checks: vec![check(None)],
        problem: None,
    };
    let mut events = vec![of_alloc!(ServiceRegistered { at: AT, instance: instance.into() })];
    events.extend([CheckStatus::Passing, CheckStatus::Warning, CheckStatus::Critical].map(Some).map(|health| {
        of_alloc!(ServiceCheckChanged { at: AT, key: key(), service: service(), check: check(health), health })
    }));
    events.push(of_alloc!(ServiceDeleted { key: key(), service: service() }));
    events.push(of_alloc!(ServiceDeregistered { at: AT, key: key(), service: service() }));
    events
}

fn alloc_events() -> Vec<Event> {
    use StopReason::*;
    let mut events = vec![
        of_alloc!(AllocPlaced {
            job_index: Index(9),
            group: "api".into(),
            slot: 2,
            eval: EVAL.into(),
            deployment: Some(DEPLOYMENT.into()),
            is_canary: true,
            resources: Resources { cpu_mhz: 100, memory_mb: 300, disk_mb: 301 },
            ports: vec![AssignedPort { label: "http".to_owned(), port: 8080 }],
            replaces: Some((ALLOC + 1).into()),
        }),
        of_alloc!(AllocUpdated { job_index: Index(10), deployment: Some(DEPLOYMENT.into()) }),
        of_alloc!(AllocLost { name: "web-1".to_owned(), group: "api".into(), slot: 2 }),
        of_alloc!(AllocUnknown { until: Some(AT) }),
        of_alloc!(AllocFound {}),
        of_alloc!(AllocRestartRequested { tasks: crate::intervention::Restarted::Running }),
        of_alloc!(AllocRestartRequested { tasks: crate::intervention::Restarted::All }),
        of_alloc!(AllocRestartRequested { tasks: crate::intervention::Restarted::Task("server".into()) }),
        of_alloc!(AllocSignalRequested { task: Some("server".into()), signal: crate::Signal::Hup }),
        of_alloc!(AllocExecRequested {
            task: "server".into(),
            command: "sh".to_owned(),
            action: Some("flush".to_owned())
        }),
        of_alloc!(AllocStopRequested { reason: StopReason::Operator, skip_shutdown_delay: false }),
        of_alloc!(AllocCollected {}),
        of_alloc!(AllocRescheduleDelayed { until: AT }),
        of_alloc!(AllocRescheduleDenied {}),
    ];
    let reasons = [StopReason::JobStopped, JobChanged, NotNeeded, NodeUnsuitable, Replaced, Drain, Evicted];
    events.extend(reasons.map(|reason| of_alloc!(AllocStopRequested { reason, skip_shutdown_delay: true })));
    events.extend(
        [Ending::Succeeded, Ending::Failed, Ending::Stopped].map(|ending| of_alloc!(AllocEnded { at: AT, ending })),
    );

    events.extend(service_events());
    let (delay, kill_timeout) = (Span::from_secs(1), Span::from_secs(5));
    let mut changes = vec![TaskChange::Started, TaskChange::StartFailed { error: "no such file".to_owned() }];
    changes.extend(
        [Exit::Code(3), Exit::Signal(9), Exit::Unknown("the host restarted".to_owned()), Exit::OutOfMemory]
            .map(|exit| TaskChange::Exited { exit }),
    );
    changes.push(TaskChange::Restarting { delay });
    changes.push(TaskChange::Signalled { signal: crate::Signal::Hup });
    changes.push(TaskChange::Templated { message: "a template changed".to_owned() });
    changes.push(TaskChange::Preparing { message: "Downloading image".to_owned() });
    let causes = [
        TaskStopCause::Requested,
        TaskStopCause::SiblingFailed("proxy".into()),
        TaskStopCause::AgentStopping,
        TaskStopCause::Disconnected,
        TaskStopCause::Forgotten,
        TaskStopCause::Restart(crate::RestartCause::Operator),
        TaskStopCause::Restart(crate::RestartCause::Template),
        TaskStopCause::Restart(crate::RestartCause::Check("alive".to_owned())),
        TaskStopCause::Failed("its template cannot be rendered".to_owned()),
        TaskStopCause::LeaderEnded("main".into()),
        TaskStopCause::MainTasksEnded,
        TaskStopCause::OutOfTime,
        TaskStopCause::Evicted(Grounds::EphemeralDisk),
    ];
    changes.extend(causes.map(|why| TaskChange::Stopping { why, delay, kill_timeout }));
    changes.push(TaskChange::Ended { ending: Ending::Failed, reason: "no restarts are left".to_owned() });
    let ids = || (ALLOC.into(), NODE.into(), Namespace::default(), "web".into());
    events.extend(changes.into_iter().map(|change| Event::for_task(ids(), "server".into(), AT, change)));
    events
}

/// Five records: three with events, one of refusals, and an empty one.
pub fn entries() -> Vec<Vec<Entry>> {
    let session = Sender::Session(0x5e55_1011.into());
    let mut index = Index::ZERO;
    let mut entry = |actor: Actor, sender, refused, events: Vec<Event>| {
        let (origin, first) = (Origin { sender, number: 70_000 }, index.next());
        let logged = |event| {
            index = index.next();
            let cause = if index == first { Cause::Request(origin) } else { Cause::Event(first) };
            Logged { index, time: AT, actor: actor.clone(), cause, event }
        };
        Entry { events: events.into_iter().map(logged).collect(), time: AT, actor, origin, refused }
    };
    let mut records = vec![
        vec![entry(Actor::Service(Role::Recorder, Epoch(1)), session, None, cluster_events())],
        vec![
            entry(Actor::anonymous(), session, None, job_events()),
            entry(Actor::Injection, session, None, Vec::new()),
        ],
        vec![entry(Actor::Node(NODE.into()), Sender::Outbox(NODE.into()), None, alloc_events())],
    ];
    use RefusalKind::*;
    let refusal =
        |kind| entry(Actor::anonymous(), session, Some(Refused { kind, reason: "no".to_owned() }), Vec::new());
    records.extend([[Invalid, NotFound, Conflict, Forbidden, Deposed].map(refusal).into(), Vec::new()]);
    records
}

pub fn write(mut position: Position, records: &[Vec<Entry>]) -> Vec<Vec<u8>> {
    let record = |entries: &Vec<Entry>| {
        let mut writer = RecordWriter::new(position, Epoch(1));
        entries.iter().for_each(|entry| writer.push(entry).unwrap());
        let message;
        (message, position) = writer.seal();
        message
    };
    records.iter().map(record).collect()
}
