//! `drayman node discovery`, and the warnings about the fleet as a whole.

use anyhow::Result;
use ureq::http::Method;

use crate::client::{
    api::{Api, Connection, Route},
    model::{self, Fleet, Held, Roster},
    output::{self, Style, note},
    text::{self, columns, counted, fields, sections},
};

#[derive(Debug, clap::Args)]
pub struct Discovery {
    /// Apply the list that is held, and so drain the nodes that it leaves out
    #[arg(long)]
    accept: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

fn route() -> Route {
    Route::to(&["drayman", "membership"])
}

impl Discovery {
    pub fn run(self) -> Result<()> {
        let api = self.connection.open()?;
        if self.accept {
            api.send(Method::PUT, Route::to(&["drayman", "membership", "accept"]), None)?;
            self.style.progress("The held list is applied");
        }
        let answer = api.json(route())?;
        if self.style.json {
            return output::json(&answer);
        }
        match model::read::<Fleet>(answer)?.discovery {
            Some(roster) => output::line(describe(&roster)),
            None => output::line("There is no discovery source: agents register themselves"),
        }
    }
}

fn describe(roster: &Roster) -> String {
    let names = |names: &[String]| columns(names.iter().map(|name| [name.clone()]));
    let held = roster.held.as_ref();
    let head = fields([
        ("Source", roster.source.clone()),
        ("Held", held.map(|held| format!("{}; --accept applies it", consequence(held))).unwrap_or_default()),
    ]);
    let or_none = |names: String| if names.is_empty() { "No names".to_owned() } else { names };
    sections([
        ("", head),
        ("Listed", names(&roster.listed)),
        ("Listed, but not registered", names(&roster.missing)),
        ("Held list", held.map(|held| or_none(names(&held.listed))).unwrap_or_default()),
    ])
}

fn consequence(held: &Held) -> String {
    format!("a list that would drop {} of {}", held.would_leave, counted(held.members, "member"))
}

/// Says why a list of nodes may not be what it seems.
pub fn warn(api: &Api, style: Style) -> Result<()> {
    let Fleet { brake, discovery } = api.get(route())?;
    if let Some(brake) = brake {
        note(format_args!(
            "warning: the brake is on ({}): {} of {} fell silent together, so none is marked down for now",
            style.time(brake.since.unix_nanos(), text::now()),
            brake.silent,
            counted(brake.nodes, "node"),
        ));
    }
    if let Some(held) = discovery.and_then(|roster| roster.held) {
        note(format_args!("warning: discovery is holding {}; see `drayman node discovery`", consequence(&held)));
    }
    Ok(())
}
