use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use drayman_acl::Grants;
use drayman_events::{Actor, Job, JobKey};
use drayman_state::{State, Token};

use super::{Secret, denied};
use crate::{Gateway, http::Failure};

/// The wall clock may be set, and NATS may go away, without any event to tell of it.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub struct Caller {
    pub grants: Arc<Grants>,
    /// `None` for a caller without one, and for all where access control is off.
    pub token: Option<Arc<Token>>,
    pub secret: Option<Secret>,
}

impl Caller {
    /// Fails for a secret that is unknown or has expired. Without one, the policy `anonymous` applies.
    pub async fn identify(gateway: &Gateway, secret: Option<&Secret>) -> Result<Self, Failure> {
        match Self::look_up(gateway, secret).await {
            // It may have been made through another gateway a moment ago.
            Err(failure) if failure == denied() => gateway.access.freshness.now().await?,
            outcome => return outcome,
        }
        Self::look_up(gateway, secret).await
    }

    async fn look_up(gateway: &Gateway, secret: Option<&Secret>) -> Result<Self, Failure> {
        if !gateway.access.settings.enabled {
            return Ok(Self::unidentified(gateway));
        }
        let directory = gateway.access.directory(&gateway.projection).await?;
        let live = |secret: &Secret| directory.token(&secret.hash()).filter(|it| !it.has_expired(drayman_bus::now()));
        let token = secret.map(|secret| live(secret).ok_or_else(denied)).transpose()?;
        Ok(Self { grants: directory.grants(token.as_deref()), token, secret: secret.cloned() })
    }

    /// The caller of a public route, whose token is not looked at.
    pub(super) fn unidentified(gateway: &Gateway) -> Self {
        let grants = if gateway.access.settings.enabled { Grants::default() } else { Grants::everything() };
        Self { grants: Arc::new(grants), token: None, secret: None }
    }

    pub fn may_mount_volumes_of(&self, job: &Job) -> bool {
        let mut volumes = job.groups.iter().flat_map(|group| group.volumes.values());
        volumes.all(|volume| self.grants.may_mount(&volume.source, volume.read_only))
    }

    /// Going back to a version submits it again.
    pub async fn may_revert_to(&self, gateway: &Gateway, job: &JobKey, version: u64) -> Result<bool, Failure> {
        if self.grants.is_management() {
            return Ok(true);
        }
        // A version that this gateway has yet to read would pass unseen.
        gateway.access.freshness.now().await?;
        let look = |state: &State| {
            let since = state.job(job).map(|current| current.create_index);
            let mut named = state.versions_of(job).filter(|it| Some(it.create_index) == since && it.version == version);
            named.all(|it| self.may_mount_volumes_of(&it.spec))
        };
        gateway.projection.read(look).await
    }

    /// A token is named by its ID if its own name would say nothing, or would pass for no token at all.
    pub fn actor(&self) -> Actor {
        let Some(token) = &self.token else { return Actor::anonymous() };
        let plain: String = token.name.chars().filter(char::is_ascii_alphanumeric).collect();
        Actor::Operator(match token.name.trim() {
            "" => token.id.to_string().into(),
            name if plain.eq_ignore_ascii_case("anonymous") => format!("{name} (token {})", token.id).into(),
            name => name.into(),
        })
    }

    /// The same caller as things stand now. This takes a hash and two look-ups.
    pub async fn again(&self, gateway: &Gateway) -> Result<Self, Failure> {
        Self::look_up(gateway, self.secret.as_ref()).await
    }

    /// For a write whose body has been read, since its sender decides how long that takes.
    pub async fn confirm(&self, gateway: &Gateway) -> Result<(), Failure> {
        let is_public = self.token.is_none() && !self.grants.allows_anything();
        if is_public || self.again(gateway).await?.grants == self.grants {
            return Ok(());
        }
        Err(Failure::new(StatusCode::CONFLICT, "the caller's rights changed during the request; send it again"))
    }

    /// Waits until the caller has other grants, or is none any more.
    pub async fn changed(&self, gateway: &Gateway) -> Result<Self, Failure> {
        let mut edition = gateway.projection.access_edition();
        loop {
            let now = self.again(gateway).await?;
            if now.grants != self.grants {
                return Ok(now);
            }
            let left = now.token.and_then(|token| token.expires_at).map(|end| end.since(drayman_bus::now()));
            let patience = left.map_or(RECHECK_INTERVAL, |left| RECHECK_INTERVAL.min(left.into()));
            _ = tokio::time::timeout(patience, edition.changed()).await;
        }
    }
}
