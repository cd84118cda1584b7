//! A task's `artifact` blocks. Each is fetched into the agent's own directory, checked, and only then unpacked.

mod files;
mod gcs;
mod git;
mod http;
mod mercurial;
mod program;
mod s3;
mod unpack;

use std::{
    env, fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use drayman_config::Artifacts;
use drayman_events::{
    AllocId, Span,
    download::{self, Checksum, Download, Remote, Way},
    job::Artifact,
};
use tokio::{fs::OpenOptions, io::AsyncWriteExt, sync::Semaphore};

use self::{files::Fetch, http::Client, unpack::Target};
use super::{
    Tell,
    site::{Owner, Site},
    tree::{self, Interest},
    user,
};
use crate::{
    confined::Place,
    core::StartError,
    driver::Launch,
    environment::{Environment, Variables},
    layout::DataDir,
};

/// Each takes a thread.
const DOWNLOADS_AT_ONCE: usize = 32;
/// A repository's name in its staging directory.
const CLONE: &str = "clone";

/// A setting, with its name. Zero sets no limit.
#[derive(Clone, Copy)]
struct Timeout(Span, &'static str);

impl Timeout {
    fn of(way: &Way, limits: &Artifacts) -> Self {
        match way {
            Way::Files(Remote::Http(_), _) => Self(limits.http_read_timeout, "http_read_timeout"),
            Way::Files(Remote::S3(..), _) => Self(limits.s3_timeout, "s3_timeout"),
            Way::Files(Remote::Gcs(_), _) => Self(limits.gcs_timeout, "gcs_timeout"),
            Way::Git(_) => Self(limits.git_timeout, "git_timeout"),
            Way::Mercurial(_) => Self(limits.hg_timeout, "hg_timeout"),
        }
    }

    fn limit(self) -> Option<Duration> {
        (self.0 != Span::ZERO).then(|| self.0.into())
    }

    fn error(self) -> io::Error {
        io::Error::other(format!("it took longer than `{}`, {}", self.1, self.0))
    }

    async fn bound(self, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        tokio::time::timeout(self.limit().unwrap_or(Duration::MAX), work).await.map_err(|_| self.error())?
    }
}

/// Where an artifact goes, and what of the task's it needs.
struct Places {
    site: Site,
    owner: Owner,
    own_list: Option<Site>,
}

pub struct Downloader {
    limits: Artifacts,
    /// Those of the agent's variables that `limits` names.
    inherited: Variables,
    staging: PathBuf,
    turns: Semaphore,
}

impl Downloader {
    pub fn new(limits: Artifacts, data: &DataDir) -> Self {
        let staging = data.private().join("downloads");
        // What an earlier agent was in the middle of.
        _ = fs::remove_dir_all(&staging);
        let inherited = limits.variables.iter().filter_map(|name| Some((name.clone(), env::var(name).ok()?))).collect();
        Self { limits, inherited, staging, turns: Semaphore::new(DOWNLOADS_AT_ONCE) }
    }

    /// Leaves out those that an earlier run has had.
    pub async fn download_all(
        self: &Arc<Self>,
        alloc: AllocId,
        launch: &Launch,
        tell: Tell<'_>,
    ) -> Result<(), StartError> {
        for (number, written) in launch.task.artifacts.iter().enumerate() {
            let receipt = Site::of(launch, &format!("private/artifact-{number}")).map_err(StartError::lasting)?;
            let earlier = receipt.clone();
            if crate::blocking(move || earlier.read().is_ok()).await {
                continue;
            }
            let unfit = |why| StartError::lasting(format!("the artifact {}: {why}", download::shown(&written.source)));
            let filled = launch.environment(alloc, &Variables::new()).and_then(|it| fill(written, &it));
            let artifact = filled.map_err(unfit)?;
            let download = Download::read(&artifact).map_err(unfit)?;
            let site = Site::of(launch, &artifact.destination).map_err(unfit)?;
            let own_list = match &download.way {
                Way::Files(_, contents) if let Some(Checksum::ListedHere(path)) = &contents.checksum => {
                    Some(Site::of(launch, path).map_err(unfit)?)
                }
                _ => None,
            };
            let task = artifact.chown.then(|| launch.task.clone());
            let owner = crate::blocking(move || task.map_or(Ok(Owner::default()), |task| user::owner(&task)));
            let owner = owner.await.map_err(unfit)?;

            // As it was written, since what is filled in may be a secret.
            let shown = download::shown(&written.source);
            tell(format!("Downloading artifact {shown}"));
            let done = async {
                self.download(artifact, download, Places { site, owner, own_list }).await?;
                crate::blocking(move || receipt.write(io::empty(), 0o600, Owner::default())).await
            };
            done.await
                .map_err(|error| StartError::passing(&format!("cannot download the artifact {shown}"), &error))?;
        }
        Ok(())
    }

    async fn download(
        self: &Arc<Self>,
        artifact: Artifact,
        download: Download,
        Places { site, owner, own_list }: Places,
    ) -> io::Result<()> {
        let (_turn, interest, this) = (self.turns.acquire().await, Interest::default(), self.clone());
        let staging = crate::blocking(move || {
            fs::create_dir_all(&this.staging).and_then(|()| tempfile::tempdir_in(&this.staging))
        });
        let (staging, limits, Download { subdirectory, mode, way }) = (staging.await?, &self.limits, download);
        let (timeout, is_archive) = (Timeout::of(&way, limits), matches!(&way, Way::Files(_, it) if it.is_archive()));
        let count = if is_archive { limits.max_unpacked_files } else { 0 };
        let target = Target {
            site,
            owner,
            mode,
            subdirectory,
            entries: interest.allow(count, "decompression_file_count_limit"),
            bytes: interest.allow(limits.max_unpacked_bytes, "decompression_size_limit"),
        };
        let (insecure, inherited) = (artifact.insecure, &self.inherited);
        match way {
            Way::Files(remote, contents) => {
                let (inherited, allowance) =
                    (inherited.clone(), interest.allow(limits.http_max_bytes, "http_max_size"));
                let fetch = move || {
                    let (client, headers, inherited) = (Client::new(insecure, timeout)?, &artifact.headers, &inherited);
                    let fetch = Fetch { client, remote: &remote, contents: &contents, headers, inherited, own_list };
                    fetch.run(target, staging.path(), allowance)
                };
                return crate::blocking(fetch).await;
            }
            Way::Git(source) => timeout.bound(git::clone(&source, insecure, inherited, staging.path())).await?,
            Way::Mercurial(source) => {
                timeout.bound(mercurial::clone(&source, insecure, inherited, staging.path())).await?
            }
        }
        crate::blocking(move || {
            let clone = Place::directory(&staging.path().join(CLONE))?;
            target.fill(|visit| tree::read_directory(&clone, Path::new(""), &mut |entry, _| visit(entry)))
        })
        .await
    }
}

fn fill(artifact: &Artifact, environment: &Environment<'_>) -> Result<Artifact, String> {
    let fill_all = |map: &Variables| -> Result<Variables, String> {
        map.iter().map(|(name, value)| Ok((name.clone(), environment.fill_option(value)?))).collect()
    };
    Ok(Artifact {
        source: environment.fill_option(&artifact.source)?,
        destination: environment.fill_option(&artifact.destination)?,
        options: fill_all(&artifact.options)?,
        headers: fill_all(&artifact.headers)?,
        ..artifact.clone()
    })
}

/// Text of at most `limit` bytes.
fn read_text(source: impl Read, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.take(limit).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// For a program that takes it only from a file.
async fn write_secret(staging: &Path, content: &[u8]) -> io::Result<PathBuf> {
    let path = staging.join("secret");
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path).await?;
    file.write_all(content).await?;
    file.flush().await.map(|()| path)
}
