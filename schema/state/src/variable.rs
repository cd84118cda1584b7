use drayman_events::{
    Namespace, VariablePath,
    event::{VariableDeleted, VariableWritten},
    variable::{Sealed, VariableName},
};
use serde::{Deserialize, Serialize};

use crate::{Stamp, State};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Variable {
    pub name: VariableName,
    pub items: Sealed,
    pub created: Stamp,
    pub modified: Stamp,
}

fn name(namespace: &Namespace, path: &VariablePath) -> VariableName {
    VariableName { namespace: namespace.clone(), path: path.clone() }
}

impl State {
    /// The key that every variable is sealed with, if there is a variable.
    pub fn variables_key(&self) -> Option<&str> {
        self.registers.variables.values().next().map(|variable| variable.items.key_id.as_str())
    }

    pub(crate) fn variable_written(&mut self, event: &VariableWritten, at: Stamp) {
        let name = name(&event.namespace, &event.path);
        let created = self.registers.variables.get(&name).map_or(at, |earlier| earlier.created);
        let variable = Variable { name: name.clone(), items: event.items.clone(), created, modified: at };
        self.registers.variables.insert(name, variable, at.index);
    }

    pub(crate) fn variable_deleted(&mut self, event: &VariableDeleted, at: Stamp) {
        self.registers.variables.remove(name(&event.namespace, &event.path), at.index);
    }
}
