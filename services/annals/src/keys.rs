//! Which of a volume's events are about what.

use std::io;

use drayman_events::{AllocId, Event, JobId, Namespace, NodeId, codec};
use drayman_story::{Clearance, Realm, Selection};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::pack::{Pack, PackWriter, Place, damaged, put_row, take_row};

/// An event's place in its volume, from zero.
pub type Ordinal = u32;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Key {
    Node(NodeId),
    Alloc(AllocId),
    /// The ID comes first, because people leave the namespace out.
    Job(JobId, Namespace),
    Namespace(Namespace),
    /// A hash of the name, which saves a string for every event.
    Type(u64),
    Audit,
}

/// Neighbouring keys.
#[derive(Debug, Clone)]
pub enum Keys {
    One(Key),
    Between(Key, Key),
    Job(JobId),
    JobsStartingWith(JobId),
    Namespaces,
}

/// The same in every process.
pub fn hash(text: &str) -> u64 {
    text.bytes().fold(0, |hash: u64, byte| hash.wrapping_mul(131).wrapping_add(byte.into()))
}

impl Key {
    fn of_type(name: &str) -> Self {
        Self::Type(hash(name))
    }

    pub fn all_of(event: &Event) -> impl Iterator<Item = Self> {
        let about = event.about();
        let keys = [
            about.node.map(Self::Node),
            about.alloc.map(Self::Alloc),
            about.job.map(|(namespace, id)| Self::Job(id.clone(), namespace.clone())),
            about.job.map(|(namespace, _)| Self::Namespace(namespace.clone())),
            Some(Self::of_type(event.name())),
            event.is_audit().then_some(Self::Audit),
        ];
        keys.into_iter().flatten()
    }
}

impl Keys {
    /// A selected event has a key from each group. The groups that are likely to be small come first.
    pub fn required_by(selection: &Selection) -> Vec<Vec<Self>> {
        let (job, namespace) = match (selection.job.clone(), selection.namespace.clone()) {
            (Some(id), Some(namespace)) => (Some(Self::One(Key::Job(id, namespace))), None),
            (id, namespace) => (id.map(Self::Job), namespace.map(Key::Namespace).map(Self::One)),
        };
        let groups: [Vec<_>; 6] = [
            selection.alloc.map(Key::Alloc).map(Self::One).into_iter().collect(),
            selection.node.map(Key::Node).map(Self::One).into_iter().collect(),
            job.into_iter().collect(),
            selection.audit_only.then_some(Self::One(Key::Audit)).into_iter().collect(),
            selection.types.iter().map(|name| Self::One(Key::of_type(name))).collect(),
            namespace.into_iter().collect(),
        ];
        groups.into_iter().filter(|group| !group.is_empty()).collect()
    }

    fn first(&self) -> Key {
        match self {
            Self::One(key) | Self::Between(key, _) => key.clone(),
            Self::Job(id) | Self::JobsStartingWith(id) => Key::Job(id.clone(), "".into()),
            Self::Namespaces => Key::Namespace("".into()),
        }
    }

    fn contains(&self, key: &Key) -> bool {
        match self {
            Self::One(one) => key == one,
            Self::Between(first, last) => (first..=last).contains(&key),
            Self::Job(wanted) => matches!(key, Key::Job(id, _) if id == wanted),
            Self::JobsStartingWith(prefix) => matches!(key, Key::Job(id, _) if id.starts_with(prefix.as_str())),
            Self::Namespaces => matches!(key, Key::Namespace(_)),
        }
    }
}

/// A run of keys in the file, by the first of them.
pub type Page = (Key, Place);

/// Most keys are allocations, which have few events.
pub type OpenPostings = std::collections::HashMap<Key, SmallVec<[Ordinal; 4]>, foldhash::fast::RandomState>;

#[derive(Debug)]
pub enum Postings {
    Open(OpenPostings),
    Sealed(Vec<Page>),
}

impl Postings {
    pub fn write(open: &OpenPostings, out: &mut PackWriter, page_bytes: usize) -> io::Result<Vec<Page>> {
        let mut sorted: Vec<_> = open.iter().collect();
        sorted.sort_unstable_by_key(|(key, _)| *key);
        let (mut pages, mut page, mut steps, mut rest) = (Vec::new(), Vec::new(), Vec::new(), sorted.as_slice());
        while let Some((first, _)) = rest.first() {
            page.clear();
            // A long list gets a page to itself, so that its neighbours stay cheap to read.
            while let Some((key, ordinals)) = rest.first()
                && (page.is_empty() || page.len() + ordinals.len() < page_bytes)
            {
                steps.clear();
                let mut previous = 0;
                for ordinal in *ordinals {
                    codec::put(&mut steps, &(ordinal - std::mem::replace(&mut previous, *ordinal)));
                }
                put_row(&mut page, key, &steps);
                rest = &rest[1..];
            }
            pages.push((Key::clone(first), out.write(&page)?));
        }
        Ok(pages)
    }

    /// Adds the events that have any of `keys`, in no order.
    pub fn gather(&self, pack: &Pack, keys: &Keys, ordinals: &mut Vec<Ordinal>) -> io::Result<()> {
        match (self, keys) {
            (Self::Open(open), Keys::One(key)) => ordinals.extend(open.get(key).into_iter().flatten()),
            (Self::Open(open), _) => ordinals.extend(open.iter().filter(|it| keys.contains(it.0)).flat_map(|it| it.1)),
            (Self::Sealed(pages), _) => scan(pages, pack, keys, |_, mut steps| {
                let mut ordinal = 0;
                while !steps.is_empty() {
                    ordinal += codec::take::<Ordinal>(&mut steps).map_err(damaged)?;
                    ordinals.push(ordinal);
                }
                Ok(true)
            })?,
        }
        Ok(())
    }

    /// An event that the clearance allows has one of these. So a reader of one quiet namespace scans no others.
    pub fn keys_within(&self, pack: &Pack, clearance: &Clearance) -> io::Result<Vec<Keys>> {
        let mut keys = self.present(pack, &Keys::Namespaces, usize::MAX)?;
        keys.retain(|key| matches!(key, Key::Namespace(name) if clearance.allows(Realm::Jobs(name))));
        keys.extend(clearance.types_outside_jobs().map(Key::of_type));
        Ok(keys.into_iter().map(Keys::One).collect())
    }

    /// Those of `keys` that are here: at least the lowest `limit`, in no order.
    pub fn present(&self, pack: &Pack, keys: &Keys, limit: usize) -> io::Result<Vec<Key>> {
        let mut found = Vec::new();
        match self {
            Self::Open(open) => found.extend(open.keys().filter(|key| keys.contains(key)).cloned()),
            Self::Sealed(pages) => scan(pages, pack, keys, |key, _| {
                found.push(key);
                Ok(found.len() < limit)
            })?,
        }
        Ok(found)
    }
}

/// `visit` says whether to go on.
fn scan(
    pages: &[Page],
    pack: &Pack,
    keys: &Keys,
    mut visit: impl FnMut(Key, &[u8]) -> io::Result<bool>,
) -> io::Result<()> {
    let first = keys.first();
    let is_beyond = |key: &Key| *key > first && !keys.contains(key);
    let start = pages.partition_point(|(key, _)| *key <= first).saturating_sub(1);
    for (_, place) in pages[start..].iter().take_while(|(key, _)| !is_beyond(key)) {
        let page = pack.read(*place)?;
        let mut rest = page.as_slice();
        while !rest.is_empty() {
            let (key, steps) = take_row(&mut rest)?;
            if is_beyond(&key) || (keys.contains(&key) && !visit(key, steps)?) {
                return Ok(());
            }
        }
    }
    Ok(())
}
