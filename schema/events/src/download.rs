//! What an artifact's `source` and `options` ask for. It is read at submit, and again once a node has filled it in.
//!
//! No message here repeats a source or an option's value, since either may hold credentials.

mod checksum;
mod packing;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use self::{
    checksum::{Algorithm, Checksum, Digest},
    packing::{Compression, Packing},
};
use crate::job::{Artifact, ArtifactMode, REDACTED};

const HTTP_OPTIONS: [&str; 3] = ["archive", "checksum", "filename"];
const GIT_OPTIONS: [&str; 3] = ["depth", "ref", "sshkey"];
/// Where `HOST/OWNER/NAME` is short for a repository.
const FORGES: [&str; 3] = ["github.com", "gitlab.com", "bitbucket.org"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Download {
    /// Without the subdirectory, and without the options in its query.
    pub address: String,
    /// What follows `//`, by its parts. Only that is taken.
    pub subdirectory: Vec<String>,
    pub mode: ArtifactMode,
    pub way: Way,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Way {
    Http(Http),
    Git(Git),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Http {
    pub checksum: Option<Checksum>,
    pub packing: Packing,
    /// The last part of the address's path, which may be empty.
    pub remote_name: String,
    pub filename: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Git {
    pub reference: Option<String>,
    pub depth: Option<u32>,
    /// In base64.
    pub ssh_key: Option<String>,
}

impl Download {
    /// For an artifact that is filled in.
    pub fn read(artifact: &Artifact) -> Result<Self, String> {
        read(artifact, |_| false)
    }

    /// Judges all that does not depend on a `${...}`.
    pub fn check(artifact: &Artifact) -> Result<(), String> {
        let scheme = artifact.source.split('/').next().unwrap_or_default();
        if scheme.contains("${") {
            return known_options(artifact.options.keys(), &[HTTP_OPTIONS, GIT_OPTIONS].concat(), "an artifact");
        }
        read(artifact, |text| text.contains("${")).map(drop)
    }
}

fn read(artifact: &Artifact, is_open: fn(&str) -> bool) -> Result<Download, String> {
    let source = artifact.source.trim();
    let (location, query) = source.split_once('?').unwrap_or((source, ""));
    let (is_git, location) = locate(location)?;
    let authority = location.find("://").map_or(0, |at| at + 3);
    let end = location[authority..].find("//").map_or(location.len(), |at| authority + at);
    let (mut address, subdirectory) = (location[..end].to_owned(), &location[end..]);
    let subdirectory: Vec<_> = subdirectory.split('/').filter(|part| !matches!(*part, "" | ".")).map(decode).collect();
    if subdirectory.iter().any(|part| part == ".." || part.contains('/')) {
        return Err("the subdirectory after `//` must not hold `..`".to_owned());
    }

    let (mut options, mut passed_on) = (BTreeMap::new(), Vec::new());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').unwrap_or((pair, "")) {
            (name, value) if is_git || HTTP_OPTIONS.contains(&name) => _ = options.insert(name.into(), decode(value)),
            _ => passed_on.push(pair),
        }
    }
    options.extend(artifact.options.clone());
    let (known, whose) = if is_git { (GIT_OPTIONS, "a git source") } else { (HTTP_OPTIONS, "an HTTP source") };
    known_options(options.keys(), &known, whose)?;
    options.retain(|_, value| !value.is_empty() && !is_open(value));

    let mut mode = artifact.mode;
    let way = if is_git {
        Way::Git(git(artifact, options)?)
    } else {
        let is_settled = !is_open(source) && !artifact.options.values().any(|value| is_open(value));
        let http = http(&address[authority..], options)?;
        // As in Nomad, the destination names a file whose source does not.
        let is_nameless = matches!(http.packing, Packing::Single(_)) && http.local_name().is_empty();
        if mode == ArtifactMode::Any && is_nameless && !artifact.destination.ends_with('/') {
            mode = ArtifactMode::File;
        }
        if is_settled {
            check_shape(&http, mode, &subdirectory)?;
        }
        Way::Http(http)
    };
    if !passed_on.is_empty() {
        address = format!("{address}?{}", passed_on.join("&"));
    }
    Ok(Download { address, subdirectory, mode, way })
}

/// Whether it is a repository, and its address in full.
fn locate(location: &str) -> Result<(bool, String), String> {
    let is_word = |text: &str| !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '+');
    let split = |text, mark| str::split_once(text, mark).filter(|(word, _)| is_word(word));
    let (forced, rest) = split(location, "::").map_or((None, location), |(word, rest)| (Some(word), rest));
    let scheme = split(rest, "://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    match (forced, scheme.as_deref()) {
        (None | Some("http" | "https"), Some("http" | "https")) => Ok((false, rest.to_owned())),
        (Some("git"), Some("http" | "https" | "ssh")) | (None | Some("git"), Some("git")) => {
            Ok((true, rest.to_owned()))
        }
        (None | Some("git"), None) => Ok((true, spell_out(rest)?)),
        (None | Some("git" | "http" | "https"), Some(other)) | (Some(other), _) => Err(unsupported(other)),
    }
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
        [host, ..] if host.ends_with(".amazonaws.com") => Err(unsupported("s3")),
        [host, ..] if host.ends_with(".googleapis.com") => Err(unsupported("gcs")),
        _ if short.starts_with(['/', '.']) => Err(unsupported("file")),
        _ => Err("the source must begin with https://, http://, git:: or github.com/OWNER/NAME".to_owned()),
    }
}

fn unsupported(scheme: &str) -> String {
    let advice = match scheme {
        "s3" | "gcs" | "gs" => "use the object's https:// address, signed or with `headers`, or a prestart task",
        "hg" => "download an archive of the revision over https://, or clone it in a prestart task",
        "file" => "mount the node's files as a host volume, or write the file with a `template`",
        "ssh" => "write git::ssh:// for a repository",
        _ => "use https://, http:// or git::",
    };
    format!("the scheme {scheme:?} is not supported in this version; {advice}")
}

fn known_options<'a>(mut names: impl Iterator<Item = &'a String>, known: &[&str], whose: &str) -> Result<(), String> {
    names.find(|name| !known.contains(&name.as_str())).map_or(Ok(()), |name| {
        Err(format!("the option {name:.60?} is not supported for {whose}, which takes {}", known.join(", ")))
    })
}

fn git(artifact: &Artifact, mut options: BTreeMap<String, String>) -> Result<Git, String> {
    if artifact.mode == ArtifactMode::File {
        return Err("a repository is a directory, so its `mode` cannot be \"file\"".to_owned());
    }
    if !artifact.headers.is_empty() {
        return Err("a git source takes no `headers`; write USER:PASSWORD@ in its address, or use `sshkey`".to_owned());
    }
    let depth = options.remove("depth").map(|depth| depth.parse()).transpose();
    let git = Git {
        depth: depth.map_err(|_| "`depth` must be a number of commits")?.filter(|depth| *depth > 0),
        reference: options.remove("ref"),
        ssh_key: options.remove("sshkey"),
    };
    match &git.reference {
        Some(name) if name.starts_with('-') || name.contains(|it: char| it.is_control() || it == ' ') => {
            Err("`ref` must name a branch, a tag or a commit".to_owned())
        }
        _ => Ok(git),
    }
}

fn http(host_and_path: &str, mut options: BTreeMap<String, String>) -> Result<Http, String> {
    let path = host_and_path.split_once('/').map_or("", |(_, path)| path).split('#').next().unwrap_or_default();
    let remote_name = decode(path).rsplit('/').next().unwrap_or_default().to_owned();
    let filename = options.remove("filename");
    if filename.as_ref().is_some_and(|name| name.contains('/') || name == "." || name == "..") {
        return Err("`filename` must be a file's name, without a directory".to_owned());
    }
    Ok(Http {
        checksum: options.get("checksum").map(|text| text.parse()).transpose()?,
        packing: options.get("archive").map_or_else(|| Ok(Packing::of_file(&remote_name)), |name| name.parse())?,
        remote_name,
        filename,
    })
}

fn check_shape(http: &Http, mode: ArtifactMode, subdirectory: &[String]) -> Result<(), String> {
    let Packing::Single(_) = http.packing else { return Ok(()) };
    let problem = match mode {
        _ if !subdirectory.is_empty() => "a subdirectory after `//` needs an archive; name its kind in `archive`",
        ArtifactMode::Dir => "the `mode` \"dir\" needs an archive; name its kind in the option `archive`",
        ArtifactMode::Any if matches!(http.local_name(), "" | "." | "..") => {
            "the source names no file; set the option `filename`, or `mode = \"file\"` with a `destination`"
        }
        ArtifactMode::Any | ArtifactMode::File => return Ok(()),
    };
    Err(problem.to_owned())
}

impl Http {
    /// What a single file is called in a directory.
    pub fn local_name(&self) -> &str {
        let unpacked = match self.packing {
            Packing::Single(Some(how)) => self.remote_name.strip_suffix(&format!(".{}", how.extension())),
            _ => None,
        };
        self.filename.as_deref().or(unpacked).unwrap_or(&self.remote_name)
    }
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
    format!("{scheme}{:.300}", rest.split('?').next().unwrap_or_default())
}

fn redacted(source: &str) -> String {
    let source = match around_credentials(source) {
        Some((scheme, rest)) if !scheme.ends_with("ssh://") => format!("{scheme}{REDACTED}@{rest}"),
        _ => source.to_owned(),
    };
    let Some((location, query)) = source.split_once('?') else { return source };
    let pair = |pair: &str| match pair.split_once('=') {
        Some(("archive" | "filename" | "depth" | "ref", _)) => pair.to_owned(),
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
        self.options.entry("checksum".to_owned()).and_modify(|text| *text = redacted(text));
        self.options.entry("sshkey".to_owned()).and_modify(|key| REDACTED.clone_into(key));
        let is_plain = |name: &str| ["accept", "user-agent"].iter().any(|plain| name.eq_ignore_ascii_case(plain));
        self.headers.iter_mut().filter(|(name, _)| !is_plain(name)).for_each(|(_, value)| REDACTED.clone_into(value));
        *self != before
    }
}
