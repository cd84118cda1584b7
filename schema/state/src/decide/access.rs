//! Tokens and policies. The gateway has checked that the caller may ask.

use drayman_events::{
    AccessChange, NewToken, PolicyName, Rights, TokenId,
    event::{PolicyApplied, PolicyDeleted, TokenCreated, TokenDeleted, TokenUpdated},
};

use super::{
    Decision, Refusal, enrolment,
    refusal::{check_bytes, check_name, check_size},
};
use crate::{State, Token};

const MAX_TEXT_BYTES: usize = 256;
const MAX_RULES_BYTES: usize = 64 * 1024;
const MAX_POLICY_LIST_BYTES: usize = 16 * 1024;

pub(super) fn change(state: &State, change: AccessChange, out: &mut Decision) -> Result<(), Refusal> {
    match change {
        AccessChange::Bootstrap { token, reset } => match state.cluster.bootstrapped {
            Some(index) if reset != Some(index) => Err(Refusal::Bootstrapped(index)),
            _ => create_token(state, token, true, out),
        },
        AccessChange::CreateToken(token) => create_token(state, token, false, out),
        AccessChange::UpdateToken { token: id, name, rights } => {
            check_token(&name, &rights)?;
            let known = token(state, id)?;
            if (&known.name, &known.rights) != (&name, &rights) {
                out.record(TokenUpdated { token: id, name, rights });
            }
            Ok(())
        }
        AccessChange::DeleteToken(id) => {
            out.record(TokenDeleted { token: id, name: token(state, id)?.name.clone(), expired: false });
            Ok(())
        }
        AccessChange::ApplyPolicy { policy, description, rules } => {
            apply_policy(state, policy, description, rules, out)
        }
        AccessChange::DeletePolicy(policy) => {
            if state.registers.policies.get(&policy).is_some() {
                out.record(PolicyDeleted { policy });
            }
            Ok(())
        }
        AccessChange::Enrol { node, name, key } => enrolment::enrol(state, node, name, key, out),
        AccessChange::Revoke { node, reason } => enrolment::revoke(state, node, reason, out),
    }
}

pub(super) fn collect_token(state: &State, id: TokenId, out: &mut Decision) -> Result<(), Refusal> {
    let token = state.registers.tokens.get(id).filter(|token| token.has_expired(out.now)).ok_or(Refusal::NotGarbage)?;
    out.record(TokenDeleted { token: id, name: token.name.clone(), expired: true });
    Ok(())
}

fn token(state: &State, id: TokenId) -> Result<&Token, Refusal> {
    state.registers.tokens.get(id).map(AsRef::as_ref).ok_or(Refusal::NoSuchToken(id))
}

fn check_token(name: &str, rights: &Rights) -> Result<(), Refusal> {
    check_bytes("the token's name", name.len(), MAX_TEXT_BYTES)?;
    check_size("the token's list of policies", rights, MAX_POLICY_LIST_BYTES)?;
    match rights {
        Rights::Policies(policies) if policies.is_empty() => Err(Refusal::NoPolicies),
        Rights::Policies(policies) => policies.iter().try_for_each(|policy| check_name("policy", policy)),
        Rights::Management => Ok(()),
    }
}

fn create_token(state: &State, new: NewToken, bootstrap: bool, out: &mut Decision) -> Result<(), Refusal> {
    let NewToken { id, name, rights, global, lifetime, secret_hash } = new;
    check_token(&name, &rights)?;
    if state.registers.tokens.values().any(|token| token.id == id || token.secret_hash == secret_hash) {
        return Err(Refusal::TokenExists);
    }
    let expires_at = lifetime.map(|lifetime| out.now + lifetime);
    out.record(TokenCreated { token: id, name, rights, global, expires_at, bootstrap, secret_hash });
    Ok(())
}

fn apply_policy(
    state: &State,
    policy: PolicyName,
    description: String,
    rules: String,
    out: &mut Decision,
) -> Result<(), Refusal> {
    check_name("policy", &policy)?;
    check_bytes("the policy's description", description.len(), MAX_TEXT_BYTES)?;
    check_bytes("the policy's text", rules.len(), MAX_RULES_BYTES)?;
    let known = state.registers.policies.get(&policy);
    if known.is_none_or(|known| (&known.description, &known.rules) != (&description, &rules)) {
        out.record(PolicyApplied { policy, description, rules });
    }
    Ok(())
}
