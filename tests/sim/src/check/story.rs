//! Prints what happens, and counts it.

use std::{borrow::Cow, collections::BTreeMap};

use drayman_events::{Event, Grounds, Relief, RestartCause, TaskStopCause, evictor::Ask, record::Entry};
use serde_json::Value;

use super::{Note, placement::is_recount};
use crate::{net::Addr, world::World};

/// How often each kind of event and situation has come up.
pub type Reached = BTreeMap<Cow<'static, str>, u64>;

fn count(reached: &mut Reached, what: impl Into<Cow<'static, str>>) {
    *reached.entry(what.into()).or_default() += 1;
}

pub fn tell_note(note: &Note, world: &World, reached: &mut Reached) {
    match note {
        Note::Loaded { is_snapshot: true, .. } => count(reached, "Loaded a snapshot"),
        Note::Loaded { position, .. } if position.serial > 0 => count(reached, "Loaded a checkpoint"),
        Note::Reached(what) => count(reached, *what),
        Note::Stopping(_, _, why, _) => count(reached, stop_cause(why)),
        Note::Parted(_, parting) => count(reached, format!("Parted {parting:?}")),
        Note::Started(node, run) => world.tell(format_args!("machine {} starts {run}", node.short())),
        Note::Halted(node, run, halt) => world.tell(format_args!("machine {} halts {run}: {halt:?}", node.short())),
        Note::Briefed(_, pressure) if !pressure.is_empty() => count(reached, "Briefed of pressure"),
        Note::Asked(node, ask) => {
            world.tell(format_args!("evictor {} asks {ask:?}", node.short()));
            if matches!(ask, Ask::Evict(..)) && !world.net.is_connected(Addr::Agent(*node), world.now) {
                count(reached, "Evicted without the bus");
            }
        }
        Note::CleanedUp(node, cleaned) => {
            world.tell(format_args!("machine {} removes {} {}", node.short(), cleaned.count, cleaned.cleanup));
            cleaned.error.iter().for_each(|_| count(reached, "Clean-up failed"));
        }
        _ => {}
    }
}

fn stop_cause(why: &TaskStopCause) -> &'static str {
    match why {
        TaskStopCause::Restart(RestartCause::Check(_)) => "Stopped for a check",
        TaskStopCause::Restart(RestartCause::Template) => "Stopped for a template",
        TaskStopCause::LeaderEnded(_) => "Stopped after its leader",
        TaskStopCause::MainTasksEnded => "Stopped after the main tasks",
        _ => "Stopped otherwise",
    }
}

pub fn tell_entry(entry: &Entry, world: &World, reached: &mut Reached) {
    if let Some(refused) = &entry.refused {
        count(reached, format!("Refused {:?}", refused.kind));
        world.tell(format_args!("{} is refused: {refused}", entry.actor));
    }
    for logged in &entry.events {
        let name = logged.event.name();
        count(reached, name);
        let variety = match &logged.event {
            Event::EpochClaimed(claim) if claim.epoch.0 > 1 => Some(format!("Takeover {}", claim.role)),
            Event::NodeDrainStarted(drain) => Some(format!("{name} {:?}", drain.purpose)),
            Event::AllocPlaced(_) if is_recount(logged) => Some(format!("{name} by a recount")),
            Event::NodeLeft(left) => Some(format!("{name} {:?}", left.why)),
            Event::AllocStopRequested(stop) => Some(format!("{name} {:?}", stop.reason)),
            Event::NodeMetaUnset(unset) if unset.hides_static => Some(format!("{name} static")),
            Event::NodeReclaimed(reclaimed) => Some(match reclaimed.after {
                Relief::Enough { .. } => format!("{name} Enough"),
                Relief::TooLittle { .. } => format!("{name} TooLittle"),
                Relief::OutOfReach { .. } => format!("{name} OutOfReach"),
                Relief::Unmeasured { .. } => format!("{name} Unmeasured"),
            }),
            Event::AllocEvicted(evicted) => Some(match evicted.eviction.grounds {
                Grounds::Pressure(breach) => format!("{name} {:?} {}", breach.severity, breach.signal.resource()),
                Grounds::EphemeralDisk => format!("{name} EphemeralDisk"),
            }),
            _ => None,
        };
        variety.into_iter().for_each(|variety| count(reached, variety));
        if world.prints_story {
            let fields = serde_json::to_value(&logged.event).expect("an event has a JSON form");
            world.tell(format_args!("#{} {name} {}", logged.index, brief(&fields)));
        }
    }
}

/// Without empty fields, and with IDs as tables show them.
fn brief(value: &Value) -> String {
    match value {
        Value::String(text) if text.parse::<drayman_events::NodeId>().is_ok() => text[..8].to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(brief).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| (key, brief(value)));
            let shown = fields.filter(|(_, text)| !matches!(text.as_str(), "" | "null" | "[]" | "{}" | "default"));
            format!("{{{}}}", shown.map(|(key, text)| format!("{key}={text}")).collect::<Vec<_>>().join(" "))
        }
        other => other.to_string(),
    }
}
