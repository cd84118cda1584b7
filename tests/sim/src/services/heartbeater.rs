use drayman_events::{Role, SessionId, Span, Timestamp, wire::Answer};
use drayman_heartbeater::{Discoverer, FailureKind, Listing, Monitor, Options};
use drayman_state::Scope;

use crate::{
    bus::{Duty, Seat, Ticket},
    net::{Addr, Body, Input, Subject},
    world::{Call, Io},
};

const PATIENCE: Span = Span::from_secs(1);

pub struct Shell {
    monitor: Monitor,
    discoverer: Discoverer,
    session: SessionId,
    probe_interval: Span,
    probe: Probe,
    fetch_at: Timestamp,
    verdicts: Recording,
    roster: Recording,
}

enum Probe {
    Resting(Timestamp),
    AskingRecorder { call: Call, sent_at: Span },
}

/// Commands that are given up if they are not answered soon.
#[derive(Default)]
struct Recording(Option<(Ticket, Timestamp)>);

struct GivenUp;

impl Recording {
    fn begin(ticket: Ticket, io: &mut Io) -> Self {
        io.wake_at(io.now() + PATIENCE);
        Self(Some((ticket, io.now() + PATIENCE)))
    }

    fn poll(&mut self, seat: &mut Seat, io: &mut Io) -> Option<Result<Vec<Answer>, GivenUp>> {
        let (ticket, _) = self.0.take_if(|(ticket, by)| seat.client.answers(*ticket).is_some() || io.is_due(*by))?;
        seat.client.give_up(ticket);
        Some(seat.client.answers(ticket).ok_or(GivenUp))
    }
}

impl Duty for Shell {
    const ROLE: Role = Role::Heartbeater;
    const SCOPE: Scope = Scope::Nodes;
    const SUBJECTS: &[Subject] = &[Subject::Heartbeats];

    fn begin(_: &Seat, io: &mut Io) -> Self {
        let options = Options::from(&io.world.settings);
        Self {
            monitor: Monitor::new(options, io.monotonic()),
            discoverer: Discoverer::new(io.world.settings.discovery.clone()),
            session: io.world.dice.id(),
            probe_interval: options.probe_interval(),
            probe: Probe::Resting(io.now() + options.probe_interval()),
            fetch_at: io.now(),
            verdicts: Recording::default(),
            roster: Recording::default(),
        }
    }

    fn receive(&mut self, input: Input, seat: &mut Seat, io: &mut Io) {
        let now = io.monotonic();
        let Input::Message(message) = input else { return self.monitor.went_deaf(now) };
        match (&message.body, message.from, &self.probe) {
            (Body::Heartbeat(heartbeat), Addr::Agent(node), _) => {
                let reply = self.monitor.heard(&seat.state, seat.incarnation(), node, *heartbeat, now);
                io.reply(message.return_path(), Body::HeartbeatReply(reply));
            }
            (Body::Probe(prober, sent_at), ..) if *prober == self.session => self.monitor.probe_returned(*sent_at, now),
            (answer, _, Probe::AskingRecorder { call, sent_at }) if call.is_answered_by(&message) => {
                match answer {
                    Body::Pong => io.publish(Subject::Heartbeats, Body::Probe(self.session, *sent_at)),
                    _ => self.monitor.went_deaf(now),
                }
                self.probe = Probe::Resting(io.now() + self.probe_interval);
            }
            _ => {}
        }
    }

    fn poll(&mut self, seat: &mut Seat, io: &mut Io) {
        let now = io.monotonic();
        self.keep_probing(io);
        self.keep_fetching(io);
        match self.verdicts.poll(seat, io) {
            Some(Ok(answers)) => self.monitor.answered(&answers),
            Some(Err(GivenUp)) => self.monitor.unanswered(now),
            None => {}
        }
        match self.roster.poll(seat, io) {
            Some(Ok(answers)) => self.discoverer.answered(&answers),
            Some(Err(GivenUp)) => self.discoverer.unanswered(),
            None => {}
        }
        let verdicts = self.monitor.take_verdicts(&seat.state, now, io.wall());
        if !verdicts.is_empty() {
            self.verdicts = Recording::begin(seat.submit(verdicts, io), io);
        }
        if let Some(command) = self.discoverer.take_command(&seat.state, now) {
            self.roster = Recording::begin(seat.submit(vec![command], io), io);
        }
    }
}

impl Shell {
    fn keep_probing(&mut self, io: &mut Io) {
        if matches!(self.probe, Probe::AskingRecorder { call, .. } if io.is_due(call.deadline)) {
            self.monitor.went_deaf(io.monotonic());
            self.probe = Probe::Resting(io.now() + self.probe_interval);
        }
        if !matches!(self.probe, Probe::Resting(until) if io.is_due(until)) {
            return;
        }
        if io.world.is_plainly_held(Role::Recorder, io.addr) {
            io.publish(Subject::Heartbeats, Body::Probe(self.session, io.monotonic()));
            self.probe = Probe::Resting(io.now() + self.probe_interval);
            io.wake_at(io.now() + self.probe_interval);
        } else {
            let call = io.request(Subject::Active(Role::Recorder), Body::Ping, self.probe_interval.times(2));
            self.probe = Probe::AskingRecorder { call, sent_at: io.monotonic() };
        }
    }

    fn keep_fetching(&mut self, io: &mut Io) {
        let Some(interval) = io.world.settings.discovery.as_ref().map(|discovery| discovery.interval) else { return };
        if io.is_due(self.fetch_at) {
            self.fetch_at = io.now() + interval;
            io.wake_at(self.fetch_at);
            match io.world.listed.clone().map(Listing::new) {
                Some(Ok(listing)) => self.discoverer.fetched(listing, io.monotonic()),
                Some(Err(_)) | None => self.discoverer.fetch_failed(FailureKind::Unavailable),
            };
        }
    }
}
