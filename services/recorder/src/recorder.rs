//! Decides queued commands into records. No reply is given out before the record that it rides on.

use std::collections::BTreeMap;

use drayman_events::{
    Actor, Cause, Command, Epoch, Event, Logged, NodeId, Origin, RefusalKind, Refused, Role, Sender, SessionId,
    Timestamp, codec,
    event::LogRestored,
    record::{Entry, Position, RecordWriter},
    wire::{self, Answer, MAX_REQUEST_COMMANDS, Reply, Request},
};
use drayman_state::State;

use crate::{
    Tally,
    lanes::{Lane, Lanes, Load},
};

/// Commands that change nothing hardly fill a record, but they take time, in which the recorder hears nobody.
const MAX_DECIDED_BYTES: usize = 128 << 10;
/// Deciding so many commands takes about half as long as an append.
const BACKLOG: usize = 256;

/// `R` is whatever the shell needs to send a reply.
#[derive(Debug)]
pub struct Recorder<R> {
    state: State,
    position: Position,
    epoch: Epoch,
    open: BTreeMap<Sender, Open<R>>,
    lanes: Lanes,
    /// The last batch had no room for all that was queued.
    has_left_over: bool,
}

#[derive(Debug)]
struct Open<R> {
    reply_to: R,
    numbers: std::ops::Range<u64>,
    undecided: std::vec::IntoIter<(Actor, Command)>,
    answers: Vec<Answer>,
    load: Load,
}

/// Append `record`, and only then send the replies. If it cannot be appended, the recorder must be thrown away.
#[derive(Debug)]
pub struct Batch<R> {
    pub record: Vec<u8>,
    pub position: Position,
    pub replies: Vec<(R, Vec<Answer>)>,
    pub commands: usize,
    pub refusals: Vec<RefusalKind>,
    pub tally: Tally,
}

impl<R> Recorder<R> {
    /// `state` is the log up to `position`. The batch claims the next epoch.
    pub fn take_over(state: State, position: Position, session: SessionId, now: Timestamp) -> (Self, Batch<R>) {
        Self::claim(state, position, session, now, None)
    }

    /// For the first record after a restore, which begins by saying so.
    pub fn take_over_restored(
        state: State,
        position: Position,
        session: SessionId,
        now: Timestamp,
    ) -> (Self, Batch<R>) {
        let restored = LogRestored { to: state.index(), to_time: state.cluster().time };
        Self::claim(state, position, session, now, Some(restored))
    }

    fn claim(
        state: State,
        position: Position,
        session: SessionId,
        now: Timestamp,
        restored: Option<LogRestored>,
    ) -> (Self, Batch<R>) {
        let epoch = state.epoch(Role::Recorder).next();
        let mut recorder =
            Self { state, position, epoch, open: BTreeMap::new(), lanes: Lanes::default(), has_left_over: false };
        let (mut writer, actor) = (RecordWriter::new(position, epoch), Actor::Service(Role::Recorder, epoch));
        let mut origin = Origin { sender: Sender::Session(session), number: 1 };
        let mut tally = Tally::default();
        if let Some(event) = restored.map(Event::from) {
            let (index, cause) = (position.index.next(), Cause::Request(origin));
            let events = [Logged { index, time: now, actor: actor.clone(), cause, event }].into();
            let entry = Entry { time: now, actor: actor.clone(), origin, refused: None, events };
            writer.push(&entry).expect("two numbers fit in an entry");
            recorder.state.apply_with(&entry, |state, logged| tally.observe(state, logged));
            origin.number += 1;
        }
        record(&mut recorder.state, &mut writer, &mut tally, actor, origin, Command::ClaimEpoch, now);
        let (record, position) = writer.seal();
        recorder.position = position;
        (recorder, Batch { record, position, replies: Vec::new(), commands: 1, refusals: Vec::new(), tally })
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// It includes every batch, whether or not that has been appended.
    pub fn state_mut(&mut self) -> &mut State {
        &mut self.state
    }

    pub fn is_idle(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Whether the next batch is worth making while the last is on its way, though later commands then miss it.
    pub fn has_backlog(&self) -> bool {
        self.has_left_over || self.lanes.commands() >= BACKLOG
    }

    /// Whether an encoded request would find no room. Its first bytes tell, so a flood costs little to turn away.
    pub fn has_no_room_for(&self, caller: Option<NodeId>, mut request: &[u8]) -> bool {
        wire::take::<(Sender, u64, u64, Actor)>(&mut request).is_ok_and(|(sender, _number, _count, actor)| {
            self.lanes.is_full(Lane::of(&actor)) && !self.open.contains_key(&recorded_sender(caller, sender))
        })
    }

    /// Queues a request from a node's subject, or from the control plane's. An error is the reply to send at once.
    pub fn admit(&mut self, caller: Option<NodeId>, request: Request, reply_to: R) -> Result<(), Reply> {
        let numbers = check(caller, &request).map_err(|reason| Reply::Rejected(reason.to_owned()))?;
        let sender = recorded_sender(caller, request.sender);
        let lane = Lane::of(&request.commands[0].0);
        match self.open.get_mut(&sender) {
            Some(open) if open.numbers == numbers => {
                open.reply_to = reply_to;
                return Ok(());
            }
            Some(_) => return Err(Reply::Busy),
            None if self.lanes.is_full(lane) => return Err(Reply::Busy),
            None => {}
        }
        let load = Load { lane, commands: request.commands.len(), bytes: codec::encoded_len(&request) };
        self.lanes.enter(sender, load);
        let open = Open { reply_to, numbers, undecided: request.commands.into_iter(), answers: Vec::new(), load };
        self.open.insert(sender, open);
        Ok(())
    }

    /// Even a batch of repeats has a record: its append is what proves that this is still the recorder.
    pub fn next_batch(&mut self, now: Timestamp) -> Batch<R> {
        let mut writer = RecordWriter::new(self.position, self.epoch);
        let (mut replies, mut commands, mut refusals, mut tally) = (Vec::new(), 0, Vec::new(), Tally::default());
        let mut decided_bytes = 0;
        let has_room = |writer: &RecordWriter, decided_bytes| !writer.is_full() && decided_bytes < MAX_DECIDED_BYTES;
        self.lanes.begin_record();
        while has_room(&writer, decided_bytes)
            && let Some(sender) = self.lanes.next_turn()
            && let Some(mut open) = self.open.remove(&sender)
        {
            while has_room(&writer, decided_bytes)
                && let Some((actor, command)) = open.undecided.next()
            {
                decided_bytes += open.load.bytes / open.load.commands;
                let origin = Origin { sender, number: open.numbers.start + open.answers.len() as u64 };
                let answer = self.state.earlier_answer(origin).unwrap_or_else(|| {
                    let answer = record(&mut self.state, &mut writer, &mut tally, actor, origin, command, now);
                    commands += 1;
                    refusals.extend(answer.refused.as_ref().map(|refused| refused.kind));
                    answer
                });
                open.answers.push(answer);
            }
            if open.undecided.len() == 0 {
                self.lanes.leave(open.load);
                replies.push((open.reply_to, open.answers));
            } else {
                self.lanes.wait_again(sender, open.load);
                self.open.insert(sender, open);
            }
        }
        let (record, position) = writer.seal();
        (self.position, self.has_left_over) = (position, !self.is_idle());
        Batch { record, position, replies, commands, refusals, tally }
    }
}

/// Whom the log names for a request from `caller`'s subject.
///
/// A node's feed shows it the control plane's sessions. If it could use up their numbers, their later commands would pass
/// for repeats, and be acknowledged without taking effect. So a node's session is hashed with its ID.
pub fn recorded_sender(caller: Option<NodeId>, sender: Sender) -> Sender {
    let (Some(node), Sender::Session(session)) = (caller, sender) else { return sender };
    let (mut hasher, mut id) = (blake3::Hasher::new(), [0; 16]);
    hasher.update(&node.as_u128().to_be_bytes()).update(&session.as_u128().to_be_bytes());
    hasher.finalize_xof().fill(&mut id);
    Sender::Session(u128::from_be_bytes(id).into())
}

/// Gives the request's command numbers.
fn check(caller: Option<NodeId>, request: &Request) -> Result<std::ops::Range<u64>, &'static str> {
    let count = request.commands.len();
    if !(1..=MAX_REQUEST_COMMANDS).contains(&count) {
        return Err("it has no commands, or too many");
    }
    if matches!(request.sender, Sender::Outbox(node) if Some(node) != caller) {
        return Err("an outbox may only be sent on its own node's subject");
    }
    let genuine = |(actor, _): &(Actor, Command)| match actor {
        Actor::Node(node) => caller == Some(*node),
        Actor::Service(Role::Recorder, _) => false,
        Actor::Operator(name) => caller.is_none() && name.len() <= 256,
        Actor::Service(..) | Actor::Injection => caller.is_none(),
    };
    if !request.commands.iter().all(genuine) {
        return Err("its actor may not speak on this subject");
    }
    let end = request.first_number.checked_add(count as u64).filter(|_| request.first_number > 0);
    Ok(request.first_number..end.ok_or("its numbers are out of range")?)
}

fn record(
    state: &mut State,
    writer: &mut RecordWriter,
    tally: &mut Tally,
    actor: Actor,
    origin: Origin,
    command: Command,
    now: Timestamp,
) -> Answer {
    let mut entry = state.decide(actor, origin, command, now);
    while let Err(too_large) = writer.push(&entry) {
        entry.events.clear();
        entry.refused =
            Some(Refused { kind: RefusalKind::Invalid, reason: format!("the command is too large: {too_large}") });
    }
    state.apply_with(&entry, |state, logged| tally.observe(state, logged));
    Answer { index: state.index(), refused: entry.refused }
}

#[cfg(test)]
mod tests {
    use drayman_events::{
        Index,
        job::JobKind,
        record::{Reading, TARGET_RECORD_BYTES},
    };
    use drayman_state::{Scope, fixtures};

    use super::*;
    use crate::lanes::MAX_QUEUED_BYTES;

    /// A recorder whose replies go to numbers, and the records that it has made.
    struct Bench {
        recorder: Recorder<u32>,
        stream: Vec<Vec<u8>>,
    }

    impl Bench {
        /// Takes over from whoever wrote `stream`.
        fn after(mut stream: Vec<Vec<u8>>) -> Self {
            let (mut state, mut position) = (State::new(Scope::Decisions), Position::start(1.into()));
            for message in &stream {
                let Ok(Reading::Next(record)) = position.read(message) else { panic!("the chain is broken") };
                record.entries.iter().for_each(|entry| state.apply(entry));
                position = record.position;
            }
            let (recorder, claim) =
                Recorder::take_over(state, position, (900 + stream.len() as u128).into(), Timestamp::default());
            stream.push(claim.record);
            Self { recorder, stream }
        }

        fn batch(&mut self) -> Vec<(u32, Vec<Answer>)> {
            let batch = self.recorder.next_batch(Timestamp::default());
            self.stream.push(batch.record);
            batch.replies
        }
    }

    fn registration(id: &str, eval: u128, padding: usize, expect: Option<Index>) -> (Actor, Command) {
        let mut job = fixtures::job(id, JobKind::Service, 1);
        job.meta.insert("padding".to_owned(), "x".repeat(padding));
        (Actor::anonymous(), Command::RegisterJob { spec: job.into(), submission: None, eval: eval.into(), expect })
    }

    fn request(session: u128, commands: Vec<(Actor, Command)>) -> Request {
        Request { sender: Sender::Session(session.into()), first_number: 1, commands }
    }

    #[test]
    fn a_request_resent_after_a_takeover_takes_effect_once_and_keeps_its_refusals() {
        let sent = request(1, vec![registration("a", 1, 0, Some(Index(9))), registration("b", 2, 0, None)]);
        let mut first = Bench::after(Vec::new());
        first.recorder.admit(None, sent.clone(), 0).unwrap();
        let (_, answers) = first.batch().remove(0);

        let mut second = Bench::after(first.stream);
        let index = second.recorder.state.index();
        second.recorder.admit(None, sent, 0).unwrap();
        let (_, again) = second.batch().remove(0);

        assert_eq!(second.recorder.state.index(), index);
        assert_eq!(answers[0].refused.as_ref().unwrap().kind, RefusalKind::Conflict);
        assert_eq!((&again[0].refused, &again[1]), (&answers[0].refused, &answers[1]));
    }

    #[test]
    fn a_large_request_is_split_and_holds_nobody_up() {
        let mut bench = Bench::after(Vec::new());
        let large = (0..6).map(|n| registration(&format!("large-{n}"), n, TARGET_RECORD_BYTES / 2, None)).collect();
        bench.recorder.admit(None, request(1, large), 1).unwrap();
        bench.recorder.admit(None, request(2, vec![registration("small", 99, 0, None)]), 2).unwrap();

        let mut next = |()| (bench.batch().into_iter().map(|(to, _)| to).collect(), bench.recorder.has_backlog());
        assert_eq!([(); 3].map(&mut next), [(vec![], true), (vec![2], true), (vec![1], false)]);
        assert!(bench.recorder.is_idle());
        assert_eq!(Bench::after(bench.stream).recorder.state.jobs(..).count(), 7);
    }

    #[test]
    fn commands_that_record_nothing_are_decided_a_few_at_a_time_too() {
        let mut bench = Bench::after(Vec::new());
        for n in 1..=5 {
            let refused = registration("a", n, MAX_DECIDED_BYTES / 2, Some(Index(9)));
            bench.recorder.admit(None, request(n, vec![refused]), 0).unwrap();
        }
        assert_eq!([(); 3].map(|()| bench.batch().len()), [2, 2, 1]);
    }

    #[test]
    fn a_node_speaks_only_for_itself() {
        let (node, other) = (NodeId::from(1), NodeId::from(2));
        let mut bench = Bench::after(Vec::new());
        let registering = |node| {
            vec![(
                Actor::Node(node),
                Command::RegisterNode { profile: fixtures::profile("a").into(), pressure: Vec::new() },
            )]
        };
        let forged = [
            (Some(node), request(1, registering(other))),
            (None, request(1, registering(node))),
            (Some(node), request(1, vec![registration("a", 1, 0, None)])),
            (Some(node), Request { sender: Sender::Outbox(other), ..request(1, registering(node)) }),
            (None, request(1, vec![(Actor::Service(Role::Recorder, Epoch(2)), Command::ClaimEpoch)])),
        ];
        for (caller, request) in forged {
            assert!(matches!(bench.recorder.admit(caller, request, 0), Err(Reply::Rejected(_))));
        }
        assert_eq!(bench.recorder.admit(Some(node), request(1, registering(node)), 0), Ok(()));
    }

    #[test]
    fn a_node_cannot_use_up_the_numbers_of_anothers_session() {
        let mut bench = Bench::after(Vec::new());
        let mut recorded = |caller, request| {
            bench.recorder.admit(caller, request, 0).unwrap();
            let batch = bench.recorder.next_batch(Timestamp::default());
            assert_eq!(batch.replies.len(), 1);
            batch.commands
        };
        let leaving =
            |node, first_number| Request { first_number, ..request(7, vec![(Actor::Node(node), Command::Leave)]) };
        let (node, other) = (NodeId::from(1), NodeId::from(2));
        assert_eq!(recorded(Some(node), leaving(node, 1000)), 1);
        assert_eq!(recorded(Some(node), leaving(node, 1000)), 0, "its own repeat is still known");
        assert_eq!(recorded(Some(other), leaving(other, 1)), 1);
        assert_eq!(recorded(None, request(7, vec![registration("a", 1, 0, None)])), 1);
    }

    #[test]
    fn a_full_queue_pushes_back_until_it_has_drained() {
        let mut bench = Bench::after(Vec::new());
        let heavy = |n| request(n, vec![registration("a", n, 700_000, None)]);
        let admitted = (1..100).take_while(|n| bench.recorder.admit(None, heavy(*n), 0).is_ok()).count();
        assert_eq!(admitted, MAX_QUEUED_BYTES.div_ceil(700_000));
        assert_eq!(bench.recorder.admit(None, heavy(100), 0), Err(Reply::Busy));
        bench.batch();
        assert_eq!(bench.recorder.admit(None, heavy(100), 0), Ok(()));
    }

    #[test]
    fn a_flood_of_callers_is_pushed_back_and_holds_up_neither_nodes_nor_services() {
        let mut bench = Bench::after(Vec::new());
        let call = |n| request(n, vec![registration(&format!("job-{n}"), n, 0, None)]);
        let admitted = (1..10_000).take_while(|n| bench.recorder.admit(None, call(*n), 0).is_ok()).count();
        assert_eq!(admitted, Lane::Callers.max_commands());
        let has_no_room = |caller, request: &Request| bench.recorder.has_no_room_for(caller, &wire::encode(request));
        assert_eq!([1, 10_000].map(|n| has_no_room(None, &call(n))), [false, true], "a repeat needs no room");

        let node = NodeId::from(1);
        let report = request(10_001, vec![(Actor::Node(node), Command::Leave)]);
        let claim = request(10_002, vec![(Actor::Service(Role::Heartbeater, Epoch(1)), Command::ClaimEpoch)]);
        assert!(!has_no_room(Some(node), &report) && !has_no_room(None, &claim));
        bench.recorder.admit(Some(node), report, 1).unwrap();
        bench.recorder.admit(None, claim, 2).unwrap();
        let answered: Vec<_> = (0..3).flat_map(|_| bench.batch()).map(|(to, _)| to).collect();
        assert!([0, 1, 2].iter().all(|to| answered.contains(to)) && !bench.recorder.is_idle());
    }
}
