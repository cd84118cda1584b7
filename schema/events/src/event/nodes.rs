use crate::{Document, NodeId, NodeProfile};

super::fields! {
    { node: NodeId }

    /// An agent introduced its node, or a change in it.
    NodeRegistered { profile: Document<NodeProfile> }

    /// A verdict: the node is taken for dead.
    NodeDown { name: String, reason: String }

    /// A node that was down is heard again.
    NodeUp { name: String }
}
