//! What a task's templates are told. A node learns only what a task of its own may.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_events::{
    Namespace, NodeId, Timestamp, VariablePath,
    catalogue::Instance,
    job::ALL_POOLS,
    lookup::{self, Fact, Facts, Findings, Listed, ListedNode, Lookup, Need, Progress, VariableInfo},
    variable::{Items, VariableName},
};

use crate::{Enlisted, Membership, Node, State, Variable};

/// Decrypts a variable.
type Opener<'a> = &'a dyn Fn(&Variable) -> Result<Items, String>;

impl State {
    /// An error says why there is no answer now.
    pub fn look_up(&self, node: NodeId, lookup: &Lookup, now: Timestamp, open: Opener) -> Result<Findings, String> {
        let progress = Progress { restored: self.cluster().restored.map(|at| at.time), index: self.index() };
        if progress < lookup.after {
            return Err("the gateway is behind the log".to_owned());
        }
        // A backup lists instances that have gone, and lacks their successors. Tasks would restart for both.
        let reads_catalogue = || lookup.needs.iter().any(|need| !matches!(need, Need::Variable(_) | Need::Variables));
        if self.wait_for_recounts(now).is_some() && reads_catalogue() {
            return Err("the log was restored, and nodes have yet to report their services".to_owned());
        }
        let reader = Reader::of(self, open, node, lookup)?;
        let facts = lookup.needs.iter().map(|need| Ok((need.clone(), reader.fact(need)?)));
        let (facts, known) = (facts.collect::<Result<Facts, String>>()?, lookup.hold.map(|(digest, _)| digest));
        Ok(Findings { progress, facts: Some(facts).filter(|facts| known != Some(lookup::digest(facts))) })
    }
}

/// The state, as far as one task may see it.
struct Reader<'a> {
    state: &'a State,
    open: Opener<'a>,
    namespace: &'a Namespace,
    pool: &'a str,
    paths: [VariablePath; 4],
}

impl<'a> Reader<'a> {
    fn of(state: &'a State, open: Opener<'a>, node: NodeId, lookup: &Lookup) -> Result<Self, String> {
        let alloc = state.allocs().get(lookup.alloc).filter(|alloc| alloc.node == node && !alloc.has_ended());
        let found = alloc.and_then(|alloc| {
            let task = state.group_of(alloc)?.task(&lookup.task)?;
            let job = &state.versions().get(alloc.job_index)?.spec;
            // A launch of a dispatched job is two steps from the job that was submitted.
            let submitted = job.parent.as_ref().map(|parent| parent.parent().unwrap_or_else(|| parent.clone()));
            let paths = VariablePath::of_task(submitted.as_ref().unwrap_or(&job.id), &alloc.group, &task.name);
            let (namespace, pool) = (&alloc.job.namespace, &*job.node_pool);
            (!task.templates.is_empty()).then_some(Self { state, open, namespace, pool, paths })
        });
        found.ok_or_else(|| "the gateway knows of no such task on this node".to_owned())
    }

    fn variable(&self, path: &VariablePath) -> Option<&'a Arc<Variable>> {
        self.state.registers().variables.get(&VariableName { namespace: self.namespace.clone(), path: path.clone() })
    }

    /// The job could run on each of them.
    fn nodes(&self) -> impl Iterator<Item = &'a Arc<Node>> {
        let is_open = |node: &&Arc<Node>| self.pool == ALL_POOLS || self.pool == node.profile.pool;
        self.state.nodes().values().filter(is_open).filter(|node| node.membership() == Membership::Member)
    }

    fn fact(&self, need: &Need) -> Result<Fact, String> {
        Ok(match need {
            Need::Variable(path) if !self.paths.contains(path) => {
                let own = self.paths.each_ref().map(|path| path.as_str()).join(", ");
                Fact::Denied(format!("this task may not read the variable {:.128?}, but only: {own}", path.as_str()))
            }
            Need::Variable(path) => {
                let open = |it: &Arc<Variable>| (self.open)(it).map(|items| (info(it), items));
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
            Need::Nodes(datacenter) => {
                let is_there = |it: &&Arc<Node>| datacenter.as_ref().is_none_or(|name| it.profile.datacenter == *name);
                Fact::Nodes(self.nodes().filter(is_there).map(listed_node).collect())
            }
            Need::Datacenters => Fact::Datacenters(self.nodes().map(|it| it.profile.datacenter.clone()).collect()),
            Need::Node(name) => {
                let id = name.parse().ok();
                let mut named: Vec<_> =
                    self.nodes().filter(|it| it.profile.name == *name || Some(it.id) == id).collect();
                // One that is down may have been succeeded by a namesake.
                named.sort_by_key(|node| !node.is_ready());
                Fact::Nodes(named.into_iter().map(listed_node).collect())
            }
            Need::NodeServices(node) => {
                let own = self.state.live_allocs_on(*node).filter(|alloc| alloc.job.namespace == *self.namespace);
                Fact::Service(own.flat_map(|alloc| self.state.instances_of(alloc)).map(listed).collect())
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

fn listed_node(node: &Arc<Node>) -> ListedNode {
    ListedNode {
        id: node.id,
        name: node.profile.name.clone(),
        address: node.profile.address.to_string(),
        datacenter: node.profile.datacenter.clone(),
        meta: node.meta().into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
    }
}
