//! Telling people, once each, what happens to a job's allocations.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use super::watch::Sight;
use crate::client::{
    model::{Alloc, Desired},
    output::Style,
    tables,
};

/// A scheduler that is running answers long before this.
const SCHEDULER_PATIENCE: Duration = Duration::from_secs(3);

pub struct Progress {
    style: Style,
    started: Instant,
    /// By allocation, or under no ID for the job itself.
    told: HashSet<(String, Topic)>,
}

#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Remark(String),
    Placed,
    StopRequested,
    Task { name: String, time: i64, kind: String },
    Status(String),
    FollowUp,
}

impl Progress {
    pub fn new(style: Style) -> Self {
        Self { style, started: Instant::now(), told: HashSet::new() }
    }

    /// Says it unless it has been said.
    pub fn remark(&mut self, text: String) {
        if self.told.insert((String::new(), Topic::Remark(text.clone()))) {
            self.style.progress(text);
        }
    }

    /// Gives the time at which to tell again, even if nothing changes.
    pub fn tell(&mut self, sight: &Sight) -> Option<Instant> {
        let mut news = Vec::new();
        for alloc in sight.allocs.iter().filter(|alloc| sight.is_news(alloc.modify_index)) {
            for (time, topic, text) in story(alloc, sight, self.style) {
                if self.told.insert((alloc.id.clone(), topic)) {
                    news.push((time, alloc, text));
                }
            }
        }
        news.sort_by_key(|(time, ..)| *time);
        for (time, alloc, text) in news {
            self.style.progress(tables::news(time, alloc, &text, self.style));
        }
        let is_stopping = |alloc: &Alloc| alloc.is_live() && alloc.desired_status != Desired::Run;
        if sight.is_scheduled() || sight.allocs.iter().any(is_stopping) {
            return None;
        }
        let due = self.started + SCHEDULER_PATIENCE;
        if Instant::now() < due {
            return Some(due);
        }
        self.remark("Waiting for the scheduler. The request is recorded, so it is safe to interrupt this.".to_owned());
        None
    }
}

/// What has happened to the allocation since the command's write, with times that never go back.
fn story(alloc: &Alloc, sight: &Sight, style: Style) -> Vec<(i64, Topic, String)> {
    let is_new = sight.is_news(alloc.create_index);
    let began = if is_new { alloc.create_time } else { sight.own_eval.create_time };
    let mut story = Vec::new();
    if is_new {
        let old = &alloc.previous_allocation;
        let replacing = if old.is_empty() { String::new() } else { format!(", replacing {}", style.id(old)) };
        story.push((began, Topic::Placed, format!("placed on {}{replacing}", alloc.node_name)));
    } else if alloc.desired_status != Desired::Run && !alloc.is_out_of_reach() {
        story.push((began, Topic::StopRequested, format!("stopping on {}", alloc.node_name)));
    }
    for (name, task) in &alloc.task_states {
        for event in task.events.iter().filter(|event| is_new || event.time >= began) {
            let topic = Topic::Task { name: name.clone(), time: event.time, kind: event.kind.clone() };
            story.extend(event.phrase().map(|phrase| (event.time.max(began), topic, format!("task {name} {phrase}"))));
        }
    }
    if !alloc.is_live() {
        // Its last task's end is its own, unless it was lost.
        let last = story.iter().map(|(time, ..)| *time).max();
        let ended = last.filter(|_| alloc.ending.is_some()).unwrap_or(alloc.modify_time.max(last.unwrap_or(0)));
        story.push((ended, Topic::Status(alloc.status()), alloc.status()));
        // A successor tells of itself.
        let follow_up = tables::follow_up(alloc, style, sight.time).filter(|_| alloc.next_allocation.is_empty());
        story.extend(follow_up.map(|text| (ended, Topic::FollowUp, text)));
    }
    story
}
