//! What a job asks of a node, apart from room.

mod constraint;
mod networks;
mod spread;
mod volumes;

use std::{collections::BTreeMap, sync::Arc};

use crate::Node;
use drayman_events::{
    Filter, GroupName, Job,
    job::{ALL_POOLS, Affinity, Constraint, Group, Operator},
};

use self::constraint::{Operand, Test, shown};
pub use self::spread::Spreading;
pub use self::volumes::{away_from_volume, lacking_volume};

#[derive(Debug)]
pub struct Rules {
    job: Arc<Job>,
    /// Each holds for one group, or for all.
    tests: Vec<(Option<GroupName>, Test)>,
    limits: Vec<Limit>,
    affinities: Vec<(Option<GroupName>, Test, i8)>,
}

/// At most so many allocations may share a value of a property. `distinct_hosts` is one to a node ID.
#[derive(Debug)]
struct Limit {
    group: Option<GroupName>,
    property: Operand,
    allowed: u32,
    text: String,
}

fn applies(scope: Option<&GroupName>, group: &GroupName) -> bool {
    scope.is_none_or(|scope| scope == group)
}

impl Rules {
    pub fn new(job: &Arc<Job>) -> Self {
        let mut rules = Self { job: Arc::clone(job), tests: Vec::new(), limits: Vec::new(), affinities: Vec::new() };
        job.affinities.iter().for_each(|affinity| rules.prefer(None, affinity));
        job.constraints.iter().for_each(|constraint| rules.add(None, constraint));
        for group in &job.groups {
            let constraints = group.constraints.iter().chain(group.tasks.iter().flat_map(|task| &task.constraints));
            constraints.for_each(|constraint| rules.add(Some(group.name.clone()), constraint));
            let affinities = group.affinities.iter().chain(group.tasks.iter().flat_map(|task| &task.affinities));
            affinities.for_each(|affinity| rules.prefer(Some(group.name.clone()), affinity));
        }
        rules
    }

    fn add(&mut self, group: Option<GroupName>, constraint: &Constraint) {
        let (property, allowed, text) = match constraint.operator {
            Operator::DistinctHosts => ("${node.unique.id}", 1, Operator::DistinctHosts.name().to_owned()),
            Operator::DistinctProperty => {
                (constraint.attribute.as_str(), constraint.value.parse().unwrap_or(1), shown(constraint))
            }
            _ => return self.tests.push((group, Test::new(constraint))),
        };
        self.limits.push(Limit { group, property: Operand::new(property), allowed, text });
    }

    /// The first reason for which the group does not belong on the node, whatever else runs there.
    pub fn objection(&self, group: &Group, node: &Node) -> Option<Filter> {
        let profile = &node.profile;
        if !self.job.datacenters.iter().any(|pattern| glob_matches(pattern, &profile.datacenter)) {
            return Some(Filter::Datacenter);
        }
        if self.job.node_pool != ALL_POOLS && self.job.node_pool != profile.pool {
            return Some(Filter::NodePool);
        }
        let mut tests = self.tests.iter().filter(|(scope, _)| applies(scope.as_ref(), &group.name));
        if let Some((_, failed)) = tests.find(|(_, test)| !test.passes(node)) {
            return Some(Filter::Constraint(failed.text.clone()));
        }
        if let Some(filter) = lacking_volume(group, None, node).or_else(|| networks::lacking(group, node)) {
            return Some(filter);
        }
        let missing = group.tasks.iter().map(|task| task.driver.name()).find(|driver| !profile.has_driver(driver));
        missing.map(|driver| Filter::Driver(driver.to_owned()))
    }

    fn prefer(&mut self, group: Option<GroupName>, affinity: &Affinity) {
        self.affinities.push((group, Test::new(&affinity.test), affinity.weight));
    }

    /// Whether any affinity or spread holds for the group.
    pub fn has_preferences(&self, group: &Group) -> bool {
        !(self.job.spreads.is_empty() && group.spreads.is_empty())
            || self.affinities.iter().any(|(scope, ..)| applies(scope.as_ref(), &group.name))
    }

    /// The sum of the weights of the affinities that the node meets.
    pub fn affinity(&self, group: &Group, node: &Node) -> i64 {
        let affinities = self.affinities.iter().filter(|(scope, ..)| applies(scope.as_ref(), &group.name));
        affinities.filter(|(_, test, _)| test.passes(node)).map(|(.., weight)| i64::from(*weight)).sum()
    }

    /// Whether one node's allocations bear on another's.
    pub fn has_limits(&self) -> bool {
        !self.limits.is_empty()
    }
}

/// `*` matches any run of characters.
pub fn glob_matches(pattern: &str, text: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let between = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between.and_then(|text| middle.split('*').try_fold(text, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

/// How many of a job's allocations have each value that its rules limit.
#[derive(Debug, Clone)]
pub struct Crowding<'a> {
    rules: &'a Rules,
    counts: BTreeMap<(usize, String), u32>,
}

impl<'a> Crowding<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        Self { rules, counts: BTreeMap::new() }
    }

    fn limits(&self, group: &GroupName, node: &Node) -> impl Iterator<Item = (&'a Limit, Option<(usize, String)>)> {
        let limits = self.rules.limits.iter().enumerate().filter(|(_, limit)| applies(limit.group.as_ref(), group));
        limits.map(|(number, limit)| (limit, limit.property.on(node).map(|value| (number, value.into_owned()))))
    }

    /// Counts allocations in, or out if `change` is negative.
    pub fn count(&mut self, group: &GroupName, node: &Node, change: i32) {
        for key in self.limits(group, node).filter_map(|(_, key)| key).collect::<Vec<_>>() {
            let count = self.counts.entry(key).or_default();
            *count = count.saturating_add_signed(change);
        }
    }

    pub fn objection(&self, group: &GroupName, node: &Node) -> Option<Filter> {
        let full = |limit: &Limit, key: &(usize, String)| self.counts.get(key).copied().unwrap_or(0) >= limit.allowed;
        let (limit, _) =
            self.limits(group, node).find(|(limit, key)| key.as_ref().is_none_or(|key| full(limit, key)))?;
        Some(Filter::Constraint(limit.text.clone()))
    }
}
