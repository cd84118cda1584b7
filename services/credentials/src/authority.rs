//! The keys that NATS trusts: an operator, which signs accounts, and Drayman's account, which signs users.

use std::{collections::BTreeSet, fmt};

use anyhow::{Context, ensure};
use drayman_events::{CredentialKey, NodeId, Timestamp};
use nkeys::{KeyPair, KeyPairType};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{UserKey, jwt, rights::Holder};

pub type Revoked = BTreeSet<CredentialKey>;

#[derive(Serialize, Deserialize)]
pub struct Authority {
    /// In Unix seconds. Every user is dated then, so that no clock decides whether one is revoked.
    created: u64,
    operator_seed: String,
    account_seed: String,
    system_seed: String,
    control_key: CredentialKey,
}

impl fmt::Debug for Authority {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Authority").finish_non_exhaustive()
    }
}

impl Authority {
    pub(crate) fn new(control: &UserKey, now: Timestamp) -> anyhow::Result<Self> {
        Ok(Self {
            created: crate::certificate::since_1970(now).as_secs(),
            operator_seed: KeyPair::new_operator().seed()?,
            account_seed: KeyPair::new_account().seed()?,
            system_seed: KeyPair::new_account().seed()?,
            control_key: control.public(),
        })
    }

    /// The public key by which NATS knows the account that holds the log.
    pub fn account(&self) -> anyhow::Result<String> {
        Ok(pair(&self.account_seed)?.public_key())
    }

    pub(crate) fn system_account(&self) -> anyhow::Result<String> {
        Ok(pair(&self.system_seed)?.public_key())
    }

    /// The JWT with which the holder of `key` speaks for the node.
    pub fn sign_node(&self, node: NodeId, name: &str, key: &CredentialKey) -> anyhow::Result<String> {
        ensure!(self.may_revoke(key), "the key is not the public half of a new NATS user key");
        self.sign_user(key, name, Holder::Node(node))
    }

    /// `*` would revoke everybody, and the control plane's key would lock the cluster out for good.
    fn may_revoke(&self, key: &CredentialKey) -> bool {
        let is_user = |pair: KeyPair| pair.key_pair_type() == KeyPairType::User && pair.public_key() == key.as_str();
        *key != self.control_key && key.len() == 56 && KeyPair::from_public_key(key).is_ok_and(is_user)
    }

    pub(crate) fn sign_user(&self, key: &CredentialKey, name: &str, holder: Holder) -> anyhow::Result<String> {
        jwt::sign(&pair(&self.account_seed)?, key, name, self.created, holder.claims())
    }

    pub(crate) fn sign_system_user(&self, key: &CredentialKey) -> anyhow::Result<String> {
        jwt::sign(&pair(&self.system_seed)?, key, "system", self.created, Holder::Trusted.claims())
    }

    pub(crate) fn operator_jwt(&self) -> anyhow::Result<String> {
        let operator = pair(&self.operator_seed)?;
        let claims = json!({"type": "operator", "system_account": self.system_account()?});
        jwt::sign(&operator, &operator.public_key(), "drayman", self.created, claims)
    }

    pub(crate) fn system_jwt(&self) -> anyhow::Result<String> {
        jwt::sign(&pair(&self.operator_seed)?, &self.system_account()?, "SYS", self.created, account_claims(&[]))
    }

    /// The account, which shuts out `revoked`.
    ///
    /// Of two versions, a server keeps the one with the later date. The list only grows, so its length gives the date.
    pub fn account_jwt(&self, revoked: &Revoked) -> anyhow::Result<String> {
        let mut claims = account_claims(&["mem_storage", "disk_storage", "streams", "consumer"]);
        let listed = revoked.iter().filter(|key| **key != self.control_key && key.starts_with('U'));
        claims["revocations"] = listed.map(|key| (key.to_string(), Value::from(self.created))).collect();
        let issued = self.created + revoked.len() as u64;
        jwt::sign(&pair(&self.operator_seed)?, &self.account()?, "drayman", issued, claims)
    }

    /// Whom a version of the account shuts out.
    pub fn revoked_in(&self, account_jwt: &str) -> anyhow::Result<Revoked> {
        let claims = jwt::read(account_jwt)?;
        let is_ours = claims.iss == pair(&self.operator_seed)?.public_key() && claims.sub == self.account()?;
        ensure!(is_ours, "the account is another cluster's");
        let listed = claims.nats["revocations"].as_object().into_iter().flatten();
        Ok(listed.map(|(key, _)| key.as_str().into()).collect())
    }
}

fn pair(seed: &str) -> anyhow::Result<KeyPair> {
    KeyPair::from_seed(seed).context("a signing key is damaged")
}

/// A limit that is left out is zero.
fn account_claims(also_unlimited: &[&str]) -> Value {
    let unlimited = ["subs", "data", "payload", "imports", "exports", "conn", "leaf"].iter().chain(also_unlimited);
    let mut limits: Value = unlimited.map(|limit| (*limit, -1)).collect();
    limits["wildcards"] = true.into();
    json!({"type": "account", "limits": limits})
}
