//! This gateway's copy of the key to the variables.

use std::{
    convert::Infallible,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, ensure};
use axum::http::StatusCode;
use drayman_credentials::VariablesKey;
use drayman_events::variable::{Items, Sealed, VariableName};
use drayman_state::{State, Variable};
use tracing::{error, info};

use crate::{http::Failure, projection::Projection, topics::Topic};

const RECHECK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Keyring {
    file: Option<PathBuf>,
    /// Not in a cluster's folder, whose copies would come to differ.
    may_create: bool,
    loaded: Mutex<Option<Arc<VariablesKey>>>,
}

impl Keyring {
    pub fn new(given: Option<PathBuf>, context: &drayman_bus::Context) -> Self {
        let shared = context.bus.cluster_credentials().map(|folder| folder.path().join(VariablesKey::FILE));
        let own = context.checkpoint.as_ref().map(|checkpoint| checkpoint.with_file_name(VariablesKey::FILE));
        Self {
            may_create: given.is_some() || shared.is_none(),
            file: given.or(shared).or(own),
            loaded: Mutex::default(),
        }
    }

    /// `wanted` is the ID of the cluster's key, if it has one yet. The file is read again whenever the key does not
    /// fit, so putting the right one there takes no restart.
    fn key(&self, wanted: Option<&str>) -> anyhow::Result<Arc<VariablesKey>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(key) = loaded.as_ref().filter(|key| Some(key.id()) == wanted) {
            return Ok(Arc::clone(key));
        }
        let file = self.file.as_ref();
        let file = file.context("this gateway has no key for variables; give it --variables-key or --credentials")?;
        if wanted.is_none() && self.may_create && !file.exists() {
            VariablesKey::create(file)?;
            info!("made a key for variables; keep a copy of {} with your backups", file.display());
        }
        let advice = "copy the cluster's key there, from another server or a backup";
        ensure!(file.exists(), "this gateway's key for variables is missing: there is no {}; {advice}", file.display());
        let key = VariablesKey::read(file).context("this gateway's key for variables cannot be used")?;
        if let Some(wanted) = wanted {
            let (file, found) = (file.display(), key.id());
            ensure!(
                found == wanted,
                "this gateway has the wrong key for variables: they need key {wanted}, and {file} is key {found}; {advice}"
            );
        }
        Ok(Arc::clone(loaded.insert(Arc::new(key))))
    }

    pub fn seal(&self, wanted: Option<&str>, name: &VariableName, items: &Items) -> Result<Sealed, Failure> {
        self.key(wanted).and_then(|key| key.seal(name, items)).map_err(failure)
    }

    pub fn open(&self, Variable { name, items, .. }: &Variable) -> Result<Items, Failure> {
        let key = self.key(Some(&items.key_id)).map_err(failure)?;
        key.open(name, items).with_context(|| format!("the variable {:?} is damaged", name.path)).map_err(failure)
    }

    /// Makes the key of a new cluster, and complains of a bad one before anybody needs it.
    pub async fn keep(&self, projection: &Projection) -> Infallible {
        let (look, mut checked, mut said) = (|state: &State| state.variables_key().map(str::to_owned), None, None);
        loop {
            let is_news = |wanted: &Option<String>| checked.as_ref() != Some(wanted);
            let Ok(wanted) = projection.watch(Topic::Variables, RECHECK_INTERVAL, look, is_news).await else {
                continue;
            };
            let problem = self.key(wanted.as_deref()).err().filter(|_| wanted.is_some() || self.file.is_some());
            let problem = problem.map(|problem| format!("{problem:#}"));
            metrics::gauge!("drayman_gateway_variables_key_unusable").set(f64::from(u8::from(problem.is_some())));
            if problem != said {
                problem.iter().for_each(|problem| error!("{problem}"));
            }
            (checked, said) = (Some(wanted), problem);
        }
    }
}

fn failure(error: anyhow::Error) -> Failure {
    Failure::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
}
