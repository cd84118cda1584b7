//! What the catalogue says while tasks stop, and while nodes come and go.

use drayman_harness::{Signal, is_alive};

use super::*;
use crate::workload::{assert_nothing_restarted, await_starts};

const WEB: &str = "web.main[0]";
const NOTE_START: &str = "echo $NOMAD_ALLOC_NAME $$ >> $TMPDIR/starts;";

/// A task that asks the catalogue for its service at the moment of its signal. Its check fails while `sick` exists.
fn listener(cluster: &Cluster, task: &str) -> String {
    let ask = format!("{DRAYMAN} api /v1/service/web?health=any >> $TMPDIR/seen; echo >> $TMPDIR/seen");
    let script = format!("trap '{ask}; rm -f $TMPDIR/sick; exit' TERM; {NOTE_START} while :; do sleep 0.05; done");
    let task = format!(
        r#"kill_signal  = "SIGTERM"
           kill_timeout = "30s"
           env {{ DRAYMAN_ADDR = "http://{}" }}
           restart {{
             attempts = 5
             delay    = "100ms"
           }}
           service {{
             name = "web"
             check {{
               name     = "well"
               type     = "script"
               command  = "/bin/sh"
               args     = ["-c", "test ! -e $TMPDIR/sick"]
               interval = "200ms"
               timeout  = "20s"
               check_restart {{ limit = 2 }}
             }}
           }}
           {task}"#,
        cluster.http_address()
    );
    shell_job("web", "service", &script, "", &task)
}

fn nanos(event: &Value) -> i64 {
    text(&event["time"]).parse::<drayman_events::Timestamp>().unwrap().unix_nanos()
}

#[test]
fn a_task_is_out_of_the_catalogue_for_its_delay_before_any_restart_or_shutdown_signals_it() {
    let mut cluster = patient_cluster();
    add_agent(&mut cluster, 1, DRAINS_ON_INTERRUPT);
    cluster.submit(&listener(&cluster, "shutdown_delay = \"1s\""));
    let alloc = await_instances(&cluster, "web", 1).remove(0)["AllocID"].take();

    cluster.write("sick", "");
    await_starts(&cluster, WEB, 2);
    await_instances(&cluster, "web", 1);
    nomad(&cluster, &["alloc", "restart", text(&alloc)]);
    await_starts(&cluster, WEB, 3);
    await_instances(&cluster, "web", 1);
    cluster.end_with("agent-1", Signal::INT).ok();

    assert_eq!(cluster.read("seen").split_whitespace().collect::<Vec<_>>(), ["[]"; 3]);
    let [withdrawals, exits] = ["ServiceDeregistered", "TaskExited"].map(|kind| cluster.events_of_type(kind));
    assert_eq!((withdrawals.len(), exits.len()), (3, 3));
    for (withdrawal, exit) in withdrawals.iter().zip(&exits) {
        assert!(nanos(exit) - nanos(withdrawal) >= 1_000_000_000, "{withdrawal} {exit}");
    }
    assert_says(&cluster.events_of_type("TaskStopping")[0].to_string(), &["well"]);
}

#[test]
fn a_live_service_is_listed_again_after_a_missed_heartbeat_and_stays_through_an_agent_restart() {
    let mut cluster = Cluster::new(DRAYMAN, "").with_agents(0);
    add_agent(&mut cluster, 1, "");
    cluster.submit(&web(NOTE_START, "", HTTP_CHECK, ""));
    let (listed, pid) = (await_instances(&cluster, "web", 1), await_starts(&cluster, WEB, 1)[0]);

    cluster.kill("scheduler");
    cluster.process("agent-1").signal(Signal::STOP);
    cluster.await_node("agent-1", "down");
    assert!(cluster.api().list("/v1/service/web").is_empty() && is_alive(pid));
    cluster.process("agent-1").signal(Signal::CONT);
    assert_eq!(await_instances(&cluster, "web", 1), listed);
    cluster.start("scheduler");
    cluster.await_health("scheduler", "active");

    cluster.kill("agent-1");
    cluster.start("agent-1");
    cluster.await_health("agent-1", "active");
    // The new agent checks it too.
    std::fs::remove_file(cluster.path(&format!("www-{}/index.html", text(&listed[0]["AllocID"])))).unwrap();
    await_instances(&cluster, "web", 0);
    let mut changes = cluster.events_of_type("ServiceCheckChanged");
    changes.retain(|change| change["index"].as_u64() > listed[0]["ModifyIndex"].as_u64());
    assert!(changes.len() == 1 && changes[0]["check"]["http_status"] == 404, "{changes:#?}");
    assert_eq!(["ServiceRegistered", "ServiceDeregistered"].map(|kind| cluster.events_of_type(kind).len()), [1, 0]);
    assert_nothing_restarted(&cluster);

    let mut stream = crate::event_stream::Stream::open(&cluster, "index=1&topic=Service:web");
    for kind in ["ServiceRegistration", "ServiceDeregistration"].repeat(2) {
        let event = stream.event();
        assert_eq!(json!([event["Type"], event["Payload"]["Service"]["ID"]]), json!([kind, listed[0]["ID"]]));
    }
}
