//! Keeps a web page from using its visitor's browser to reach the API.

use std::{borrow::Cow, net::IpAddr};

use axum::http::{
    HeaderMap, Method, StatusCode,
    header::{HOST, ORIGIN, USER_AGENT},
    uri::Authority,
};
use drayman_hcl::quote;

use super::Failure;

const SITE: &str = "sec-fetch-site";

/// The names by which the gateway may be called. Anybody can point a name of their own at its address, and their pages
/// then count as the same origin.
#[derive(Debug)]
pub enum Hosts {
    /// Such a page would have no token. [`check_tokenless_write`] covers what needs none.
    Any,
    /// Besides `localhost` and IP addresses.
    Only(Vec<String>),
}

impl Hosts {
    fn admit(&self, host: &str) -> bool {
        let Self::Only(known) = self else { return true };
        host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host();
            let is_name = |known: &str| known.trim_end_matches('.').eq_ignore_ascii_case(name.trim_end_matches('.'));
            name.eq_ignore_ascii_case("localhost")
                || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || known.iter().any(|known| is_name(known))
        })
    }
}

pub fn check(method: &Method, headers: &HeaderMap, hosts: &Hosts) -> Result<(), Failure> {
    check_host(headers, hosts)?;
    if method.is_safe() { Ok(()) } else { check_write(headers) }
}

/// Any page can make a browser send a GET. It has no `Origin`, and over plain HTTP no `Sec-Fetch-Site` either.
pub fn check_writing_get(headers: &HeaderMap) -> Result<(), Failure> {
    let is_browser = header(headers, USER_AGENT.as_str()).is_some_and(|agent| agent.starts_with("Mozilla/"));
    if is_browser && !headers.contains_key(SITE) {
        return refuse("this GET is a write, which a browser may have been tricked into; send a PUT".to_owned());
    }
    check_write(headers)
}

/// A bootstrap, or a write that the policy `anonymous` allows, is as open to a page as a cluster without tokens is.
pub fn check_tokenless_write(headers: &HeaderMap, hosts: &Hosts) -> Result<(), Failure> {
    let is_browser = headers.contains_key(ORIGIN) || headers.contains_key(SITE);
    if is_browser && matches!(hosts, Hosts::Any) { check_host(headers, &Hosts::Only(Vec::new())) } else { Ok(()) }
}

fn check_host(headers: &HeaderMap, hosts: &Hosts) -> Result<(), Failure> {
    let Some(host) = header(headers, HOST.as_str()).filter(|host| !hosts.admit(host)) else { return Ok(()) };
    let help = "use localhost or an IP address, or give the gateway that name with --http-host";
    refuse(format!("the host name {} is refused; {help}", quote(&host)))
}

fn check_write(headers: &HeaderMap) -> Result<(), Failure> {
    // The browser's own verdict holds behind a proxy too, where `Host` may have been rewritten.
    let foreign = match (header(headers, SITE), header(headers, ORIGIN.as_str())) {
        (Some(site), _) if !matches!(&*site, "same-origin" | "none") => true,
        (Some(site), _) if site == "same-origin" => false,
        (_, Some(origin)) => {
            let both = origin.split_once("://").zip(header(headers, HOST.as_str()));
            !both.is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(&host))
        }
        (_, None) => false,
    };
    if foreign { refuse("cross-origin writes are refused".to_owned()) } else { Ok(()) }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<Cow<'a, str>> {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()))
}

fn refuse(message: String) -> Result<(), Failure> {
    Err(Failure::new(StatusCode::FORBIDDEN, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(method: Method, headers: &[(&str, &str)], is_open: bool) -> bool {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let hosts = if is_open { Hosts::Only(vec!["Gate.example".into()]) } else { Hosts::Any };
        check(&method, &headers, &hosts).is_ok()
    }

    #[test]
    fn without_tokens_only_names_that_nobody_else_controls_are_served() {
        for host in ["localhost", "LOCALHOST:4646", "127.0.0.1:4646", "[::1]:4646", "gate.example:1", "gate.example."] {
            assert!(allows(Method::GET, &[("host", host)], true), "{host}");
        }
        for host in ["site.example", "localhost.site.example:4646", "127.0.0.1.site.example", "a.gate.example", ""] {
            assert!(!allows(Method::GET, &[("host", host)], true), "{host}");
            assert!(allows(Method::GET, &[("host", host)], false), "{host}");
        }
    }

    #[test]
    fn only_the_gateways_own_pages_may_write() {
        let host = ("host", "localhost:4646");
        assert!(allows(Method::POST, &[host], true));
        assert!(allows(Method::POST, &[host, ("origin", "http://localhost:4646")], true));
        assert!(allows(Method::POST, &[host, ("origin", "https://proxy"), ("sec-fetch-site", "same-origin")], true));
        for foreign in [("origin", "http://localhost:3000"), ("origin", "null"), ("sec-fetch-site", "same-site")] {
            assert!(!allows(Method::POST, &[host, foreign], false), "{foreign:?}");
            assert!(allows(Method::GET, &[host, foreign], false), "{foreign:?}");
        }
    }
}
