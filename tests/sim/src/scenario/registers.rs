//! Variables, namespaces, node pools, policies, tokens, and the keys of nodes.

use drayman_events::{
    AccessChange, Command, Index, Namespace, NamespaceLimits, NewToken, NodeId, Rights, SecretHash, Span, TokenId,
    variable::{Sealed, VariableName},
};
use drayman_state::State;

use super::{
    faults,
    jobs::{OTHER_NAMESPACE, OTHER_POOL},
    operator::order,
    tasks::SHARED_VARIABLE,
};
use crate::{cluster::Cluster, dice::Dice, net::Addr};

pub fn begin(cluster: &mut Cluster, state: &State) {
    order(cluster, apply_namespace(NamespaceLimits::default()));
    if cluster.world.dice.percent(75) {
        mend(cluster, state);
    }
}

/// Supplies what tasks and nodes cannot do without. Says whether anything was lacking.
pub fn mend(cluster: &mut Cluster, state: &State) -> bool {
    let features = cluster.world.features;
    let lacks_variable = features.templates && state.registers().variables.get(shared_variable()).is_none();
    if lacks_variable {
        let write = write(shared_variable(), None, &mut cluster.world.dice);
        order(cluster, write);
    }
    let nodes: Vec<_> = cluster.world.machines.keys().copied().filter(|_| features.enrolment).collect();
    nodes.into_iter().fold(lacks_variable, |lacked, node| equip(cluster, state, node) || lacked)
}

/// Enrols the node, or else starts its agent with the key that the log has for it.
fn equip(cluster: &mut Cluster, state: &State, node: NodeId) -> bool {
    let Some(key) = state.enrolment_of(node).map(|enrolment| enrolment.key.clone()) else {
        enrol(cluster, node);
        return true;
    };
    let is_new = cluster.world.machine(node).credential.replace(key.clone()) != Some(key);
    if is_new {
        faults::crash(cluster, Addr::Agent(node), Span::from_millis(100));
    }
    is_new
}

fn enrol(cluster: &mut Cluster, node: NodeId) {
    let (name, key) = (cluster.world.machine(node).profile.name.clone(), format!("U{}", cluster.world.dice.seed()));
    order(cluster, Command::Access(AccessChange::Enrol { node, name, key: key.into() }));
}

pub fn enrol_or_revoke(cluster: &mut Cluster, state: &State, node: NodeId) {
    match (cluster.world.dice.number(1..=4), state.registers().enrolments.values().next()) {
        (1, _) => {
            order(cluster, Command::Access(AccessChange::Revoke { node, reason: "it was stolen".to_owned() }));
            let length = cluster.world.dice.seconds(1..=30);
            faults::cut(cluster, Addr::Agent(node), length);
        }
        (2, Some(used)) => {
            let (node, name, key) = (used.node, used.name.clone(), used.key.clone());
            order(cluster, Command::Access(AccessChange::Enrol { node, name, key }));
        }
        _ => _ = equip(cluster, state, node),
    }
}

fn shared_variable() -> VariableName {
    VariableName { namespace: Namespace::default(), path: SHARED_VARIABLE.into() }
}

fn write(name: VariableName, expect: Option<Index>, dice: &mut Dice) -> Command {
    let items = Sealed { key_id: "key".to_owned(), data: dice.number(1..=9).to_string() };
    Command::WriteVariable { name, items, expect }
}

fn edit_variable(name: VariableName, state: &State, dice: &mut Dice) -> Command {
    let present = state.registers().variables.get(&name).map_or(Index::ZERO, |variable| variable.modified.index);
    let expect = dice.weighted(&[(3, None), (2, Some(present)), (1, Some(Index::ZERO))]);
    if dice.percent(15) { Command::DeleteVariable { name, expect } } else { write(name, expect, dice) }
}

pub fn edit_the_shared_variable(cluster: &mut Cluster, state: &State, _: NodeId) {
    let edit = edit_variable(shared_variable(), state, &mut cluster.world.dice);
    order(cluster, edit);
}

fn apply_namespace(limits: NamespaceLimits) -> Command {
    let (description, meta) = Default::default();
    Command::ApplyLimitedNamespace { namespace: OTHER_NAMESPACE.into(), description, meta, limits }
}

pub fn act(cluster: &mut Cluster, state: &State, _: NodeId) {
    let dice = &mut cluster.world.dice;
    let (pool, description) = (dice.pick(&[OTHER_POOL, "spare"]).to_owned(), dice.number(1..=3).to_string());
    let command = match dice.number(1..=14) {
        1 | 2 => edit_variable(VariableName { namespace: OTHER_NAMESPACE.into(), path: "keys".into() }, state, dice),
        3 | 4 => {
            let mut limits = NamespaceLimits::default();
            limits.drivers.disabled.extend(dice.percent(50).then(|| "raw_exec".to_owned()));
            apply_namespace(limits)
        }
        5 => Command::DeleteNamespace(OTHER_NAMESPACE.into()),
        6 => Command::ApplyPool { pool, description, meta: Default::default() },
        7 => Command::DeletePool(pool),
        _ => Command::Access(change_access(state, description, dice)),
    };
    order(cluster, command);
}

fn change_access(state: &State, text: String, dice: &mut Dice) -> AccessChange {
    let rights = dice.pick(&[Rights::Management, Rights::Policies(["readers".into()].into())]);
    let (id, known): (TokenId, _) = (dice.id(), state.registers().tokens.values().next().map(|token| token.id));
    let (lifetime, secret_hash) = (dice.percent(50).then(|| dice.seconds(1..=30)), SecretHash::of(&id.to_string()));
    let token = NewToken { id, name: text.clone(), rights: rights.clone(), global: false, lifetime, secret_hash };
    match (dice.number(1..=7), known) {
        (1 | 2, _) if state.registers().policies.is_empty() || dice.percent(40) => {
            AccessChange::ApplyPolicy { policy: "readers".into(), description: text, rules: String::new() }
        }
        (1 | 2, _) => AccessChange::DeletePolicy("readers".into()),
        (3 | 4, Some(token)) => AccessChange::UpdateToken { token, name: text, rights },
        (5, Some(token)) => AccessChange::DeleteToken(token),
        (6, _) => AccessChange::Bootstrap { token, reset: None },
        _ => AccessChange::CreateToken(token),
    }
}
