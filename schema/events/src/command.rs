//! What a process may ask the recorder for. Sent in bincode between builds that may differ: append variants, change
//! nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    AllocId, Amendment, AssignedPort, Brake, Breach, Cleaned, CredentialKey, DeploymentId, Document, DrainSpec, Ending,
    EvalId, Eviction, GroupName, Index, Job, JobKey, MetaChange, Namespace, NewToken, NodeId, NodeProfile, PolicyName,
    Retention, Rights, RolloutTerms, Shortfall, Span, Steer, StopReason, TaskChange, TaskName, Timestamp, TokenId,
    Trigger,
    catalogue::Instance,
    evictor::Report,
    intervention::Intervention,
    job::Submission,
    recount::{AllocAccount, PastWork},
    variable::{Sealed, VariableName},
};

/// An agent's commands name no node: it is the one whose subject they arrived on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Takes the role and epoch that the actor names. The epoch must be the next one.
    ClaimEpoch,
    RegisterJob {
        spec: Document<Job>,
        submission: Option<Document<Submission>>,
        eval: EvalId,
        /// Refuse unless this is the job's present `job_index`, or zero for a job that does not exist.
        expect: Option<Index>,
    },
    StopJob {
        job: JobKey,
        eval: EvalId,
        purge: bool,
        skip_shutdown_delay: bool,
    },
    EvaluateJob {
        job: JobKey,
        eval: EvalId,
        /// Failed allocations are replaced now, whatever their job's policy says.
        retry_now: bool,
    },
    Plan(Plan),
    RegisterNode {
        profile: Document<NodeProfile>,
        /// What the node is short of, each since that time. It starts in the same step, so no work is placed between.
        pressure: Vec<(Timestamp, Breach)>,
    },
    ReportTask {
        alloc: AllocId,
        task: TaskName,
        at: Timestamp,
        change: TaskChange,
    },
    ReportAllocEnded {
        alloc: AllocId,
        at: Timestamp,
        ending: Ending,
    },
    /// `since` is the index at which the node's liveness last changed, as the heartbeater saw it.
    MarkNodeDown {
        node: NodeId,
        since: Index,
        reason: String,
    },
    /// Also brings back a node that the discovery source lists again.
    MarkNodeUp {
        node: NodeId,
    },
    SetBrake(Option<Brake>),
    /// What the discovery source lists: nodes' names or IDs.
    SyncRoster {
        source: String,
        names: BTreeSet<String>,
        drain_deadline: Span,
    },
    StopDiscovery,

    /// Applies the list that was held.
    AcceptRoster,
    /// All of it or none.
    ApplyMeta {
        node: NodeId,
        changes: BTreeMap<String, MetaChange>,
    },
    SetEligibility {
        node: NodeId,
        eligible: bool,
    },
    StartDrain {
        node: NodeId,
        spec: DrainSpec,
    },
    CancelDrain {
        node: NodeId,
        mark_eligible: bool,
        reason: String,
    },
    /// The drain's reason is the removal's too.
    RemoveNode {
        node: NodeId,
        drain: DrainSpec,
    },
    ReadmitNode {
        node: NodeId,
    },
    PurgeNode {
        node: NodeId,
    },
    /// An outside system's verdict. `None` is healthy.
    JudgeNode {
        node: NodeId,
        problem: Option<String>,
    },

    /// The agent is shutting down.
    DrainSelf(DrainSpec),
    /// The agent has reported the end of its work, and exits.
    Leave,
    ReportHealth {
        problem: Option<String>,
    },

    /// `started` is the index of the drain.
    CompleteDrain {
        node: NodeId,
        started: Index,
    },
    Collect(Garbage),

    ReportPressure {
        at: Timestamp,
        report: Report,
    },
    /// The agent has begun to stop it.
    ReportEviction {
        alloc: AllocId,
        at: Timestamp,
        eviction: Eviction,
    },
    ReportTidied {
        at: Timestamp,
        rule: Retention,
        cleaned: Cleaned,
    },

    /// The log is not the one that placed this allocation.
    RecountAlloc(Document<AllocAccount>),
    RecountPastWork(Document<Vec<PastWork>>),
    /// The agent has told this log of all its work.
    FinishRecount {
        /// Tells this log from another restore of the same backup.
        owed_since: Timestamp,
    },

    /// All that the allocation offers now.
    ReportServices {
        alloc: AllocId,
        at: Timestamp,
        instances: Vec<Instance>,
    },
    DeleteService {
        alloc: AllocId,
        key: String,
    },

    Access(AccessChange),
    ApplyNamespace {
        namespace: Namespace,
        description: String,
        meta: BTreeMap<String, String>,
    },
    DeleteNamespace(Namespace),

    /// `eval` is used if the job is due a look afterwards.
    AmendJob {
        amendment: Amendment,
        eval: EvalId,
    },
    /// An operator's word.
    SteerDeployment {
        deployment: DeploymentId,
        act: Steer,
        eval: EvalId,
    },
    /// The scheduler's, as of the event `seen`. `eval` is used if the job is reverted.
    TendDeployment {
        deployment: DeploymentId,
        act: Steer,
        eval: EvalId,
        seen: Index,
    },

    /// Here and in the next, `expect` must be the variable's modify index, or zero for one that does not exist.
    WriteVariable {
        name: VariableName,
        items: Sealed,
        expect: Option<Index>,
    },
    DeleteVariable {
        name: VariableName,
        expect: Option<Index>,
    },
    /// So that it is replaced.
    StopAlloc {
        alloc: AllocId,
        eval: EvalId,
        skip_shutdown_delay: bool,
    },
    Intervene(AllocId, Intervention),
    /// `eval` is for the child, here and in the next two.
    Launch {
        job: JobKey,
        eval: EvalId,
        launch: crate::DueLaunch,
    },
    ForceLaunch {
        job: JobKey,
        eval: EvalId,
    },
    DispatchJob {
        job: JobKey,
        eval: EvalId,
        request: crate::DispatchRequest,
    },
    ApplyPool {
        pool: String,
        description: String,
        meta: BTreeMap<String, String>,
    },
    DeletePool(String),
    /// `ApplyNamespace` and the limits, in one step.
    ApplyLimitedNamespace {
        namespace: Namespace,
        description: String,
        meta: BTreeMap<String, String>,
        limits: crate::NamespaceLimits,
    },

    ConfigureScheduler {
        preemption: crate::Preemption,
        /// Refuse unless this is the index at which it was last set, or zero if it never was.
        expect: Option<Index>,
    },
    RebalanceJob {
        job: JobKey,
        eval: EvalId,
    },
    RaiseFormatLevel {
        level: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccessChange {
    /// A second one needs `reset` to be the index of the one before.
    Bootstrap {
        token: NewToken,
        reset: Option<Index>,
    },
    CreateToken(NewToken),
    UpdateToken {
        token: TokenId,
        name: String,
        rights: Rights,
    },
    DeleteToken(TokenId),
    /// The caller has parsed the rules.
    ApplyPolicy {
        policy: PolicyName,
        description: String,
        rules: String,
    },
    DeletePolicy(PolicyName),
    /// Revokes any key that the node had.
    Enrol {
        node: NodeId,
        name: String,
        key: CredentialKey,
    },
    Revoke {
        node: NodeId,
        reason: String,
    },
}

/// Something finished, with the index of its last change as gc saw it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Garbage {
    Alloc(AllocId, Index),
    Eval(EvalId),
    Deployment(DeploymentId),
    JobVersion(Index),
    Job(JobKey, Index),
    Node(NodeId, Index),
    /// It has expired.
    Token(TokenId),
}

/// The scheduler's decisions about one job. All of it is recorded or none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub job: JobKey,
    /// The version of the job that the plan was made for.
    pub job_index: Index,
    /// An open evaluation of the job, or a new one to open for `trigger`.
    pub eval: EvalId,
    pub trigger: Trigger,
    /// The event that made the scheduler look.
    pub cause: Index,
    /// The last event that the scheduler had seen. Constraints are checked again on a node that has changed since.
    pub seen: Index,
    pub steps: Vec<Step>,
    /// `None` leaves the evaluation open, because more is to follow.
    pub conclusion: Option<Conclusion>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Place(Placement),
    Update(AllocId),
    Stop(AllocId, StopReason),
    MarkLost(AllocId),
    MarkFound(AllocId),
    DelayReschedule(AllocId, Timestamp),
    DenyReschedule(AllocId),
    MarkUnknown(AllocId, Option<Timestamp>),
    /// Starts the deployment of the job's version. What later steps place or update takes part in it.
    Deploy(DeploymentId, Vec<RolloutTerms>),
    PlaceCanary(Placement),
    /// Places that earlier version of the job, in a slot that a rollout may not yet touch.
    PlaceEarlier(Placement, Index),
    /// `victim` belongs to another job. `successor` is to be placed once it has ended.
    Preempt {
        victim: AllocId,
        successor: AllocId,
    },
    /// For the job's rebalance, in place of an allocation that still fills its slot.
    Move(Placement, crate::Misfit),
    EndRebalance {
        left: u32,
    },
}

impl Step {
    /// What it places, of whatever kind.
    pub fn placement(&self) -> Option<&Placement> {
        match self {
            Self::Place(placement) | Self::PlaceCanary(placement) | Self::PlaceEarlier(placement, _) => Some(placement),
            Self::Move(placement, _) => Some(placement),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub alloc: AllocId,
    pub node: NodeId,
    pub group: GroupName,
    pub slot: u32,
    pub ports: Vec<AssignedPort>,
    pub replaces: Option<AllocId>,
}

/// Closes every pending evaluation of the job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Conclusion {
    Satisfied,
    Blocked { eval: EvalId, shortfalls: Vec<Shortfall> },
}

/// The recorder's no. It is stored with the command's origin, so that a resent copy gets the same answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}")]
pub struct Refused {
    pub kind: RefusalKind,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalKind {
    /// Wrong whatever the state.
    Invalid,
    NotFound,
    /// The state is not what the sender relied on.
    Conflict,
    /// Not for this actor to ask.
    Forbidden,
    /// Another process holds the sender's role now.
    Deposed,
}

impl RefusalKind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::NotFound => "not_found",
            Self::Conflict => "conflict",
            Self::Forbidden => "forbidden",
            Self::Deposed => "deposed",
        }
    }
}
