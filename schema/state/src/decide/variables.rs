use drayman_events::{
    Index, Namespace,
    event::{VariableDeleted, VariableWritten},
    variable::{Sealed, VariableName},
};

use super::{Decision, Refusal, refusal::check_size};
use crate::State;

/// Room for the largest items, with their lengths, in base64.
const MAX_SEALED_BYTES: usize = 192 * 1024;

pub(super) fn write(
    state: &State,
    name: VariableName,
    items: Sealed,
    expect: Option<Index>,
    out: &mut Decision,
) -> Result<(), Refusal> {
    name.path.check().map_err(Refusal::BadVariablePath)?;
    check_size("the encrypted variable", &items, MAX_SEALED_BYTES)?;
    if !state.has_namespace(&name.namespace) {
        return Err(Refusal::NoSuchNamespace(name.namespace));
    }
    // Otherwise no gateway could read them all.
    if state.variables_key().is_some_and(|key| key != items.key_id) {
        return Err(Refusal::OtherVariablesKey);
    }
    check_index(state, &name, expect)?;
    out.record(VariableWritten { namespace: name.namespace, path: name.path, items });
    Ok(())
}

pub(super) fn delete(
    state: &State,
    name: VariableName,
    expect: Option<Index>,
    out: &mut Decision,
) -> Result<(), Refusal> {
    check_index(state, &name, expect)?;
    if state.registers.variables.get(&name).is_some() {
        out.record(VariableDeleted { namespace: name.namespace, path: name.path });
    }
    Ok(())
}

pub(super) fn check_none_in(state: &State, namespace: &Namespace) -> Result<(), Refusal> {
    let first = VariableName { namespace: namespace.clone(), path: "".into() };
    match state.registers.variables.range(first..).next().filter(|it| it.name.namespace == *namespace) {
        Some(variable) => Err(Refusal::NamespaceHasVariable(namespace.clone(), variable.name.path.clone())),
        None => Ok(()),
    }
}

fn check_index(state: &State, name: &VariableName, expect: Option<Index>) -> Result<(), Refusal> {
    let actual = state.registers.variables.get(name).map_or(Index::ZERO, |variable| variable.modified.index);
    match expect {
        Some(expected) if expected != actual => Err(Refusal::VariableIndexMismatch { expected, actual }),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use drayman_events::{Actor, Command, RefusalKind::*};

    use super::*;
    use crate::fixtures::MemoryLog;

    #[test]
    fn a_variable_is_written_at_the_index_expected_under_one_key_and_leaves_nothing_behind() {
        let mut log = MemoryLog::default();
        let name = |path: &str| VariableName { namespace: Namespace::default(), path: path.into() };
        let write = |path, key: &str, expect: Option<Index>| {
            let items = Sealed { key_id: key.to_owned(), data: "x".to_owned() };
            Command::WriteVariable { name: name(path), items, expect }
        };
        let delete = |expect| Command::DeleteVariable { name: name("a/b"), expect };
        let index = log.must(Actor::anonymous(), write("a/b", "k", Some(Index::ZERO)))[0].index;
        for (command, outcome) in [
            (write("a/b", "k", Some(Index::ZERO)), Err(Conflict)),
            (write("c", "k", Some(index)), Err(Conflict)),
            (write("c", "other", None), Err(Invalid)),
            (write("a.b", "k", None), Err(Invalid)),
            (write("a//b", "k", None), Err(Invalid)),
            (write("nomad/other", "k", None), Err(Invalid)),
            (write("a/b", "k", Some(index)), Ok(1)),
            (delete(Some(index)), Err(Conflict)),
            (delete(None), Ok(1)),
            (delete(None), Ok(0)),
        ] {
            let events = log.submit(Actor::anonymous(), command.clone());
            assert_eq!(events.map(|events| events.len()).map_err(|refused| refused.kind), outcome, "{command:?}");
        }
        assert!(log.state.registers.variables.is_empty());
        log.must(Actor::anonymous(), write("nomad/jobs", "other", None));
    }
}
