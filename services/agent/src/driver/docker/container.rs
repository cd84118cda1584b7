//! How a run's container is known. Later builds must find the containers of earlier ones, so none of this may change.

use std::fmt::Write;

use bollard::query_parameters::RemoveContainerOptions;

use super::client::{Client, Failure, found};
use crate::core::RunId;

/// Jobs may set no label that begins so.
pub const LABEL_PREFIX: &str = "drayman.";
pub const NODE_LABEL: &str = "drayman.node_id";
/// Its own name. A container that somebody makes from a snapshot of it inherits the labels, but not the name.
pub const NAME_LABEL: &str = "drayman.container";
/// Where its output goes, as JSON.
pub const LOGS_LABEL: &str = "drayman.logs";

/// An engine refuses a second container of one name, so a run cannot get two.
pub fn name(run: &RunId) -> String {
    let mut task = String::new();
    for byte in run.task.bytes() {
        match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' => task.push(byte.into()),
            _ => _ = write!(task, ".{byte:02x}"),
        }
    }
    format!("drayman-{task}-{}-{}", run.alloc, run.number)
}

/// With its unnamed volumes. The engine refuses if it is running. False if it was gone already.
pub async fn remove(client: &Client, container: &str) -> Result<bool, Failure> {
    let options = RemoveContainerOptions { v: true, force: false, link: false };
    Ok(found(client.api()?.remove_container(container, Some(options)).await)?.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_whose_names_an_engine_would_refuse_get_distinct_containers() {
        let alloc = 7.into();
        let names = ["a b", "a.20b", "é?"].map(|task| name(&RunId { alloc, task: task.into(), number: 2 }));
        assert_eq!(names, ["a.20b", "a.2e20b", ".c3.a9.3f"].map(|task| format!("drayman-{task}-{alloc}-2")));
    }
}
