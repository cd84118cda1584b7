//! The timeline as SVG. Places are attributes, because the pages' policy allows no inline style.

use std::collections::BTreeMap;

use drayman_events::{Event, NodeId, PressureSignal};
use drayman_story::Subject;
use maud::{Markup, html};

use super::{
    lane::{Condition, Lane, Spell},
    window::Window,
};
use crate::web::{
    address::Address,
    parts::{history::Told, plain_time},
    visit::Visit,
};

/// In pixels.
const ROW: usize = 22;
const MARGIN: usize = 5;
/// In percent of the window.
const NARROWEST_SPELL: f64 = 0.6;
const MARK_WIDTH: f64 = 1.25;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Placed,
    Evicted,
    Lost,
}

impl Mark {
    fn of(event: &Event) -> Self {
        match event {
            Event::AllocEvicted(_) => Self::Evicted,
            Event::AllocLost(_) => Self::Lost,
            _ => Self::Placed,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Placed => "placed",
            Self::Evicted => "evicted",
            Self::Lost => "lost",
        }
    }

    fn shape(self) -> Markup {
        let path = match self {
            Self::Placed => "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
            Self::Evicted => "M0-7 7.5 6h-15z",
            Self::Lost => "M-7-4-4-7 0-3 4-7 7-4 3 0 7 4 4 7 0 3-4 7-7 4-3 0z",
        };
        html! { path class={ "mark " (self.name()) } d=(path) {} }
    }
}

/// Its class, which gives it a colour and an outline, and its label.
fn looks(condition: Condition) -> (&'static str, String) {
    match condition {
        Condition::Down => ("down", "down".to_owned()),
        Condition::Disconnected => ("down", "disconnected".to_owned()),
        Condition::Left => ("removed", "left".to_owned()),
        Condition::Removed => ("removed", "removed".to_owned()),
        Condition::Draining => ("draining", "draining".to_owned()),
        Condition::Pressure(signal) => ("pressure", format!("{} pressure", signal.resource())),
    }
}

fn percent(value: f64) -> String {
    format!("{value:.2}%")
}

pub fn legend() -> Markup {
    let conditions =
        [Condition::Down, Condition::Draining, Condition::Pressure(PressureSignal::Memory), Condition::Removed];
    html! {
        ul.legend aria-label="Legend" {
            @for (class, _) in conditions.map(looks) {
                li {
                    svg.spell.(class) width="24" height="14" aria-hidden="true" {
                        rect width="100%" height="100%" rx="3" {}
                    }
                    (class)
                }
            }
            @for mark in [Mark::Placed, Mark::Evicted, Mark::Lost] {
                li {
                    svg width="16" height="16" viewBox="-8 -8 16 16" aria-hidden="true" { (mark.shape()) } (mark.name())
                }
            }
        }
    }
}

pub fn axis(window: Window) -> Markup {
    html! {
        div.lane.axis aria-hidden="true" {
            span {}
            svg height="20" { @for (x, label) in window.ticks() { text x=(percent(x)) y="13" { (label) } } }
        }
    }
}

pub fn lane(visit: &Visit, window: Window, id: NodeId, name: &str, lane: &Lane) -> Markup {
    let (node, spells) = (Subject::Node(id), stack(window, &lane.spells));
    let rows = spells.iter().map(|(row, ..)| row + 1).max().unwrap_or(0);
    let marks_y = MARGIN + rows * ROW + ROW / 2;
    // Marks too close to tell apart are drawn as one.
    let mut marks = BTreeMap::<_, Vec<&Told>>::new();
    for told in &lane.marks {
        let column = (window.percent(told.logged.time) / MARK_WIDTH) as u32;
        marks.entry((Mark::of(&told.logged.event), column)).or_default().push(told);
    }
    html! {
        div.lane data-key=(id.to_string()) {
            a href=(visit.link_to(&node)) { (name) }
            svg.track height=(marks_y + ROW / 2 + MARGIN) role="group" aria-label={ "What happened to " (name) }
                data-page=(Address::of(&node)) data-from=(window.from.to_string()) data-to=(window.to.to_string()) {
                @for (x, _) in window.ticks() { line x1=(percent(x)) x2=(percent(x)) y2="100%" {} }
                @for (row, x, width, spell) in spells {
                    @let (class, label) = looks(spell.condition);
                    @let until = spell.ended.map_or(String::new(), |end| format!(" to {}", plain_time(end.time)));
                    a href=(Address::of(&node).with("at", spell.began.index)) {
                        title { (label) " from " (plain_time(spell.began.time)) (until) }
                        svg.spell.(class) x=(percent(x)) y=(MARGIN + row * ROW)
                            width=(percent(width)) height=(ROW - 2) {
                            rect width="100%" height="100%" rx="4" {}
                            text x="7" y="14" { (label) }
                        }
                    }
                }
                @for ((mark, _), group) in &marks {
                    @let Told { logged, sentence, .. } = group[0];
                    @let subject = logged.event.about().alloc.map_or(node.clone(), Subject::Alloc);
                    a href=(Address::of(&subject).with("at", logged.index)) {
                        title {
                            (plain_time(logged.time)) ": " (sentence) @if group.len() > 1 {
                                " (and " (group.len() - 1) " more)"
                            }
                        }
                        svg.point x=(percent(window.percent(logged.time))) y=(marks_y) { (mark.shape()) }
                    }
                }
            }
            @if let Some(from) = lane.cut_short {
                p.more { "Too many events: incomplete from " (plain_time(from.time)) ". Zoom in to see them." }
            }
        }
    }
}

/// Gives each spell the first row in which it overlaps no other, its left edge and its width.
fn stack(window: Window, spells: &[Spell]) -> Vec<(usize, f64, f64, &Spell)> {
    let mut ends = Vec::new();
    let place = |spell| {
        let &Spell { began, ended, .. } = spell;
        let (from, to) = (window.percent(began.time), ended.map_or(100.0, |ended| window.percent(ended.time)));
        let row = ends.iter().position(|end| *end <= from).unwrap_or(ends.len());
        ends.resize(ends.len().max(row + 1), 0.0);
        ends[row] = to;
        (row, from.min(100.0 - NARROWEST_SPELL), (to - from).max(NARROWEST_SPELL), spell)
    };
    spells.iter().map(place).collect()
}
