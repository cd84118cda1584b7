//! Tokens, as commands and events describe them.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::{PolicyName, Span, TokenId, job::REDACTED};

/// All that is stored of a token's secret.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct SecretHash(String);

impl SecretHash {
    /// A secret is 128 random bits, so it needs neither salt nor stretching.
    pub fn of(secret: &str) -> Self {
        Self(blake3::Hasher::new_derive_key("drayman token").update(secret.as_bytes()).finalize().to_string())
    }

    pub fn redacted() -> Self {
        Self(REDACTED.to_owned())
    }
}

impl fmt::Debug for SecretHash {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(REDACTED)
    }
}

/// What a token may do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Rights {
    Management,
    /// One that does not exist grants nothing.
    Policies(BTreeSet<PolicyName>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewToken {
    pub id: TokenId,
    pub name: String,
    pub rights: Rights,
    /// Shown as it was given. There is one region, so it changes nothing.
    pub global: bool,
    pub lifetime: Option<Span>,
    pub secret_hash: SecretHash,
}
