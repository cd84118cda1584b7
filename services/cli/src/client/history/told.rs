//! An event as one line for people.

use anyhow::{Context, Result};
use drayman_events::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::client::{
    output::Style,
    text::{clock, escaped},
};

#[derive(Deserialize)]
pub struct Told {
    event: Heading,
    sentence: String,
}

#[derive(Deserialize)]
struct Heading {
    index: u64,
    time: Timestamp,
    #[serde(rename = "type")]
    kind: String,
    actor: String,
    cause: Value,
}

impl Told {
    pub fn read(line: &str) -> Result<Self> {
        serde_json::from_str(line).context("the gateway sent a line that is no event")
    }

    pub fn line(&self, style: Style) -> String {
        let Heading { index, time, kind, actor, cause } = &self.event;
        let time = clock(*time, "%Y-%m-%d %H:%M:%S%.3f");
        let mut line = format!("{index:>5}  {time}  {kind:<22}  {}", style.prose(&self.sentence));
        if style.verbose {
            let cause = match cause["request"].as_str() {
                Some(request) => format!("request {request}"),
                None => format!("event {}", cause["event"]),
            };
            line += &format!("  [by {actor}; cause: {cause}]");
        }
        escaped(line)
    }
}
