//! Answers what nodes ask for their tasks' templates, and holds a question until there is news.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use drayman_bus::Bus;
use drayman_events::{
    NodeId,
    lookup::{Findings, Lookup, LookupError, MAX_NEEDS, Need},
    subjects::{self, FromNode},
    wire,
};
use drayman_state::{State, Variable};
use futures_util::StreamExt;

use crate::{Gateway, topics::Topic};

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
                let problem = LookupError("the services and nodes asked for do not fit in one NATS message".to_owned());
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
    let hold = lookup.hold.map_or(Duration::ZERO, |(_, hold)| hold.into());
    let open = |variable: &Variable| gateway.keyring.open(variable).map_err(|failure| failure.message);
    let look = |state: &State| state.look_up(node, lookup, drayman_bus::now(), &open);
    let is_news = |found: &Result<Findings, String>| !found.as_ref().is_ok_and(|found| found.facts.is_none());
    // Otherwise every change to a node would wake every task's question.
    let reads_nodes = lookup.needs.iter().any(|it| matches!(it, Need::Nodes(_) | Need::Datacenters | Need::Node(_)));
    let topic = if reads_nodes { Topic::LookupsOfNodes } else { Topic::Lookups };
    let found = gateway.projection.watch(topic, hold.min(LONGEST_HOLD), look, is_news).await;
    found.map_err(|failure| failure.message)?
}
