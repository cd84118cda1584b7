//! Which events a subscriber asked for.

use drayman_events::Namespace;
use drayman_hcl::{did_you_mean, quote};
use drayman_story::{Clearance, Realm};

use super::heading::{DRAIN, Heading, Topic};
use crate::{
    access::require,
    http::{Failure, Query},
};

/// Nomad's topics for what a cluster here has none of. Tools subscribe to them beside the others.
const SILENT_TOPICS: &str = "ACLAuthMethod ACLBindingRule ACLRole CSIPlugin CSIVolume HostVolume Operator";

#[derive(Debug, Clone)]
pub struct Filter {
    /// `None` is any.
    namespace: Option<Namespace>,
    interests: Vec<(Kind, Option<String>)>,
    pub clearance: Clearance,
}

#[derive(Debug, Clone, Copy)]
enum Kind {
    Any,
    Topic(Topic),
    Drains,
    Silent(&'static str),
}

fn interest(text: &str) -> Result<(Kind, Option<String>), Failure> {
    let (name, key) = text.split_once(':').unwrap_or((text, "*"));
    let kinds = || {
        let topics = Topic::ALL.into_iter().map(|topic| (topic.name(), Kind::Topic(topic)));
        let silent = SILENT_TOPICS.split(' ').map(|name| (name, Kind::Silent(name)));
        topics.chain([(DRAIN, Kind::Drains), ("*", Kind::Any)]).chain(silent)
    };
    let Some((_, kind)) = kinds().find(|(known, _)| *known == name) else {
        let help = did_you_mean(name, kinds().map(|(known, _)| known));
        return Err(Failure::invalid(format!("there is no topic {}; {help}", quote(name))));
    };
    if key.is_empty() {
        return Err(Failure::invalid(format!("the topic {} has no key after its colon; \"*\" is any", quote(text))));
    }
    Ok((kind, (key != "*").then(|| key.to_owned())))
}

impl Filter {
    pub fn everything() -> Self {
        Self { namespace: None, interests: Vec::new(), clearance: Clearance::FULL }
    }

    /// As in Nomad, one topic that the caller may not have is a refusal of all.
    pub fn of(query: &Query, clearance: Clearance) -> Result<Self, Failure> {
        let interests = query.each("topic").map(interest).collect::<Result<Vec<_>, _>>()?;
        let filter = Self { namespace: query.namespace(), interests, clearance };
        let kinds = filter.interests.iter().map(|(kind, _)| *kind);
        require(kinds.chain(filter.interests.is_empty().then_some(Kind::Any)).all(|kind| filter.may_have(kind)))?;
        Ok(filter)
    }

    fn may_have(&self, kind: Kind) -> bool {
        match kind {
            Kind::Topic(Topic::Node) | Kind::Drains => self.clearance.allows(Realm::Nodes),
            Kind::Topic(Topic::Job | Topic::Evaluation | Topic::Allocation | Topic::Deployment | Topic::Service)
            | Kind::Silent("CSIPlugin" | "CSIVolume" | "HostVolume") => match &self.namespace {
                Some(namespace) => self.clearance.allows(Realm::Jobs(namespace)),
                None => self.clearance.sees_some_jobs(),
            },
            Kind::Silent("Operator") => self.clearance.allows(Realm::Services),
            Kind::Any | Kind::Topic(Topic::Token | Topic::Policy | Topic::Pool) | Kind::Silent(_) => {
                self.clearance.allows(Realm::Access)
            }
        }
    }

    pub fn passes(&self, heading: &Heading) -> bool {
        let wants = |(kind, key): &(Kind, Option<String>)| {
            let of_kind = match kind {
                Kind::Any => true,
                Kind::Topic(topic) => *topic == heading.topic,
                Kind::Drains => heading.kind == DRAIN,
                Kind::Silent(_) => false,
            };
            of_kind && key.as_deref().is_none_or(|key| key == heading.key || heading.filter_keys().any(|it| it == key))
        };
        let elsewhere =
            self.namespace.as_ref().zip(heading.job.as_ref()).is_some_and(|(ours, job)| *ours != job.namespace);
        let realm = match (heading.topic, &heading.job) {
            (_, Some(job)) => Realm::Jobs(&job.namespace),
            (Topic::Node, None) => Realm::Nodes,
            (_, None) => Realm::Access,
        };
        !elsewhere && self.clearance.allows(realm) && (self.interests.is_empty() || self.interests.iter().any(wants))
    }
}
