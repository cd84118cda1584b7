//! One state, whole or narrowed to a subject.

use std::{collections::BTreeMap, sync::Arc};

use drayman_events::{Index, Timestamp};
use drayman_state::{Node, State};
use drayman_story::{Clearance, Subject};
use serde::Serialize;
use serde_json::Value;

use super::part::Part;
use crate::{
    handlers::allocs::usual_stub,
    http::reply::Rows,
    shapes::{eval, job, node},
    views::{AllocView, AllocViewer, EvalView, JobView},
};

type List<T> = Rows<T, fn(&T) -> Value>;

#[derive(Debug, Serialize)]
pub struct Moment {
    index: Index,
    /// `None` before the first event.
    time: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct Picture {
    #[serde(flatten)]
    moment: Moment,
    /// The subject in full, under the name of its kind. It is null if it did not exist.
    #[serde(flatten)]
    subject: BTreeMap<&'static str, Option<Value>>,
    nodes: List<Arc<Node>>,
    jobs: List<JobView>,
    allocations: List<AllocView>,
    evaluations: List<EvalView>,
}

impl Moment {
    pub fn of(state: &State) -> Self {
        Self { index: state.index(), time: (state.index() > Index::ZERO).then_some(state.cluster().time) }
    }
}

impl Picture {
    pub fn of(state: &State, subject: Option<&Subject>, clearance: &Clearance) -> Self {
        let shown = |part: Part| {
            part.is_seen(state, clearance) && subject.is_none_or(|subject| part.belongs_to(state, subject))
        };
        let nodes = state.nodes().values().filter(|it| shown(Part::Node(it.id)));
        let jobs = state.jobs(..).filter(|it| shown(Part::Job(it.spec.key())));
        let allocs = state.allocs().values().filter(|it| shown(Part::Alloc(it.id)));
        let evals = state.evals().values().filter(|it| shown(Part::Eval(it.id)));
        let whole = |it: &Subject| (it.kind().name(), Part::from(it).view(state, clearance).map(|view| view.whole()));
        let viewer = AllocViewer::new(state);
        Self {
            moment: Moment::of(state),
            subject: subject.into_iter().map(whole).collect(),
            nodes: Rows(nodes.cloned().collect(), |node| node::stub(node)),
            jobs: Rows(jobs.filter_map(|job| JobView::listed(state, job).1).collect(), job::stub),
            allocations: Rows(allocs.filter_map(|it| viewer.view(it)).collect(), usual_stub),
            evaluations: Rows(evals.filter_map(|it| EvalView::new(state, it)).collect(), eval::whole),
        }
    }
}
