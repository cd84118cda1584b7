use std::{io, ops::Range};

use drayman_events::Logged;
use drayman_story::{Order, Selection};

use super::{Contents, Volume};
use crate::keys::{Keys, Ordinal};

/// So few are read sooner than they are narrowed down further.
const FEW_BLOCKS: usize = 2;

impl Volume {
    /// The selected events, a block at a time. A block is read only when its turn comes.
    pub fn select<'a>(
        &'a self,
        selection: &'a Selection,
        order: Order,
    ) -> Box<dyn Iterator<Item = io::Result<Vec<Logged>>> + Send + 'a> {
        let (mut numbers, ordinals) = match self.candidates(selection) {
            Ok(candidates) => candidates,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        if order == Order::NewestFirst {
            numbers.reverse();
        }
        Box::new(numbers.into_iter().map(move |number| {
            let is_listed = |ordinal| ordinals.as_ref().is_none_or(|listed| listed.binary_search(&ordinal).is_ok());
            let mut events =
                self.read(number, |ordinal, index| selection.indexes.contains(&index) && is_listed(ordinal))?;
            events.retain(|logged| selection.holds(logged));
            if order == Order::NewestFirst {
                events.reverse();
            }
            Ok(events)
        }))
    }

    /// The blocks that may hold a selected event and, unless it may be any of theirs, which events.
    fn candidates(&self, selection: &Selection) -> io::Result<(Vec<usize>, Option<Vec<Ordinal>>)> {
        let contents = self.contents();
        let start = contents.blocks.partition_point(|block| block.last < *selection.indexes.start());
        let within = start..contents.blocks.partition_point(|block| block.first <= *selection.indexes.end());
        let (mut numbers, mut ordinals): (Vec<_>, Option<Vec<_>>) = (within.clone().collect(), None);
        let is_screened = !selection.clearance.is_full() && selection.namespace.is_none() && selection.alloc.is_none();
        let allowed = std::iter::once_with(|| contents.postings.keys_within(&self.pack, &selection.clearance));
        let mut groups = Keys::required_by(selection).into_iter().map(Ok).chain(allowed.take(is_screened.into()));
        while numbers.len() > FEW_BLOCKS
            && let Some(group) = groups.next().transpose()?
        {
            let mut listed = Vec::new();
            group.iter().try_for_each(|keys| contents.postings.gather(&self.pack, keys, &mut listed))?;
            listed.sort();
            if let Some(mut earlier) = ordinals {
                earlier.retain(|ordinal| listed.binary_search(ordinal).is_ok());
                listed = earlier;
            }
            numbers = contents.blocks_holding(&listed, &within);
            ordinals = Some(listed);
        }
        Ok((numbers, ordinals))
    }
}

impl Contents {
    fn blocks_holding(&self, mut ordinals: &[Ordinal], within: &Range<usize>) -> Vec<usize> {
        let mut numbers = Vec::new();
        while let Some(first) = ordinals.first() {
            let next = self.blocks.partition_point(|block| block.first_ordinal <= *first);
            numbers.extend(next.checked_sub(1).filter(|number| within.contains(number)));
            let Some(next) = self.blocks.get(next) else { break };
            ordinals = &ordinals[ordinals.partition_point(|ordinal| *ordinal < next.first_ordinal)..];
        }
        numbers
    }
}
