//! Steps a state through the history, and writes each entity as it was just after its event.

use std::{collections::BTreeSet, sync::Arc};

use drayman_events::{Event, Index, Logged, Namespace};
use drayman_state::{JobVersion, State};
use drayman_story::{Annals, Order, Realm, Selection};
use serde_json::{Value, json};

use super::{
    filter::Filter,
    heading::{Heading, Topic, eval_of, policy_of, token_of},
    services::Serving,
};
use crate::{
    Gateway,
    http::Failure,
    shapes,
    views::{AllocView, EvalView, JobView, NodeView},
};

const PAGE_EVENTS: usize = 512;
/// A page takes no further frame once it is this large.
pub const PAGE_BYTES: usize = 512 * 1024;

#[derive(Debug)]
pub struct Frame {
    pub index: Index,
    pub heading: Heading,
    pub line: Vec<u8>,
    /// If it names work that a drain waits for: that work's namespaces, and the line without it.
    without_work: Option<(BTreeSet<Namespace>, Vec<u8>)>,
}

impl Frame {
    pub fn line_for(&self, filter: &Filter) -> &[u8] {
        match &self.without_work {
            Some((namespaces, line)) if !namespaces.iter().all(|it| filter.clearance.allows(Realm::Jobs(it))) => line,
            _ => &self.line,
        }
    }

    pub fn bytes(&self) -> usize {
        self.line.len() + self.without_work.as_ref().map_or(0, |(_, line)| line.len())
    }
}

/// Whether the events that follow `after` can be streamed.
pub fn check_retained(annals: &dyn Annals, after: Index) -> Result<(), Failure> {
    let base = annals.bounds()?.base.index;
    if after < base {
        let (asked, oldest) = (after.next(), base.next());
        return Err(Failure::invalid(format!("index {asked} has expired; the stream can start at {oldest} or later")));
    }
    Ok(())
}

pub async fn state_after(gateway: &Gateway, after: Index) -> Result<State, Failure> {
    let look = move |annals: &dyn Annals| {
        check_retained(annals, after)?;
        Ok(Arc::unwrap_or_clone(annals.state_at(after)?))
    };
    gateway.consult(look).await
}

/// The next frames that pass the filter, which may be none, and the state after them.
pub async fn next_page(gateway: &Gateway, mut state: State, filter: Filter) -> Result<(State, Vec<Frame>), Failure> {
    gateway.consult(move |annals| page(annals, &mut state, &filter).map(|frames| (state, frames))).await
}

pub fn page(annals: &dyn Annals, state: &mut State, filter: &Filter) -> Result<Vec<Frame>, Failure> {
    let selection = Selection { indexes: state.index()..=Index(u64::MAX), ..Selection::default() };
    let mut events = annals.select(&selection, Order::OldestFirst, PAGE_EVENTS)?.into_iter().peekable();
    // After the selection, so that an expiry cannot have left gaps in it.
    check_retained(annals, state.index())?;
    let applied = events.next_if(|logged| logged.index == state.index());
    if annals.bounds()?.head.index < state.index() || applied.is_some_and(|last| last.time != state.cluster().time) {
        return Err(Failure::unavailable("the log was replaced, so its indexes no longer mean what they did"));
    }
    let (mut frames, mut bytes) = (Vec::new(), 0);
    while let Some(logged) = events.next_if(|_| bytes < PAGE_BYTES) {
        let (serving, earlier) = (Serving::before(state, &logged.event), frames.len());
        frames.extend(apply(state, &logged, filter));
        let changes = serving.changes(state).into_iter().filter(|(heading, _)| filter.passes(heading));
        frames.extend(changes.map(|(heading, payload)| frame(logged.index, heading, payload, BTreeSet::new())));
        bytes += frames[earlier..].iter().map(Frame::bytes).sum::<usize>();
    }
    // No checkpoint takes these, and they would pile up.
    state.take_changes();
    Ok(frames)
}

fn apply(state: &mut State, logged: &Logged, filter: &Filter) -> Option<Frame> {
    let Some(heading) = Heading::of(&logged.event).filter(|heading| filter.passes(heading)) else {
        state.evolve(logged);
        return None;
    };
    let forgets = matches!(
        logged.event,
        Event::NodePurged(_)
            | Event::JobCollected(_)
            | Event::TokenDeleted(_)
            | Event::PolicyDeleted(_)
            | Event::NodePoolDeleted(_)
    );
    let last_seen = forgets.then(|| payload(state, logged, &heading)).flatten();
    state.evolve(logged);
    let (payload, awaited) = payload(state, logged, &heading).or(last_seen)?;
    Some(frame(logged.index, heading, payload, awaited))
}

fn frame(index: Index, heading: Heading, payload: Value, awaited: BTreeSet<Namespace>) -> Frame {
    let mut event = json!({
        "Topic": heading.topic.name(),
        "Type": heading.kind,
        "Key": heading.key,
        "Namespace": heading.job.as_ref().map_or("", |job| &job.namespace),
        "FilterKeys": Some(heading.filter_keys().collect::<Vec<_>>()).filter(|keys| !keys.is_empty()),
        "Index": index,
        "Payload": payload,
    });
    let line = |event: &Value| format!("{{\"Index\":{index},\"Events\":[{event}]}}\n").into_bytes();
    let whole = line(&event);
    let without_work = (!awaited.is_empty()).then(|| {
        event["Payload"]["Node"]["DrainStrategy"]["Waiting"] = json!([]);
        (awaited, line(&event))
    });
    Frame { index, heading, line: whole, without_work }
}

/// With the namespaces of the work that a node's drain waits for.
fn payload(state: &State, logged: &Logged, heading: &Heading) -> Option<(Value, BTreeSet<Namespace>)> {
    let (about, mut awaited) = (logged.event.about(), BTreeSet::new());
    let payload = match heading.topic {
        Topic::Node => {
            let view = NodeView::new(state, state.nodes().get(about.node?)?, logged.time);
            awaited.extend(view.waiting.iter().map(|waiting| waiting.alloc.job.namespace.clone()));
            json!({"Node": shapes::node::whole(&view)})
        }
        Topic::Job => {
            let version = state.job(heading.job.as_ref()?)?;
            let spec = version.spec.without_passwords().map_or_else(|| Arc::clone(&version.spec), Arc::new);
            let (shown, (modified, _)) =
                (JobVersion { spec, ..JobVersion::clone(version) }, JobView::listed(state, version));
            let deleted = version.is_purged() || matches!(logged.event, Event::JobCollected(_));
            let job = shapes::job::whole(&shown, state.job_status(version), modified);
            json!({"Job": shapes::job::with_stability(job, state.is_stable(version)), "Deleted": deleted})
        }
        Topic::Deployment => {
            json!({"Deployment": shapes::deployment::whole(state.deployments().get(logged.event.deployment()?)?)})
        }
        Topic::Evaluation => {
            let view = EvalView::new(state, state.evals().get(eval_of(&logged.event)?)?)?;
            json!({"Evaluation": shapes::eval::whole(&view)})
        }
        Topic::Allocation => {
            let view = AllocView::new(state, state.allocs().get(about.alloc?)?)?;
            json!({"Allocation": shapes::alloc::without_job(&view)})
        }
        Topic::Service => return None,
        Topic::Pool => json!({"NodePool": crate::handlers::pools::shape(state.registers().pools.get(&heading.key)?)}),
        Topic::Token => {
            json!({"ACLToken": shapes::access::token(state.registers().tokens.get(token_of(&logged.event)?)?, None)})
        }
        Topic::Policy => {
            json!({"ACLPolicy": shapes::access::policy(state.registers().policies.get(policy_of(&logged.event)?)?)})
        }
    };
    Some((payload, awaited))
}
