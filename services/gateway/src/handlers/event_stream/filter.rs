//! Which events a subscriber asked for.

use drayman_events::Namespace;
use drayman_hcl::{did_you_mean, quote};

use super::heading::{DRAIN, Heading, Topic};
use crate::http::{Failure, Query};

/// Nomad's topics for what a cluster here has none of. Tools subscribe to them beside the others.
const SILENT_TOPICS: &str = "ACLAuthMethod ACLBindingRule ACLPolicy ACLRole ACLToken CSIPlugin CSIVolume Deployment \
    HostVolume NodePool Operator Service";

#[derive(Debug, Clone)]
pub struct Filter {
    /// `None` is any.
    namespace: Option<Namespace>,
    interests: Vec<(Kind, Option<String>)>,
}

#[derive(Debug, Clone, Copy)]
enum Kind {
    Any,
    Topic(Topic),
    Drains,
    Silent,
}

fn interest(text: &str) -> Result<(Kind, Option<String>), Failure> {
    let (name, key) = text.split_once(':').unwrap_or((text, "*"));
    let kinds = || {
        let topics = Topic::ALL.into_iter().map(|topic| (topic.name(), Kind::Topic(topic)));
        let silent = SILENT_TOPICS.split(' ').map(|name| (name, Kind::Silent));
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
        Self { namespace: None, interests: Vec::new() }
    }

    pub fn of(query: &Query) -> Result<Self, Failure> {
        Ok(Self {
            namespace: query.namespace(),
            interests: query.each("topic").map(interest).collect::<Result<_, _>>()?,
        })
    }

    pub fn passes(&self, heading: &Heading) -> bool {
        let wants = |(kind, key): &(Kind, Option<String>)| {
            let of_kind = match kind {
                Kind::Any => true,
                Kind::Topic(topic) => *topic == heading.topic,
                Kind::Drains => heading.kind == DRAIN,
                Kind::Silent => false,
            };
            of_kind && key.as_deref().is_none_or(|key| key == heading.key || Some(key) == heading.filter_key())
        };
        let elsewhere =
            self.namespace.as_ref().zip(heading.job.as_ref()).is_some_and(|(ours, job)| *ours != job.namespace);
        !elsewhere && (self.interests.is_empty() || self.interests.iter().any(wants))
    }
}
