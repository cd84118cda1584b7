//! What each kind of user may do on NATS.

use drayman_events::{
    NodeId,
    subjects::{self, FromNode},
};
use serde_json::{Value, json};

/// Far more than an agent needs, and too few to burden a server.
const NODE_SUBSCRIPTIONS: i64 = 256;
const UNLIMITED: i64 = -1;
const NODE_TAG: &str = "node:";

#[derive(Debug, Clone, Copy)]
pub enum Holder {
    /// The control plane, or the user of NATS's system account.
    Trusted,
    Watcher,
    Injector,
    Node(NodeId),
}

impl Holder {
    /// The `nats` part of the user's JWT.
    ///
    /// Nobody gets NATS's right to answer whatever it is asked: a user that may ask itself could name any subject for
    /// the answer, the log's too.
    pub fn claims(self) -> Value {
        let mut claims = json!({"type": "user", "subs": UNLIMITED, "data": UNLIMITED, "payload": UNLIMITED});
        match self {
            Self::Trusted => {}
            Self::Watcher => {
                claims["pub"] = json!({"deny": [">"]});
                claims["sub"] = json!({"allow": [subjects::EVERY_MIRROR]});
            }
            Self::Injector => {
                claims["pub"] = json!({"allow": [subjects::INJECT]});
                claims["sub"] = json!({"allow": [subjects::EVERY_MIRROR, beneath(subjects::PEOPLE_INBOX)]});
            }
            Self::Node(node) => {
                // A twin's answer goes to the inbox that the two share.
                let inbox = beneath(&subjects::inbox_prefix(node));
                let mut sends = FromNode::ALL.map(|kind| kind.subject(node)).to_vec();
                sends.extend([inbox.clone(), beneath(&subjects::answer_prefix(node))]);
                let hears = [subjects::feed(node), subjects::ask(node), FromNode::Twin.subject(node), inbox];
                claims["pub"] = json!({"allow": sends});
                claims["sub"] = json!({"allow": hears});
                claims["subs"] = NODE_SUBSCRIPTIONS.into();
                claims["allowed_connection_types"] = json!(["STANDARD"]);
                claims["tags"] = json!([format!("{NODE_TAG}{node}")]);
            }
        }
        claims
    }
}

/// The node that [`Holder::claims`] were made for.
pub fn node_in(claims: &Value) -> Option<NodeId> {
    claims["tags"].as_array()?.iter().find_map(|tag| tag.as_str()?.strip_prefix(NODE_TAG)?.parse().ok())
}

fn beneath(prefix: &str) -> String {
    format!("{prefix}.>")
}
