//! Who may do what: policies, tokens, and the keys of nodes.

use drayman_events::{CredentialKey, Event, NodeId, PolicyName, Rights, SecretHash, Timestamp, TokenId};
use serde::{Deserialize, Serialize};

use crate::{Stamp, State};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub name: PolicyName,
    pub description: String,
    pub rules: String,
    pub created: Stamp,
    pub modified: Stamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub id: TokenId,
    pub name: String,
    pub rights: Rights,
    pub global: bool,
    pub expires_at: Option<Timestamp>,
    pub secret_hash: SecretHash,
    pub created: Stamp,
    pub modified: Stamp,
}

impl Token {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }
}

/// A revoked one stays, because its credential would otherwise be good again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolment {
    pub key: CredentialKey,
    pub node: NodeId,
    pub name: String,
    pub enrolled: Stamp,
    pub revoked: Option<Stamp>,
}

impl State {
    /// The one that has not been revoked.
    pub fn enrolment_of(&self, node: NodeId) -> Option<&Enrolment> {
        self.registers.enrolments.values().map(AsRef::as_ref).find(|it| it.node == node && it.revoked.is_none())
    }

    pub(crate) fn evolve_access(&mut self, event: &Event, at: Stamp) {
        let registers = &mut self.registers;
        match event.clone() {
            Event::PolicyApplied(it) => {
                let created = registers.policies.get(&it.policy).map_or(at, |earlier| earlier.created);
                let (name, description, rules) = (it.policy, it.description, it.rules);
                registers.policies.insert(
                    name.clone(),
                    Policy { name, description, rules, created, modified: at },
                    at.index,
                );
            }
            Event::PolicyDeleted(it) => _ = registers.policies.remove(it.policy, at.index),
            Event::TokenCreated(it) => {
                if it.bootstrap {
                    self.cluster.bootstrapped = Some(at.index);
                }
                let token = Token {
                    id: it.token,
                    name: it.name,
                    rights: it.rights,
                    global: it.global,
                    expires_at: it.expires_at,
                    secret_hash: it.secret_hash,
                    created: at,
                    modified: at,
                };
                registers.tokens.insert(token.id, token, at.index);
            }
            Event::TokenUpdated(it) => {
                if let Some(token) = registers.tokens.edit(it.token, at.index) {
                    (token.name, token.rights, token.modified) = (it.name, it.rights, at);
                }
            }
            Event::TokenDeleted(it) => _ = registers.tokens.remove(it.token, at.index),
            Event::NodeEnrolled(it) => {
                let enrolment =
                    Enrolment { key: it.key.clone(), node: it.node, name: it.name, enrolled: at, revoked: None };
                registers.enrolments.insert(it.key, enrolment, at.index);
            }
            Event::NodeCredentialRevoked(it) => {
                if let Some(enrolment) = registers.enrolments.edit(it.key, at.index) {
                    enrolment.revoked = Some(at);
                }
            }
            _ => {}
        }
    }
}
