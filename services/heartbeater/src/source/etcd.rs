//! The keys under an etcd prefix, read through the v3 JSON gateway. A key goes when its lease ends.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::json;
use ureq::http::Uri;

use super::Fetched;
use crate::discovery::{FailureKind, FetchError, Listing, MAX_ANSWER_BYTES, MAX_NAMES};

/// etcd leaves out whatever is empty, zero or false.
#[derive(Deserialize)]
struct Range {
    /// Required, so that some other server's JSON does not pass for an empty list.
    #[serde(rename = "header")]
    _header: Header,
    #[serde(default)]
    kvs: Vec<Pair>,
    #[serde(default)]
    more: bool,
    count: Option<String>,
}

#[derive(Deserialize)]
struct Header {
    #[serde(rename = "revision")]
    _revision: String,
}

#[derive(Deserialize)]
struct Pair {
    key: String,
}

pub fn fetch(endpoints: &[String], prefix: &str, timeout: Duration) -> Fetched {
    // Endpoints that hang must leave time for the others, and for saying what became of each.
    let share = timeout.mul_f64(0.9 / endpoints.len().max(1) as f64);
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    let client = config.timeout_global(Some(share)).build().into();
    let (mut kind, mut reasons) = (FailureKind::Unavailable, Vec::new());
    for (endpoint, number) in endpoints.iter().zip(1..) {
        match ask(&client, endpoint, prefix) {
            Ok(listing) => return Ok(listing),
            Err(error) => {
                kind = kind.max(error.kind);
                reasons.push(format!("etcd endpoint {number}: {error}"));
            }
        }
    }
    Err(kind.because(reasons.join("; ")))
}

fn ask(client: &ureq::Agent, endpoint: &str, prefix: &str) -> Fetched {
    let request = json!({
        "key": BASE64_STANDARD.encode(if prefix.is_empty() { "\0" } else { prefix }),
        "range_end": BASE64_STANDARD.encode(range_end(prefix)),
        "keys_only": true,
        "limit": MAX_NAMES + 1,
    });
    let post = client.post(range_url(endpoint)?).content_type("application/json");
    let mut answer = post.send(request.to_string()).map_err(failure)?;
    let body = answer.body_mut().with_config().limit(MAX_ANSWER_BYTES as u64).read_to_vec().map_err(failure)?;
    if answer.status() != 200 {
        let start: String = String::from_utf8_lossy(&body).trim().chars().take(200).collect();
        return Err(FailureKind::Failed.because(format!("it answered {}: {start:?}", answer.status())));
    }
    names(&body, prefix)
}

fn range_url(endpoint: &str) -> Result<String, FetchError> {
    let scheme = if endpoint.contains("://") { "" } else { "http://" };
    let url = format!("{scheme}{}/v3/kv/range", endpoint.trim_end_matches('/'));
    match url.parse::<Uri>().as_ref().map(Uri::scheme_str) {
        Ok(Some("http")) => Ok(url),
        Ok(Some("https")) => Err(FailureKind::Unavailable
            .because("https is not supported; use an http:// endpoint, or a discovery command that runs etcdctl")),
        _ => Err(FailureKind::Unavailable.because("it is not an address like http://10.0.0.1:2379")),
    }
}

/// The first key that does not start with `prefix`. No byte of UTF-8 is 0xff, so nothing carries.
fn range_end(prefix: &str) -> Vec<u8> {
    match prefix.as_bytes() {
        [start @ .., last] => [start, &[last + 1]].concat(),
        [] => vec![0],
    }
}

fn failure(error: ureq::Error) -> FetchError {
    let kind = match error {
        ureq::Error::Timeout(_) => FailureKind::TimedOut,
        ureq::Error::BodyExceedsLimit(_) => FailureKind::TooLarge,
        _ => FailureKind::Unavailable,
    };
    kind.because(error.to_string())
}

fn names(body: &[u8], prefix: &str) -> Fetched {
    let malformed = |reason: &str| FailureKind::Malformed.because(reason);
    let range: Range =
        serde_json::from_slice(body).map_err(|error| malformed(&format!("its answer is no range of keys: {error}")))?;
    if range.more {
        return Err(FailureKind::TooLarge.because(format!("it gave only part of the keys; the limit is {MAX_NAMES}")));
    }
    if range.count.as_deref().unwrap_or("0") != range.kvs.len().to_string() {
        return Err(malformed("its answer has not as many keys as it counts"));
    }
    let name = |pair: &Pair| {
        let key = String::from_utf8(BASE64_STANDARD.decode(&pair.key).ok()?).ok()?;
        key.strip_prefix(prefix).map(str::to_owned)
    };
    let names: Option<Vec<_>> = range.kvs.iter().map(name).collect();
    let names = names.ok_or_else(|| malformed("a key is not UTF-8 text under the prefix"))?;
    // The prefix itself may be a key, as a mark for a folder.
    Listing::new(names.into_iter().filter(|name| !name.is_empty()))
}
