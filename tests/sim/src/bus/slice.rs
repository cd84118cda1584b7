//! Keeps a node's slice current from the feed, and fetches it whole after any gap.

use drayman_events::{
    Index, NodeId, Span, Timestamp,
    wire::{SliceHead, SyncReply, SyncRequest},
};
use drayman_state::slice::{Feed, Gap, Slice};

use super::Asking;
use crate::{
    check::Note,
    net::{Body, Message, Subject},
    world::{Call, Io},
};

const PATIENCE: Span = Span::from_secs(2);
const MAX_RETRY_DELAY: Span = Span::from_millis(500);
const FEED_LATENESS: Span = Span::from_millis(250);

pub struct SliceFollower {
    node: NodeId,
    slice: Option<Slice>,
    is_news: bool,
    fetching: Option<Asking>,
    /// The feed's messages since the fetch began.
    unread: Vec<Vec<u8>>,
    expected: Option<(SliceHead, Timestamp)>,
    /// A question for the relay's head, with ours at the time.
    checking: Option<(Call, Index)>,
}

impl SliceFollower {
    pub fn new(node: NodeId) -> Self {
        let fetching = Some(Asking::default());
        Self { node, slice: None, is_news: false, fetching, unread: Vec::new(), expected: None, checking: None }
    }

    /// The slice, if it has changed since the last call.
    pub fn take_news(&mut self) -> Option<&Slice> {
        self.slice.as_ref().filter(|_| std::mem::take(&mut self.is_news))
    }

    fn fetch_again(&mut self) {
        self.fetching.get_or_insert_default();
        (self.expected, self.checking) = (None, None);
    }

    pub fn ask_for_head(&mut self, io: &mut Io) {
        if let Some(slice) = self.slice.as_ref().filter(|_| self.fetching.is_none() && io.is_connected()) {
            self.checking =
                Some((io.request(Subject::Sync, Body::Sync(SyncRequest::Head), PATIENCE), slice.head.index));
        }
    }

    /// Takes the head from a heartbeat's answer.
    pub fn compare(&mut self, head: SliceHead, io: &Io) {
        if self.lacks(head) {
            self.expected.get_or_insert((head, io.now() + FEED_LATENESS));
        }
    }

    fn lacks(&self, head: SliceHead) -> bool {
        self.slice.as_ref().is_none_or(|slice| slice.lacks(head))
    }

    pub fn receive(&mut self, message: &Message, io: &mut Io) {
        if let Body::Feed(bytes) = &message.body {
            self.unread.push(bytes.clone());
        } else if let Some((_, asked_at)) = self.checking.take_if(|(call, _)| call.is_answered_by(message)) {
            self.read_feed(io);
            if let Body::SyncReply(SyncReply::Head(head)) = message.body
                && self.slice.as_ref().is_some_and(|slice| slice.is_adrift(asked_at, head))
            {
                self.fetch_again();
            }
        } else if let Some(asking) = &mut self.fetching
            && asking.takes(message)
        {
            let Body::SyncReply(SyncReply::Chunk { bytes, last, .. }) = &message.body else {
                return asking.back_off(io, MAX_RETRY_DELAY);
            };
            assert!(last, "a simulated slice fits one chunk");
            (self.slice, self.fetching) = (Some(serde_json::from_slice(bytes).expect("a slice reads back")), None);
            self.changed(io);
        }
    }

    fn read_feed(&mut self, io: &mut Io) {
        while self.fetching.is_none()
            && !self.unread.is_empty()
            && let Some(slice) = &mut self.slice
        {
            self.expected = None;
            match slice.follow(Feed::decode(&self.unread.remove(0)).expect("a feed reads back")) {
                Ok(events) if events.is_empty() => {}
                Ok(_) => self.changed(io),
                Err(Gap) => self.fetch_again(),
            }
        }
    }

    pub fn poll(&mut self, io: &mut Io) {
        self.read_feed(io);
        self.checking.take_if(|(call, _)| io.is_due(call.deadline));
        if self.fetching.is_none()
            && let Some((head, _)) = self.expected.take_if(|(_, by)| io.is_due(*by))
            && self.lacks(head)
            && self.checking.is_none()
        {
            self.ask_for_head(io);
        }
        if let Some(asking) = &mut self.fetching {
            if asking.has_timed_out(io) {
                asking.back_off(io, MAX_RETRY_DELAY);
            }
            asking.poll(io, Subject::Sync, PATIENCE, || {
                self.unread.clear();
                Body::Sync(SyncRequest::Begin)
            });
        }
    }

    fn changed(&mut self, io: &mut Io) {
        self.is_news = true;
        self.slice.iter().for_each(|slice| io.note(Note::Sliced(self.node, slice.clone())));
    }
}
