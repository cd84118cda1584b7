use drayman_events::{
    Actor, AllocId, DeploymentId, DrainPurpose, Epoch, EvalId, Filter, GroupName, Index, JobId, Namespace, NodeId,
    RefusalKind, Refused, Role, TaskName, TokenId, VariablePath, variable::InvalidPath,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0} may not ask for that")]
    NotAllowed(Actor),
    #[error("the {0} is at epoch {1}")]
    StaleEpoch(Role, Epoch),
    #[error(transparent)]
    Level(#[from] super::levels::LevelRefusal),
    #[error("{what} takes {bytes} bytes, and the limit is {limit}")]
    TooLarge { what: &'static str, bytes: usize, limit: usize },

    #[error("job {0:?} not found")]
    NoSuchJob(JobId),
    // Nomad's clients look for the first four words.
    #[error("Enforcing job modify index {expected}: the job's is {actual}")]
    JobIndexMismatch { expected: Index, actual: Index },
    #[error("job {0:?} is a {1} job, and its type cannot change; stop it with purge first")]
    KindChanged(JobId, &'static str),
    #[error("the job has changed since the plan was made")]
    StalePlan,
    #[error("evaluation {0} cannot be used for this")]
    EvalUnusable(EvalId),
    #[error("job {0:?} cannot be rebalanced: {1}")]
    NoRebalance(JobId, &'static str),
    #[error("the scheduler's configuration has changed since it was read")]
    StaleConfiguration,

    #[error("job {0:?} at version {1} not found")]
    NoSuchVersion(JobId, u64),
    #[error("Current job has version {actual}; enforcing version {expected}")]
    VersionMismatch { expected: u64, actual: u64 },
    #[error("cannot revert to version {0}: {1}")]
    Unrevertable(u64, &'static str),
    #[error("the {1} has no group {0:?}")]
    NoSuchGroup(GroupName, &'static str),
    #[error("a count of {count} is out of bounds: the group may be scaled from {min} to {max}")]
    CountOutOfBounds { count: u32, min: u32, max: u32 },
    #[error("the job cannot be scaled: {0}")]
    Unscalable(&'static str),
    // Nomad's autoscaler looks for these words.
    #[error("job scaling blocked due to active deployment")]
    ScalingBlocked,
    #[error("deployment {0} not found")]
    NoSuchDeployment(DeploymentId),
    #[error("deployment {0} is over, with the status {1}")]
    DeploymentOver(DeploymentId, &'static str),
    #[error("deployment {0} {1}")]
    DeploymentState(DeploymentId, &'static str),
    #[error("group {0:?} has {1} of {2} healthy canaries, so it cannot be promoted yet")]
    CanariesUnproven(GroupName, u32, u32),
    #[error("that names {0} allocations, and the limit is {1}")]
    TooManyVerdicts(usize, usize),

    #[error("node {0} not found")]
    NoSuchNode(NodeId),
    #[error("a node needs a name")]
    NamelessNode,
    #[error("node {0} has changed since the verdict was reached")]
    StaleVerdict(NodeId),
    #[error("node {0} cannot take the allocation: {1}")]
    NodeUnfit(NodeId, Filter),

    #[error("node {0} was removed; readmit it first")]
    NodeRemoved(NodeId),
    #[error("node {0} is draining, and cannot be made eligible; cancel the drain first")]
    Draining(NodeId),
    #[error("the drain of node {0} cannot be canceled, because {1}")]
    DrainNotYours(NodeId, DrainPurpose),
    #[error("the drain of node {0} has changed, or has work left")]
    DrainUnfinished(NodeId),
    #[error("no discovery result is being held")]
    NothingHeld,
    #[error("it is in use again, or is already gone")]
    NotGarbage,

    #[error("the update names no key")]
    NoMeta,
    #[error(
        "{0:?} is not a metadata key: write identifiers joined by dots, each a letter or `_` and then letters, digits, `_` or `-`"
    )]
    BadMetaKey(String),
    #[error("the value of {0:?} holds a NUL character")]
    BadMetaValue(String),
    #[error("that makes {count} {what}, and the limit is {limit}")]
    MetaLimit { what: &'static str, count: usize, limit: usize },

    #[error("allocation {0} not found")]
    NoSuchAlloc(AllocId),
    #[error("service registration not found")]
    NoSuchInstance,
    #[error("allocation {0} belongs to another node or job")]
    ForeignAlloc(AllocId),
    #[error("allocation {0} {1}")]
    AllocState(AllocId, &'static str),
    #[error("the job has no place for replica {1} of group {0:?}")]
    NoSuchSlot(GroupName, u32),
    #[error("replica {1} of group {0:?} is already placed")]
    SlotFilled(GroupName, u32),
    #[error("the ports of allocation {0} are not those that its group asks for")]
    WrongPorts(AllocId),
    #[error("allocation {0} has no task {1:?}")]
    NoSuchTask(AllocId, TaskName),
    #[error("task {1:?} of allocation {0} has already ended")]
    TaskEnded(AllocId, TaskName),

    #[error("{1:?} is not a name for a {0}: write 1 to 128 letters, digits and dashes")]
    BadName(&'static str, String),
    #[error("namespace {0:?} not found")]
    NoSuchNamespace(Namespace),
    #[error("the default namespace cannot be deleted")]
    DefaultNamespace,
    #[error("namespace {0:?} still has the job {1:?}; stop it first")]
    NamespaceInUse(Namespace, JobId),
    #[error("used {1} {2:?} is not allowed in namespace {0:?}")]
    NamespaceForbids(Namespace, &'static str, &'static str),
    #[error(transparent)]
    Launch(#[from] super::launches::LaunchRefusal),
    #[error(transparent)]
    Pool(#[from] super::pools::PoolRefusal),
    #[error("namespace {0:?} still has the variable {1:?}; purge it first")]
    NamespaceHasVariable(Namespace, VariablePath),

    #[error("{0}")]
    BadVariablePath(InvalidPath),
    #[error("the variable's modify index is {actual}, not {expected}")]
    VariableIndexMismatch { expected: Index, actual: Index },
    #[error("this gateway has the wrong key for variables: the cluster's are encrypted with another")]
    OtherVariablesKey,

    // Nomad's clients look for the first four words.
    #[error("ACL bootstrap already done (reset index: {0})")]
    Bootstrapped(Index),
    #[error("token {0} not found")]
    NoSuchToken(TokenId),
    #[error("a token has that ID or secret already")]
    TokenExists,
    #[error("a client token needs at least one policy")]
    NoPolicies,
    #[error("that key has been enrolled before; make a new one")]
    KeyUsed,
    #[error("node {0} has no credential to revoke")]
    NotEnrolled(NodeId),
    #[error("node {1} holds a credential for the name {0:?}; enrol with that ID to replace it, or revoke it first")]
    NameEnrolled(String, NodeId),
    #[error("node {0} was enrolled as {1:?}, and cannot register under another name")]
    EnrolledOtherwise(NodeId, String),
    #[error("the credential of node {0} has been revoked")]
    CredentialRevoked(NodeId),
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let kind = match refusal {
            NotAllowed(_) | ForeignAlloc(_) | CredentialRevoked(_) => RefusalKind::Forbidden,
            StaleEpoch(..) => RefusalKind::Deposed,
            NoSuchInstance => RefusalKind::NotFound,
            NoSuchVersion(..) | NoSuchDeployment(_) => RefusalKind::NotFound,
            Unrevertable(..)
            | NoSuchGroup(..)
            | CountOutOfBounds { .. }
            | Unscalable(_)
            | ScalingBlocked
            | TooManyVerdicts(..) => RefusalKind::Invalid,
            VersionMismatch { .. } | DeploymentOver(..) | DeploymentState(..) | CanariesUnproven(..) => {
                RefusalKind::Conflict
            }
            Launch(ref refusal) => refusal.kind(),
            Pool(ref refusal) => refusal.kind(),
            Level(ref refusal) => refusal.kind(),
            NamespaceForbids(..) => RefusalKind::Invalid,
            NoSuchJob(_) | NoSuchNode(_) | NoSuchAlloc(_) | NoSuchNamespace(_) | NoSuchToken(_) | NotEnrolled(_) => {
                RefusalKind::NotFound
            }
            TooLarge { .. }
            | KindChanged(..)
            | NoRebalance(..)
            | NamelessNode
            | NoMeta
            | BadMetaKey(_)
            | BadMetaValue(_)
            | MetaLimit { .. }
            | NoSuchSlot(..)
            | WrongPorts(_)
            | NoSuchTask(..)
            | BadName(..)
            | DefaultNamespace
            | BadVariablePath(_)
            | OtherVariablesKey
            | NoPolicies
            | Bootstrapped(_) => RefusalKind::Invalid,
            JobIndexMismatch { .. }
            | StalePlan
            | StaleConfiguration
            | NodeRemoved(_)
            | Draining(_)
            | DrainNotYours(..)
            | DrainUnfinished(_)
            | NothingHeld
            | NotGarbage
            | EvalUnusable(_)
            | StaleVerdict(_)
            | NodeUnfit(..)
            | AllocState(..)
            | SlotFilled(..)
            | TaskEnded(..)
            | NamespaceInUse(..)
            | NamespaceHasVariable(..)
            | VariableIndexMismatch { .. }
            | NameEnrolled(..)
            | EnrolledOtherwise(..)
            | TokenExists
            | KeyUsed => RefusalKind::Conflict,
        };
        Self { kind, reason: refusal.to_string() }
    }
}

pub(super) fn check_size(what: &'static str, value: &impl serde::Serialize, limit: usize) -> Result<(), Refusal> {
    check_bytes(what, drayman_events::codec::encoded_len(value), limit)
}

/// For a limit that people are told of, and so must be able to reach: the encoding's own bytes do not count.
pub(super) fn check_bytes(what: &'static str, bytes: usize, limit: usize) -> Result<(), Refusal> {
    if bytes > limit { Err(Refusal::TooLarge { what, bytes, limit }) } else { Ok(()) }
}

pub(super) fn bytes_of(meta: &std::collections::BTreeMap<String, String>) -> usize {
    meta.iter().map(|(key, value)| key.len() + value.len()).sum()
}

pub(super) fn check_name(kind: &'static str, name: &str) -> Result<(), Refusal> {
    let is_plain = name.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'-');
    if is_plain && (1..=128).contains(&name.len()) {
        Ok(())
    } else {
        Err(Refusal::BadName(kind, name.chars().take(140).collect()))
    }
}
