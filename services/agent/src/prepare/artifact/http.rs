//! Fetches a file, and holds it against its checksum.

use std::{
    fs::File,
    io::{self, Read, Seek},
    sync::Arc,
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use drayman_config::Artifacts;
use drayman_events::{
    Span,
    download::{Algorithm, Checksum, Digest, Http, decode},
    job::Artifact,
};
use drayman_https::Encrypt;
use md5::{Digest as _, Md5};
use ring::digest;
use ureq::{Agent, Error};

use super::read_text;
use crate::prepare::tree::Allowance;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: u32 = 10;
const MAX_LIST_BYTES: u64 = 1 << 20;

/// An `http://` or `https://` address, with its credentials set apart.
pub struct Address {
    /// The scheme and the host.
    pub origin: String,
    pub rest: String,
    pub authorization: Option<String>,
}

impl Address {
    pub fn parse(address: &str) -> Option<Self> {
        let (scheme, rest) = address.split_once("://").map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest))?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
        let basic = |login: &str| {
            let pair = decode(login) + if login.contains(':') { "" } else { ":" };
            format!("Basic {}", BASE64_STANDARD.encode(pair))
        };
        let escape = |byte: u8| match byte {
            b'!'..=b'~' if !b"\"<>`".contains(&byte) => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        matches!(&*scheme, "http" | "https").then(|| Self {
            origin: format!("{scheme}://{host}"),
            rest: rest.bytes().take_while(|byte| *byte != b'#').map(escape).collect(),
            authorization: login.map(basic),
        })
    }
}

pub struct Client<'a> {
    agent: Agent,
    artifact: &'a Artifact,
    address: Address,
    timeout: Span,
}

impl<'a> Client<'a> {
    pub fn new(limits: &Artifacts, artifact: &'a Artifact, address: &str) -> io::Result<Self> {
        let authorities = (!artifact.insecure).then(drayman_https::system_authorities);
        let tls = drayman_https::trusting(authorities).map_err(io::Error::other)?.with_no_client_auth();
        let timeout = limits.http_read_timeout;
        let config = Agent::config_builder()
            .timeout_global((timeout != Span::ZERO).then(|| timeout.into()))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .max_redirects(MAX_REDIRECTS)
            .user_agent("drayman");
        let agent = Encrypt { config: Some(Arc::new(tls)), name: None }.agent(config.build());
        Ok(Self { agent, artifact, address: Address::parse(address).ok_or_else(malformed)?, timeout })
    }

    /// Leaves the file at its start.
    pub fn download(&self, options: &Http, file: &mut File, mut allowance: Allowance) -> io::Result<()> {
        let expected =
            options.checksum.as_ref().map(|checksum| self.expected(checksum, &options.remote_name)).transpose()?;
        let copied = io::copy(&mut allowance.meter(self.get(&self.address)?), file);
        copied.map_err(|error| self.explain(error.into()))?;
        if let Some(Digest { algorithm, hex }) = expected {
            file.rewind()?;
            let found = hash(algorithm, file)?;
            if found != hex {
                return Err(io::Error::other(format!("its checksum is {found}, not {hex}")));
            }
        }
        file.rewind()
    }

    fn expected(&self, checksum: &Checksum, name: &str) -> io::Result<Digest> {
        match checksum {
            Checksum::Given(digest) => Ok(digest.clone()),
            Checksum::Listed(address) => {
                let list = self.get(&Address::parse(address).ok_or_else(malformed)?);
                let list = list.and_then(|list| read_text(list, MAX_LIST_BYTES));
                let list = list.map_err(|error| io::Error::other(format!("its list of checksums: {error}")))?;
                Digest::listed(&list, name).ok_or_else(|| io::Error::other("its list of checksums does not name it"))
            }
        }
    }

    fn get(&self, address: &Address) -> io::Result<impl Read + use<>> {
        let mut request = self.agent.get(format!("{}{}", address.origin, address.rest));
        // They may be credentials, which are not for whoever serves the checksums.
        for (name, value) in self.artifact.headers.iter().filter(|_| address.origin == self.address.origin) {
            request = request.header(name, value);
        }
        if let Some(authorization) = &address.authorization {
            request = request.header("Authorization", authorization);
        }
        let response = request.call().map_err(|error| self.explain(error))?;
        if !response.status().is_success() {
            return Err(self.explain(Error::StatusCode(response.status().as_u16())));
        }
        Ok(response.into_body().into_reader())
    }

    /// Never repeats the address.
    fn explain(&self, error: Error) -> io::Error {
        match error {
            Error::Io(error) => error,
            Error::StatusCode(code) => io::Error::other(format!("the server answered with status {code}")),
            Error::Timeout(ureq::Timeout::Connect) => io::Error::other(format!("no connection in {CONNECT_TIMEOUT:?}")),
            Error::Timeout(_) => io::Error::other(format!("it took longer than `http_read_timeout`, {}", self.timeout)),
            Error::BadUri(_) | Error::Http(_) => malformed(),
            other => io::Error::other(other),
        }
    }
}

fn malformed() -> io::Error {
    io::Error::other("an address or a header is malformed")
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
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
