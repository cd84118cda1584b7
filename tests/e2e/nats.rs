//! A plain NATS connection to a sandbox, as a person with the `nats` CLI has.

use std::time::Duration;

use async_nats::{Subscriber, jetstream};
use drayman_harness::Sandbox;
use futures_util::StreamExt;

pub struct Nats {
    client: async_nats::Client,
    runtime: tokio::runtime::Runtime,
}

impl Nats {
    pub fn connect(sandbox: &Sandbox) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self { client: runtime.block_on(async_nats::connect(sandbox.nats_url())).unwrap(), runtime }
    }

    /// Returns once the stream has stored it.
    pub fn publish_to_log(&self, message: &[u8]) {
        let stored =
            async { jetstream::new(self.client.clone()).publish("drayman.log", message.to_vec().into()).await?.await };
        self.runtime.block_on(stored).unwrap();
    }

    pub fn publish(&self, subject: &str, reply: &str, message: &[u8]) {
        let published = self.client.publish_with_reply(subject.to_owned(), reply.to_owned(), message.to_vec().into());
        self.runtime.block_on(published).unwrap();
        self.runtime.block_on(self.client.flush()).unwrap();
    }

    fn stream(&self) -> jetstream::stream::Stream {
        self.runtime.block_on(async { jetstream::new(self.client.clone()).get_stream("DRAYMAN").await }).unwrap()
    }

    pub fn last_sequence(&self) -> u64 {
        self.stream().cached_info().state.last_sequence
    }

    /// Every message in the stream.
    pub fn log(&self) -> Vec<Vec<u8>> {
        let stream = self.stream();
        let message = |sequence| self.runtime.block_on(stream.get_raw_message(sequence)).unwrap().payload.to_vec();
        (1..=stream.cached_info().state.last_sequence).map(message).collect()
    }

    /// Answers every request on `subject` with `answer`, until the result is dropped.
    pub fn serve(&self, subject: &str, answer: Vec<u8>) -> Serving {
        let (client, mut requests) = (self.client.clone(), self.subscribe(subject).messages.take().unwrap());
        Serving(self.runtime.spawn(async move {
            while let Some(reply) = requests.next().await.and_then(|request| request.reply) {
                _ = client.publish(reply, answer.clone().into()).await;
            }
        }))
    }

    pub fn purge_before(&self, sequence: u64) {
        let stream = self.stream();
        self.runtime.block_on(async { stream.purge().sequence(sequence).await }).unwrap();
    }

    pub fn subscribe(&self, subject: &str) -> Subscription<'_> {
        let messages = self.runtime.block_on(self.client.subscribe(subject.to_owned())).unwrap();
        // An answer from the server shows that it has the subscription.
        self.stream();
        Subscription { nats: self, messages: Some(messages) }
    }
}

pub struct Serving(tokio::task::JoinHandle<()>);

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub struct Subscription<'a> {
    nats: &'a Nats,
    messages: Option<Subscriber>,
}

impl Subscription<'_> {
    /// The next message's subject and JSON.
    pub fn next_json(&mut self) -> (String, serde_json::Value) {
        let message = self.next_message();
        (message.subject.to_string(), serde_json::from_slice(&message.payload).unwrap())
    }

    pub fn next_message(&mut self) -> async_nats::Message {
        let next = async { tokio::time::timeout(Duration::from_secs(60), self.messages.as_mut()?.next()).await.ok()? };
        self.nats.runtime.block_on(next).expect("a message")
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        // A subscriber needs a runtime to be dropped in.
        let _runtime = self.nats.runtime.enter();
        self.messages = None;
    }
}
