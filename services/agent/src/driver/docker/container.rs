//! How a run's container is known. Later builds must find the containers of earlier ones, so none of this may change.

use std::{collections::BTreeMap, fmt::Write, net::IpAddr};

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

/// The run that has this [`name`].
pub fn run_named(name: &str) -> Option<RunId> {
    const ID_LENGTH: usize = 36;
    let (rest, number) = name.strip_prefix("drayman-")?.rsplit_once('-')?;
    let (task, alloc) = rest.split_at_checked(rest.len().checked_sub(ID_LENGTH)?)?;
    let task = task.strip_suffix('-')?.replace('.', "%");
    let task = percent_encoding::percent_decode_str(&task).decode_utf8().ok()?;
    Some(RunId { alloc: alloc.parse().ok()?, task: (&*task).into(), number: number.parse().ok()? })
}

/// In the first of its networks, by name, that gives it one.
pub async fn address(client: &Client, container: &str) -> Result<Option<IpAddr>, Failure> {
    let settings = client.api()?.inspect_container(container, None).await?.network_settings;
    let networks: BTreeMap<_, _> = settings.and_then(|it| it.networks).into_iter().flatten().collect();
    let addresses = networks.into_values().flat_map(|network| [network.ip_address, network.global_ipv6_address]);
    Ok(addresses.flatten().find_map(|address| address.parse().ok()))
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
        let runs = ["a b", "a.20b", "é?"].map(|task| RunId { alloc, task: task.into(), number: 2 });
        let names = runs.each_ref().map(name);
        assert_eq!(names.each_ref().map(|name| run_named(name)), runs.map(Some));
        assert_eq!(names, ["a.20b", "a.2e20b", ".c3.a9.3f"].map(|task| format!("drayman-{task}-{alloc}-2")));
    }
}
