use std::{collections::BTreeMap, sync::Arc};

use drayman_acl::Capability;
use drayman_events::{AllocId, EvalId, Index, NodeId};
use drayman_state::{Alloc, State};
use serde_json::Value;

use super::evals;
use crate::{
    call::Call,
    http::{Failure, Outcome},
    page::{PageSize, Seen, id_range},
    shapes::alloc::{self, Parts},
    topics::Topic,
    views::{AllocView, AllocViewer, job_start},
};

pub fn usual_stub(view: &AllocView) -> Value {
    alloc::stub(view, Parts::USUAL)
}

fn views<'a>(state: &State, allocs: impl Iterator<Item = &'a Arc<Alloc>>) -> Seen<Vec<AllocView>> {
    let viewer = AllocViewer::new(state);
    Seen::rows(allocs.filter_map(|alloc| viewer.view(alloc)), |view| view.modified)
}

/// The allocation that the path names.
pub async fn named(call: &Call) -> Result<AllocView, Failure> {
    let id = call.uuid::<drayman_events::AllocId>()?;
    call.read(|state| AllocView::new(state, state.allocs().get(id)?)).await?.ok_or_else(|| Failure::missing("alloc"))
}

pub async fn list(call: Call) -> Outcome {
    let (ids, size) = (id_range(&call.query, AllocId::starting_with)?, PageSize::of(&call.query)?);
    let parts =
        Parts { task_states: call.query.flag_or("task_states", true)?, resources: call.query.flag("resources")? };
    let namespace = call.query.namespace();
    let look = |state: &State| {
        let allocs = ids.iter().flat_map(|ids| state.allocs().range(ids.clone()));
        let allocs = allocs.filter(|alloc| namespace.as_ref().is_none_or(|name| alloc.job.namespace == *name));
        let (allocs, viewer) = (allocs.filter(|alloc| call.may_read(&alloc.job)), AllocViewer::new(state));
        let show = |alloc: &&Arc<Alloc>| {
            let view = viewer.view(alloc);
            (view.as_ref().map_or(alloc.modified.index, |view| view.modified), view)
        };
        size.take(allocs, show, |alloc| alloc.id.to_string())
    };
    call.list(call.watch(Topic::Allocs, look).await?, move |view| alloc::stub(view, parts)).await
}

pub async fn one(call: Call) -> Outcome {
    let id: AllocId = call.uuid()?;
    let topic =
        call.read(|state| state.allocs().get(id).map_or(Topic::Allocs, |it| Topic::Job(it.job.clone()))).await?;
    let look = |state: &State| {
        let alloc = state.allocs().get(id).filter(|alloc| call.may_read(&alloc.job));
        let view = alloc.and_then(|alloc| AllocView::new(state, alloc));
        let found = view.map(|view| (view.job_status(state), view)).map(|(status, view)| (view, status));
        Seen::row(found, |(view, _)| view.modified)
    };
    call.one(call.watch(topic, look).await?, "alloc", alloc::whole)
}

pub async fn of_job(call: Call) -> Outcome {
    let (key, all) = (call.job_key()?, call.query.flag("all")?);
    let look = |state: &State| {
        let start = if all { Index::ZERO } else { job_start(state, &key) };
        let seen = views(state, state.allocs_of(&key).filter(|alloc| alloc.created.index >= start));
        Seen::new(seen.value, [seen.index, start])
    };
    call.list(call.watch(Topic::Job(key.clone()), look).await?, usual_stub).await
}

pub async fn of_deployment(call: Call) -> Outcome {
    let (id, topic) = super::deployments::named(&call, Capability::ReadJob).await?;
    let look = |state: &State| {
        let deployment = state.deployments().get(id).filter(|deployment| call.may_read(&deployment.job));
        let of_job = || deployment.into_iter().flat_map(|deployment| state.allocs_of(&deployment.job));
        // One that goes on to a later deployment leaves the list.
        views(state, of_job().filter(|alloc| alloc.is_in(id))).changed_at(of_job().map(|alloc| alloc.modified.index))
    };
    call.list(call.watch(topic, look).await?, usual_stub).await
}

pub async fn of_eval(call: Call) -> Outcome {
    let id: EvalId = call.uuid()?;
    let look = |state: &State| {
        let of_job = state.evals().get(id).into_iter().flat_map(|eval| state.allocs_of(&eval.job));
        views(state, of_job.filter(|alloc| alloc.eval == id && call.may_read(&alloc.job)))
    };
    call.list(call.watch(evals::topic(&call, id).await?, look).await?, usual_stub).await
}

/// Whole allocations, unlike the other lists.
pub async fn of_node(call: Call) -> Outcome {
    let id: NodeId = call.uuid()?;
    let look = |state: &State| {
        let (viewer, mut statuses) = (AllocViewer::new(state), BTreeMap::new());
        let allocs = state.allocs_on(id).filter(|alloc| call.may_read(&alloc.job)).filter_map(|alloc| {
            let view = viewer.view(alloc)?;
            let status = *statuses.entry(&alloc.job).or_insert_with(|| view.job_status(state));
            Some((view, status))
        });
        Seen::rows(allocs, |(view, _)| view.modified)
    };
    call.list(call.watch(Topic::Node(id), look).await?, alloc::whole).await
}
