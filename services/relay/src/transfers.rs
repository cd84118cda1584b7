//! Hands a node its whole slice, a chunk for each request.

use std::collections::BTreeMap;

use drayman_events::{
    Incarnation, NodeId, Span,
    wire::{SliceHead, SyncReply, SyncRequest},
};
use drayman_state::State;

const CHUNK_BYTES: usize = 256 * 1024;
const KEPT_UNASKED: Span = Span::from_secs(10);

/// The slices that are too large for one chunk, frozen until their nodes have them.
#[derive(Debug, Default)]
pub struct Transfers(BTreeMap<NodeId, Transfer>);

#[derive(Debug)]
struct Transfer {
    head: SliceHead,
    bytes: Vec<u8>,
    asked_at: Span,
}

impl Transfers {
    /// `now` is on a monotonic clock.
    pub fn answer(
        &mut self,
        state: &State,
        incarnation: Incarnation,
        node: NodeId,
        request: SyncRequest,
        now: Span,
    ) -> SyncReply {
        self.0.retain(|_, transfer| now < transfer.asked_at + KEPT_UNASKED);
        let (head, bytes, offset) = match (request, self.0.remove(&node)) {
            (SyncRequest::Head, _) => return SyncReply::Head(state.slice_head(node, incarnation)),
            (SyncRequest::Begin, _) => {
                let slice = state.slice(node, incarnation);
                (slice.head, serde_json::to_vec(&slice).expect("every map in a slice has text for keys"), 0)
            }
            (SyncRequest::Continue { head, offset }, Some(transfer)) if transfer.head == head => {
                (head, transfer.bytes, offset)
            }
            (SyncRequest::Continue { .. }, _) => return SyncReply::Expired,
        };
        let Some(rest) = usize::try_from(offset).ok().and_then(|offset| bytes.get(offset..)) else {
            return SyncReply::Expired;
        };
        let (chunk, last) = (rest[..rest.len().min(CHUNK_BYTES)].to_vec(), rest.len() <= CHUNK_BYTES);
        if !last {
            self.0.insert(node, Transfer { head, bytes, asked_at: now });
        }
        SyncReply::Chunk { head, bytes: chunk, last }
    }
}
