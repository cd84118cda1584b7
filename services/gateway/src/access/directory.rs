//! Tokens by their secrets, and policies as grants. Both are derived from the state when first needed after a change.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use drayman_acl::Grants;
use drayman_events::{Rights, SecretHash};
use drayman_state::{State, Token};

use crate::{http::Failure, projection::Projection};

/// For how long a gateway that cannot hear of revocations still trusts what it knows. It outlasts a failover of NATS.
const CUT_OFF_TRUST: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Access {
    pub settings: drayman_config::Acl,
    directory: Mutex<Option<Arc<Directory>>>,
}

#[derive(Debug)]
pub(super) struct Directory {
    edition: u64,
    tokens: HashMap<SecretHash, Arc<Token>>,
}

impl Access {
    pub fn new(settings: drayman_config::Acl) -> Self {
        Self { settings, directory: Mutex::default() }
    }

    pub(super) async fn directory(&self, projection: &Projection) -> Result<Arc<Directory>, Failure> {
        if projection.cut_off_for().is_some_and(|time| time > CUT_OFF_TRUST) {
            return Err(Failure::unavailable("NATS cannot be reached, so this gateway cannot check tokens"));
        }
        let look = |state: &State| {
            let edition = *projection.access_edition().borrow();
            let mut kept = self.directory.lock().unwrap_or_else(PoisonError::into_inner);
            kept.take_if(|kept| kept.edition != edition);
            Arc::clone(kept.get_or_insert_with(|| Arc::new(Directory::of(state, edition))))
        };
        projection.read(look).await
    }
}

impl Directory {
    fn of(state: &State, edition: u64) -> Self {
        let tokens = state.registers().tokens.values().map(|token| (token.secret_hash.clone(), Arc::clone(token)));
        Self { edition, tokens: tokens.collect() }
    }

    pub fn token(&self, hash: &SecretHash) -> Option<Arc<Token>> {
        self.tokens.get(hash).cloned()
    }

    pub fn grants(&self, token: Option<&Token>) -> Arc<Grants> {
        Arc::new(match token.map(|token| &token.rights) {
            Some(Rights::Management) => Grants::everything(),
            Some(Rights::Policies(_)) | None => Grants::default(),
        })
    }
}
