//! A task's `artifact` blocks. Each is fetched into the agent's own directory, checked, and only then unpacked.

mod git;
mod http;
mod unpack;

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use drayman_config::Artifacts;
use drayman_events::{
    AllocId,
    download::{self, Download, Way},
    job::Artifact,
};
use tokio::sync::Semaphore;

use self::unpack::Target;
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

pub struct Downloader {
    limits: Artifacts,
    staging: PathBuf,
    turns: Semaphore,
}

impl Downloader {
    pub fn new(limits: Artifacts, data: &DataDir) -> Self {
        let staging = data.private().join("downloads");
        // What an earlier agent was in the middle of.
        _ = fs::remove_dir_all(&staging);
        Self { limits, staging, turns: Semaphore::new(DOWNLOADS_AT_ONCE) }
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
            let task = artifact.chown.then(|| launch.task.clone());
            let owner = crate::blocking(move || task.map_or(Ok(Owner::default()), |task| user::owner(&task)));
            let owner = owner.await.map_err(unfit)?;

            // As it was written, since what is filled in may be a secret.
            let shown = download::shown(&written.source);
            tell(format!("Downloading artifact {shown}"));
            let done = async {
                self.download(artifact, download, site, owner).await?;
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
        site: Site,
        owner: Owner,
    ) -> io::Result<()> {
        let (_turn, interest, this) = (self.turns.acquire().await, Interest::default(), self.clone());
        let staging = crate::blocking(move || {
            fs::create_dir_all(&this.staging).and_then(|()| tempfile::tempdir_in(&this.staging))
        });
        let (staging, limits, Download { address, subdirectory, mode, way }) = (staging.await?, &self.limits, download);
        let count = if matches!(way, Way::Git(_)) { 0 } else { limits.max_unpacked_files };
        let target = Target {
            site,
            owner,
            mode,
            subdirectory,
            entries: interest.allow(count, "decompression_file_count_limit"),
            bytes: interest.allow(limits.max_unpacked_bytes, "decompression_size_limit"),
        };
        match way {
            Way::Http(options) => {
                let (limits, allowance) = (limits.clone(), interest.allow(limits.http_max_bytes, "http_max_size"));
                crate::blocking(move || {
                    let mut file = tempfile::tempfile_in(staging.path())?;
                    http::Client::new(&limits, &artifact, &address)?.download(&options, &mut file, allowance)?;
                    target.unpack(file, &options)
                })
                .await
            }
            Way::Git(options) => {
                let clone = git::clone(&address, &options, artifact.insecure, limits, staging.path()).await?;
                crate::blocking(move || {
                    let (_staging, clone) = (staging, Place::directory(&clone)?);
                    target.fill(|visit| tree::read_directory(&clone, Path::new(""), &mut |entry, _| visit(entry)))
                })
                .await
            }
        }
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
