use drayman_events::{
    Actor, Brake, Conclusion, DrainSpec, Placement, Plan, Role, Step,
    job::{DisconnectPolicy, JobKind, Reconcile},
};
use drayman_state::{
    Liveness,
    fixtures::{MemoryLog, job, profile},
};

use super::*;

const BRAKE: HeartbeatBrake = HeartbeatBrake { percent: 50, min_nodes: 3, hold: Span::from_secs(60) };
const OPTIONS: Options = Options { ttl: Span::from_secs(3), grace: Span::from_secs(5), brake: BRAKE };
const DAY_NANOS: i64 = 86_400_000_000_000;
const STEP: Span = Span::from_millis(50);

struct Agent {
    id: NodeId,
    beats: bool,
    unreported: bool,
    next_beat: Span,
}

/// Agents that beat as they were last told to, out of step with each other.
struct Bench {
    log: MemoryLog,
    monitor: Monitor,
    now: Span,
    agents: Vec<Agent>,
    asked: Vec<Command>,
}

impl Bench {
    fn new(nodes: u64) -> Self {
        Self::with(OPTIONS, nodes)
    }

    fn with(options: Options, nodes: u64) -> Self {
        let mut log = MemoryLog::default();
        let agent = |number| {
            let id = log.add_node(profile(&format!("n{number}")));
            Agent { id, beats: true, unreported: false, next_beat: STEP.times(number * 4) }
        };
        let agents = (0..nodes).map(agent).collect();
        let monitor = Monitor::new(options, Span::ZERO);
        let mut bench = Self { log, monitor, now: Span::ZERO, agents, asked: Vec::new() };
        bench.run(20);
        assert_eq!(bench.asked, []);
        bench
    }

    /// Gives the first letter of each node's liveness afterwards, with `?` for disconnected.
    fn run(&mut self, seconds: u64) -> String {
        for _ in 0..seconds * 20 {
            (self.now, self.log.now) = (self.now + STEP, self.log.now + STEP);
            for agent in self.agents.iter_mut().filter(|agent| agent.beats && agent.next_beat <= self.now) {
                let heartbeat = Heartbeat { unreported: agent.unreported };
                let reply = self.monitor.heard(&self.log.state, Incarnation::MIN, agent.id, heartbeat, self.now);
                agent.next_beat = self.now + Span::from_nanos(reply.ttl.as_nanos() / 3);
            }
            self.monitor.probe_returned(self.now, self.now);
            let verdicts = self.take();
            let answers = self.record(verdicts);
            self.monitor.answered(&answers);
        }
        let letter = |agent: &Agent| match self.log.state.nodes().get(agent.id).unwrap().liveness {
            Liveness::Ready => 'r',
            Liveness::Disconnected { .. } => '?',
            Liveness::Down { .. } => 'd',
        };
        self.agents.iter().map(letter).collect()
    }

    fn take(&mut self) -> Vec<Command> {
        self.monitor.take_verdicts(&self.log.state, self.now, self.log.now)
    }

    fn record(&mut self, verdicts: Vec<Command>) -> Vec<Answer> {
        self.asked.extend(verdicts.clone());
        let record = |verdict| {
            assert_ne!(self.log.must(self.log.holder(Role::Heartbeater), verdict), [], "a verdict changed nothing");
            Answer { index: self.log.state.index(), refused: None }
        };
        verdicts.into_iter().map(record).collect()
    }

    /// One character for each agent: `+` beats.
    fn beating(&mut self, pattern: &str) -> &mut Self {
        self.agents.iter_mut().zip(pattern.chars()).for_each(|(agent, mark)| agent.beats = mark == '+');
        self
    }

    fn take_over(&mut self, options: Options) -> &mut Self {
        self.monitor = Monitor::new(options, self.now);
        self
    }

    fn step_wall_clock(&mut self, days: i64) -> &mut Self {
        self.log.now = Timestamp::from_unix_nanos(self.log.now.unix_nanos() + days * DAY_NANOS);
        self
    }

    fn brakes(&self) -> Vec<bool> {
        let engaged =
            |command: &Command| if let Command::SetBrake(brake) = command { Some(brake.is_some()) } else { None };
        self.asked.iter().filter_map(engaged).collect()
    }

    /// Gives the first node work that asks to be waited for.
    fn with_window(mut self, seconds: u64) -> Self {
        let mut job = job("web", JobKind::Service, 1);
        let (lost_after, reconcile) = (Some(Span::from_secs(seconds)), Reconcile::BestScore);
        job.groups[0].disconnect =
            Some(DisconnectPolicy { lost_after, replace: true, stop_on_client_after: None, reconcile });
        let (eval, alloc, node) = (self.log.register(job.clone()), self.log.id(), self.agents[0].id);
        let place = Placement { alloc, node, group: "main".into(), slot: 0, ports: Vec::new(), replaces: None };
        let state = &self.log.state;
        let plan = Plan {
            job: job.key(),
            job_index: state.job(&job.key()).unwrap().job_index,
            eval,
            trigger: state.evals().get(eval).unwrap().trigger,
            cause: state.index(),
            seen: state.index(),
            steps: vec![Step::Place(place)],
            conclusion: Some(Conclusion::Satisfied),
        };
        self.log.must(self.log.holder(Role::Scheduler), Command::Plan(plan));
        self
    }
}

#[test]
fn a_node_is_down_after_ttl_and_grace_and_up_at_its_next_heartbeat() {
    let mut bench = Bench::new(2);
    assert_eq!(bench.beating("-+").run(7), "rr");
    assert_eq!(bench.run(2), "dr");
    assert_eq!(bench.beating("++").run(1), "rr");
}

#[test]
fn time_in_which_the_heartbeater_was_frozen_is_not_silence() {
    let mut bench = Bench::new(1);
    bench.now = bench.now + Span::from_secs(3600);
    assert_eq!(bench.beating("-").run(8), "r");
    assert_eq!(bench.run(1), "d");
}

#[test]
fn an_outage_or_a_verdict_that_was_not_recorded_grants_a_fresh_grace() {
    for outage in [Monitor::went_deaf, Monitor::unanswered] {
        let mut bench = Bench::new(1);
        assert_eq!(bench.beating("-").run(6), "r");
        outage(&mut bench.monitor, bench.now);
        assert_eq!(bench.run(8), "r");
        assert_eq!(bench.run(1), "d");
    }
}

#[test]
fn a_stranger_is_told_to_register_and_leaves_nothing_behind() {
    let Bench { mut monitor, log, now, .. } = Bench::new(1);
    let reply = monitor.heard(&log.state, Incarnation::MIN, NodeId::MAX, Heartbeat { unreported: false }, now);
    assert_eq!(reply, HeartbeatReply { ttl: OPTIONS.ttl, grace: OPTIONS.grace, head: None });
    assert_eq!(monitor.watches.len(), 1);
}

#[test]
fn a_removed_node_is_judged_and_one_that_left_is_not() {
    let mut bench = Bench::new(2);
    bench.log.must(Actor::anonymous(), Command::RemoveNode { node: bench.agents[0].id, drain: DrainSpec::default() });
    bench.log.must(Actor::Node(bench.agents[1].id), Command::Leave);
    assert_eq!(bench.beating("--").run(60), "dr");

    bench.log.must(
        Actor::Node(bench.agents[1].id),
        Command::RegisterNode { profile: profile("n1").into(), pressure: Vec::new() },
    );
    assert_eq!(bench.run(8), "dr", "its count starts when it joins");
    assert_eq!(bench.run(1), "dd");
}

#[test]
fn a_node_stays_down_until_its_reports_are_in() {
    let mut bench = Bench::new(1);
    assert_eq!(bench.beating("-").run(9), "d");
    bench.agents[0].unreported = true;
    assert_eq!(bench.beating("+").run(30), "d");
    bench.agents[0].unreported = false;
    assert_eq!(bench.run(1), "r");
}

#[test]
fn the_heartbeats_of_a_node_that_is_held_down_record_nothing() {
    let mut bench = Bench::new(1);
    let node = bench.agents[0].id;
    bench.log.must(Actor::anonymous(), Command::JudgeNode { node, problem: Some("its disk fails".to_owned()) });
    assert_eq!((bench.run(30), bench.asked.len()), ("d".to_owned(), 0));
    bench.log.must(Actor::anonymous(), Command::JudgeNode { node, problem: None });
    assert_eq!(bench.run(1), "r");
}

#[test]
fn nothing_is_asked_again_until_the_state_shows_the_answer() {
    let mut bench = Bench::new(1);
    bench.beating("-").run(9);
    let (id, behind) = (bench.agents[0].id, bench.log.state.clone());
    let beat = |bench: &mut Bench| {
        bench.monitor.heard(&behind, Incarnation::MIN, id, Heartbeat { unreported: false }, bench.now);
        bench.monitor.take_verdicts(&behind, bench.now, bench.log.now)
    };
    let verdicts = beat(&mut bench);
    assert_eq!(verdicts, [Command::MarkNodeUp { node: id }]);
    assert_eq!(beat(&mut bench), []);
    let answers = bench.record(verdicts);
    bench.monitor.answered(&answers);
    assert_eq!(beat(&mut bench), []);
    assert_eq!(bench.take(), []);
}

#[test]
fn a_disconnected_node_is_down_when_its_window_ends_even_after_a_takeover() {
    let mut bench = Bench::new(1).with_window(60);
    assert_eq!(bench.beating("-").run(9), "?");
    assert_eq!(bench.run(30), "?");
    assert_eq!(bench.take_over(OPTIONS).run(28), "?");
    assert_eq!(bench.run(2), "d");
}

#[test]
fn a_disconnected_node_that_is_heard_outlasts_its_window() {
    let mut bench = Bench::new(1).with_window(10);
    assert_eq!(bench.beating("-").run(9), "?");
    bench.agents[0].unreported = true;
    assert_eq!(bench.beating("+").run(60), "?");
}

#[test]
fn a_step_of_the_wall_clock_changes_no_status() {
    for days in [1, -1, 730] {
        let mut bench = Bench::new(2).with_window(60);
        assert_eq!(bench.beating("-+").run(9), "?r");
        assert_eq!(bench.step_wall_clock(days).run(50), "?r");
        assert_eq!(bench.beating("++").run(1), "rr");
        assert_eq!(bench.asked.len(), 2);
    }
}

#[test]
fn a_takeover_with_a_shorter_ttl_waits_for_agents_that_were_told_a_longer_one() {
    let mut bench = Bench::with(Options { ttl: Span::from_secs(600), ..OPTIONS }, 2);
    bench.run(1);
    let hasty = Options { ttl: Span::from_millis(300), grace: Span::from_millis(300), ..OPTIONS };
    assert_eq!(bench.beating("+-").take_over(hasty).run(9), "rd");
    assert_eq!(bench.asked.len(), 1);
}

#[test]
fn a_large_fleet_is_told_a_longer_ttl_and_judged_by_it() {
    let mut bench = Bench::new(1);
    for number in 1..4000 {
        let id = bench.log.add_node(profile(&format!("more-{number}")));
        bench.agents.push(Agent { id, beats: true, unreported: false, next_beat: bench.now });
    }
    bench.run(1);
    let heartbeat = Heartbeat { unreported: false };
    let reply = bench.monitor.heard(&bench.log.state, Incarnation::MIN, bench.agents[0].id, heartbeat, bench.now);
    assert_eq!((reply.ttl, reply.grace), (Span::from_secs(6), Span::from_secs(5)));
    bench.agents[0].beats = false;
    assert!(!bench.run(11).contains('d'));
    assert_eq!(bench.run(1), format!("d{}", "r".repeat(3999)));
}

#[test]
fn a_long_ttl_is_told_partly_as_grace_and_kept_in_full() {
    let mut bench = Bench::with(Options { ttl: Span::from_secs(60), ..OPTIONS }, 1);
    let heartbeat = Heartbeat { unreported: false };
    let reply = bench.monitor.heard(&bench.log.state, Incarnation::MIN, bench.agents[0].id, heartbeat, bench.now);
    assert_eq!((reply.ttl, reply.grace), (Span::from_secs(15), Span::from_secs(50)));
    assert_eq!(bench.beating("-").run(65), "r");
    assert_eq!(bench.run(1), "d");
}

#[test]
fn the_brake_lets_no_verdict_slip_through_and_waits_for_stragglers() {
    for grace in [Span::ZERO, OPTIONS.grace] {
        let mut bench = Bench::with(Options { grace, ..OPTIONS }, 5);
        assert_eq!(bench.beating("----+").run(40), "rrrrr");
        assert_eq!(bench.asked, [Command::SetBrake(Some(Brake { silent: 4, nodes: 5 }))]);
        assert_eq!(bench.beating("++--+").run(2), "rrrrr");
        assert_eq!(bench.beating("+++-+").run(9), "rrrdr");
        assert_eq!(bench.brakes(), [true, false]);
    }
}

#[test]
fn the_brake_needs_both_the_share_and_the_number() {
    let off = Options { brake: HeartbeatBrake { percent: 100, ..BRAKE }, ..OPTIONS };
    for (options, beating, after) in [(OPTIONS, "--", "dd"), (OPTIONS, "---+++", "dddrrr"), (off, "----", "dddd")] {
        let mut bench = Bench::with(options, beating.len() as u64);
        assert_eq!(bench.beating(beating).run(9), after);
        assert!(bench.brakes().is_empty());
    }
}

#[test]
fn a_blip_shorter_than_the_limit_records_nothing() {
    let mut bench = Bench::new(4);
    bench.beating("----").run(6);
    bench.beating("++++").run(30);
    assert_eq!(bench.asked, []);
}

#[test]
fn after_the_hold_the_silent_go_down_and_do_not_engage_it_again() {
    let mut bench = Bench::new(7);
    assert_eq!(bench.beating("----+++").run(63), "rrrrrrr");
    // These are late but not yet due when the hold ends, and would be most of what is left.
    assert_eq!(bench.beating("-------").run(6), "ddddrrr");
    assert_eq!(bench.run(3), "ddddddd");
    assert_eq!(bench.brakes(), [true, false]);

    assert_eq!(bench.beating("+++++++").run(2), "rrrrrrr");
    assert_eq!(bench.beating("-------").run(20), "rrrrrrr", "a new silence is waited for anew");
}

#[test]
fn a_successor_keeps_the_brake_on_and_holds_afresh_whatever_the_wall_clock_says() {
    let mut bench = Bench::new(3);
    bench.beating("---").run(40);
    assert_eq!(bench.step_wall_clock(1).take_over(OPTIONS).run(59), "rrr");
    assert_eq!(bench.brakes(), [true]);
    assert_eq!(bench.run(2), "ddd");
}

#[test]
fn a_successor_releases_a_brake_that_is_no_longer_needed() {
    let mut bench = Bench::new(3);
    bench.beating("---").run(40);
    assert_eq!(bench.beating("+++").take_over(OPTIONS).run(9), "rrr");
    assert_eq!(bench.brakes(), [true, false]);
}

const HASTY: Options = Options { ttl: Span::from_millis(300), grace: Span::from_millis(300), brake: BRAKE };
const HOUR: Span = Span::from_secs(3600);

impl Bench {
    fn returns(&self) -> u64 {
        self.asked.iter().filter(|verdict| matches!(verdict, Command::MarkNodeUp { .. })).count() as u64
    }
}

#[test]
fn a_node_whose_heartbeats_come_and_go_is_down_at_once_and_up_seldom() {
    let mut bench = Bench::with(HASTY, 2);
    for _ in 0..1800 {
        assert_eq!(bench.beating("-+").run(1), "dr");
        bench.beating("++").run(1);
    }
    assert!((100..=Rate::SLOW.most_in(HOUR)).contains(&bench.returns()), "{}", bench.returns());
    let says_why =
        |verdict: &Command| matches!(verdict, Command::MarkNodeDown { reason, .. } if reason.contains("30s"));
    assert!(bench.asked.iter().rev().take(2).any(says_why));
    assert_eq!(bench.run(30), "rr");
}

#[test]
fn a_node_under_an_outside_verdict_that_flaps_is_up_seldom() {
    let mut bench = Bench::with(HASTY, 1);
    let node = bench.agents[0].id;
    for _ in 0..3600 {
        for problem in [Some("its disk fails".to_owned()), None] {
            assert_eq!(bench.log.must(Actor::Injection, Command::JudgeNode { node, problem }).len(), 1);
        }
        bench.run(1);
    }
    assert!((100..=Rate::SLOW.most_in(HOUR)).contains(&bench.returns()), "{}", bench.returns());
    assert_eq!(bench.run(30), "r");
}

#[test]
fn returns_that_the_recorder_never_answered_do_not_count_against_a_node() {
    let mut bench = Bench::new(1);
    bench.beating("-").run(9);
    for _ in 0..100 {
        let heartbeat = Heartbeat { unreported: false };
        bench.monitor.heard(&bench.log.state, Incarnation::MIN, bench.agents[0].id, heartbeat, bench.now);
        assert_eq!(bench.take().len(), 1);
        bench.monitor.unanswered(bench.now);
    }
}

#[test]
fn a_fleet_that_flaps_engages_the_brake_once_in_each_fresh_grace_at_most() {
    let mut bench = Bench::with(HASTY, 4);
    for _ in 0..300 {
        bench.beating("----").run(1);
        assert_eq!(bench.beating("++++").run(1), "rrrr");
    }
    assert!((100..=2 * 600 / 3).contains(&bench.asked.len()) && bench.brakes().len() == bench.asked.len());
}
