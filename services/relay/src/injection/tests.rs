use drayman_events::{
    Actor, Command, Event, Span,
    injection::FORMS,
    job::{Docker, Driver, RegistryAuth},
};
use drayman_state::fixtures::{MemoryLog, profile};
use serde_json::{Value, json};

use super::judge;

fn command(log: &mut MemoryLog, message: &Value) -> Result<Command, String> {
    let ((_, injection), eval) = (drayman_injection::read(message.to_string().as_bytes())?, log.id());
    judge::command(&log.state, injection, eval)
}

/// The event of the injected type, as the log shows it.
#[track_caller]
fn inject(log: &mut MemoryLog, message: &Value) -> Value {
    let command = command(log, message).unwrap();
    let events = log.must(Actor::Injection, command);
    json!(events.iter().find(|logged| message["type"] == logged.event.name()).unwrap())
}

fn valid_job() -> drayman_events::Job {
    let source = r#"job "web" {
      group "main" {
        task "main" {
          driver = "docker"
          config { image = "nginx" }
        }
      }
    }"#;
    drayman_jobspec::load("web.hcl", source.as_bytes()).unwrap().1.job
}

#[test]
fn every_logged_line_of_an_injectable_type_has_the_same_effect_elsewhere() {
    let (mut first, mut second) = (MemoryLog::default(), MemoryLog::default());
    for log in [&mut first, &mut second] {
        log.add_node(profile("web-1"));
    }
    let messages = [
        json!({"type": "NodeMetaSet", "node": "web-1", "key": "a", "value": "1"}),
        json!({"type": "NodeMetaUnset", "node": "web-1", "key": "a"}),
        json!({"type": "NodeMetaSet", "node": "web-1", "key": "a", "value": "2"}),
        json!({"type": "NodeMetaReset", "node": "web-1", "key": "a"}),
        json!({"type": "NodeEligibilityChanged", "node": "web-1", "eligible": false}),
        json!({"type": "NodeDrainStarted", "node": "web-1", "deadline": null, "meta": {"by": "me"}}),
        json!({"type": "NodeDrainCanceled", "node": "web-1", "reason": "oops"}),
        json!({"type": "NodeDown", "node": "web-1"}),
        json!({"type": "NodeVerdictLifted", "node": "web-1"}),
        json!({"type": "NodeRemoved", "node": "web-1", "reason": "old"}),
        json!({"type": "NodeReadmitted", "node": "web-1"}),
        json!({"type": "NodePurged", "node": "web-1"}),
        json!({"type": "JobRegistered", "spec": valid_job()}),
        json!({"type": "JobStopped", "job": "web"}),
    ];
    for form in FORMS {
        assert!(Event::NAMES.contains(&form.name) && messages.iter().any(|message| message["type"] == form.name));
    }
    for message in messages {
        let line = inject(&mut first, &message);
        assert_eq!(line["actor"], "injection");
        assert_eq!(inject(&mut second, &line), line);
    }
}

#[test]
fn a_drain_has_an_hour_unless_it_says_otherwise() {
    let mut log = MemoryLog::default();
    log.add_node(profile("web-1"));
    let mut message = json!({"type": "NodeDrainStarted", "node": "web-1"});
    assert_eq!(inject(&mut log, &message)["deadline"], json!(Span::from_secs(3600)));
    for deadline in [json!(null), json!("0s"), json!("5m")] {
        message["deadline"] = deadline.clone();
        assert_eq!(inject(&mut log, &message)["deadline"], deadline);
    }
}

#[test]
fn a_canceled_drain_leaves_its_node_ineligible() {
    let mut log = MemoryLog::default();
    let node = log.add_node(profile("web-1"));
    for kind in ["NodeDrainStarted", "NodeDrainCanceled"] {
        inject(&mut log, &json!({"type": kind, "node": "web-1"}));
    }
    assert!(!log.state.nodes().get(node).unwrap().eligible);
}

#[test]
fn a_node_is_found_only_by_what_is_its_alone() {
    let mut log = MemoryLog::default();
    let (twin, other) = (log.add_node(profile("twin")), log.add_node(profile("twin")));
    let web = log.add_node(profile("web-10"));
    let mut purge = |node: &str| command(&mut log, &json!({"type": "NodePurged", "node": node}));
    for typed in ["web-10", &web.to_string(), &web.short()] {
        assert_eq!(purge(typed), Ok(Command::PurgeNode { node: web }));
    }
    assert_eq!(purge("twin"), Err(format!("\"twin\" names 2 nodes; use a whole ID, such as {twin} or {other}")));
    assert_eq!(purge("web-1").unwrap_err(), "node \"web-1\" not found; did you mean \"web-10\"?");
    for typed in ["", "0000"] {
        assert!(purge(typed).unwrap_err().contains("not found"));
    }
}

#[test]
fn a_job_must_be_one_that_the_api_would_store() {
    let refusal = |change: &dyn Fn(&mut Value)| {
        let mut message = json!({"type": "JobRegistered", "spec": valid_job()});
        change(&mut message);
        command(&mut MemoryLog::default(), &message).unwrap_err()
    };
    let auth = Some(RegistryAuth { username: "me".into(), password: "<redacted>".into(), server_address: None });
    let redacted = json!(Driver::Docker(Docker { image: "nginx".into(), auth, ..Docker::default() }.into()));
    let artifacts = json!([{
        "source": "https://<redacted>@host/file", "destination": "local/", "mode": "any",
        "options": {}, "headers": {}, "insecure": false, "chown": false,
    }]);
    for (refusal, names) in [
        (refusal(&|it| it["spec"]["groups"][0]["tasks"][0]["artifacts"] = artifacts.clone()), "\"<redacted>\""),
        (refusal(&|it| it["job"] = "api".into()), "\"api\""),
        (refusal(&|it| it["spec"]["priority"] = 200.into()), "not valid"),
        (refusal(&|it| it["spec"]["priority"] = "high".into()), "\"spec.priority\""),
        (refusal(&|it| it["spec"]["kind"] = "system".into()), "not valid"),
        (refusal(&|it| it["spec"]["groups"] = json!([])), "not valid"),
        (refusal(&|it| it["spec"]["groups"][0]["tasks"][0]["name"] = "../up".into()), "not valid"),
        (refusal(&|it| it["spec"]["groups"][0]["migrate"] = json!(null)), "\"spec.groups[0].migrate\""),
        (refusal(&|it| it["spec"]["groups"][0]["tasks"][0]["driver"] = redacted.clone()), "\"<redacted>\""),
        (refusal(&|it| it["spec"]["meta"]["big"] = "x".repeat(800_000).into()), "the limit is"),
    ] {
        assert!(refusal.contains(names), "{refusal}");
    }
}
