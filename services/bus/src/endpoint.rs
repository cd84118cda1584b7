//! Where NATS is, and how a process signs in there.

use std::future::ready;

use anyhow::{Context, bail, ensure};
use async_nats::{AuthError, ConnectOptions, ServerAddr};
use drayman_credentials::{Credentials, Login, SERVER_NAME};

#[derive(Clone)]
pub struct Endpoint {
    /// Separated by commas.
    pub urls: String,
    /// With these, TLS is required.
    pub credentials: Option<Credentials>,
    /// Connect beyond loopback without any.
    pub allow_insecure: bool,
}

/// A URL may hold a password.
impl std::fmt::Debug for Endpoint {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Endpoint").finish_non_exhaustive()
    }
}

impl<T: AsRef<str> + ?Sized> From<&T> for Endpoint {
    fn from(urls: &T) -> Self {
        Self { urls: urls.as_ref().to_owned(), credentials: None, allow_insecure: false }
    }
}

/// `host` is a name or an IP address. No name is looked up, since the answer could change.
pub fn is_loopback(host: &str) -> bool {
    let ip = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host.eq_ignore_ascii_case("localhost") || ip.is_ok_and(|ip| ip.to_canonical().is_loopback())
}

impl Endpoint {
    /// Fails as connecting would, for a process that wants to know before it does anything else.
    pub fn check(&self) -> anyhow::Result<()> {
        self.servers().map(drop)
    }

    pub(crate) fn servers(&self) -> anyhow::Result<Vec<ServerAddr>> {
        let servers: Result<Vec<ServerAddr>, _> = self.urls.split(',').map(|url| url.trim().parse()).collect();
        let servers = servers.context("the NATS address is not a URL such as nats://127.0.0.1:4222")?;
        let has_user = servers.iter().any(|server| server.username().is_some());
        if self.credentials.is_some() {
            ensure!(!has_user, "with --credentials, the NATS address must hold no user or token");
            return Ok(servers);
        }
        let is_guarded = |server: &&ServerAddr| is_loopback(server.host()) || (has_user && server.scheme() == "tls");
        match servers.iter().find(|server| !is_guarded(server)) {
            Some(open) if !self.allow_insecure => bail!(
                "NATS at {} is beyond loopback, and without credentials anybody on the network could run code on every \
                 node; pass --credentials, or --allow-insecure if that is what you want",
                open.host()
            ),
            _ => Ok(servers),
        }
    }
}

pub(crate) fn sign_in(options: ConnectOptions, login: Option<&Login>, servers: &[ServerAddr]) -> ConnectOptions {
    if let Some(Login { jwt, key, ca_file }) = login.cloned() {
        let options = options.require_tls(true).add_root_certificates(ca_file).tls_server_name(SERVER_NAME);
        return options.jwt(jwt, move |nonce| ready(key.sign(&nonce).map_err(AuthError::new)));
    }
    // The client library leaves a URL's credentials unused.
    match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
        Some((user, Some(password))) => options.user_and_password(decoded(user), decoded(password)),
        Some((token, None)) => options.token(decoded(token)),
        None => options,
    }
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_loopback_a_connection_needs_credentials_or_the_flag() {
        let passes = |urls, allow_insecure| Endpoint { allow_insecure, ..Endpoint::from(urls) }.check().is_ok();
        for near in ["nats://127.9.0.1:4222", "localhost:4222", "nats://[::1]:4222", "tls://user:secret@a.example"] {
            assert!(passes(near, false), "{near}");
        }
        for far in ["nats://a.example", "127.0.0.1,10.0.0.1", "nats://user:secret@a.example", "tls://a.example"] {
            assert!(!passes(far, false) && passes(far, true), "{far}");
        }
    }
}
