//! Waits for the cluster to settle, and gathers what the checker needs.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use fault_checker::{Event, Evidence, Finding, Head, View, tasks::Tasks};

use crate::{
    PATIENCE,
    clients::Clients,
    cluster::Cluster,
    host::{Class, GATEWAY, Host, ROOT, SERVICES},
    http::{API_PORT, Endpoint, HEALTH_PORT, items, text},
    jetstream::Replicas,
    lab::Lab,
};

/// Longer than a node's TTL and grace, so that one that is about to go down shows.
const LULL: Duration = Duration::from_secs(6);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct Witness<'a> {
    lab: &'a Lab,
    clients: &'a Clients,
    /// The one whose word is taken for the log.
    gateway: Endpoint,
    pub events: Vec<Event>,
    pub head: Option<Head>,
}

fn api(gateway: Host) -> Endpoint {
    Endpoint { host: gateway, port: API_PORT, patience: Duration::from_secs(90) }
}

fn agents() -> Vec<String> {
    Host::of(Class::Agent).iter().map(Host::to_string).collect()
}

fn lines(findings: &[Finding]) -> String {
    Vec::from_iter(findings.iter().map(Finding::to_string)).join("\n")
}

/// Tries until `attempt` succeeds, and gives its last failure if that takes too long.
pub fn insist<T>(cluster: &mut Cluster, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        cluster.tend()?;
        match attempt() {
            Err(_) if start.elapsed() < PATIENCE && cluster.crashes.is_empty() => std::thread::sleep(POLL_INTERVAL),
            outcome => return outcome,
        }
    }
}

/// Every replica is current, every process healthy, and each role has one holder.
pub fn check_health() -> Result<()> {
    Replicas::on(&Host::of(Class::Nats))?.check_leaders()?;
    for program in SERVICES.into_iter().chain(["agent"]) {
        let ask = |host| Endpoint { port: HEALTH_PORT, ..api(host) }.fetch("GET", "/health");
        let healths = Host::running(program).into_iter().map(ask).collect::<Result<Vec<_>>>()?;
        let active = healths.iter().filter(|health| health.starts_with(b"active")).count();
        let wanted = if matches!(program, GATEWAY | "agent") { healths.len() } else { 1 };
        ensure!(active == wanted, "{active} of the {program}s are active");
    }
    Ok(())
}

impl<'a> Witness<'a> {
    pub fn new(lab: &'a Lab, clients: &'a Clients) -> Self {
        Self { lab, clients, gateway: api(Host::running(GATEWAY)[0]), events: Vec::new(), head: None }
    }

    pub fn turn_to(&mut self, gateway: Host) {
        self.gateway = api(gateway);
    }

    /// The IDs of the nodes that are ready, once there is one for each agent.
    pub fn nodes(&self) -> Result<Vec<String>> {
        let listed = self.gateway.json("/v1/nodes")?;
        let ready = items(&listed).iter().filter(|node| node["Status"] == "ready");
        let ready: Vec<_> = ready.map(|node| text(&node["ID"])).collect();
        ensure!(ready.len() == agents().len(), "{} nodes are ready", ready.len());
        Ok(ready)
    }

    /// The next look reads the whole log again, and not only what is new.
    pub fn forget_events(&mut self) -> Result<()> {
        self.events.clear();
        Ok(fs::write(self.lab.folder.join("events.jsonl"), "")?)
    }

    fn read_events(&mut self) -> Result<()> {
        let from = self.events.last().map_or(1, |event| event.index + 1);
        let read = self.gateway.fetch("GET", &format!("/v1/drayman/log?from={from}"))?;
        let parse = |line| Event::parse(line).with_context(|| format!("this is no event: {line}"));
        let new = str::from_utf8(&read)?.lines().filter(|line| !line.is_empty()).map(parse);
        self.events.extend(new.collect::<Result<Vec<_>>>()?);
        let mut kept = File::options().create(true).append(true).open(self.lab.folder.join("events.jsonl"))?;
        Ok(kept.write_all(&read)?)
    }

    fn tasks(&self) -> Result<Tasks> {
        let tasks = Tasks::observe(&self.lab.reach("/proc"), &self.lab.reach(Path::new(ROOT).join("notes")))?;
        fs::write(self.lab.folder.join("tasks.json"), serde_json::to_vec_pretty(&tasks.running)?)?;
        Ok(tasks)
    }

    /// A drain has to end by itself. Its node then stays closed, until an operator opens it.
    fn reopen_nodes(&self) -> Result<()> {
        for node in items(&self.gateway.json("/v1/nodes")?).iter().filter(|node| node["Scheduling"] == "ineligible") {
            self.clients.reopen(self.gateway.host, text(&node["ID"]));
        }
        Ok(())
    }

    /// Succeeds if the nodes run what the log wants, and nothing else.
    pub fn check_rest(&mut self) -> Result<()> {
        self.reopen_nodes()?;
        self.read_events()?;
        let findings = fault_checker::check_rest(&self.events, &agents(), &self.tasks()?);
        ensure!(findings.iter().all(|finding| !finding.breach.may_pass()), "{}", lines(&findings));
        Ok(())
    }

    /// Everything that the checker finds, after a lull that began at that sequence.
    fn judge(&mut self, lull: (u64, u64)) -> Result<Vec<Finding>> {
        let export = self.gateway.fetch("GET", "/v1/drayman/log/export")?;
        fs::write(self.lab.folder.join("log.export"), &export)?;
        self.read_events()?;
        let views = Host::running(GATEWAY).into_iter().map(view).collect::<Result<Vec<_>>>()?;
        let (findings, head) = fault_checker::check(Evidence {
            journal: &self.clients.journal(),
            events: &self.events,
            export: &export,
            earlier_head: self.head,
            hosts: &agents(),
            tasks: &self.tasks()?,
            views: &views,
            lull,
        });
        self.head = head.or(self.head);
        Ok(findings)
    }

    /// Fails unless the cluster comes to rest, stays there, and has broken no promise on the way.
    pub fn settle_and_check(&mut self, cluster: &mut Cluster) -> Result<()> {
        let stream_end = || Replicas::on(&Host::of(Class::Nats))?.agreed_end();
        let verdict = insist(cluster, || {
            check_health()?;
            self.check_rest()?;
            // gc would otherwise go on finding work as it ages.
            self.gateway.fetch("PUT", "/v1/system/gc")?;
            std::thread::sleep(POLL_INTERVAL);
            let before = stream_end()?;
            std::thread::sleep(LULL);
            let findings = self.judge((before, stream_end()?))?;
            let may_pass = !findings.is_empty() && findings.iter().all(|finding| finding.breach.may_pass());
            ensure!(!may_pass, "{}", lines(&findings));
            Ok(findings)
        });
        match verdict {
            Ok(findings) if findings.is_empty() => Ok(()),
            Ok(findings) => bail!("{}", lines(&findings)),
            Err(unrest) => {
                let mut lasting = self.judge((0, 0)).unwrap_or_default();
                lasting.retain(|finding| !finding.breach.may_pass());
                bail!("the cluster has not settled:\n{unrest:#}\n{}", lines(&lasting))
            }
        }
    }
}

fn view(gateway: Host) -> Result<View> {
    let (api, mut view) = (api(gateway), View { gateway: gateway.to_string(), ..View::default() });
    for job in items(&api.json("/v1/jobs")?) {
        view.jobs.insert(text(&job["ID"]), job["JobModifyIndex"].as_u64().unwrap_or(0));
    }
    let allocs = api.json("/v1/allocations?task_states=false")?;
    let running = items(&allocs).iter().filter(|it| it["ClientStatus"] == "running" && it["DesiredStatus"] == "run");
    view.running = running.map(|alloc| text(&alloc["ID"])).collect();
    for node in items(&api.json("/v1/nodes")?).iter().map(|node| text(&node["ID"])) {
        let dynamic = api.json(&format!("/v1/client/metadata?node_id={node}"))?["Dynamic"].take();
        view.meta.insert(node, serde_json::from_value(dynamic).context("dynamic metadata holds a null")?);
    }
    Ok(view)
}
