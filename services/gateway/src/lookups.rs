//! Answers what nodes ask for their tasks' templates. A node learns only what a task of its own may.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use drayman_bus::Bus;
use drayman_events::{
    Namespace, NodeId, VariablePath,
    catalogue::Instance,
    lookup::{self, Fact, Facts, Findings, Listed, Lookup, LookupError, MAX_NEEDS, Need, Progress, VariableInfo},
    subjects::{self, FromNode},
    variable::VariableName,
    wire,
};
use drayman_state::{Enlisted, State, Variable};
use futures_util::StreamExt;

use crate::{Gateway, http::Failure, keyring::Keyring, topics::Topic};

const LONGEST_HOLD: Duration = Duration::from_secs(60);
/// A task has one under way, or two just after a restart.
const MOST_PER_NODE: usize = 4096;

pub async fn serve(gateway: &Arc<Gateway>) -> anyhow::Result<Infallible> {
    let subscription = gateway.bus.client().queue_subscribe(FromNode::Lookup.of_every_node(), "gateway".to_owned());
    let mut questions = subscription.await.context("cannot subscribe to nodes' lookups")?;
    let mut under_way = HashMap::<NodeId, Arc<()>>::new();
    while let Some(message) = questions.next().await {
        let (Some(node), Some(reply)) = (subjects::sending_node(&message.subject), Bus::reply_subject(&message)) else {
            continue;
        };
        if under_way.len() == under_way.capacity() {
            under_way.retain(|_, count| Arc::strong_count(count) > 1);
        }
        let (gateway, count) = (Arc::clone(gateway), Arc::clone(under_way.entry(node).or_default()));
        tokio::spawn(async move {
            let answer = match wire::decode(&message.payload) {
                _ if Arc::strong_count(&count) > MOST_PER_NODE => Err("this node asks too much at once".to_owned()),
                Ok(lookup) => answer(&gateway, node, &lookup).await,
                Err(error) => Err(format!("the gateway cannot read the question: {error}")),
            };
            let mut bytes = wire::encode(&answer.map_err(LookupError));
            if bytes.len() > gateway.bus.client().max_payload() {
                let problem = LookupError("the services asked for do not fit in one NATS message".to_owned());
                bytes = wire::encode(&Err::<Findings, _>(problem));
            }
            gateway.bus.publish(reply, bytes).await;
        });
    }
    bail!("the subscription to nodes' lookups has ended")
}

async fn answer(gateway: &Gateway, node: NodeId, lookup: &Lookup) -> Result<Findings, String> {
    if lookup.needs.len() > MAX_NEEDS {
        return Err(format!("the task's templates ask for over {MAX_NEEDS} services and variables"));
    }
    let (known, hold) = lookup.hold.map_or((None, Duration::ZERO), |(digest, hold)| (Some(digest), hold.into()));
    let look = |state: &State| {
        let progress = Progress { restored: state.cluster().restored.map(|at| at.time), index: state.index() };
        if progress < lookup.after {
            return Err("the gateway is behind the log".to_owned());
        }
        // A backup lists instances that have gone, and lacks their successors. Tasks would restart for both.
        let reads_catalogue = || lookup.needs.iter().any(|need| matches!(need, Need::Service(_) | Need::Services));
        if state.wait_for_recounts(drayman_bus::now()).is_some() && reads_catalogue() {
            return Err("the log was restored, and nodes have yet to report their services".to_owned());
        }
        let reader = Reader::of(state, &gateway.keyring, node, lookup)?;
        let facts = lookup.needs.iter().map(|need| Ok((need.clone(), reader.fact(need)?)));
        let facts = facts.collect::<Result<Facts, Failure>>().map_err(|failure| failure.message)?;
        Ok(Findings { progress, facts: Some(facts).filter(|facts| known != Some(lookup::digest(facts))) })
    };
    let is_news = |found: &Result<Findings, String>| !found.as_ref().is_ok_and(|found| found.facts.is_none());
    let found = gateway.projection.watch(Topic::Lookups, hold.min(LONGEST_HOLD), look, is_news).await;
    found.map_err(|failure| failure.message)?
}

/// The state, as far as one task may see it.
struct Reader<'a> {
    state: &'a State,
    keyring: &'a Keyring,
    namespace: &'a Namespace,
    paths: [VariablePath; 4],
}

impl<'a> Reader<'a> {
    fn of(state: &'a State, keyring: &'a Keyring, node: NodeId, lookup: &Lookup) -> Result<Self, String> {
        let alloc = state.allocs().get(lookup.alloc).filter(|alloc| alloc.node == node && !alloc.has_ended());
        let found = alloc.and_then(|alloc| {
            let task = state.group_of(alloc)?.task(&lookup.task)?;
            let job = &state.versions().get(alloc.job_index)?.spec;
            // A launch of a dispatched job is two steps from the job that was submitted.
            let submitted = job.parent.as_ref().map(|parent| parent.parent().unwrap_or_else(|| parent.clone()));
            let paths = VariablePath::of_task(submitted.as_ref().unwrap_or(&job.id), &alloc.group, &task.name);
            (!task.templates.is_empty()).then_some(Self { state, keyring, namespace: &alloc.job.namespace, paths })
        });
        found.ok_or_else(|| "the gateway knows of no such task on this node".to_owned())
    }

    fn variable(&self, path: &VariablePath) -> Option<&'a Arc<Variable>> {
        self.state.registers().variables.get(&VariableName { namespace: self.namespace.clone(), path: path.clone() })
    }

    fn fact(&self, need: &Need) -> Result<Fact, Failure> {
        Ok(match need {
            Need::Variable(path) if !self.paths.contains(path) => {
                let own = self.paths.each_ref().map(|path| path.as_str()).join(", ");
                Fact::Denied(format!("this task may not read the variable {:.128?}, but only: {own}", path.as_str()))
            }
            Need::Variable(path) => {
                let open = |it: &Arc<Variable>| self.keyring.open(it).map(|items| (info(it), items));
                Fact::Variable(self.variable(path).map(open).transpose()?)
            }
            Need::Variables => {
                Fact::Variables(self.paths.iter().filter_map(|it| self.variable(it)).map(info).collect())
            }
            Need::Service(name) => Fact::Service(self.state.instances(self.namespace, name).map(listed).collect()),
            Need::Services => {
                let mut all = BTreeMap::<_, BTreeSet<_>>::new();
                for Enlisted { instance, .. } in self.state.catalogue(Some(self.namespace)) {
                    all.entry(instance.name.clone()).or_default().extend(instance.tags.iter().cloned());
                }
                Fact::Services(all)
            }
        })
    }
}

fn info(variable: &Arc<Variable>) -> VariableInfo {
    let Variable { name, created, modified, .. } = &**variable;
    VariableInfo {
        namespace: name.namespace.clone(),
        path: name.path.clone(),
        created: (created.index, created.time),
        modified: (modified.index, modified.time),
    }
}

fn listed(Enlisted { instance, alloc, node, .. }: Enlisted<'_>) -> Listed {
    Listed {
        instance: Instance { checks: Vec::new(), problem: None, ..instance.clone() },
        job: alloc.job.id.clone(),
        alloc: alloc.id,
        node: node.id,
        node_name: node.profile.name.clone(),
        node_address: node.profile.address.to_string(),
        datacenter: node.profile.datacenter.clone(),
    }
}
