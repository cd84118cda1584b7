//! What really runs, and has run, on the word of the kernel and of the tasks themselves.

use std::{collections::HashMap, fs, io, path::Path};

use serde::Serialize;

use crate::journal::Mark;

/// An agent's environment has its host's name here, and its tasks inherit that.
pub const HOST_VARIABLE: &str = "FAULT_HOST";
/// A job gives its tasks its mark here.
pub const MARK_VARIABLE: &str = "FAULT_MARK";

/// What every task runs in `sh`. The lock shows a second process of one allocation, however soon it is gone again.
pub fn script(notes: &Path, seconds: u32) -> String {
    let notes = notes.display();
    format!(
        "exec 9>{notes}/$NOMAD_ALLOC_ID; flock -n 9 || echo $NOMAD_ALLOC_ID >>{notes}/overlaps; \
         echo $NOMAD_ALLOC_ID >>{notes}/starts; exec sleep {seconds}"
    )
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Process {
    pub pid: u32,
    pub host: String,
    pub job: String,
    pub alloc: String,
    pub mark: Option<Mark>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Tasks {
    pub running: Vec<Process>,
    /// An allocation for each start.
    pub starts: Vec<String>,
    /// An allocation for each start that found an earlier process still there.
    pub overlaps: Vec<String>,
}

impl Tasks {
    /// `proc` is a procfs that shows the run's processes alone.
    pub fn observe(proc: &Path, notes: &Path) -> io::Result<Self> {
        let lines = |name: &str| match fs::read_to_string(notes.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            text => text.map(|text| text.lines().map(str::to_owned).collect()),
        };
        let running = fs::read_dir(proc)?.flatten().filter_map(|entry| Process::at(&entry.path())).collect();
        Ok(Self { running, starts: lines("starts")?, overlaps: lines("overlaps")? })
    }
}

impl Process {
    /// `None` unless it is a task. A zombie has no environment.
    pub(crate) fn at(folder: &Path) -> Option<Self> {
        let pid = folder.file_name()?.to_str()?.parse().ok()?;
        fs::read(folder.join("comm")).ok().filter(|name| name == b"sleep\n")?;
        let environment = String::from_utf8_lossy(&fs::read(folder.join("environ")).ok()?).into_owned();
        let variables: HashMap<_, _> = environment.split('\0').filter_map(|pair| pair.split_once('=')).collect();
        let text = |name| variables.get(name).copied().unwrap_or_default().to_owned();
        let (alloc, mark) = ((*variables.get("NOMAD_ALLOC_ID")?).to_owned(), text(MARK_VARIABLE).parse().ok());
        Some(Self { pid, host: text(HOST_VARIABLE), job: text("NOMAD_JOB_ID"), alloc, mark })
    }
}
