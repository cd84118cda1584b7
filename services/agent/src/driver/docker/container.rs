//! How a run's container is known. Later builds must find the containers of earlier ones, so none of this may change.

use std::{collections::BTreeMap, fmt::Write, net::IpAddr};

use bollard::{
    models::{ContainerCreateBody, ContainerCreateResponse},
    query_parameters::{CreateContainerOptions, RemoveContainerOptions},
};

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

pub async fn create(
    client: &Client,
    name: String,
    body: ContainerCreateBody,
) -> Result<ContainerCreateResponse, Failure> {
    let endpoints = body.networking_config.iter().filter_map(|config| config.endpoints_config.as_ref());
    let Some(mac_address) = endpoints.flatten().find_map(|(_, endpoint)| endpoint.mac_address.as_ref()) else {
        let options = CreateContainerOptions { name: Some(name), ..Default::default() };
        return Ok(client.api()?.create_container(Some(options), body).await?);
    };
    // Engines before 25 pass over an endpoint's, and read it only from a field that bollard has dropped.
    let mut request = serde_json::json!(body);
    request["MacAddress"] = mac_address.as_str().into();
    client.post(&format!("/containers/create?name={name}"), &request).await
}

/// In the first of its networks, by name, that gives it one.
pub async fn address(client: &Client, container: &str, prefers_ipv6: bool) -> Result<Option<IpAddr>, Failure> {
    let settings = client.api()?.inspect_container(container, None).await?.network_settings;
    let networks: BTreeMap<_, _> = settings.and_then(|it| it.networks).into_iter().flatten().collect();
    let addresses = networks.into_values().flat_map(|network| [network.ip_address, network.global_ipv6_address]);
    Ok(choose(addresses.flatten(), prefers_ipv6))
}

fn choose(addresses: impl Iterator<Item = String>, prefers_ipv6: bool) -> Option<IpAddr> {
    let addresses = addresses.filter_map(|address| address.parse::<IpAddr>().ok());
    addresses.min_by_key(|address| prefers_ipv6 && address.is_ipv4())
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
    fn the_first_address_is_chosen_unless_one_of_version_6_is_preferred() {
        let chosen = |prefers| choose(["", "10.0.0.2", "fd00::2", "fd00::3"].map(str::to_owned).into_iter(), prefers);
        assert_eq!([false, true].map(chosen), ["10.0.0.2", "fd00::2"].map(|address| address.parse().ok()));
    }

    #[test]
    fn tasks_whose_names_an_engine_would_refuse_get_distinct_containers() {
        let alloc = 7.into();
        let runs = ["a b", "a.20b", "é?"].map(|task| RunId { alloc, task: task.into(), number: 2 });
        let names = runs.each_ref().map(name);
        assert_eq!(names.each_ref().map(|name| run_named(name)), runs.map(Some));
        assert_eq!(names, ["a.20b", "a.2e20b", ".c3.a9.3f"].map(|task| format!("drayman-{task}-{alloc}-2")));
    }
}
