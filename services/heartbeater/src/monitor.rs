//! Counts each node's silence, but only while this process knows that it would have heard.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{Command, Incarnation, NodeId, Span, wire::HeartbeatReply};
use drayman_state::State;

/// After an outage, agents need this long to reconnect, however short the TTL.
const MIN_FRESH_GRACE: Span = Span::from_secs(3);

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub ttl: Span,
    pub grace: Span,
}

impl Options {
    pub fn probe_interval(self) -> Span {
        Span::from_nanos(self.ttl.as_nanos() / 4).clamp(Span::from_millis(50), Span::from_millis(500))
    }
}

/// Every time is on a monotonic clock.
#[derive(Debug)]
pub struct Monitor {
    options: Options,
    heard_at: BTreeMap<NodeId, Span>,
    /// Nobody is judged before this.
    fresh_until: Span,
    last_probe: Span,
    silent: BTreeSet<NodeId>,
    returned: BTreeSet<NodeId>,
}

impl Monitor {
    pub fn new(options: Options, now: Span) -> Self {
        let (heard_at, silent, returned) = Default::default();
        let mut monitor = Self { options, heard_at, fresh_until: now, last_probe: now, silent, returned };
        monitor.went_deaf(now);
        monitor
    }

    fn limit(&self) -> Span {
        self.options.ttl + self.options.grace
    }

    /// Something may have been missed, or could not be recorded, so every node gets a fresh grace.
    pub fn went_deaf(&mut self, now: Span) {
        self.fresh_until = now + self.limit().max(MIN_FRESH_GRACE);
        self.silent.clear();
    }

    pub fn heard(&mut self, state: &State, incarnation: Incarnation, id: NodeId, now: Span) -> HeartbeatReply {
        let node = state.nodes().get(id);
        if let Some(node) = node {
            self.heard_at.insert(id, now);
            self.silent.remove(&id);
            self.returned.extend((!node.is_ready()).then_some(id));
        }
        let Options { ttl, grace } = self.options;
        HeartbeatReply { ttl, grace, head: node.map(|_| state.slice_head(id, incarnation)) }
    }

    /// The recorder answered, and every heartbeat that reached NATS before `sent_at` has been heard.
    pub fn probe_returned(&mut self, state: &State, sent_at: Span, now: Span) {
        if now > std::mem::replace(&mut self.last_probe, sent_at) + self.options.probe_interval().times(4) {
            self.went_deaf(now);
        }
        let limit = self.limit();
        self.heard_at.retain(|id, _| state.nodes().get(*id).is_some());
        for node in state.nodes().values().filter(|node| node.is_ready()) {
            let heard_at = *self.heard_at.entry(node.id).or_insert(now);
            if sent_at > self.fresh_until.max(heard_at + limit) {
                self.silent.insert(node.id);
            }
        }
    }

    pub fn has_verdicts(&self) -> bool {
        !self.silent.is_empty() || !self.returned.is_empty()
    }

    /// One that is not recorded comes up again, at the next probe or heartbeat.
    pub fn take_verdicts(&mut self, state: &State) -> Vec<Command> {
        let reason = format!("no heartbeat for {}", self.limit());
        let silent = std::mem::take(&mut self.silent).into_iter().filter_map(|id| state.nodes().get(id));
        let down = silent.filter(|node| node.is_ready()).map(|node| Command::MarkNodeDown {
            node: node.id,
            ready_index: node.liveness_changed.index,
            reason: reason.clone(),
        });
        std::mem::take(&mut self.returned).into_iter().map(|node| Command::MarkNodeUp { node }).chain(down).collect()
    }
}

#[cfg(test)]
mod tests {
    use drayman_events::Role;
    use drayman_state::fixtures::{MemoryLog, profile};

    use super::*;

    const OPTIONS: Options = Options { ttl: Span::from_secs(3), grace: Span::from_secs(5) };

    struct Bench {
        log: MemoryLog,
        monitor: Monitor,
        now: Span,
        node: NodeId,
    }

    impl Bench {
        fn new() -> Self {
            let mut log = MemoryLog::default();
            let node = log.add_node(profile("a"));
            let mut bench = Self { log, monitor: Monitor::new(OPTIONS, Span::ZERO), now: Span::ZERO, node };
            assert!(bench.run(20, true));
            bench
        }

        /// Whether the node is ready afterwards.
        fn run(&mut self, seconds: u64, beating: bool) -> bool {
            for _ in 0..seconds * 2 {
                self.now = self.now + OPTIONS.probe_interval();
                if beating {
                    self.monitor.heard(&self.log.state, Incarnation::MIN, self.node, self.now);
                }
                self.monitor.probe_returned(&self.log.state, self.now, self.now);
                for verdict in self.monitor.take_verdicts(&self.log.state) {
                    self.log.must(self.log.holder(Role::Heartbeater), verdict);
                }
            }
            self.log.state.nodes().get(self.node).unwrap().is_ready()
        }
    }

    #[test]
    fn a_node_is_down_after_ttl_and_grace_and_up_at_its_next_heartbeat() {
        let mut bench = Bench::new();
        assert!(bench.run(8, false));
        assert!(!bench.run(1, false));
        assert!(bench.run(1, true));
    }

    #[test]
    fn time_in_which_the_heartbeater_was_frozen_is_not_silence() {
        let mut bench = Bench::new();
        bench.now = bench.now + Span::from_secs(3600);
        assert!(bench.run(8, false));
        assert!(!bench.run(2, false));
    }

    #[test]
    fn an_outage_grants_a_fresh_grace() {
        let mut bench = Bench::new();
        assert!(bench.run(7, false));
        bench.monitor.went_deaf(bench.now);
        assert!(bench.run(8, false));
        assert!(!bench.run(1, false));
    }

    #[test]
    fn a_stranger_is_told_to_register_and_leaves_nothing_behind() {
        let mut bench = Bench::new();
        assert_eq!(bench.monitor.heard(&bench.log.state, Incarnation::MIN, NodeId::MAX, bench.now).head, None);
        assert_eq!(bench.monitor.heard_at.len(), 1);
    }
}
