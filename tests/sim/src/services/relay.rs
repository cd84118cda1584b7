use drayman_events::{Incarnation, Logged, NodeId, Role, Span, Timestamp};
use drayman_relay::{Feeds, Transfers};
use drayman_state::{Scope, State, slice::Feed};

use crate::{
    bus::{Duty, Seat},
    net::{Addr, Body, Input, Message, Subject},
    world::Io,
};

const HEAD_REPEAT_DELAY: Span = Span::from_millis(200);

#[derive(Default)]
pub struct Shell {
    feeds: Feeds,
    transfers: Transfers,
    repeat_at: Option<Timestamp>,
}

impl Duty for Shell {
    const ROLE: Role = Role::Relay;
    const SCOPE: Scope = Scope::Work;
    const SUBJECTS: &[Subject] = &[Subject::Sync];

    fn begin(seat: &Seat, io: &mut Io) -> Self {
        let mut shell = Self { repeat_at: Some(io.now()), ..Self::default() };
        shell.feeds.doubt_all(&seat.state);
        shell
    }

    fn observe(&mut self, state: &State, logged: &Logged, incarnation: Incarnation) {
        self.feeds.observe(state, logged, incarnation);
    }

    fn receive(&mut self, input: Input, seat: &mut Seat, io: &mut Io) {
        match &input {
            Input::Reconnected => self.feeds.doubt_all(&seat.state),
            Input::Message(message @ Message { from: Addr::Agent(node), body: Body::Sync(request), .. }) => {
                let reply = self.transfers.answer(&seat.state, seat.incarnation(), *node, *request, io.monotonic());
                io.reply(message.return_path(), Body::SyncReply(reply));
            }
            _ => {}
        }
    }

    fn poll(&mut self, seat: &mut Seat, io: &mut Io) {
        send(self.feeds.take_news(), io);
        if self.feeds.has_doubts() && io.is_due(*self.repeat_at.get_or_insert(io.now() + HEAD_REPEAT_DELAY)) {
            self.repeat_at = None;
            send(self.feeds.take_heads(&seat.state, seat.incarnation()), io);
        }
    }
}

fn send(feeds: Vec<(NodeId, Feed)>, io: &mut Io) {
    for (node, feed) in feeds {
        feed.encode().into_iter().for_each(|message| io.publish(Subject::Feed(node), Body::Feed(message)));
    }
}
