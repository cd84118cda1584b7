//! Fetches a file and holds it against its checksum, or fetches all that is beneath a prefix. Everything here blocks.

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::Path,
};

use drayman_events::download::{Algorithm, Checksum, Contents, Digest, Extent, Object, Remote};
use md5::{Digest as _, Md5};
use ring::digest;

use super::{
    gcs::Gcs,
    http::{Address, Client, Content, Headers, malformed},
    read_text,
    s3::S3,
    unpack::{PLAIN_FILE, Target},
};
use crate::{
    environment::Variables,
    prepare::{
        site::{Owner, Site},
        tree::{Allowance, Entry, Kind, Visit},
    },
};

const MAX_LIST_BYTES: u64 = 1 << 20;
/// Ten times what a thousand of the longest keys take.
pub const MAX_PAGE_BYTES: u64 = 16 << 20;

pub trait Bucket {
    fn open(&self, key: &str, version: Option<&str>) -> io::Result<Content>;

    fn list(&self, prefix: &str, page: Option<&str>) -> io::Result<Page>;
}

#[derive(Debug, PartialEq, Eq)]
pub struct Page {
    pub keys: Vec<String>,
    pub next: Option<String>,
}

pub struct Fetch<'a> {
    pub client: Client,
    pub remote: &'a Remote,
    pub contents: &'a Contents,
    pub headers: &'a Headers,
    /// The agent's variables that downloads may use.
    pub inherited: &'a Variables,
    /// For [`Checksum::ListedHere`].
    pub own_list: Option<Site>,
}

impl Fetch<'_> {
    pub fn run(&self, target: Target, staging: &Path, mut allowance: Allowance) -> io::Result<()> {
        let expected = self.contents.checksum.as_ref().map(|checksum| self.expected(checksum)).transpose()?;
        let missing = match self.contents.extent {
            Extent::Prefix => None,
            extent => match self.open(self.remote) {
                Err(error) if extent == Extent::Either && error.kind() == io::ErrorKind::NotFound => Some(error),
                content => {
                    let mut file = tempfile::tempfile_in(staging)?;
                    io::copy(&mut allowance.meter(content?), &mut file)?;
                    expected.map_or(Ok(()), |expected| verify(&mut file, &expected))?;
                    file.rewind()?;
                    return target.unpack(file, self.contents);
                }
            },
        };
        let (bucket, Object { key, .. }) = self.bucket(self.remote)?;
        let prefix = if key.is_empty() || key.ends_with('/') { key.clone() } else { format!("{key}/") };
        match (bucket.list(&prefix, None), missing) {
            (Ok(page), _) if !page.keys.is_empty() || page.next.is_some() => {
                target.fill(|visit| read_prefix(&*bucket, &prefix, page, allowance, visit))
            }
            (_, Some(error)) | (Err(error), None) => Err(error),
            (Ok(_), None) => Err(io::Error::other("no object's key begins with it")),
        }
    }

    fn open(&self, remote: &Remote) -> io::Result<Content> {
        let Remote::Http(address) = remote else {
            let (bucket, object) = self.bucket(remote)?;
            return bucket.open(&object.key, object.version.as_deref());
        };
        let (address, mut headers) = (Address::parse(address).ok_or_else(malformed)?, self.headers_for(remote));
        headers.extend(address.authorization().map(|value| ("authorization".to_owned(), value)));
        self.client.get(&format!("{}{}", address.origin, address.rest), &headers)
    }

    fn bucket<'r>(&'r self, remote: &'r Remote) -> io::Result<(Box<dyn Bucket + 'r>, &'r Object)> {
        let (client, headers) = (&self.client, self.headers_for(remote));
        match remote {
            Remote::S3(object, s3) => Ok((Box::new(S3::new(client, object, s3, headers, self.inherited)?), object)),
            Remote::Gcs(object) => Ok((Box::new(Gcs::new(client, object, headers, self.inherited)), object)),
            Remote::Http(_) => Err(io::Error::other("an HTTP server has no prefixes")),
        }
    }

    /// With names in lower case. They may be credentials, which are not for whoever serves the checksums.
    fn headers_for(&self, remote: &Remote) -> Headers {
        let headers = self.headers.iter().filter(|_| origin(remote) == origin(self.remote));
        headers.map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect()
    }

    fn expected(&self, checksum: &Checksum) -> io::Result<Digest> {
        let list = match (checksum, &self.own_list) {
            (Checksum::Given(digest), _) => return Ok(digest.clone()),
            (Checksum::Listed(remote), _) => self.open(remote).and_then(|list| read_text(list, MAX_LIST_BYTES)),
            (Checksum::ListedHere(_), site) => {
                site.as_ref().ok_or_else(malformed)?.read().and_then(|list| read_text(list, MAX_LIST_BYTES))
            }
        };
        let list = list.map_err(|error| io::Error::other(format!("its list of checksums: {error}")))?;
        let digest = Digest::listed(&list, &self.contents.remote_name);
        digest.ok_or_else(|| io::Error::other("its list of checksums does not name it"))
    }
}

fn origin(remote: &Remote) -> Option<String> {
    match remote {
        Remote::Http(address) => Address::parse(address).map(|address| address.origin),
        Remote::S3(object, _) | Remote::Gcs(object) => Some(object.origin.clone()),
    }
}

fn read_prefix(
    bucket: &dyn Bucket,
    prefix: &str,
    mut page: Page,
    mut allowance: Allowance,
    visit: Visit<'_>,
) -> io::Result<()> {
    loop {
        for key in &page.keys {
            let path = key
                .strip_prefix(prefix)
                .ok_or_else(|| io::Error::other("the server lists a key with another prefix"))?;
            let (path, owner) = (Path::new(path), Owner::default());
            // Consoles make such an empty object for each folder.
            if key.ends_with('/') {
                visit(Entry { path, kind: Kind::Directory, mode: 0o755, owner, modified: None })?;
            } else {
                let content =
                    bucket.open(key, None).map_err(|error| io::Error::other(format!("{key:.200?}: {error}")))?;
                let kind = Kind::File(&mut allowance.meter(content));
                visit(Entry { path, kind, mode: PLAIN_FILE, owner, modified: None })?;
            }
        }
        let Some(next) = page.next else { return Ok(()) };
        allowance.spend(0)?;
        page = bucket.list(prefix, Some(&next))?;
        if page.next.as_ref() == Some(&next) {
            return Err(io::Error::other("the server lists the same page again and again"));
        }
    }
}

fn verify(file: &mut File, Digest { algorithm, hex }: &Digest) -> io::Result<()> {
    file.rewind()?;
    match hash(*algorithm, file)? {
        found if found == *hex => Ok(()),
        found => Err(io::Error::other(format!("its checksum is {found}, not {hex}"))),
    }
}

fn hash(algorithm: Algorithm, file: &mut File) -> io::Result<String> {
    let mut sha = match algorithm {
        Algorithm::Md5 => None,
        Algorithm::Sha1 => Some(digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY)),
        Algorithm::Sha256 => Some(digest::Context::new(&digest::SHA256)),
        Algorithm::Sha512 => Some(digest::Context::new(&digest::SHA512)),
    };
    let (mut md5, mut buffer) = (Md5::new(), vec![0; 64 * 1024]);
    while let count @ 1.. = file.read(&mut buffer)? {
        match &mut sha {
            Some(sha) => sha.update(&buffer[..count]),
            None => md5.update(&buffer[..count]),
        }
    }
    let bytes = sha.map_or_else(|| md5.finalize().to_vec(), |sha| sha.finish().as_ref().to_vec());
    Ok(hex::encode(bytes))
}
