//! Works out the variables, namespaces, pools, policies, tokens and nodes' keys from the commands alone.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use drayman_events::{
    AccessChange, Actor, Command, CredentialKey, Garbage, Index, Namespace, NodeId, PolicyName, Rights, Timestamp,
    TokenId, record::Entry, variable::VariableName,
};

use super::{Check, Scene};

#[derive(Clone, Default)]
pub struct Registers {
    /// Each with the index of its last write.
    variables: BTreeMap<VariableName, (String, Index)>,
    namespaces: BTreeSet<Namespace>,
    policies: BTreeMap<PolicyName, String>,
    tokens: BTreeMap<TokenId, (Rights, Option<Timestamp>)>,
    is_bootstrapped: bool,
    /// `None` once a node's key has been revoked.
    keys: BTreeMap<NodeId, Option<CredentialKey>>,
    revoked: BTreeSet<CredentialKey>,
}

impl Registers {
    fn check_expectation(&self, name: &VariableName, expect: Option<Index>) -> Result<()> {
        let actual = self.variables.get(name).map_or(Index::ZERO, |(_, index)| *index);
        ensure!(expect.is_none_or(|expected| expected == actual), "{name:?} is at {actual}, and not {expect:?}");
        Ok(())
    }

    fn revoke(&mut self, node: NodeId) {
        self.revoked.extend(self.keys.get_mut(&node).and_then(Option::take));
    }

    fn change_access(&mut self, change: AccessChange, now: Timestamp) -> Result<()> {
        if let AccessChange::Bootstrap { .. } = change {
            ensure!(!std::mem::replace(&mut self.is_bootstrapped, true), "a second bootstrap was accepted");
        }
        match change {
            AccessChange::Bootstrap { token, .. } | AccessChange::CreateToken(token) => {
                self.tokens.insert(token.id, (token.rights, token.lifetime.map(|lifetime| now + lifetime)));
            }
            AccessChange::UpdateToken { token, rights, .. } => {
                _ = self.tokens.entry(token).and_modify(|it| it.0 = rights)
            }
            AccessChange::DeleteToken(token) => _ = self.tokens.remove(&token),
            AccessChange::ApplyPolicy { policy, description, .. } => _ = self.policies.insert(policy, description),
            AccessChange::DeletePolicy(policy) => _ = self.policies.remove(&policy),
            AccessChange::Enrol { node, key, .. } => {
                ensure!(!self.revoked.contains(&key), "a revoked key was enrolled again");
                let earlier = self.keys.insert(node, Some(key.clone())).flatten();
                self.revoked.extend(earlier.filter(|earlier| *earlier != key));
            }
            AccessChange::Revoke { node, .. } => self.revoke(node),
        }
        Ok(())
    }

    fn compare(&self, scene: &Scene) -> Result<()> {
        let held = scene.state.registers();
        let variables = held.variables.values().map(|it| (it.name.clone(), (it.items.data.clone(), it.modified.index)));
        ensure!(self.variables == variables.collect(), "the variables are not {:?}", self.variables);
        ensure!(held.namespaces.values().map(|it| &it.name).eq(&self.namespaces), "the namespaces differ");
        let policies = held.policies.values().map(|it| (&it.name, &it.description));
        ensure!(policies.eq(&self.policies), "the policies are not {:?}", self.policies);
        let tokens = held.tokens.values().map(|it| (it.id, (it.rights.clone(), it.expires_at)));
        ensure!(self.tokens == tokens.collect(), "the tokens are not {:?}", self.tokens);
        let keys = |is_revoked| -> BTreeSet<_> {
            held.enrolments.values().filter(|it| it.revoked.is_some() == is_revoked).map(|it| it.key.clone()).collect()
        };
        ensure!(keys(true) == self.revoked, "the revoked keys are not {:?}", self.revoked);
        ensure!(keys(false) == self.keys.values().flatten().cloned().collect(), "the keys are not {:?}", self.keys);
        Ok(())
    }

    fn has_namespace(&self, namespace: &Namespace) -> bool {
        *namespace == Namespace::default() || self.namespaces.contains(namespace)
    }
}

impl Check for Registers {
    fn back_up(&self) -> Option<Box<dyn Check>> {
        Some(Box::new(self.clone()))
    }

    fn accepted(&mut self, command: &Command, entry: &Entry, scene: &Scene) -> Result<()> {
        let state = scene.state;
        let running = || state.allocs().values().filter(|alloc| alloc.fills_slot());
        match (command, &entry.actor) {
            (Command::WriteVariable { name, items, expect }, _) => {
                ensure!(self.has_namespace(&name.namespace), "a variable was written outside any namespace");
                self.check_expectation(name, *expect)?;
                self.variables.insert(name.clone(), (items.data.clone(), state.index()));
            }
            (Command::DeleteVariable { name, expect }, _) => {
                self.check_expectation(name, *expect)?;
                self.variables.remove(name);
            }
            (Command::ApplyLimitedNamespace { namespace, .. }, _) => _ = self.namespaces.insert(namespace.clone()),
            (Command::DeleteNamespace(namespace), _) => {
                let mut users =
                    running().map(|it| &it.job.namespace).chain(self.variables.keys().map(|it| &it.namespace));
                ensure!(!users.any(|used| used == namespace), "a namespace was deleted while it was in use");
                self.namespaces.remove(namespace);
            }
            (Command::DeletePool(pool), _) => {
                let is_member = state.nodes().values().any(|node| node.removal.is_none() && node.profile.pool == *pool);
                let has_work = running().any(|it| state.job(&it.job).is_some_and(|job| job.spec.node_pool == *pool));
                ensure!(!is_member && !has_work, "a pool was deleted while it was in use");
            }
            (Command::RegisterJob { spec, .. }, _) => {
                ensure!(self.has_namespace(&spec.namespace), "a job was registered outside any namespace");
            }
            (Command::Access(change), _) => self.change_access(change.clone(), entry.time)?,
            (Command::Collect(Garbage::Token(token)), _) => {
                let expiry = self.tokens.remove(token).and_then(|(_, expiry)| expiry);
                ensure!(expiry.is_some_and(|at| at <= entry.time), "a token was collected before it expired");
            }
            (Command::PurgeNode { node }, _) => self.revoke(*node),
            (Command::RegisterNode { .. }, Actor::Node(node)) => {
                ensure!(self.keys.get(node) != Some(&None), "node {node} registered with a revoked key");
            }
            _ => return Ok(()),
        }
        self.compare(scene)
    }

    fn settled(&self, scene: &Scene) -> Result<()> {
        let expired = self.tokens.iter().find(|(_, (_, expiry))| expiry.is_some());
        ensure!(expired.is_none(), "a token has expired, and was not collected: {expired:?}");
        self.compare(scene)
    }
}
