//! Keeps an artifact's credentials out of messages and events.

use crate::job::{Artifact, REDACTED};

/// Any other option may be a credential, even one that is only passed on to a server.
const PLAIN_OPTIONS: [&str; 8] = ["archive", "aws_profile", "depth", "filename", "ref", "region", "rev", "version"];

/// What stands before an address's credentials, and what after their `@`.
fn around_credentials(address: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = address.split_at(address.find("://")? + 3);
    let authority = rest.split(['/', '?']).next()?;
    // A password may hold a `/` that should have been escaped. A port, which also follows a colon, is a number.
    let is_cut = authority.rsplit_once(':').is_some_and(|(_, port)| !port.chars().all(|it| "0123456789]".contains(it)));
    let at = authority.rfind('@').or_else(|| rest.find('@').filter(|_| is_cut))?;
    Some((scheme, &rest[at + 1..]))
}

/// For messages: without credentials and query.
pub fn shown(source: &str) -> String {
    let (scheme, rest) = around_credentials(source).unwrap_or(("", source));
    // What looks like a scheme may be an address whose query holds another.
    format!("{:.300}", [scheme, rest].concat().split('?').next().unwrap_or_default())
}

fn redacted(source: &str) -> String {
    let source = match around_credentials(source) {
        Some((scheme, rest)) if !scheme.ends_with("ssh://") => format!("{scheme}{REDACTED}@{rest}"),
        _ => source.to_owned(),
    };
    let Some((location, query)) = source.split_once('?') else { return source };
    let pair = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if PLAIN_OPTIONS.contains(&name) => pair.to_owned(),
        Some(("checksum", digest)) if !digest.starts_with("file") => pair.to_owned(),
        Some((name, _)) => format!("{name}={REDACTED}"),
        None => REDACTED.to_owned(),
    };
    format!("{location}?{}", query.split('&').map(pair).collect::<Vec<_>>().join("&"))
}

impl Artifact {
    /// Hides whatever may be a credential. False if there was none.
    pub(crate) fn redact(&mut self) -> bool {
        let before = self.clone();
        self.source = redacted(&self.source);
        for (name, value) in self.options.iter_mut().filter(|(name, _)| !PLAIN_OPTIONS.contains(&name.as_str())) {
            *value = if name == "checksum" { redacted(value) } else { REDACTED.to_owned() };
        }
        let is_plain = |name: &str| ["accept", "user-agent"].iter().any(|plain| name.eq_ignore_ascii_case(plain));
        self.headers.iter_mut().filter(|(name, _)| !is_plain(name)).for_each(|(_, value)| REDACTED.clone_into(value));
        *self != before
    }
}
