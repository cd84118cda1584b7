//! The parts of a state that are compared, each as the API shows it.

use std::{collections::BTreeSet, sync::Arc};

use drayman_events::{AllocId, EvalId, Event, Index, JobKey, Namespace, NodeId};
use drayman_state::{JobVersion, State};
use drayman_story::{Clearance, Realm, Subject};
use serde::Serialize;
use serde_json::{Value, json};

use super::fields::{Field, differing};
use crate::{
    shapes::{alloc, eval, job, merged, node},
    views::{AllocView, AllocViewer, EvalView, JobView, NodeView},
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Cluster,
    Node(NodeId),
    Job(JobKey),
    Alloc(AllocId),
    Eval(EvalId),
}

/// Cheap to take, and rendered only if it may have changed.
pub enum View {
    Cluster(Value),
    Node(NodeView),
    Job(JobView),
    Alloc(AllocView),
    Eval(EvalView),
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
    /// A node has its allocations, and a job its allocations and evaluations. Without a subject, it is all there is.
    pub fn all_of(state: &State, subject: Option<&Subject>) -> BTreeSet<Self> {
        let mut parts = BTreeSet::from([subject.map_or(Self::Cluster, Self::from)]);
        match subject {
            Some(Subject::Alloc(_)) => {}
            Some(Subject::Node(id)) => parts.extend(state.allocs_on(*id).map(|alloc| Self::Alloc(alloc.id))),
            Some(Subject::Job(key)) => {
                parts.extend(state.allocs_of(key).map(|alloc| Self::Alloc(alloc.id)));
                parts.extend(state.evals_of(key).map(|eval| Self::Eval(eval.id)));
            }
            None => {
                parts.extend(state.nodes().values().map(|node| Self::Node(node.id)));
                parts.extend(state.jobs(..).map(|job| Self::Job(job.spec.key())));
                parts.extend(state.allocs().values().map(|alloc| Self::Alloc(alloc.id)));
                parts.extend(state.evals().values().map(|eval| Self::Eval(eval.id)));
            }
        }
        parts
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
            (Some(alloc), ..) => BTreeSet::from([Self::Alloc(alloc)]),
            (_, Some(eval), ..) => BTreeSet::from([Self::Eval(eval)]),
            (_, _, Some(job), _) => Self::all_of(state, Some(&Subject::Job(job.clone()))),
            (.., Some(node)) => {
                let jobs = state.allocs_on(node).map(|alloc| Self::Job(alloc.job.clone()));
                jobs.chain(Self::all_of(state, Some(&Subject::Node(node)))).collect()
            }
            (None, None, None, None) => BTreeSet::from([Self::Cluster]),
        };
        if let Event::AllocPlaced(placed) = event {
            parts.extend(placed.replaces.map(Self::Alloc));
        }
        parts.extend(job.map(Self::Job));
        parts
    }

    /// Whether it is among [`Part::all_of`] the subject.
    pub fn belongs_to(&self, state: &State, subject: &Subject) -> bool {
        match (self, subject) {
            (Self::Alloc(id), Subject::Node(node)) => state.allocs().get(*id).is_some_and(|it| it.node == *node),
            (Self::Alloc(id), Subject::Job(key)) => state.allocs().get(*id).is_some_and(|it| it.job == *key),
            (Self::Eval(id), Subject::Job(key)) => state.evals().get(*id).is_some_and(|it| it.job == *key),
            _ => *self == subject.into(),
        }
    }

    /// Of the cluster, each field is judged by itself.
    pub fn is_seen(&self, state: &State, clearance: &Clearance) -> bool {
        match self {
            Self::Cluster => true,
            Self::Node(_) => clearance.allows(Realm::Nodes),
            Self::Job(key) => clearance.sees_job(key),
            Self::Alloc(id) => state.allocs().get(*id).is_some_and(|it| clearance.sees_job(&it.job)),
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
        }
    }

    fn compared(&self) -> Value {
        let mut whole = self.whole();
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
            Self::Cluster(_) => None,
            Self::Node(view) => Some(view.node.modified.index),
            Self::Job(view) if view.version.spec.kind.runs_on_every_node() => None,
            Self::Job(view) => Some(view.modified),
            Self::Alloc(view) => Some(view.modified),
            Self::Eval(view) => Some(view.modified()),
        }
    }

    fn naming(&self) -> (&'static str, String, String) {
        match self {
            Self::Cluster(_) => ("cluster", String::new(), String::new()),
            Self::Node(view) => ("node", view.node.id.to_string(), view.node.profile.name.clone()),
            Self::Job(view) => {
                let JobKey { namespace, id } = view.version.spec.key();
                let name = if namespace == Namespace::default() { id.to_string() } else { format!("{namespace}/{id}") };
                ("job", id.to_string(), name)
            }
            Self::Alloc(view) => ("allocation", view.alloc.id.to_string(), view.alloc.name()),
            Self::Eval(view) => ("evaluation", view.eval.id.to_string(), view.eval.job.id.to_string()),
        }
    }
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
