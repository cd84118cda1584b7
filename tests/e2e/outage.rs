//! The recorder while NATS is up and the log is not.

use std::time::Duration;

use async_nats::jetstream;
use drayman_bus::{Bus, LogStream};
use drayman_events::{
    Actor, Command, Sender, subjects,
    wire::{self, Reply, Request},
};
use drayman_harness::{Cluster, shell_job, wait_until};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::runtime::Runtime;

use crate::{DRAYMAN, cluster};

const PATIENCE: Duration = Duration::from_secs(60);
/// For how long a recorder that waits for the log keeps a request, with some to spare.
const BEYOND_THE_QUEUES_LIFE: Duration = Duration::from_secs(12);

fn connect(cluster: &Cluster) -> (Runtime, Bus) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let bus = runtime.block_on(Bus::connect(&cluster.nats_url(), "test", None)).unwrap();
    runtime.block_on(bus.wait_until_connected());
    (runtime, bus)
}

fn new_namespace(name: &str, description: String) -> Vec<u8> {
    let command = Command::ApplyNamespace { namespace: name.into(), description, meta: Default::default() };
    let commands = vec![(Actor::anonymous(), command)];
    wire::encode(&Request { sender: Sender::Session(drayman_bus::random_id()), first_number: 1, commands })
}

#[test]
fn a_recorder_that_cannot_append_pushes_back_and_then_answers_all_that_it_took() {
    let cluster = cluster(0);
    let (runtime, bus) = connect(&cluster);
    runtime.block_on(async {
        let jetstream = jetstream::new(bus.client().clone());
        let info = jetstream.get_stream(subjects::STREAM).await.unwrap().cached_info().clone();
        let full = jetstream::stream::Config { max_messages: info.state.messages as i64, ..info.config.clone() };
        jetstream.update_stream(full).await.unwrap();

        // Nearly twice what its queue holds. The descriptions are too long, so each is refused once it is decided.
        let send = |_| bus.request(subjects::COMMANDS.into(), new_namespace("a", "x".repeat(900_000)).into(), PATIENCE);
        let mut replies: FuturesUnordered<_> = (0..18).map(send).collect();
        assert_eq!(wire::decode::<Reply>(&replies.next().await.unwrap().unwrap()).unwrap(), Reply::Busy);

        jetstream.update_stream(info.config).await.unwrap();
        let replies: Vec<Reply> = replies.map(|reply| wire::decode(&reply.unwrap()).unwrap()).collect().await;
        assert!(replies.iter().filter(|reply| matches!(reply, Reply::Answers(_))).count() >= 10, "{replies:?}");
    });
}

#[test]
fn after_a_long_wait_for_the_log_a_recorder_is_healthy_without_a_consumer_and_has_kept_no_old_request() {
    let mut cluster = Cluster::new(DRAYMAN, "");
    // As after the loss of a server, no consumer is made, and readers poll.
    let user = r#"{ user: all, password: all, permissions { publish { deny: "$JS.API.CONSUMER.>" } } }"#;
    let settings = cluster.read("nats.conf");
    cluster.write("nats.conf", format!("{settings}\nauthorization {{ users: [{user}] }}\nno_auth_user: all\n"));
    cluster.start("nats");
    // One server cannot make such a stream.
    cluster.start_with("recorder", &["--replicas", "3"]);
    cluster.await_health("recorder", "the log cannot be read");

    let (runtime, bus) = connect(&cluster);
    let abandoned = new_namespace("abandoned", String::new());
    let unanswered = runtime.block_on(bus.request(subjects::COMMANDS.into(), abandoned.into(), BEYOND_THE_QUEUES_LIFE));
    assert_eq!(unanswered, Err(drayman_bus::Unanswered::TimedOut));
    runtime.block_on(async { LogStream::new(&bus).ensure(1).await }).unwrap();
    cluster.await_health("recorder", "active");

    cluster.start("gateway");
    wait_until("the gateway", || cluster.api().try_get("/v1/jobs").is_some());
    cluster.submit(&shell_job("polled", "batch", "true", "", ""));
    assert_eq!(cluster.api().list("/v1/jobs").len(), 1);
    assert_eq!(cluster.api().list("/v1/namespaces").len(), 1);
}
