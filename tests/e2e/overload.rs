//! Too many commands, and work and nodes that come and go too fast.

#[path = "../bench/flood/mod.rs"]
#[allow(dead_code, reason = "only the benchmark reads the figures")]
mod flood;

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use drayman_bus::Bus;
use drayman_events::{
    Actor, Command, Index, MetaChange, Rate, Sender, subjects,
    wire::{self, Answer, MAX_REQUEST_COMMANDS, Reply, Request},
};
use drayman_harness::{Cluster, shell_job, wait_until};
use futures_util::{StreamExt, future::join_all};
use serde_json::{Value, json};

use self::flood::{Flood, Way};

#[test]
fn at_ten_times_the_sustainable_rate_callers_are_pushed_back_and_all_else_goes_on() {
    let mut flood = Flood::new(crate::DRAYMAN, 128);
    for way in Way::ALL {
        flood.run(way, Duration::from_millis(500), Duration::from_millis(3500));
    }
    flood.check_the_log();
}

#[test]
fn a_recorder_that_is_slower_than_its_senders_repeat_themselves_is_still_heard() {
    let mut cluster = Cluster::new(crate::DRAYMAN, "");
    cluster.start("nats");
    let answers = vec![Answer { index: Index(7), refused: None }];
    let exchange = async {
        let bus = Bus::connect(cluster.nats_url().as_str(), "test", None).await.unwrap();
        let mut requests = bus.subscribe(subjects::COMMANDS.to_owned()).await.unwrap();
        let answer_the_first_after_its_repeat = async {
            let (first, _repeat) = (requests.next().await.unwrap(), requests.next().await);
            bus.publish(Bus::reply_subject(&first).unwrap(), wire::encode(&Reply::Answers(answers.clone()))).await;
        };
        let commands = vec![(Actor::anonymous(), Command::AcceptRoster)];
        let request = Request { sender: Sender::Session(1.into()), first_number: 1, commands };
        tokio::join!(drayman_bus::deliver(&bus, None, &request), answer_the_first_after_its_repeat).0
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let heard = runtime.block_on(async { tokio::time::timeout(Duration::from_secs(60), exchange).await });
    assert_eq!(heard.as_ref(), Ok(&answers));
}

#[test]
fn a_backlog_is_recorded_once_and_in_order_though_the_recorder_is_killed_in_it() {
    const SENDERS: usize = 6;
    const ROUNDS: usize = 6;
    let mut cluster = crate::cluster(1);
    let node = cluster.await_node("agent-1", "ready")["ID"].as_str().unwrap().parse().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let bus = runtime.block_on(Bus::connect(cluster.nats_url().as_str(), "test", None)).unwrap();
    let cluster = RefCell::new(&mut cluster);
    let send = async |sender: usize| {
        let session = Sender::Session(drayman_bus::random_id());
        for round in 0..ROUNDS {
            let set = |number: usize| {
                let changes = [(format!("k{sender}"), MetaChange::Set(number.to_string()))].into();
                (Actor::anonymous(), Command::ApplyMeta { node, changes })
            };
            let first = round * MAX_REQUEST_COMMANDS;
            let commands = (first..).take(MAX_REQUEST_COMMANDS).map(set).collect();
            let request = Request { sender: session, first_number: first as u64 + 1, commands };
            assert!(drayman_bus::deliver(&bus, None, &request).await.iter().all(|answer| answer.refused.is_none()));
            if (sender, round) == (0, ROUNDS / 2) {
                cluster.borrow_mut().kill("recorder");
                cluster.borrow_mut().start("recorder");
            }
        }
    };
    runtime.block_on(join_all((0..SENDERS).map(send)));

    let recorded = cluster.borrow().events_of_type("NodeMetaSet");
    for sender in 0..SENDERS {
        let own = recorded.iter().filter(|event| event["key"] == format!("k{sender}"));
        let numbers = own.map(|event| event["value"].as_str().unwrap().parse::<usize>().unwrap());
        assert!(numbers.eq(0..ROUNDS * MAX_REQUEST_COMMANDS), "sender {sender}");
    }
}

/// Each goes round as fast as its job file can ask.
fn loops() -> [String; 4] {
    let restart = "restart {\nattempts = 1000000\ndelay = \"0s\"\n}";
    let reschedule = "restart { attempts = 0 }\nreschedule {\ndelay = \"1ns\"\ndelay_function = \"constant\"\n}";
    let leader = "task \"lead\" {\ndriver = \"raw_exec\"\nleader = true\nlifecycle { hook = \"poststart\" }\n\
        config { command = \"/bin/true\" }\n}";
    let check = "service {\nname = \"web\"\ncheck {\ntype = \"script\"\ncommand = \"/bin/sh\"\ninterval = \"100ms\"\n\
        timeout = \"60s\"\nargs = [\"-c\", \"rm $TMPDIR/well || { touch $TMPDIR/well; exit 2; }\"]\n}\n}";
    [
        shell_job("restarts", "service", "exit 1", restart, ""),
        shell_job("fails", "service", "exit 1", reschedule, ""),
        shell_job("finishes", "service", "exec sleep 600", leader, ""),
        shell_job("flaps", "service", "exec sleep 600", "", check),
    ]
}

#[test]
fn neither_work_that_loops_nor_a_node_that_flaps_floods_the_log() {
    let config = "server {\nmin_heartbeat_ttl = \"150ms\"\nheartbeat_grace = \"5m\"\n}";
    let mut cluster = Cluster::new(crate::DRAYMAN, config).with_agents(1);
    let flapping = cluster.add_agent("agent-2", "datacenter = \"empty\"");
    let (api, began) = (cluster.api(), Instant::now());
    for job in loops() {
        cluster.submit(&job.replacen("group", "datacenters = [\"dc1\"]\ngroup", 1));
    }

    let judge = |is_healthy: bool| {
        let verdict = json!({"Healthy": is_healthy}).to_string();
        api.send("PUT", &format!("/v1/node/{flapping}/health"), &verdict).json()
    };
    let heartbeats = || cluster.metric("heartbeater", "drayman_heartbeats_total");
    for flap in 0..2 * Rate::SLOW.burst {
        judge(false);
        cluster.await_node("agent-2", "down");
        judge(true);
        if flap < Rate::SLOW.burst {
            cluster.await_node("agent-2", "ready");
        } else {
            let before = heartbeats();
            wait_until("heartbeats", || heartbeats() > before + 4.0);
        }
    }

    // Each with the event that counts its rounds, how many of those are not damped, and its rate.
    let rounds = [
        ("restarts", "TaskStarted", 1, Rate::QUICK),
        ("fails", "AllocPlaced", 1, Rate::SLOW),
        ("finishes", "AllocPlaced", 1, Rate::SLOW),
        ("flaps", "ServiceCheckChanged", 1, Rate::QUICK),
        ("agent-2", "NodeUp", 0, Rate::SLOW),
    ];
    let count = |events: &[Value], subject: &str, kind: &str| {
        let is_about = |event: &&Value| event["job"] == subject || event["name"] == subject;
        let is_good_news = |event: &&Value| event["type"] == kind && event["health"] != "critical";
        events.iter().filter(is_about).filter(is_good_news).count() as u64
    };
    wait_until("every loop to use up its burst", || {
        let events = cluster.events();
        rounds.iter().all(|(subject, kind, free, rate)| count(&events, subject, kind) >= free + rate.burst)
    });
    // Undamped, each would go round many more times meanwhile.
    std::thread::sleep(Duration::from_secs(1));
    let events = cluster.events();
    for (subject, kind, free, rate) in rounds {
        let (count, most) = (count(&events, subject, kind), free + rate.most_in(began.elapsed().into()));
        assert!(count <= most, "{subject} has {count} of {kind}, and may have {most}");
    }
    wait_until("the log to say what is waited for", || {
        let events = cluster.events();
        let is_long_wait = |event: &Value| event["type"] == "TaskRestarting" && event["delay"] != "0s";
        events.iter().any(is_long_wait) && count(&events, "finishes", "AllocRescheduleDelayed") > 0
    });
}
