//! This end of a session's terminal.

use std::io;

use anyhow::{Context, Result};
use rustix::termios::{self, OptionalActions, Termios};

/// While it lives, every key goes to the program as it is pressed.
pub struct RawMode(Termios);

impl RawMode {
    pub fn begin() -> Result<Self> {
        let before = termios::tcgetattr(io::stdin()).context("cannot read the terminal's settings")?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw).context("cannot set up the terminal")?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

/// Rows and columns.
pub fn size() -> Option<(u16, u16)> {
    termios::tcgetwinsize(io::stdin()).ok().map(|size| (size.ws_row, size.ws_col)).filter(|size| size.0 > 0)
}

/// Looks for the escape character and a dot at the start of a line. Typed twice, the character stands for itself.
pub struct Escape {
    character: u8,
    place: Place,
}

#[derive(Clone, Copy)]
enum Place {
    LineStart,
    AfterEscape,
    Elsewhere,
}

impl Escape {
    pub fn new(character: u8) -> Self {
        Self { character, place: Place::LineStart }
    }

    /// What the program is to get, or `None` to leave it.
    pub fn filter(&mut self, typed: &[u8]) -> Option<Vec<u8>> {
        let mut passed = Vec::new();
        for &byte in typed {
            match self.place {
                Place::LineStart if byte == self.character => {
                    self.place = Place::AfterEscape;
                    continue;
                }
                Place::AfterEscape if byte == b'.' => return None,
                Place::AfterEscape if byte != self.character => passed.push(self.character),
                _ => {}
            }
            passed.push(byte);
            self.place = if matches!(byte, b'\r' | b'\n') { Place::LineStart } else { Place::Elsewhere };
        }
        Some(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_escape_counts_only_at_the_start_of_a_line() {
        let mut escape = Escape::new(b'~');
        assert_eq!(escape.filter(b"cd ~.\r~~.\r~/x\r~").unwrap(), b"cd ~.\r~.\r~/x\r");
        assert_eq!(escape.filter(b"."), None);
    }
}
