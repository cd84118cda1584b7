//! What Nomad would call each of the log's events.

use drayman_events::{EvalId, Event, JobKey, PolicyName, TokenId};

/// A type within the topic `Node`, and also a topic of its own.
pub const DRAIN: &str = "NodeDrain";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Node,
    Job,
    Evaluation,
    Allocation,
    Deployment,
    Token,
    Policy,
    Service,
    Pool,
}

impl Topic {
    pub const ALL: [Self; 9] = [
        Self::Node,
        Self::Job,
        Self::Evaluation,
        Self::Allocation,
        Self::Deployment,
        Self::Service,
        Self::Token,
        Self::Policy,
        Self::Pool,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Node => "Node",
            Self::Job => "Job",
            Self::Evaluation => "Evaluation",
            Self::Allocation => "Allocation",
            Self::Deployment => "Deployment",
            Self::Token => "ACLToken",
            Self::Policy => "ACLPolicy",
            Self::Service => "Service",
            Self::Pool => "NodePool",
        }
    }
}

#[derive(Debug)]
pub struct Heading {
    pub topic: Topic,
    pub kind: &'static str,
    pub key: String,
    pub job: Option<JobKey>,
    /// The name of the service that it is an instance of.
    pub service: Option<String>,
}

pub fn eval_of(event: &Event) -> Option<EvalId> {
    match event {
        Event::EvalRequested(event) => Some(event.eval),
        Event::EvalBlocked(event) => Some(event.eval),
        Event::EvalCompleted(event) => Some(event.eval),
        Event::EvalCanceled(event) => Some(event.eval),
        _ => None,
    }
}

pub fn token_of(event: &Event) -> Option<TokenId> {
    match event {
        Event::TokenCreated(event) => Some(event.token),
        Event::TokenUpdated(event) => Some(event.token),
        Event::TokenDeleted(event) => Some(event.token),
        _ => None,
    }
}

pub fn policy_of(event: &Event) -> Option<&PolicyName> {
    match event {
        Event::PolicyApplied(event) => Some(&event.policy),
        Event::PolicyDeleted(event) => Some(&event.policy),
        _ => None,
    }
}

fn pool_of(event: &Event) -> Option<&String> {
    match event {
        Event::NodePoolApplied(event) => Some(&event.pool),
        Event::NodePoolDeleted(event) => Some(&event.pool),
        _ => None,
    }
}

impl Heading {
    /// `None` if Nomad has no such event.
    pub fn of(event: &Event) -> Option<Self> {
        use Event::*;
        let about = event.about();
        let (topic, kind) = match event {
            NodeRegistered(_) | NodeMetaSet(_) | NodeMetaUnset(_) | NodeMetaReset(_) => {
                (Topic::Node, "NodeRegistration")
            }
            NodePurged(_) => (Topic::Node, "NodeDeregistration"),
            NodeEligibilityChanged(_) => (Topic::Node, "NodeEligibility"),
            NodeDrainStarted(_) | NodeDrainCompleted(_) | NodeDrainCanceled(_) | NodeDrainAbandoned(_) => {
                (Topic::Node, DRAIN)
            }
            JobRegistered(_) => (Topic::Job, "JobRegistered"),
            JobStopped(_) => (Topic::Job, "JobDeregistered"),
            JobCollected(_) => (Topic::Job, "JobBatchDeregistered"),
            AllocPlaced(_)
            | AllocUpdated(_)
            | AllocStopRequested(_)
            | AllocPreempted(_)
            | AllocLost(_)
            | AllocUnknown(_)
            | AllocFound(_) => (Topic::Allocation, "PlanResult"),
            TokenCreated(_) | TokenUpdated(_) => (Topic::Token, "ACLTokenUpserted"),
            TokenDeleted(_) => (Topic::Token, "ACLTokenDeleted"),
            NodePoolApplied(_) => (Topic::Pool, "NodePoolUpserted"),
            NodePoolDeleted(_) => (Topic::Pool, "NodePoolDeleted"),
            PolicyApplied(_) => (Topic::Policy, "ACLPolicyUpserted"),
            PolicyDeleted(_) => (Topic::Policy, "ACLPolicyDeleted"),
            AllocCollected(_) | NodeTidied(_) | NodeEnrolled(_) | NodeCredentialRevoked(_) => return None,
            ServiceRegistered(_) | ServiceDeregistered(_) | ServiceCheckChanged(_) | ServiceDeleted(_) => return None,
            DeploymentStarted(_) => (Topic::Deployment, "PlanResult"),
            DeploymentPromoted(_) => (Topic::Deployment, "DeploymentPromotion"),
            DeploymentCollected(_) | AllocMoveStarted(_) => return None,
            _ if event.deployment().is_some() => (Topic::Deployment, "DeploymentStatusUpdate"),
            _ if eval_of(event).is_some() => (Topic::Evaluation, "EvaluationUpdated"),
            _ if about.alloc.is_some() => (Topic::Allocation, "AllocationUpdated"),
            _ if about.node.is_some() => (Topic::Node, "NodeEvent"),
            _ => return None,
        };
        let key = match topic {
            Topic::Node => about.node?.to_string(),
            Topic::Job => about.job?.1.to_string(),
            Topic::Evaluation => eval_of(event)?.to_string(),
            Topic::Allocation => about.alloc?.to_string(),
            Topic::Deployment => event.deployment()?.to_string(),
            Topic::Token => token_of(event)?.to_string(),
            Topic::Pool => pool_of(event)?.clone(),
            Topic::Policy => policy_of(event)?.to_string(),
            Topic::Service => return None,
        };
        Some(Self { topic, kind, key, job: about.job.map(|(namespace, id)| JobKey::new(namespace, id)), service: None })
    }

    /// The job and the service that it belongs to, by which it may be asked for too.
    pub fn filter_keys(&self) -> impl Iterator<Item = &str> {
        let job = self.job.as_ref().filter(|_| self.topic != Topic::Job);
        job.map(|job| job.id.as_str()).into_iter().chain(self.service.as_deref())
    }
}
