//! The two ways to a log: through a gateway, or straight to NATS when no gateway can run.

use std::{
    fs::File,
    io::{BufRead, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, bail};
use drayman_bus::{
    Bus, Endpoint,
    backup::{self, Draft, Export, Reached, Report, RestoreOptions, Summary},
};
use drayman_credentials::Credentials;
use drayman_events::{Incarnation, Index};
use serde::{Deserialize, de::DeserializeOwned};
use ureq::http::Method;

use crate::{
    client::{
        api::{Answer, Api, ApiError, Connection, Route},
        text::escaped,
    },
    signing_in::{CredentialsPath, Insecure},
};

/// A gateway breaks off an export whose records expire before it has read them.
const EXPORT_ATTEMPTS: u32 = 3;

#[derive(Debug, clap::Args)]
pub struct Target {
    #[command(flatten)]
    connection: Connection,
    /// Go straight to these NATS servers, separated by commas, and not through a gateway
    #[arg(long, value_name = "URL", conflicts_with = "address")]
    nats: Option<String>,
    #[command(flatten)]
    credentials: CredentialsPath,
    #[command(flatten)]
    insecure: Insecure,
}

pub fn route(verb: &str) -> Route {
    Route::to(&["drayman", "log", verb])
}

/// Reads an answer to `progress=true`.
pub fn outcome<T: DeserializeOwned>(api: &Api, answer: Answer, reached: &Reached) -> Result<T> {
    #[derive(Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Line<T> {
        Reached(Index),
        Result(T),
        Error(String),
    }

    for line in answer.body.lines() {
        let line = line.map_err(|cause| api.broke_off(cause))?;
        match serde_json::from_str(&line).context("the gateway sent a line that cannot be read")? {
            Line::Reached(index) => reached.set(index),
            Line::Result(result) => return Ok(result),
            Line::Error(problem) => bail!("{}", escaped(problem)),
        }
    }
    Err(api.broke_off("it ended without a result"))
}

fn on_bus<T>(nats: Endpoint, work: impl AsyncFnOnce(&Bus) -> Result<T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { work(&Bus::connect(nats, "log", None).await?).await })
}

fn download(api: &Api, mut out: impl Write) -> Result<()> {
    let (mut body, mut buffer) = (api.open(route("export"))?.body, vec![0; 256 << 10]);
    loop {
        match body.read(&mut buffer).map_err(|cause| api.broke_off(cause))? {
            0 => return Ok(()),
            length => write(&mut out, &buffer[..length])?,
        }
    }
}

/// Unlike other output, an export that nobody reads to its end has failed.
fn write(mut out: impl Write, part: &[u8]) -> Result<()> {
    out.write_all(part).and_then(|()| out.flush()).context("cannot write the export")
}

impl Target {
    fn nats(&self) -> Result<Option<Endpoint>> {
        let Some(urls) = self.nats.clone() else { return Ok(None) };
        let credentials = self.credentials.folder()?.map(Credentials::Cluster);
        Ok(Some(Endpoint { urls, credentials, allow_insecure: self.insecure.allow_insecure }))
    }

    pub fn verify(self, reached: &Reached) -> Result<Report> {
        if let Some(nats) = self.nats()? {
            return on_bus(nats, async |bus| backup::verify(bus, reached).await);
        }
        let api = self.connection.open()?;
        let answer = api.open(route("verify").with("progress", true)).map_err(suggest_nats)?;
        outcome(&api, answer, reached)
    }

    pub fn export_to(self, path: &Path, reached: &Reached) -> Result<Summary> {
        if let Some(nats) = self.nats()? {
            return on_bus(nats, async |bus| backup::export_to(bus, path, reached).await);
        }
        let (api, mut attempts) = (self.connection.open()?, 1);
        loop {
            let draft = Draft::create(path)?;
            match download(&api, draft.file()) {
                Ok(()) => return draft.commit(reached),
                Err(error) if attempts < EXPORT_ATTEMPTS && broke_off(&error) => attempts += 1,
                Err(error) => return Err(suggest_nats(error)),
            }
        }
    }

    pub fn salvage(self, incarnation: Incarnation, path: &Path, reached: &Reached) -> Result<Summary> {
        let nats = self.nats()?.context("--archive needs --nats")?;
        on_bus(nats, async |bus| backup::salvage(bus, incarnation, path, reached).await)
    }

    pub fn export_into(self, mut out: impl Write, reached: &Reached) -> Result<()> {
        let Some(nats) = self.nats()? else { return download(&self.connection.open()?, out).map_err(suggest_nats) };
        on_bus(nats, async |bus| {
            let mut export = Export::begin(bus, reached).await?;
            while let Some(part) = export.next_part().await? {
                write(&mut out, &part)?;
            }
            Ok(())
        })
    }

    pub fn restore(self, file: File, options: RestoreOptions, reached: &Reached) -> Result<Summary> {
        if let Some(nats) = self.nats()? {
            return on_bus(nats, async |bus| Ok(backup::restore(bus, file, options, reached).await?));
        }
        let (api, route) =
            (self.connection.open()?, route("restore").with("replace", options.replace).with("progress", true));
        let answer = api.upload(Method::PUT, route, file).map_err(suggest_nats)?;
        outcome(&api, answer, reached).map_err(|error| match broke_off(&error) {
            true => error.context("the restore may still be made; `drayman audit` shows whether it was"),
            false => error,
        })
    }
}

fn broke_off(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ApiError::BrokeOff { .. }))
}

fn suggest_nats(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(ApiError::Unreachable { .. } | ApiError::BrokeOff { .. }) => {
            anyhow::anyhow!("{error}\nhint: a gateway cannot serve a damaged log; --nats URL goes straight to NATS")
        }
        _ => error,
    }
}
