//! The tables that operators fill, and that every scope keeps. None has an index, so they are all handled alike.

use std::sync::Arc;

use drayman_events::{CredentialKey, Index, Namespace, PolicyName, TokenId, codec, variable::VariableName};
use serde::{Deserialize, Serialize};

use crate::{Change, Enrolment, Entity, NamespaceEntry, Policy, Table, Token, Variable};

macro_rules! registers {
    ($($table:ident: $variant:ident($row:ty) by $field:ident: $key:ty,)*) => {
        #[derive(Debug, Clone, Default)]
        pub struct Registers {
            $(pub $table: Table<$key, $row>,)*
        }

        /// A row of one of the [`Registers`].
        #[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Registered {
            $($variant(Arc<$row>),)*
        }

        impl Registered {
            /// That of its [`Change`].
            pub fn key(&self) -> Vec<u8> {
                match self {
                    $(Self::$variant(row) => key_in(stringify!($table), &row.$field),)*
                }
            }
        }

        impl Registers {
            pub(crate) fn rows(&self) -> impl Iterator<Item = Registered> {
                std::iter::empty()$(.chain(self.$table.values().cloned().map(Registered::$variant)))*
            }

            pub(crate) fn take_changes(&mut self) -> impl Iterator<Item = Change> {
                std::iter::empty()$(.chain(self.$table.take_changed().map(|(key, row)| Change {
                    key: key_in(stringify!($table), &key),
                    entity: row.map(Registered::$variant).map(Entity::Registered),
                })))*
            }

            pub(crate) fn load(&mut self, row: Registered) {
                match row {
                    $(Registered::$variant(row) => self.$table.insert(row.$field.clone(), row, Index::ZERO),)*
                }
            }

            pub(crate) fn mark_all_changed(&mut self) {
                $(self.$table.mark_all_changed();)*
            }

            pub(crate) fn settle(&mut self, at: Index) {
                $(self.$table.settle(at);)*
            }
        }
    };
}

registers! {
    policies: Policy(Policy) by name: PolicyName,
    tokens: Token(Token) by id: TokenId,
    variables: Variable(Variable) by name: VariableName,
    enrolments: Enrolment(Enrolment) by key: CredentialKey,
    namespaces: Namespace(NamespaceEntry) by name: Namespace,
    pools: Pool(crate::Pool) by name: String,
    // Like all that is about jobs, this one stays empty at `Scope::Nodes`.
    launches: Launch(crate::LastLaunch) by job: drayman_events::JobKey,
}

fn key_in(table: &str, key: &impl Serialize) -> Vec<u8> {
    codec::encode(&('g', table, key))
}
