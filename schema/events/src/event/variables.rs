use crate::{Namespace, VariablePath, variable::Sealed};

super::fields! {
    { namespace: Namespace, path: VariablePath }

    VariableWritten { items: Sealed }

    VariableDeleted {}
}
