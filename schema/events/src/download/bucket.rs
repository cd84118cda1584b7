//! Where an object or a prefix is, in S3 or in Google Cloud Storage.

use std::collections::BTreeMap;

use super::source::{decode, is_amazon};

const DEFAULT_REGION: &str = "us-east-1";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    /// The scheme and the host.
    pub origin: String,
    pub bucket: String,
    pub key: String,
    /// S3's version, or the generation in GCS.
    pub version: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct S3 {
    pub region: String,
    /// The origin names the bucket, and so the path does not.
    pub is_virtual_host: bool,
    pub login: Login,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Login {
    /// Whatever the node offers, or else none.
    Unstated,
    Profile(String),
    Keys(Keys),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Keys {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
}

/// The scheme, the host, and the path without its first slash.
fn parts(address: &str) -> Result<(String, String, &str), String> {
    let (scheme, rest) = address.split_once("://").unwrap_or(("https", address));
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    if host.contains('@') {
        return Err("a bucket's address takes no USER:PASSWORD@".to_owned());
    }
    Ok((scheme.to_ascii_lowercase(), host.to_ascii_lowercase(), path))
}

fn bucket_and_key(path: &str) -> (String, String) {
    let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
    (decode(bucket), decode(key))
}

/// Such as `eu-west-1` or `us-gov-east-1`.
fn is_region(label: &str) -> bool {
    label.split('-').count() >= 3 && label.ends_with(|last: char| last.is_ascii_digit())
}

pub(super) fn s3(address: &str, options: &mut BTreeMap<String, String>) -> Result<(Object, S3), String> {
    let (scheme, mut host, path) = parts(address)?;
    let (mut region, (mut bucket, mut key), mut is_virtual_host) =
        (options.remove("region"), bucket_and_key(path), false);
    let labels: Vec<_> = host.split('.').collect();
    let service = labels.iter().rposition(|label| *label == "s3" || label.starts_with("s3-"));
    if let Some((name, service)) = service.filter(|_| is_amazon(&host)).map(|at| labels.split_at(at)) {
        let mut endpoint = service.join(".");
        let named = service.iter().map(|label| label.trim_start_matches("s3-")).find(|label| is_region(label));
        region = named.map(str::to_owned).or(region);
        // Newer regions answer only to the form with a dot.
        if let (Some(region), [first, "amazonaws", "com"]) = (&region, service)
            && (*first == "s3" || named.is_some())
        {
            endpoint = format!("s3.{region}.amazonaws.com");
        }
        // A private endpoint has a name of its own in that place.
        if !name.is_empty() && !service.contains(&"vpce") {
            (bucket, key) = (name.join("."), decode(path));
            // Amazon's certificates do not cover a name with a dot.
            is_virtual_host = name.len() == 1;
            host = if is_virtual_host { format!("{bucket}.{endpoint}") } else { endpoint };
        } else if name.is_empty() {
            host = endpoint;
        }
    }
    let region = region.unwrap_or_else(|| DEFAULT_REGION.to_owned());
    if !region.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter)) {
        return Err("`region` must be a name such as us-east-1".to_owned());
    }
    let (id, secret) = (options.remove("aws_access_key_id"), options.remove("aws_access_key_secret"));
    let login = match (options.remove("aws_profile"), id, secret, options.remove("aws_access_token")) {
        (Some(profile), ..) => Login::Profile(profile),
        (None, None, None, None) => Login::Unstated,
        (None, id, secret, token) => {
            Login::Keys(Keys { id: id.unwrap_or_default(), secret: secret.unwrap_or_default(), token })
        }
    };
    let object = Object { origin: format!("{scheme}://{host}"), bucket, key, version: options.remove("version") };
    Ok((object, S3 { region, is_virtual_host, login }))
}

pub(super) fn gcs(address: &str) -> Result<Object, String> {
    let (address, generation) = address.split_once('#').map_or((address, None), |(it, rest)| (it, Some(rest.into())));
    let (scheme, host, path) = parts(address)?;
    let versioned = path.strip_prefix("storage/v").map(|rest| rest.split_once('/').map_or("", |(_, path)| path));
    let (bucket, key) = bucket_and_key(versioned.unwrap_or(path));
    Ok(Object { origin: format!("{scheme}://{host}"), bucket, key, version: generation })
}
