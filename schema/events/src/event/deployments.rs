use super::Event;
use crate::{
    Ailment, AllocId, DeploymentId, Document, EvalId, GroupName, Index, JobId, Namespace, NodeId, RolloutTerms,
    ScalingRemark, Setback,
};

super::fields! {
    { deployment: DeploymentId, namespace: Namespace, job: JobId }

    /// A version of a job begins to roll out. Each version has at most one deployment.
    DeploymentStarted { job_index: Index, version: u64, groups: Vec<RolloutTerms> }

    DeploymentPaused {}

    /// Its deadlines count from here. The scheduler records this too, if it was away when one of them passed.
    DeploymentResumed {}

    /// The canaries of these groups are accepted, and the other replicas follow.
    DeploymentPromoted { groups: Vec<GroupName> }

    DeploymentSucceeded {}

    DeploymentFailed {
        setback: Setback,
        /// The stable version that the job goes back to.
        reverts_to: Option<u64>,
    }

    /// Its job was stopped, or else has a newer version.
    DeploymentCancelled { job_stopped: bool }

    DeploymentCollected {}
}

super::fields! {
    { alloc: AllocId, node: NodeId, namespace: Namespace, job: JobId }

    /// A verdict: it has proved itself to its deployment.
    AllocHealthy { deployment: DeploymentId }

    AllocUnhealthy { deployment: DeploymentId, ailment: Ailment }

    /// It is no longer a canary, and is its slot's replica.
    AllocPromoted { deployment: DeploymentId }
}

super::fields! {
    { namespace: Namespace, job: JobId }

    /// The newest stable version is the one that `auto_revert` goes back to.
    JobStabilitySet { job_index: Index, version: u64, stable: bool }

    /// The version that follows is a copy of this earlier one.
    JobReverted { to: u64 }

    /// If the count has changed, a new version follows.
    JobScaled {
        group: GroupName,
        count: Option<u32>,
        previous: u32,
        remark: Document<ScalingRemark>,
        eval: Option<EvalId>,
    }
}

impl Event {
    /// The deployment whose own course it tells.
    pub fn deployment(&self) -> Option<DeploymentId> {
        match self {
            Self::DeploymentStarted(it) => Some(it.deployment),
            Self::DeploymentPaused(it) => Some(it.deployment),
            Self::DeploymentResumed(it) => Some(it.deployment),
            Self::DeploymentPromoted(it) => Some(it.deployment),
            Self::DeploymentSucceeded(it) => Some(it.deployment),
            Self::DeploymentFailed(it) => Some(it.deployment),
            Self::DeploymentCancelled(it) => Some(it.deployment),
            Self::DeploymentCollected(it) => Some(it.deployment),
            _ => None,
        }
    }
}
