//! Numbers reports, and knows which of them the cluster has yet to answer.

use std::collections::VecDeque;

use drayman_events::{Command, Timestamp};

#[derive(Debug)]
pub(super) struct Outbox {
    /// The number of the last report made.
    last: u64,
    /// Reports up to this number were made by earlier agents.
    inherited: u64,
    waiting: VecDeque<u64>,
    /// Those not yet handed to the shell.
    pub fresh: Vec<(u64, Command)>,
}

impl Outbox {
    /// Numbers jump to the wall clock's microseconds. A store that was restored from an older copy would otherwise use
    /// numbers again, and the recorder would drop its reports as repeats.
    pub fn resume(reported: u64, waiting: Vec<u64>, wall: Timestamp) -> Self {
        let last = reported.max(u64::try_from(wall.unix_nanos() / 1000).unwrap_or(0));
        Self { last, inherited: reported, waiting: waiting.into(), fresh: Vec::new() }
    }

    /// Gives the report's number.
    pub fn put(&mut self, report: Command) -> u64 {
        self.last += 1;
        self.waiting.push_back(self.last);
        self.fresh.push((self.last, report));
        self.last
    }

    pub fn acknowledge(&mut self, number: u64) {
        self.waiting.drain(..self.waiting.partition_point(|waiting| *waiting <= number));
    }

    /// No report up to this number is waiting.
    pub fn acknowledged(&self) -> u64 {
        self.waiting.front().map_or(self.last, |first| first.saturating_sub(1))
    }

    /// Whether an earlier agent has made any report.
    pub fn has_past(&self) -> bool {
        self.inherited > 0
    }

    pub fn holds_inherited(&self) -> bool {
        self.acknowledged() < self.inherited
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }
}
