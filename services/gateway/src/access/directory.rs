//! Tokens by their secrets, and policies as grants. Both are derived from the state when first needed after a change.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, PoisonError},
};

use drayman_acl::Grants;
use drayman_events::{PolicyName, Rights, SecretHash};
use drayman_state::{Policy, State, Token};

/// Applies to requests without a token, and to no others.
const ANONYMOUS_POLICY: &str = "anonymous";

#[derive(Debug)]
pub(super) struct Directory {
    pub edition: u64,
    tokens: HashMap<SecretHash, Arc<Token>>,
    policies: HashMap<PolicyName, Arc<Policy>>,
    sums: Mutex<HashMap<BTreeSet<PolicyName>, Arc<Grants>>>,
}

impl Directory {
    pub fn of(state: &State, edition: u64) -> Self {
        let registers = state.registers();
        Self {
            edition,
            tokens: registers.tokens.values().map(|token| (token.secret_hash.clone(), Arc::clone(token))).collect(),
            policies: registers.policies.values().map(|policy| (policy.name.clone(), Arc::clone(policy))).collect(),
            sums: Mutex::default(),
        }
    }

    pub fn token(&self, hash: &SecretHash) -> Option<Arc<Token>> {
        self.tokens.get(hash).cloned()
    }

    pub fn grants(&self, token: Option<&Token>) -> Arc<Grants> {
        match token.map(|token| &token.rights) {
            Some(Rights::Management) => Arc::new(Grants::everything()),
            Some(Rights::Policies(names)) => self.sum(names),
            None => self.sum(&[ANONYMOUS_POLICY.into()].into()),
        }
    }

    fn sum(&self, names: &BTreeSet<PolicyName>) -> Arc<Grants> {
        let sums = || self.sums.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(sum) = sums().get(names) {
            return Arc::clone(sum);
        }
        // One that cannot be read, such as a newer version's, may hold a denial. So the others count for nothing.
        let sum = Arc::new(self.parse(names).unwrap_or_default());
        sums().insert(names.clone(), Arc::clone(&sum));
        sum
    }

    fn parse(&self, names: &BTreeSet<PolicyName>) -> Option<Grants> {
        let mut sum = Grants::default();
        for policy in names.iter().filter_map(|name| self.policies.get(name)) {
            let grants = drayman_acl::parse(&policy.name, policy.rules.as_bytes()).inspect_err(|problems| {
                let (name, problems) = (&policy.name, problems.messages().join("; "));
                tracing::error!("the policy {name:?} cannot be read, so its holders may do nothing: {problems}");
            });
            sum.merge(&grants.ok()?);
        }
        Some(sum)
    }
}
