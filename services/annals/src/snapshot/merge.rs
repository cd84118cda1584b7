//! Reads a whole snapshot and the changes after it as one.

use std::{io, ops::Range, slice, sync::Arc};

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
    /// With its body in `chunk`. `None` at the end.
    next: Option<(Heading, Range<usize>)>,
}

impl Rows<'_> {
    fn advance(&mut self) -> io::Result<()> {
        let mut offset = self.next.take().map_or(0, |(_, body)| body.end);
        while offset == self.chunk.len() {
            let Some(place) = self.chunks.next() else { return Ok(()) };
            (self.chunk, offset) = (self.pack.read(*place)?, 0);
        }
        let mut rest = &self.chunk[offset..];
        let (heading, body) = take_row(&mut rest)?;
        let end = self.chunk.len() - rest.len();
        self.next = Some((heading, end - body.len()..end));
        Ok(())
    }
}

/// The entities as of the last of `chain`, in batches. Its first is whole. `related` is any state of the same log.
pub fn merge<'a>(
    chain: &'a [Arc<Snapshot>],
    related: &'a State,
) -> io::Result<impl Iterator<Item = io::Result<Vec<Entity>>> + Send + 'a> {
    let start =
        |of: &'a Arc<Snapshot>| Rows { pack: &of.pack, chunks: of.chunks.iter(), chunk: Vec::new(), next: None };
    let mut newest_first: Vec<_> = chain.iter().rev().map(start).collect();
    newest_first.iter_mut().try_for_each(Rows::advance)?;
    Ok(std::iter::from_fn(move || {
        batch(&mut newest_first, related).map(|it| Some(it).filter(|it| !it.is_empty())).transpose()
    }))
}

fn batch(newest_first: &mut [Rows], related: &State) -> io::Result<Vec<Entity>> {
    let mut entities = Vec::with_capacity(BATCH_ROWS);
    while entities.len() < BATCH_ROWS
        && let Some(lowest) = newest_first.iter().filter_map(|rows| Some(rows.next.as_ref()?.0.0)).min()
    {
        let (mut is_settled, mut slice_index) = (false, None);
        for rows in newest_first.iter_mut() {
            let Some(((_, form), body)) = rows.next.clone().filter(|((identity, _), _)| *identity == lowest) else {
                continue;
            };
            match form {
                _ if is_settled => {}
                Form::Touched(index) => slice_index = slice_index.or(Some(index)),
                Form::Removed => is_settled = true,
                Form::Whole(modified) => {
                    let mut entity = row::decode(lowest, modified, &rows.chunk[body], related)?;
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
