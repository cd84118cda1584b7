//! Takes a `source` apart, in the forms of go-getter.

use std::collections::BTreeMap;

/// Where `HOST/OWNER/NAME` is short for a repository.
const FORGES: [&str; 3] = ["github.com", "gitlab.com", "bitbucket.org"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    S3,
    Gcs,
    Git,
    Mercurial,
}

pub(super) struct Source {
    pub protocol: Protocol,
    /// In full, without the subdirectory and the query.
    pub address: String,
    pub subdirectory: Vec<String>,
    /// What the protocol itself takes.
    pub options: BTreeMap<String, String>,
    /// The rest of the query and of the options, for an HTTP server.
    pub passed_on: Vec<String>,
}

impl Protocol {
    pub fn options(self) -> &'static [&'static str] {
        match self {
            Self::Http | Self::Gcs => &["archive", "checksum", "filename"],
            Self::S3 => &[
                "archive",
                "aws_access_key_id",
                "aws_access_key_secret",
                "aws_access_token",
                "aws_profile",
                "checksum",
                "filename",
                "region",
                "version",
            ],
            Self::Git => &["depth", "ref", "sshkey"],
            Self::Mercurial => &["rev"],
        }
    }

    const fn title(self) -> &'static str {
        match self {
            Self::Http => "an HTTP source",
            Self::S3 => "an S3 source",
            Self::Gcs => "a GCS source",
            Self::Git => "a git source",
            Self::Mercurial => "a Mercurial source",
        }
    }
}

impl Source {
    /// An option takes the place of its namesake in the query.
    pub fn parse(text: &str, given: &BTreeMap<String, String>) -> Result<Self, String> {
        let (location, query) = text.trim().split_once('?').unwrap_or((text.trim(), ""));
        let (mut protocol, location) = locate(location)?;
        // A server that is not S3 would get the secret in the clear.
        if protocol == Protocol::Http && given.keys().any(|name| name.starts_with("aws_")) {
            if !location.split('/').nth(2).is_some_and(is_amazon) {
                return Err("the `aws_` options need a source that begins with s3::".to_owned());
            }
            protocol = Protocol::S3;
        }
        let authority = location.find("://").map_or(0, |at| at + 3);
        let end = location[authority..].find("//").map_or(location.len(), |at| authority + at);
        let parts = location[end..].split('/').filter(|part| !matches!(*part, "" | "."));
        let subdirectory: Vec<_> = parts.map(decode).collect();
        if subdirectory.iter().any(|part| part == ".." || part.contains('/')) {
            return Err("the subdirectory after `//` must not hold `..`".to_owned());
        }

        let in_query = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            (decode(name), decode(value), pair.to_owned())
        });
        let in_options = given
            .iter()
            .map(|(name, value)| (name.clone(), value.clone(), format!("{}={}", encode(name), encode(value))));
        let (known, mut options, mut passed_on) = (protocol.options(), BTreeMap::new(), Vec::new());
        for (name, value, written) in in_query.filter(|(name, ..)| !given.contains_key(name)).chain(in_options) {
            if known.contains(&name.as_str()) {
                options.insert(name, value);
            } else if protocol == Protocol::Http {
                passed_on.push(written);
            } else {
                let (whose, known) = (protocol.title(), known.join(", "));
                return Err(format!("the option {name:.60?} is not supported for {whose}, which takes {known}"));
            }
        }
        Ok(Self { protocol, address: location[..end].to_owned(), subdirectory, options, passed_on })
    }
}

pub(super) fn is_amazon(host: &str) -> bool {
    host.strip_suffix(".cn").unwrap_or(host).ends_with(".amazonaws.com")
}

/// For an address without a scheme.
pub(super) fn bucket_service(short: &str) -> Option<Protocol> {
    match short.split('/').next()? {
        host if is_amazon(host) => Some(Protocol::S3),
        host => host.ends_with(".googleapis.com").then_some(Protocol::Gcs),
    }
}

fn locate(location: &str) -> Result<(Protocol, String), String> {
    let is_word = |text: &str| !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '+');
    let split = |text, mark| str::split_once(text, mark).filter(|(word, _)| is_word(word));
    let (forced, rest) = split(location, "::").map_or((None, location), |(word, rest)| (Some(word), rest));
    let (scheme, bare) =
        split(rest, "://").map_or((None, rest), |(word, bare)| (Some(word.to_ascii_lowercase()), bare));
    let (whole, secure) = (rest.to_owned(), format!("https://{bare}"));
    Ok(match (forced, scheme.as_deref(), bucket_service(bare)) {
        (None | Some("http" | "https"), Some("http" | "https"), _) => (Protocol::Http, whole),
        (Some("s3"), Some("http" | "https"), _) => (Protocol::S3, whole),
        (None | Some("s3"), Some("s3"), _) | (Some("s3"), None, _) => (Protocol::S3, secure),
        (Some("gcs"), Some("http" | "https"), _) => (Protocol::Gcs, whole),
        (None | Some("gcs"), Some("gs"), _) => {
            (Protocol::Gcs, format!("https://storage.googleapis.com/storage/v1/{bare}"))
        }
        (None | Some("gcs"), Some("gcs"), _) | (Some("gcs"), None, _) => (Protocol::Gcs, secure),
        (None, None, Some(service)) => (service, secure),
        (Some("git"), Some("http" | "https" | "ssh"), _) | (None | Some("git"), Some("git"), _) => {
            (Protocol::Git, whole)
        }
        (None | Some("git"), None, _) => (Protocol::Git, spell_out(rest)?),
        (Some("hg"), Some("http" | "https" | "ssh"), _) => (Protocol::Mercurial, whole),
        (Some("hg"), None, _) => {
            return Err("after hg::, the source must go on with https://, http:// or ssh://".into());
        }
        (None | Some("git" | "http" | "https" | "s3" | "gcs" | "hg"), Some(other), _) | (Some(other), ..) => {
            return Err(unsupported(other));
        }
    })
}

fn spell_out(short: &str) -> Result<String, String> {
    let parts: Vec<_> = short.split('/').filter(|part| !part.is_empty()).collect();
    match parts[..] {
        [host, owner, name, ..] if FORGES.contains(&host) => {
            // Only GitLab nests its groups, so there a subdirectory needs its `//`.
            let (repository, inside) = match short.split_once("//") {
                _ if host != "gitlab.com" => (format!("{host}/{owner}/{name}"), parts[3..].join("/")),
                Some((repository, inside)) => (repository.to_owned(), inside.to_owned()),
                None => (parts.join("/"), String::new()),
            };
            Ok(format!("https://{}.git//{inside}", repository.trim_end_matches(".git")))
        }
        [first, ..] if !short.starts_with(['-', '/']) && first.split_once(':').is_some_and(|it| it.0.contains('@')) => {
            Ok(short.to_owned())
        }
        _ if short.starts_with(['/', '.']) => Err(unsupported("file")),
        _ => Err("the source must begin with https://, http://, git::, hg::, s3::, gcs:: or github.com/OWNER/NAME"
            .to_owned()),
    }
}

fn unsupported(scheme: &str) -> String {
    let advice = match scheme {
        "file" => "mount the node's files as a host volume, or write the file with a `template`",
        "ssh" => "write git::ssh:// or hg::ssh:// for a repository",
        _ => "use https://, http://, git::, hg::, s3:: or gcs::",
    };
    format!("the scheme {scheme:?} is not supported in this version; {advice}")
}

/// Undoes `%41`. A `+` stays, since base64 has them.
pub fn decode(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.split_at_checked(2).and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            None => bytes.extend("%".bytes().chain(piece.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Escapes all but what is unreserved in an address.
pub fn encode(text: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}
