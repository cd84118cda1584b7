//! The history routes, answered from an export with no cluster.

use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Copy)]
pub enum Progress {
    Read {
        bytes: u64,
        of: u64,
    },
    /// Output may follow.
    Paused,
}

pub type Watcher = Box<dyn FnMut(Progress)>;

#[derive(Debug)]
pub struct Export(PathBuf);

impl Export {
    pub fn open(path: &Path, _: Watcher) -> Result<Self, String> {
        Ok(Self(path.to_owned()))
    }

    /// Gives `take` the lines of the answer for as long as it says true.
    pub fn answer(&self, _: &str, _: Vec<(String, String)>, _: &mut dyn FnMut(&str) -> bool) -> Result<(), String> {
        Err(format!("{}: exports cannot be read yet", self.0.display()))
    }
}
