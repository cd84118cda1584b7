//! What an allocation's agent has reported of its tasks.

use std::collections::BTreeMap;

use drayman_events::TaskName;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::TaskState;

/// A map by name. Most hold one task, which is kept in place.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tasks(SmallVec<[(TaskName, TaskState); 1]>);

impl Tasks {
    fn place(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| other.as_str().cmp(name))
    }

    pub fn get(&self, name: &str) -> Option<&TaskState> {
        self.place(name).ok().map(|place| &self.0[place].1)
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&TaskName, &TaskState)> + Clone {
        self.0.iter().map(|(name, task)| (name, task))
    }

    pub fn values(&self) -> impl Iterator<Item = &TaskState> + Clone {
        self.0.iter().map(|(_, task)| task)
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut TaskState> {
        self.0.iter_mut().map(|(_, task)| task)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get_or_add(&mut self, name: &TaskName) -> &mut TaskState {
        let place = self.place(name).unwrap_or_else(|place| {
            self.0.reserve_exact(1);
            self.0.insert(place, (name.clone(), TaskState::default()));
            place
        });
        &mut self.0[place].1
    }
}

impl Serialize for Tasks {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Tasks {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let by_name = BTreeMap::deserialize(input)?;
        let mut tasks = SmallVec::with_capacity(by_name.len());
        tasks.extend(by_name);
        Ok(Self(tasks))
    }
}
