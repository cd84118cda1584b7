use std::collections::BTreeMap;

use crate::{CredentialKey, Namespace, NamespaceLimits, NodeId, PolicyName, Rights, SecretHash, Timestamp, TokenId};

super::fields! {
    { policy: PolicyName }

    /// `rules` is the text as it was submitted.
    PolicyApplied { description: String, rules: String }

    PolicyDeleted {}
}

super::fields! {
    { token: TokenId, name: String }

    TokenCreated {
        rights: Rights,
        global: bool,
        expires_at: Option<Timestamp>,
        /// It was made for a caller without a token, which is allowed once.
        bootstrap: bool,
        secret_hash: SecretHash,
    }

    TokenUpdated { rights: Rights }

    TokenDeleted { expired: bool }
}

super::fields! {
    { node: NodeId, name: String, key: CredentialKey }

    /// The holder of the key may speak for this node, which may have yet to register.
    NodeEnrolled {}

    NodeCredentialRevoked { reason: String }
}

super::fields! {
    { namespace: Namespace }

    NamespaceApplied { description: String, meta: BTreeMap<String, String> }

    NamespaceDeleted {}

    /// Holds for the jobs that are submitted from now on.
    NamespaceLimited { limits: NamespaceLimits }
}
