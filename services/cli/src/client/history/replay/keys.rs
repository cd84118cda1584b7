//! Waiting for a key between steps.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

use crate::client::output;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    ByKey,
    Through,
    Quit,
}

impl Pace {
    pub fn first() -> Self {
        if io::stdin().is_terminal() && io::stdout().is_terminal() { Self::ByKey } else { Self::Through }
    }

    /// The terminal is raw only meanwhile. Ctrl-C is then a key like any other, so it cannot leave it that way.
    pub fn ask() -> Result<Self> {
        let usual = tcgetattr(io::stdin()).context("cannot read the terminal's settings")?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).context("cannot set up the terminal")?;
        // An arrow key is several bytes, and one step.
        let mut key = [0; 8];
        let read = output::bytes(b"[any key: next, c: run through, q: quit]")
            .and_then(|()| io::stdin().read(&mut key).context("cannot read the terminal"));
        tcsetattr(io::stdin(), OptionalActions::Now, &usual).context("cannot restore the terminal")?;
        output::bytes(b"\r\x1b[K")?;
        Ok(match key[..read?] {
            [] | [b'q' | b'\x03' | b'\x04', ..] | [b'\x1b'] => Self::Quit,
            [b'c', ..] => Self::Through,
            _ => Self::ByKey,
        })
    }
}
