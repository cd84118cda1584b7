//! What is said of a service's instance, after its name.

use drayman_events::{
    catalogue::{Instance, status_name},
    event::ServiceCheckChanged,
    job::CheckStatus,
};

use crate::words::with_reason;

pub(super) fn registered(instance: &Instance) -> String {
    let Instance { address, port, .. } = instance;
    let port = if *port == 0 { String::new() } else { format!(", port {port}") };
    match &instance.problem {
        Some(problem) => with_reason("cannot be listed".to_owned(), problem),
        None if instance.is_serving() => format!("was registered at {address}{port}"),
        None => format!("was registered at {address}{port}, and is listed once its checks pass"),
    }
}

pub(super) fn check_changed(event: &ServiceCheckChanged) -> String {
    let (check, health) = (&event.check, status_name(event.health));
    let text = format!("is {health}, with the check {} now {}", check.name, status_name(check.status));
    if check.status == Some(CheckStatus::Passing) { text } else { with_reason(text, &check.output) }
}
