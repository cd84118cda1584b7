//! Finding things by the start of their ID, or by a part of their name.

use std::collections::BTreeMap;

use axum::body::Body;
use drayman_acl::{Capability, Level};
use drayman_events::{
    AllocId, DeploymentId, EvalId, Index, JobKey, NodeId,
    job::{Driver, Exec, RawExec},
};
use drayman_hcl::{did_you_mean, quote};
use drayman_state::{JobVersion, State};
use serde_json::{Value, json};

use crate::{
    call::Call,
    http::{Failure, Fields, Outcome},
    routes::{Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Put "/v1/search"       [] by_prefix => Filtered;
    Put "/v1/search/fuzzy" [] by_name   => Filtered;
};

const MOST_BY_PREFIX: usize = 20;
const MOST_BY_NAME: usize = 100;
const SHORTEST_TEXT: usize = 2;

/// Nomad's clients ask for those that are always empty here too.
const CONTEXTS: &[&str] = &[
    "jobs",
    "allocs",
    "evals",
    "nodes",
    "namespaces",
    "deployment",
    "node_pools",
    "vars",
    "scaling_policy",
    "volumes",
    "host_volumes",
    "plugins",
];

/// What is sought, and where. Go's clients put their query's options into the body too.
async fn question(body: Body, key: &str) -> Result<(String, Vec<&'static str>), Failure> {
    let mut fields = Fields::read(body).await?;
    let (text, context): (String, String) = (fields.take(key)?, fields.take("Context")?);
    for option in ["Region", "Namespace", "AuthToken", "AllowStale", "Prefix"] {
        fields.take::<Value>(option)?;
    }
    fields.finish()?;
    let contexts: Vec<_> = CONTEXTS.iter().copied().filter(|it| ["all", "", it].contains(&context.as_str())).collect();
    if contexts.is_empty() {
        let help = did_you_mean(&context, CONTEXTS.iter().copied().chain(["all"]));
        return Err(Failure::invalid(format!("there is no context {}; {help}", quote(&context))));
    }
    Ok((text, contexts))
}

/// The state, as far as the caller may see it.
struct Search<'a> {
    call: &'a Call,
    state: &'a State,
}

type Found<'a, T> = Box<dyn Iterator<Item = T> + 'a>;

impl<'a> Search<'a> {
    fn is_asked(&self, namespace: &str) -> bool {
        self.call.query.namespace().is_none_or(|asked| *asked == *namespace)
    }

    fn shows(&self, job: &JobKey) -> bool {
        self.is_asked(&job.namespace) && self.call.may_read(job)
    }

    fn jobs(&self, capability: Capability) -> impl Iterator<Item = &JobVersion> {
        let shown = move |job: &&JobVersion| {
            let namespace = &job.spec.namespace;
            !job.is_purged() && self.is_asked(namespace) && self.call.caller.grants.namespace(namespace, capability)
        };
        self.state.jobs(..).map(AsRef::as_ref).filter(shown)
    }

    fn namespaces(&self) -> impl Iterator<Item = String> {
        let stored = self.state.registers().namespaces.values().map(|it| it.name.to_string());
        let names: std::collections::BTreeSet<_> = stored.chain(["default".to_owned()]).collect();
        names.into_iter().filter(|name| self.call.caller.grants.sees_namespace(name))
    }

    fn starting_with(&'a self, context: &str, prefix: &'a str) -> Found<'a, String> {
        let (state, starts) = (self.state, move |name: &String| name.starts_with(prefix));
        match context {
            "jobs" => Box::new(self.jobs(Capability::ListJobs).map(|job| job.spec.id.to_string()).filter(starts)),
            "allocs" => {
                let allocs = AllocId::starting_with(prefix).into_iter().flat_map(|ids| state.allocs().range(ids));
                Box::new(allocs.filter(|alloc| self.shows(&alloc.job)).map(|alloc| alloc.id.to_string()))
            }
            "evals" => {
                let evals = EvalId::starting_with(prefix).into_iter().flat_map(|ids| state.evals().range(ids));
                Box::new(evals.filter(|eval| self.shows(&eval.job)).map(|eval| eval.id.to_string()))
            }
            "deployment" => {
                let all =
                    DeploymentId::starting_with(prefix).into_iter().flat_map(|ids| state.deployments().range(ids));
                Box::new(all.filter(|deployment| self.shows(&deployment.job)).map(|it| it.id.to_string()))
            }
            "scaling_policy" => {
                Box::new(super::scaling::listed(self.call, state).value.into_iter().map(|it| it.id).filter(starts))
            }
            "nodes" if self.call.caller.grants.node(Level::Read) => {
                let nodes = NodeId::starting_with(prefix).into_iter().flat_map(|ids| state.nodes().range(ids));
                Box::new(nodes.map(|node| node.id.to_string()))
            }
            "node_pools" => {
                let shown = |name: &&str| self.call.caller.grants.node_pool(name, drayman_acl::PoolCapability::Read);
                Box::new(state.pools().into_keys().filter(shown).map(str::to_owned).filter(starts))
            }
            "namespaces" => Box::new(self.namespaces().filter(starts)),
            "vars" => Box::new(super::variables::paths(self.call, state).filter(starts)),
            _ => Box::new(std::iter::empty()),
        }
    }

    /// Each is the kind of match, the name, and what leads to the thing.
    fn named(&'a self, context: &'static str) -> Found<'a, (&'static str, String, Vec<String>)> {
        match context {
            "jobs" => {
                let jobs = self.jobs(Capability::ListJobs).map(|job| ("jobs", job.spec.name.clone(), scope(job, &[])));
                Box::new(jobs.chain(self.jobs(Capability::ReadJob).flat_map(parts)))
            }
            "allocs" => {
                Box::new(
                    self.state.allocs().values().filter(|alloc| self.shows(&alloc.job)).map(|alloc| {
                        ("allocs", alloc.name(), vec![alloc.job.namespace.to_string(), alloc.id.to_string()])
                    }),
                )
            }
            "nodes" if self.call.caller.grants.node(Level::Read) => Box::new(
                self.state.nodes().values().map(|node| ("nodes", node.profile.name.clone(), vec![node.id.to_string()])),
            ),
            "namespaces" | "node_pools" | "vars" => {
                Box::new(self.starting_with(context, "").map(move |name| (context, name, Vec::new())))
            }
            _ => Box::new(std::iter::empty()),
        }
    }
}

fn scope(job: &JobVersion, within: &[&str]) -> Vec<String> {
    [&*job.spec.namespace, &*job.spec.id].iter().chain(within).map(|&part| part.to_owned()).collect()
}

fn parts(job: &JobVersion) -> Vec<(&'static str, String, Vec<String>)> {
    let mut parts = Vec::new();
    for group in &job.spec.groups {
        parts.push(("groups", group.name.to_string(), scope(job, &[])));
        parts.extend(group.services.iter().map(|it| ("services", it.name.clone(), scope(job, &[&group.name]))));
        for task in &group.tasks {
            let within = || scope(job, &[&group.name, &task.name]);
            parts.push(("tasks", task.name.to_string(), scope(job, &[&group.name])));
            parts.extend(task.services.iter().map(|service| ("services", service.name.clone(), within())));
            parts.push(match &task.driver {
                Driver::Docker(options) => ("images", options.image.clone(), within()),
                Driver::Exec(Exec { command, .. }) | Driver::RawExec(RawExec { command, .. }) => {
                    ("commands", command.clone(), within())
                }
            });
        }
    }
    parts
}

/// Each kind has been given one match more than `most`, if there is one.
fn answer(
    call: &Call,
    index: Index,
    contexts: &[&str],
    mut matches: BTreeMap<&str, Vec<Value>>,
    most: usize,
) -> Outcome {
    let mut truncations: BTreeMap<_, _> = contexts.iter().map(|context| (*context, false)).collect();
    truncations.extend(matches.iter().map(|(kind, found)| (*kind, found.len() > most)));
    matches.values_mut().for_each(|found| found.truncate(most));
    let reply = json!({"Matches": matches, "Truncations": truncations, "Index": index, "KnownLeader": true});
    call.receipt(index, reply)
}

async fn by_prefix(call: Call, body: Body) -> Outcome {
    let (prefix, contexts) = question(body, "Prefix").await?;
    let look = |state: &State| {
        let search = Search { call: &call, state };
        let found =
            |context| search.starting_with(context, &prefix).take(MOST_BY_PREFIX + 1).map(Value::from).collect();
        (state.index(), contexts.iter().map(|context| (*context, found(context))).collect())
    };
    let (index, matches) = call.read(look).await?;
    answer(&call, index, &contexts, matches, MOST_BY_PREFIX)
}

async fn by_name(call: Call, body: Body) -> Outcome {
    let (text, contexts) = question(body, "Text").await?;
    if text.chars().count() < SHORTEST_TEXT {
        return Err(Failure::invalid(format!("\"Text\" must have at least {SHORTEST_TEXT} characters")));
    }
    let sought = text.to_lowercase();
    let look = |state: &State| {
        let (search, mut matches) = (Search { call: &call, state }, BTreeMap::<_, Vec<_>>::new());
        for (kind, name, scope) in contexts.iter().flat_map(|context| search.named(context)) {
            if name.to_lowercase().contains(&sought) && matches.entry(kind).or_default().len() <= MOST_BY_NAME {
                matches.entry(kind).or_default().push(json!({"ID": name, "Scope": scope}));
            }
        }
        // These have no names.
        for context in contexts.iter().filter(|context| matches!(**context, "evals" | "deployment")) {
            let found = search.starting_with(context, &text).take(MOST_BY_NAME + 1).map(|id| json!({"ID": id}));
            matches.insert(context, found.collect());
        }
        (state.index(), matches)
    };
    let (index, matches) = call.read(look).await?;
    answer(&call, index, &contexts, matches, MOST_BY_NAME)
}
