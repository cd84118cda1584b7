//! The parts of a state that are compared, each as the API shows it.

use std::{collections::BTreeSet, sync::Arc};

use drayman_events::{
    AllocId, DeploymentId, EvalId, Event, Index, JobKey, Namespace, NodeId, catalogue::status_name,
    variable::VariableName,
};
use drayman_state::{Alloc, Deployment, JobVersion, State, Variable};
use drayman_story::{Clearance, Realm, Subject};
use serde::Serialize;
use serde_json::{Value, json};

use super::fields::{Field, differing};
use crate::{
    shapes::{alloc, deployment, eval, job, merged, node, service},
    views::{AllocView, AllocViewer, EvalView, JobView, NodeView},
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Cluster,
    Node(NodeId),
    Job(JobKey),
    Alloc(AllocId),
    Eval(EvalId),
    Deployment(DeploymentId),
    /// With the key of its instance.
    Service(AllocId, String),
    Variable(VariableName),
}

/// Cheap to take, and rendered only if it may have changed.
pub enum View {
    Cluster(Value),
    Node(NodeView),
    Job(JobView),
    Alloc(AllocView),
    Eval(EvalView),
    Deployment(Arc<Deployment>),
    Service(service::Listed),
    Variable(Arc<Variable>),
}

#[derive(Debug, Serialize)]
pub struct Change {
    kind: &'static str,
    id: String,
    name: String,
    change: &'static str,
    fields: Vec<Field>,
}

/// These change with everything, or only repeat other fields.
const BOOKKEEPING: [&str; 10] = [
    "ModifyIndex",
    "ModifyTime",
    "CreateTime",
    "SubmitTime",
    "JobModifyIndex",
    "StatusUpdatedAt",
    "Events",
    "RescheduleTracker",
    "Resources",
    "Reserved",
];

impl From<&Subject> for Part {
    fn from(subject: &Subject) -> Self {
        match subject {
            Subject::Node(id) => Self::Node(*id),
            Subject::Job(key) => Self::Job(key.clone()),
            Subject::Alloc(id) => Self::Alloc(*id),
        }
    }
}

impl Part {
    /// An allocation has its services, a node its allocations, and a job those and its evaluations and deployments.
    /// Without a subject, it is all there is.
    pub fn all_of(state: &State, subject: Option<&Subject>) -> BTreeSet<Self> {
        let mut parts = BTreeSet::from([subject.map_or(Self::Cluster, Self::from)]);
        match subject {
            Some(Subject::Alloc(id)) => parts.extend(state.allocs().get(*id).into_iter().flat_map(Self::of_alloc)),
            Some(Subject::Node(id)) => parts.extend(state.allocs_on(*id).flat_map(Self::of_alloc)),
            Some(Subject::Job(key)) => {
                parts.extend(state.allocs_of(key).flat_map(Self::of_alloc));
                parts.extend(state.evals_of(key).map(|eval| Self::Eval(eval.id)));
                parts.extend(state.deployments_of(key).map(|it| Self::Deployment(it.id)));
            }
            None => {
                parts.extend(state.nodes().values().map(|node| Self::Node(node.id)));
                parts.extend(state.jobs(..).map(|job| Self::Job(job.spec.key())));
                parts.extend(state.allocs().values().flat_map(Self::of_alloc));
                parts.extend(state.evals().values().map(|eval| Self::Eval(eval.id)));
                parts.extend(state.deployments().values().map(|it| Self::Deployment(it.id)));
                parts.extend(state.registers().variables.values().map(|it| Self::Variable(it.name.clone())));
            }
        }
        parts
    }

    fn of_alloc(alloc: &Arc<Alloc>) -> impl Iterator<Item = Self> {
        let services = alloc.services.iter().map(|it| Self::Service(alloc.id, it.instance.key.clone()));
        services.chain([Self::Alloc(alloc.id)])
    }

    /// All that the event may change in the state that it meets.
    pub fn touched_by(state: &State, event: &Event) -> BTreeSet<Self> {
        let about = event.about();
        let job = about.job.map(|(namespace, id)| JobKey::new(namespace, id));
        let eval = match event {
            Event::EvalRequested(event) => Some(event.eval),
            Event::EvalBlocked(event) => Some(event.eval),
            Event::EvalCompleted(event) => Some(event.eval),
            Event::EvalCanceled(event) => Some(event.eval),
            Event::EvalCollected(event) => Some(event.eval),
            _ => None,
        };
        let mut parts = match (about.alloc, eval, &job, about.node) {
            (Some(alloc), ..) => Self::all_of(state, Some(&Subject::Alloc(alloc))),
            (_, Some(eval), ..) => BTreeSet::from([Self::Eval(eval)]),
            (_, _, Some(job), _) => Self::all_of(state, Some(&Subject::Job(job.clone()))),
            (.., Some(node)) => {
                let jobs = state.allocs_on(node).map(|alloc| Self::Job(alloc.job.clone()));
                jobs.chain(Self::all_of(state, Some(&Subject::Node(node)))).collect()
            }
            (None, None, None, None) => BTreeSet::from([Self::Cluster]),
        };
        let variable = |namespace, path| Self::Variable(VariableName { namespace, path });
        parts.extend(match event {
            Event::AllocPlaced(it) => it.replaces.map(Self::Alloc),
            Event::ServiceRegistered(it) => Some(Self::Service(it.alloc, it.instance.key.clone())),
            Event::VariableWritten(it) => Some(variable(it.namespace.clone(), it.path.clone())),
            Event::VariableDeleted(it) => Some(variable(it.namespace.clone(), it.path.clone())),
            _ => event.deployment().map(Self::Deployment),
        });
        // They count what becomes of their allocations.
        parts.extend(job.iter().flat_map(|job| state.deployments_of(job)).map(|it| Self::Deployment(it.id)));
        parts.extend(job.map(Self::Job));
        parts
    }

    /// Whether it is among [`Part::all_of`] the subject.
    pub fn belongs_to(&self, state: &State, subject: &Subject) -> bool {
        match (self, subject) {
            (Self::Alloc(id), Subject::Node(node)) => state.allocs().get(*id).is_some_and(|it| it.node == *node),
            (Self::Alloc(id), Subject::Job(key)) => state.allocs().get(*id).is_some_and(|it| it.job == *key),
            (Self::Eval(id), Subject::Job(key)) => state.evals().get(*id).is_some_and(|it| it.job == *key),
            (Self::Deployment(id), Subject::Job(key)) => state.deployments().get(*id).is_some_and(|it| it.job == *key),
            (Self::Service(alloc, _), _) => Self::Alloc(*alloc).belongs_to(state, subject),
            _ => *self == subject.into(),
        }
    }

    /// Of the cluster, each field is judged by itself.
    pub fn is_seen(&self, state: &State, clearance: &Clearance) -> bool {
        match self {
            Self::Cluster => true,
            Self::Node(_) => clearance.allows(Realm::Nodes),
            Self::Job(key) => clearance.sees_job(key),
            Self::Alloc(id) | Self::Service(id, _) => {
                state.allocs().get(*id).is_some_and(|it| clearance.sees_job(&it.job))
            }
            Self::Deployment(id) => state.deployments().get(*id).is_some_and(|it| clearance.sees_job(&it.job)),
            Self::Variable(name) => clearance.allows(Realm::Variable(&name.namespace, &name.path)),
            Self::Eval(id) => state.evals().get(*id).is_some_and(|it| clearance.sees_job(&it.job)),
        }
    }

    pub fn view(&self, state: &State, clearance: &Clearance) -> Option<View> {
        self.is_seen(state, clearance).then_some(())?;
        let (cluster, roster) = (state.cluster(), state.roster());
        let (operates, sees_nodes) = (clearance.allows(Realm::Services), clearance.allows(Realm::Nodes));
        let brake = cluster.brake.filter(|_| sees_nodes);
        Some(match self {
            Self::Cluster => View::Cluster(json!({
                "Epochs": operates.then_some(&cluster.epochs),
                "FormatLevel": operates.then_some(cluster.format_level),
                "Brake": brake.map(|(brake, _)| json!({"Silent": brake.silent, "Nodes": brake.nodes})),
                "Discovery": (sees_nodes && !roster.source.is_empty()).then(|| json!({
                    "Source": roster.source,
                    "Listed": roster.names,
                    "Held": roster.held.as_ref().map(|held| &held.names),
                })),
            })),
            Self::Node(id) => {
                View::Node(NodeView::new(state, state.nodes().get(*id)?, cluster.time).screened(clearance))
            }
            Self::Job(key) => View::Job(JobView::listed(state, state.job(key)?).1?),
            Self::Alloc(id) => View::Alloc(AllocViewer::new(state).view(state.allocs().get(*id)?)?),
            Self::Eval(id) => View::Eval(EvalView::new(state, state.evals().get(*id)?)?),
            Self::Deployment(id) => View::Deployment(state.deployments().get(*id)?.clone()),
            Self::Service(alloc, key) => View::Service(
                state.instances_of(state.allocs().get(*alloc)?).find(|it| it.instance.key == *key)?.into(),
            ),
            Self::Variable(name) => View::Variable(state.registers().variables.get(name)?.clone()),
        })
    }
}

impl View {
    /// All that the API has of it, less any registry password.
    pub fn whole(&self) -> Value {
        match self {
            Self::Cluster(cluster) => cluster.clone(),
            Self::Node(view) => merged(node::whole(view), json!({"StaticMeta": view.node.profile.static_meta})),
            Self::Job(view) => {
                let spec = view.version.spec.without_passwords().map_or_else(|| view.version.spec.clone(), Arc::new);
                let job =
                    job::whole(&JobVersion { spec, ..JobVersion::clone(&view.version) }, view.status, view.modified);
                merged(job::with_stability(job, view.is_stable), json!({"Summary": job::summary(view)["Summary"]}))
            }
            Self::Alloc(view) => alloc::stub(view, alloc::Parts { task_states: true, resources: true }),
            Self::Eval(view) => eval::whole(view),
            Self::Deployment(it) => deployment::whole(it),
            Self::Service(listed) => {
                let checks = listed.instance().checks.iter();
                let checks =
                    checks.map(|it| json!({"Name": it.name, "Status": status_name(it.status), "Output": it.output}));
                merged(service::registration(listed), json!({"Checks": checks.collect::<Value>()}))
            }
            // Never its items, not even sealed.
            Self::Variable(it) => json!({
                "Namespace": it.name.namespace,
                "Path": it.name.path,
                "CreateIndex": it.created.index,
                "ModifyIndex": it.modified.index,
            }),
        }
    }

    fn compared(&self) -> Value {
        let mut whole = self.whole();
        // Its modify index is all that shows that it was written.
        if let Self::Variable(_) = self {
            return whole;
        }
        let forget = |object: Option<&mut Value>, keys: &[&str]| {
            if let Some(Value::Object(members)) = object {
                members.retain(|key, _| !keys.contains(&key.as_str()));
            }
        };
        forget(Some(&mut whole), &BOOKKEEPING);
        // What a drain waits for follows from the allocations, and from the time.
        forget(whole.get_mut("DrainStrategy"), &["Waiting"]);
        let tasks = whole.get_mut("TaskStates").and_then(Value::as_object_mut);
        tasks.into_iter().flatten().for_each(|(_, task)| forget(Some(task), &["Events"]));
        whole
    }

    /// Two views with the same one are alike.
    fn modified(&self) -> Option<Index> {
        match self {
            Self::Cluster(_) | Self::Service(_) => None,
            Self::Node(view) => Some(view.node.modified.index),
            Self::Job(view) if view.version.spec.kind.runs_on_every_node() => None,
            Self::Job(view) => Some(view.modified),
            Self::Alloc(view) => Some(view.modified),
            Self::Eval(view) => Some(view.modified()),
            Self::Deployment(it) => Some(it.modified.index),
            Self::Variable(it) => Some(it.modified.index),
        }
    }

    fn naming(&self) -> (&'static str, String, String) {
        match self {
            Self::Cluster(_) => ("cluster", String::new(), String::new()),
            Self::Node(view) => ("node", view.node.id.to_string(), view.node.profile.name.clone()),
            Self::Job(view) => {
                let JobKey { namespace, id } = view.version.spec.key();
                ("job", id.to_string(), within(&namespace, &id))
            }
            Self::Alloc(view) => ("allocation", view.alloc.id.to_string(), view.alloc.name()),
            Self::Eval(view) => ("evaluation", view.eval.id.to_string(), view.eval.job.id.to_string()),
            Self::Deployment(it) => ("deployment", it.id.to_string(), within(&it.job.namespace, &it.job.id)),
            Self::Service(it) => ("service", it.id(), within(&it.alloc.job.namespace, &it.instance().name)),
            Self::Variable(it) => ("variable", it.name.path.to_string(), within(&it.name.namespace, &it.name.path)),
        }
    }
}

fn within(namespace: &Namespace, name: &str) -> String {
    if *namespace == Namespace::default() { name.to_owned() } else { format!("{namespace}/{name}") }
}

impl Change {
    pub fn between(before: Option<&View>, after: Option<&View>) -> Option<Self> {
        let change = match (before, after) {
            (Some(old), Some(new)) if old.modified().is_some() && old.modified() == new.modified() => return None,
            (Some(_), Some(_)) => "changed",
            (None, _) => "added",
            (_, None) => "removed",
        };
        let (kind, id, name) = after.or(before)?.naming();
        let [before, after] = [before, after].map(|view| view.map_or(Value::Null, View::compared));
        let fields = differing(&before, &after);
        (!fields.is_empty()).then_some(Self { kind, id, name, change, fields })
    }
}
