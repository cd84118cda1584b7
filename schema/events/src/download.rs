//! What an artifact's `source` and `options` ask for. It is read at submit, and again once a node has filled it in.
//!
//! No message here repeats a source or an option's value, since either may hold credentials.

mod bucket;
mod checksum;
mod packing;
mod secrecy;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::source::{Protocol, Source};
pub use self::{
    bucket::{Keys, Login, Object, S3},
    checksum::{Algorithm, Digest},
    packing::{Compression, Packing},
    secrecy::shown,
    source::{decode, encode},
};
use crate::job::{Artifact, ArtifactMode};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Download {
    /// What follows `//`, by its parts. Only that is taken.
    pub subdirectory: Vec<String>,
    pub mode: ArtifactMode,
    pub way: Way,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Way {
    Files(Remote, Box<Contents>),
    Git(Git),
    Mercurial(Mercurial),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Remote {
    /// An address with its query.
    Http(String),
    S3(Object, S3),
    Gcs(Object),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Contents {
    pub extent: Extent,
    pub checksum: Option<Checksum>,
    pub packing: Packing,
    /// The last part of the address's path, which may be empty.
    pub remote_name: String,
    pub filename: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    File,
    /// All the objects of a bucket that are beneath the key.
    Prefix,
    /// The object if there is one, and otherwise the prefix.
    Either,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Checksum {
    Given(Digest),
    /// In a file as `sha256sum` and its kin write them.
    Listed(Remote),
    /// The same, in the task's directory.
    ListedHere(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Git {
    pub address: String,
    pub reference: Option<String>,
    pub depth: Option<u32>,
    /// In base64.
    pub ssh_key: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mercurial {
    pub address: String,
    pub revision: Option<String>,
}

impl Download {
    /// For an artifact that is filled in.
    pub fn read(artifact: &Artifact) -> Result<Self, String> {
        read(artifact, |_| false)
    }

    /// Judges all that does not depend on a `${...}`. Gives the options that mean nothing here, and go to the server.
    pub fn check(artifact: &Artifact) -> Result<Vec<&str>, String> {
        if artifact.source.split('/').next().is_some_and(|scheme| scheme.contains("${")) {
            return Ok(Vec::new());
        }
        let is_http = matches!(read(artifact, |text| text.contains("${"))?.way, Way::Files(Remote::Http(_), _));
        let names = artifact.options.keys().map(String::as_str);
        Ok(names.filter(|name| is_http && !Protocol::Http.options().contains(name)).collect())
    }
}

fn read(artifact: &Artifact, is_open: fn(&str) -> bool) -> Result<Download, String> {
    let mut source = Source::parse(&artifact.source, &artifact.options)?;
    source.options.retain(|_, value| !value.is_empty() && !is_open(value));
    let mut mode = artifact.mode;
    let way = match source.protocol {
        Protocol::Git | Protocol::Mercurial => repository(artifact, &mut source)?,
        Protocol::Http | Protocol::S3 | Protocol::Gcs => {
            let remote = Remote::of(&mut source)?;
            let contents = Contents::of(&remote, &mut source, mode)?;
            // As in Nomad, the destination names a file whose source does not.
            let is_nameless =
                contents.extent == Extent::File && !contents.is_archive() && contents.local_name().is_empty();
            if mode == ArtifactMode::Any && is_nameless && !artifact.destination.ends_with('/') {
                mode = ArtifactMode::File;
            }
            if !is_open(&artifact.source) && !artifact.options.values().any(|value| is_open(value)) {
                remote.check()?;
                contents.check(&remote, mode, &source.subdirectory)?;
            }
            Way::Files(remote, contents.into())
        }
    };
    Ok(Download { subdirectory: source.subdirectory, mode, way })
}

fn repository(artifact: &Artifact, Source { protocol, address, options, .. }: &mut Source) -> Result<Way, String> {
    if artifact.mode == ArtifactMode::File {
        return Err("a repository is a directory, so its `mode` cannot be \"file\"".to_owned());
    }
    if !artifact.headers.is_empty() {
        return Err("a repository takes no `headers`; write USER:PASSWORD@ in its address".to_owned());
    }
    let (address, option) = (address.clone(), if *protocol == Protocol::Git { "ref" } else { "rev" });
    let name = options.remove(option);
    // Mercurial's branches may have spaces.
    let is_odd = |letter: char| letter.is_control() || (letter == ' ' && *protocol == Protocol::Git);
    if name.as_ref().is_some_and(|name| name.starts_with('-') || name.contains(is_odd)) {
        return Err(format!("`{option}` must name a branch, a tag or a commit"));
    }
    if *protocol == Protocol::Mercurial {
        return Ok(Way::Mercurial(Mercurial { address, revision: name }));
    }
    let depth = options.remove("depth").map(|depth| depth.parse()).transpose();
    let depth = depth.map_err(|_| "`depth` must be a number of commits")?.filter(|depth| *depth > 0);
    Ok(Way::Git(Git { address, reference: name, depth, ssh_key: options.remove("sshkey") }))
}

impl Remote {
    fn of(Source { protocol, address, options, passed_on, .. }: &mut Source) -> Result<Self, String> {
        let plain = address.split('#').next().unwrap_or_default();
        match protocol {
            Protocol::Http if passed_on.is_empty() => Ok(Self::Http(plain.to_owned())),
            Protocol::Http => Ok(Self::Http(format!("{plain}?{}", passed_on.join("&")))),
            Protocol::S3 => bucket::s3(address, options).map(|(object, s3)| Self::S3(object, s3)),
            Protocol::Gcs => bucket::gcs(address).map(Self::Gcs),
            Protocol::Git | Protocol::Mercurial => Err("it must be a file, not a repository".to_owned()),
        }
    }

    pub fn object(&self) -> Option<&Object> {
        match self {
            Self::Http(_) => None,
            Self::S3(object, _) | Self::Gcs(object) => Some(object),
        }
    }

    fn path(&self) -> String {
        match self {
            Self::Http(address) => {
                decode(address.split('?').next().and_then(|it| it.splitn(4, '/').nth(3)).unwrap_or(""))
            }
            Self::S3(object, _) | Self::Gcs(object) => object.key.clone(),
        }
    }

    fn check(&self) -> Result<(), String> {
        match self {
            _ if self.object().is_some_and(|object| object.bucket.is_empty()) => {
                Err("the source names no bucket".into())
            }
            Self::S3(_, S3 { login: Login::Keys(keys), .. }) if keys.id.is_empty() || keys.secret.is_empty() => {
                Err("credentials need both `aws_access_key_id` and `aws_access_key_secret`".to_owned())
            }
            _ => Ok(()),
        }
    }
}

impl Checksum {
    fn parse(text: &str, subject: &Remote) -> Result<Self, String> {
        let Some(place) = text.trim().strip_prefix("file:") else { return text.parse().map(Self::Given) };
        if !place.contains(':') && source::bucket_service(place).is_none() {
            return Ok(Self::ListedHere(place.to_owned()));
        }
        let list = Source::parse(place, &BTreeMap::new()).and_then(|mut source| Remote::of(&mut source));
        let mut list = list.map_err(|why| format!("the file in `checksum`: {why}"))?;
        // A list on the same server is read as the artifact is.
        if let (Remote::S3(place, theirs), Remote::S3(object, ours)) = (&mut list, subject)
            && (&place.origin, &theirs.login) == (&object.origin, &Login::Unstated)
        {
            theirs.clone_from(ours);
        }
        Ok(Self::Listed(list))
    }
}

impl Contents {
    fn of(remote: &Remote, source: &mut Source, mode: ArtifactMode) -> Result<Self, String> {
        let (remote_name, options) =
            (remote.path().rsplit('/').next().unwrap_or_default().to_owned(), &mut source.options);
        let filename = options.remove("filename");
        if filename.as_ref().is_some_and(|name| name.split('/').any(|part| matches!(part, "" | ".."))) {
            return Err("`filename` must be a file's path within the destination".to_owned());
        }
        let checksum = options.get("checksum").map(|text| Checksum::parse(text, remote)).transpose()?;
        let packing = options.get("archive").map_or_else(|| Ok(Packing::of_file(&remote_name)), |name| name.parse())?;
        let is_about_a_file = mode == ArtifactMode::File || checksum.is_some() || filename.is_some();
        let extent = match remote.object() {
            None => Extent::File,
            Some(_) if remote_name.is_empty() => Extent::Prefix,
            Some(_) if packing != Packing::Single(None) => Extent::File,
            Some(_) if mode == ArtifactMode::Dir || !source.subdirectory.is_empty() => Extent::Prefix,
            Some(object) if is_about_a_file || object.version.is_some() => Extent::File,
            Some(_) => Extent::Either,
        };
        Ok(Self { extent, checksum, packing, remote_name, filename })
    }

    pub fn is_archive(&self) -> bool {
        !matches!(self.packing, Packing::Single(_))
    }

    fn check(&self, remote: &Remote, mode: ArtifactMode, subdirectory: &[String]) -> Result<(), String> {
        let is_about_a_file = mode == ArtifactMode::File
            || self.checksum.is_some()
            || self.packing != Packing::Single(None)
            || remote.object().is_some_and(|object| object.version.is_some());
        let problem = match mode {
            _ if self.extent == Extent::Prefix && is_about_a_file => {
                "a prefix is a directory, so it has no `checksum`, `archive` or version, and its `mode` cannot be \"file\""
            }
            _ if self.extent == Extent::Prefix || self.is_archive() => return Ok(()),
            _ if !subdirectory.is_empty() => "a subdirectory after `//` needs an archive; name its kind in `archive`",
            ArtifactMode::Dir => "the `mode` \"dir\" needs an archive; name its kind in the option `archive`",
            ArtifactMode::Any if matches!(self.local_name().rsplit('/').next(), Some("" | "." | "..")) => {
                "the source names no file; set the option `filename`, or `mode = \"file\"` with a `destination`"
            }
            ArtifactMode::Any | ArtifactMode::File => return Ok(()),
        };
        Err(problem.to_owned())
    }

    /// A single file's path within a directory.
    pub fn local_name(&self) -> &str {
        let unpacked = match self.packing {
            Packing::Single(Some(how)) => self.remote_name.strip_suffix(&format!(".{}", how.extension())),
            _ => None,
        };
        self.filename.as_deref().or(unpacked).unwrap_or(&self.remote_name)
    }
}
