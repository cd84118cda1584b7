//! Reads a whole snapshot and the changes after it as one.

use std::{io, ops::Range, slice, sync::Arc};

use drayman_events::JobKey;
use drayman_state::{Entity, State};

use super::{
    Snapshot,
    row::{self, Form, Heading},
};
use crate::pack::{Pack, Place, take_row};

const BATCH_ROWS: usize = 256;

/// Only one chunk of each snapshot is in memory at a time.
struct Rows<'a> {
    pack: &'a Pack,
    chunks: slice::Iter<'a, Place>,
    chunk: Vec<u8>,
    /// The hash of the only job that is wanted.
    only: Option<u32>,
    /// With its body in `chunk`. `None` at the end.
    next: Option<(Heading, Range<usize>)>,
    rank: Option<(u8, u128)>,
}

impl Rows<'_> {
    fn advance(&mut self) -> io::Result<()> {
        let mut offset = self.next.take().map_or(0, |(_, body)| body.end);
        self.rank = None;
        loop {
            while offset == self.chunk.len() {
                let Some(place) = self.chunks.next() else { return Ok(()) };
                (self.chunk, offset) = (self.pack.read(*place)?, 0);
            }
            let mut rest = &self.chunk[offset..];
            let ((identity, form), body) = take_row::<Heading>(&mut rest)?;
            offset = self.chunk.len() - rest.len();
            let is_wanted = self.only.is_none_or(|only| match form {
                Form::Whole { job, .. } => job == only,
                Form::Removed => true,
                Form::Touched(_) => false,
            });
            if is_wanted {
                (self.next, self.rank) = (Some(((identity, form), offset - body.len()..offset)), Some(identity.rank()));
                return Ok(());
            }
        }
    }
}

/// The entities as of the last of `chain`, in batches: all, or `only` those of one job.
///
/// The first of `chain` is whole. `related` is any state of the same log.
pub fn merge<'a>(
    chain: &'a [Arc<Snapshot>],
    only: Option<&'a JobKey>,
    related: &'a State,
) -> io::Result<impl Iterator<Item = io::Result<Vec<Entity>>> + Send + 'a> {
    let start = |Snapshot { pack, chunks, .. }: &'a Snapshot| Rows {
        pack,
        chunks: chunks.iter(),
        chunk: Vec::new(),
        only: only.map(row::job_hash),
        next: None,
        rank: None,
    };
    let mut newest_first: Vec<_> = chain.iter().rev().map(|snapshot| start(snapshot)).collect();
    newest_first.iter_mut().try_for_each(Rows::advance)?;
    Ok(std::iter::from_fn(move || match batch(&mut newest_first, related) {
        Ok(entities) if entities.is_empty() => None,
        Ok(mut entities) => {
            entities.retain(|entity| only.is_none() || row::job_of(entity).as_ref() == only);
            Some(Ok(entities))
        }
        Err(error) => Some(Err(error)),
    }))
}

fn batch(newest_first: &mut [Rows], related: &State) -> io::Result<Vec<Entity>> {
    let mut entities = Vec::with_capacity(BATCH_ROWS);
    while entities.len() < BATCH_ROWS
        && let Some(lowest) = newest_first.iter().filter_map(|rows| rows.rank).min()
    {
        let (mut is_settled, mut slice_index) = (false, None);
        for rows in newest_first.iter_mut().filter(|rows| rows.rank == Some(lowest)) {
            let Some(((identity, form), body)) = rows.next.clone() else { continue };
            match form {
                _ if is_settled => {}
                Form::Touched(index) => slice_index = slice_index.or(Some(index)),
                Form::Removed => is_settled = true,
                Form::Whole { modified, .. } => {
                    let mut entity = row::decode(identity, modified, &rows.chunk[body], related)?;
                    if let (Entity::Node(node), Some(index)) = (&mut entity, slice_index) {
                        Arc::make_mut(node).slice_index = index;
                    }
                    entities.push(entity);
                    is_settled = true;
                }
            }
            rows.advance()?;
        }
    }
    Ok(entities)
}
