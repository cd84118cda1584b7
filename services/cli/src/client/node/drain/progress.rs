//! Telling people, once each, what a drain does and what it waits for.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::{Duration, Instant},
};

use super::sight::{Sight, Work};
use crate::client::{
    model::{Alloc, ClientStatus, Desired, DrainStrategy, Wait},
    node::target::Target,
    output::Style,
    tables,
    text::{self, escaped},
};

/// A wait that is over sooner than this is not worth a line.
const STALL: Duration = Duration::from_secs(1);
const NAMED_ALLOCS: usize = 3;

pub struct Progress<'a> {
    target: &'a Target,
    terms: Option<String>,
    /// With the ID of the allocation that it was said of.
    told: HashSet<(String, String)>,
    waiting_since: HashMap<(String, String), Instant>,
}

impl<'a> Progress<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self { target, terms: None, told: HashSet::new(), waiting_since: HashMap::new() }
    }

    pub fn tell(&mut self, sight: &Sight) {
        let (style, drain) = (self.target.style, sight.node.as_ref().and_then(|node| node.drain_strategy.as_ref()));
        if let Some(terms) = drain.map(DrainStrategy::terms).filter(|terms| self.terms.as_ref() != Some(terms)) {
            let news = if self.terms.is_some() { "is draining on new terms" } else { "is draining" };
            style.progress(self.target.sentence(&format!("{news}: {terms}")));
            self.terms = Some(terms);
        }
        let mut news = Vec::new();
        for work in sight.work.values() {
            let is_new = |(_, text): &(i64, String)| self.told.insert((work.alloc.id.clone(), text.clone()));
            news.extend(story(work, style).into_iter().filter(is_new).map(|(time, text)| (time, &work.alloc, text)));
        }
        news.sort_by_key(|(time, ..)| *time);
        news.into_iter().for_each(|(time, alloc, text)| style.progress(tables::news(time, alloc, &text, style)));
        self.tell_waits(drain.map_or(&[], |drain| &drain.waiting));
    }

    fn tell_waits(&mut self, waits: &[Wait]) {
        let (now, earlier) = (Instant::now(), std::mem::take(&mut self.waiting_since));
        let mut stalls = BTreeMap::<_, Vec<_>>::new();
        for wait in waits {
            let key = (wait.alloc_id.clone(), wait.message.clone());
            let since = earlier.get(&key).copied().unwrap_or(now);
            self.waiting_since.insert(key.clone(), since);
            if now >= since + STALL && self.told.insert(key) {
                stalls.entry((&wait.job_id, &wait.message)).or_default().push(&wait.name);
            }
        }
        for ((_, message), mut names) in stalls {
            names.sort_unstable();
            let (names, message) = (text::some_of(&names, NAMED_ALLOCS), self.target.style.prose(message));
            self.target.style.progress(escaped(format!("Waiting for {names}: {message}")));
        }
    }
}

/// What has happened to it so far, with times.
fn story(Work { alloc, replacement, .. }: &Work, style: Style) -> Vec<(i64, String)> {
    let events = |alloc: &Alloc| alloc.task_states.values().flat_map(|task| task.events.clone()).collect::<Vec<_>>();
    let last_change = |alloc: &Alloc| events(alloc).iter().map(|event| event.time).max().unwrap_or(alloc.modify_time);
    let mut story = Vec::new();
    if alloc.desired_status != Desired::Run && !alloc.is_out_of_reach() {
        let began = events(alloc).iter().filter(|event| event.is_stop()).map(|event| event.time).min();
        story.push((began.unwrap_or(alloc.modify_time), "stopping".to_owned()));
    }
    if !alloc.is_live() {
        story.push((if alloc.ending.is_some() { last_change(alloc) } else { alloc.modify_time }, alloc.status()));
    }
    if let Some(new) = replacement {
        let (id, node) = (style.id(&new.id), &new.node_name);
        story.push((new.create_time, format!("replacement {id} placed on {node}")));
        let time = last_change(new).max(new.create_time);
        match new.client_status {
            ClientStatus::Pending => {}
            ClientStatus::Running => story.push((time, format!("replacement {id} runs on {node}"))),
            _ => story.push((time, format!("replacement {id} on {node}: {}", new.status()))),
        }
    }
    story
}
