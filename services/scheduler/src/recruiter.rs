//! Fills a group's slots, each with the version that belongs there.

use std::collections::BTreeMap;

use drayman_events::{AllocId, NodeId, job::Group};

use crate::{draft::Draft, placer::Placer, rollout::Cast};

pub(crate) struct Recruiter<'a> {
    pub current: Placer<'a>,
    /// For the version that a rollout holds back.
    earlier: Option<Placer<'a>>,
}

/// A slot that needs an allocation.
pub(crate) struct Vacancy<'a> {
    pub slot: u32,
    pub cast: Cast<'a>,
    pub replaces: Option<AllocId>,
    pub avoid: Option<NodeId>,
}

impl<'a> Recruiter<'a> {
    /// `replicas` is how many the group has on each node.
    pub fn new(draft: &Draft<'a>, group: &'a Group, replicas: BTreeMap<NodeId, u32>) -> Self {
        let earlier = draft.course(group).and_then(|course| course.baseline?.spec.group(&group.name));
        Self {
            earlier: earlier.map(|group| Placer::new(group, replicas.clone())),
            current: Placer::new(group, replicas),
        }
    }

    /// False if there is no room.
    pub fn fill(&mut self, draft: &mut Draft<'a>, Vacancy { slot, cast, replaces, avoid }: Vacancy<'a>) -> bool {
        let placer = match (cast, &mut self.earlier) {
            (Cast::Earlier(_), Some(earlier)) => earlier,
            _ => &mut self.current,
        };
        draft.casting(cast, |draft| {
            let Some(room) = placer.take_room_for(draft, (slot, replaces), avoid) else { return false };
            draft.place(room, slot, replaces);
            true
        })
    }
}
