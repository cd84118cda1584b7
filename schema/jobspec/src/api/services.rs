use drayman_events::{
    Job,
    job::{AddressMode, Check, CheckRestart, Group, HttpProbe, PortChoice, Probe, Service},
};
use serde_json::{Value, json};

use super::{list, map, texts};

pub(super) fn service(job: &Job, group: &Group, service: &Service) -> Value {
    let port = |choice: &Option<PortChoice>| match choice {
        None => String::new(),
        Some(PortChoice::Number(number)) => number.to_string(),
        Some(PortChoice::Label(label)) => {
            let is_own = group.tasks.iter().any(|task| task.services.iter().any(|own| std::ptr::eq(own, service)));
            let own = group.ports.iter().find(|port| is_own && port.label == *label && port.owner == service.task);
            own.map_or(label.as_str(), |port| port.written_label()).to_owned()
        }
    };
    json!({
        "Name": service.name,
        "Namespace": job.namespace,
        "Provider": service.provider,
        "PortLabel": port(&service.port),
        "Address": service.address.as_deref().unwrap_or_default(),
        "AddressMode": service.address_mode,
        "Tags": texts(&service.tags),
        "CanaryTags": texts(&service.canary_tags),
        "Meta": map(&service.meta),
        "CanaryMeta": map(&service.canary_meta),
        "TaskName": service.task.as_deref().unwrap_or_default(),
        "Checks": list(&service.checks, |it| check(it, &port(&it.port))),
        "OnUpdate": "require_healthy", "Cluster": "default", "Kind": "", "EnableTagOverride": false,
        "Connect": null, "Identity": null, "TaggedAddresses": null, "Weights": null,
    })
}

fn check(check: &Check, port: &str) -> Value {
    let unused = HttpProbe::default();
    let (kind, http, script) = match &check.probe {
        Probe::Tcp => ("tcp", &unused, None),
        Probe::Http(http) => ("http", http, None),
        Probe::Script { task, program } => ("script", &unused, Some((task, program))),
        Probe::Grpc(_) => ("grpc", &unused, None),
    };
    let grpc = if let Probe::Grpc(grpc) = &check.probe { Some(grpc) } else { None };
    let restart = |CheckRestart { limit, grace, ignore_warnings }| json!({"Limit": limit, "Grace": grace.as_nanos(), "IgnoreWarnings": ignore_warnings});
    json!({
        "Name": check.name,
        "Type": kind,
        "PortLabel": port,
        "AddressMode": if check.address_mode == AddressMode::Auto { json!("") } else { json!(check.address_mode) },
        "Interval": check.interval.as_nanos(),
        "Timeout": check.timeout.as_nanos(),
        "Path": http.path,
        "Protocol": if http.https { "https" } else { "" },
        "Method": http.method,
        "Header": (!http.headers.is_empty()).then_some(&http.headers),
        "Body": http.body,
        "TLSServerName": grpc.map_or(&http.tls_server_name, |grpc| &grpc.tls_server_name).as_deref().unwrap_or_default(),
        "TLSSkipVerify": grpc.map_or(http.tls_skip_verify, |grpc| grpc.tls_skip_verify),
        "GRPCService": grpc.map_or("", |grpc| &grpc.service),
        "GRPCUseTLS": grpc.is_some_and(|grpc| grpc.tls),
        "TaskName": script.map_or("", |(task, _)| task),
        "Command": script.map_or("", |(_, program)| &program.command),
        "Args": script.map(|(_, program)| texts(&program.args)),
        "InitialStatus": check.initial_status.map_or(json!(""), |status| json!(status)),
        "SuccessBeforePassing": check.success_before_passing,
        "FailuresBeforeCritical": check.failures_before_critical,
        "CheckRestart": check.restart.map(restart),
        "OnUpdate": check.on_update,
        "Notes": check.notes,
        "FailuresBeforeWarning": 0, "Expose": false,
    })
}
