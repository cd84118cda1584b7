//! How a group's replicas lie over the values of its `spread` attributes, and what one more would be worth at each.

use std::collections::BTreeMap;

use drayman_events::{
    Job,
    job::{Group, Spread},
};

use super::constraint::{Operand, clipped};
use crate::Node;

/// Stands for the nodes that lack the attribute.
const UNSET: usize = 0;
/// Stands for all the values that no target names.
const REST: usize = 1;
/// Lower than any share can fall by being filled, so such values are taken only when there is no other.
const LAST_RESORT: i64 = -100;

/// Scores are whole numbers, in which a weight of 1 is [`Spreading::unit`]. Each falls as its bucket fills.
#[derive(Debug, Clone)]
pub struct Spreading {
    count: i64,
    tallies: Vec<Tally>,
}

#[derive(Debug, Clone)]
struct Tally {
    text: String,
    attribute: Operand,
    weight: i64,
    /// Each value then has a bucket of its own.
    is_even: bool,
    named: BTreeMap<String, usize>,
    buckets: Vec<Bucket>,
}

/// Values that are counted together.
#[derive(Debug, Clone, Copy)]
struct Bucket {
    percent: i64,
    replicas: i64,
}

impl Tally {
    fn new(spread: &Spread) -> Self {
        let bucket = |percent| Bucket { percent: if percent > 0 { percent } else { LAST_RESORT }, replicas: 0 };
        let (mut named, mut buckets, mut rest) = (BTreeMap::new(), vec![bucket(0); 2], 100);
        for (value, percent) in spread.targets.iter().filter(|(value, _)| value != "*") {
            named.insert(value.clone(), buckets.len());
            buckets.push(bucket((*percent).into()));
            rest -= i64::from(*percent);
        }
        buckets[REST] = bucket(rest);
        let (text, attribute) = (clipped(spread.attribute.clone()), Operand::new(&spread.attribute));
        Self { text, attribute, weight: spread.weight.into(), is_even: spread.targets.is_empty(), named, buckets }
    }
}

impl Spreading {
    /// The job's own spreads hold for each of its groups apart.
    pub fn new(job: &Job, group: &Group) -> Self {
        Self {
            count: group.count.max(1).into(),
            tallies: job.spreads.iter().chain(&group.spreads).map(Tally::new).collect(),
        }
    }

    pub fn unit(&self) -> i64 {
        100 * self.count
    }

    /// The numbers by which the spreads are known.
    pub fn spreads(&self) -> std::ops::Range<usize> {
        0..self.tallies.len()
    }

    pub fn attribute(&self, spread: usize) -> &str {
        &self.tallies[spread].text
    }

    pub fn bucket(&mut self, spread: usize, node: &Node) -> usize {
        let Tally { attribute, is_even, named, buckets, .. } = &mut self.tallies[spread];
        let Some(value) = attribute.on(node) else { return UNSET };
        match named.get(&*value) {
            Some(bucket) => *bucket,
            None if *is_even => {
                named.insert(value.into_owned(), buckets.len());
                buckets.push(Bucket { percent: 0, replicas: 0 });
                buckets.len() - 1
            }
            None => REST,
        }
    }

    /// Counts replicas in, or out if `change` is negative.
    pub fn count(&mut self, spread: usize, node: &Node, change: i64) {
        let bucket = self.bucket(spread, node);
        self.tallies[spread].buckets[bucket].replicas += change;
    }

    /// By how much the bucket falls short of its share. Half the group's count is worth the spread's whole weight.
    pub fn score(&self, spread: usize, bucket: usize) -> i64 {
        let tally = &self.tallies[spread];
        let Bucket { percent, replicas } = tally.buckets[bucket];
        2 * tally.weight * (percent * self.count - 100 * replicas)
    }
}
