//! What a route asks of its caller.

use drayman_acl::{Capability, Level, PoolCapability, VariableCapability};
use drayman_events::{AllocId, EvalId, Namespace};
use drayman_state::State;

use super::require;
use crate::{call::Call, http::Failure};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// Anybody. No token is looked at, so the handler's caller has no grants.
    Public,
    /// The holder of any token, even one that grants nothing. The handler decides what is theirs.
    Holder,
    /// Any caller with some right. The handler shows only what the grants allow.
    Filtered,
    /// As `Filtered`, but a refusal is left to [`crate::web::refused`].
    Page,
    /// In the namespace of the query. For `*` it is `Somewhere`, and the handler filters.
    Namespace(Capability),
    /// In some namespace. The handler checks the one that it finds in the body.
    Somewhere(Capability),
    /// In the namespace of the allocation that the path names.
    Alloc(Capability),
    /// In the namespace of the evaluation that the path names. The handler checks one that appears later.
    Eval(Capability),
    /// For some variable. The handler checks each that it touches.
    Variables(VariableCapability),
    /// In the pool that the path names. If it names none, in some pool, and the handler checks the one in the body.
    Pool(PoolCapability),
    Node(Level),
    Agent(Level),
    Operator(Level),
    Management,
    /// One of these is enough.
    Either(&'static Rule, &'static Rule),
}

/// What the tables of routes write their rules with.
pub mod words {
    pub use drayman_acl::{Capability::*, Level::*};

    pub use super::Rule::*;
}

impl Rule {
    /// Whether passing says all there is to say, so that the handler makes no use of the grants.
    pub(super) fn is_whole(self) -> bool {
        match self {
            Self::Holder | Self::Filtered | Self::Page | Self::Namespace(_) | Self::Somewhere(_) => false,
            Self::Variables(_) => false,
            Self::Pool(_) => false,
            Self::Public | Self::Alloc(_) | Self::Eval(_) => true,
            Self::Node(_) | Self::Agent(_) | Self::Operator(_) | Self::Management => true,
            Self::Either(one, other) => one.is_whole() && other.is_whole(),
        }
    }

    pub(super) async fn check(self, call: &Call) -> Result<(), Failure> {
        if call.caller.grants.is_management() {
            return Ok(());
        }
        call.read(|state| self.judge(call, state)).await?
    }

    fn judge(self, call: &Call, state: &State) -> Result<(), Failure> {
        let grants = &call.caller.grants;
        let within = |namespace: Option<&Namespace>, capability| match namespace {
            Some(name) => grants.namespace(name, capability),
            None => grants.some_namespace(capability),
        };
        require(match self {
            Self::Public => true,
            Self::Holder => call.caller.token.is_some(),
            Self::Filtered | Self::Page => grants.allows_anything(),
            Self::Namespace(capability) => within(call.query.namespace().as_ref(), capability),
            Self::Somewhere(capability) => within(None, capability),
            Self::Alloc(capability) => {
                let id = call.id.parse::<AllocId>().ok();
                let alloc = id.and_then(|id| state.allocs().get(id));
                let allowed = within(alloc.map(|alloc| &alloc.job.namespace), capability);
                // It could appear, in any namespace, before the handler looks. One that waits for that checks it.
                if allowed && id.is_some() && alloc.is_none() && call.known_index()?.is_none() {
                    return Err(Failure::missing("alloc"));
                }
                allowed
            }
            Self::Eval(capability) => {
                let eval = call.id.parse::<EvalId>().ok().and_then(|id| state.evals().get(id));
                within(eval.map(|eval| &eval.job.namespace), capability)
            }
            Self::Variables(capability) => grants.some_variable(capability),
            Self::Pool(capability) if call.id.is_empty() => grants.some_node_pool(capability),
            Self::Pool(capability) => grants.node_pool(&call.id, capability),
            Self::Node(level) => grants.node(level),
            Self::Agent(level) => grants.agent(level),
            Self::Operator(level) => grants.operator(level),
            Self::Management => grants.is_management(),
            Self::Either(one, other) => return one.judge(call, state).or_else(|_| other.judge(call, state)),
        })
    }
}
