//! What an agent and a supervisor say to each other. A new agent adopts old supervisors, so the journal and the
//! orders may gain parts but never change.
//!
//! The supervisor reads a [`Spec`] from standard input. Its standard output is the run's journal, which the agent
//! locked before starting it, so the lock is free only when no supervisor can still write there. It closes standard
//! error once the journal says whether the task started.

use std::path::PathBuf;

use drayman_events::{Exit, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    cgroup::{Cgroup, Limits},
    isolation::{Isolation, User},
};
use crate::{core::StartError, procfs::Identity};

/// Carries an [`Order`] as its value, which `kill` cannot send. A real-time signal is queued, so one from a task never
/// takes the place of the agent's.
pub const ORDER_SIGNAL: i32 = 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub enum Order {
    /// Send the task its `kill_signal`, unless that has been done.
    Stop = 0x4452_0001,
    /// Kill every process of the task.
    Kill = 0x4452_0002,
}

/// The supervisor keeps it open, and an usher of a later build may read it there. So a new field needs a default.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spec {
    /// This and the next three are as the task sees them.
    pub command: PathBuf,
    /// Where a relative command is looked for before PATH.
    pub command_dirs: [PathBuf; 2],
    pub args: Vec<String>,
    pub work_dir: PathBuf,
    /// On top of the supervisor's own.
    pub env: Vec<(String, String)>,
    pub kill_signal: i32,
    /// The soft limit that the agent was started with. `None` is no limit.
    pub open_files: Option<u64>,
    pub logs: Option<LogSpec>,
    pub cgroup: Option<(Cgroup, Limits)>,
    pub isolation: Option<Isolation>,
    /// With its groups. For a task that is not isolated, and is not to run as the agent does.
    #[serde(default)]
    pub user: Option<(User, Vec<u32>)>,
    /// Variables of the agent's that the supervisor is started without.
    #[serde(skip)]
    pub unset: Vec<String>,
    /// In place of the usual handicap.
    #[serde(default)]
    pub oom_score_adj: Option<i32>,
}

impl Spec {
    pub fn has_own_pids(&self) -> bool {
        self.isolation.as_ref().is_some_and(|isolation| !isolation.host_pids)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LogSpec {
    pub alloc_dir: PathBuf,
    pub task: String,
    pub max_files: u64,
    pub max_file_bytes: u64,
}

/// A line of the journal, in JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// Written before the task is started, so that without it the task never was.
    Supervisor(Identity),
    /// Written before it is made.
    Cgroup(Cgroup),
    FirstProcess(Identity),
    Started {
        at: Timestamp,
    },
    StartFailed(StartError),
    /// Written when none of the task's processes is left and all its output is in the logs.
    Exited {
        at: Timestamp,
        exit: Exit,
    },
}

/// What a journal says so far.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Journal {
    pub supervisor: Option<Identity>,
    pub cgroup: Option<Cgroup>,
    pub first_process: Option<Identity>,
    pub started: Option<Timestamp>,
    pub failure: Option<StartError>,
    pub exit: Option<(Timestamp, Exit)>,
}

impl Journal {
    /// Skips a line that is half written, or of a kind that this build does not know.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut journal = Self::default();
        for entry in bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
            match entry {
                Entry::Supervisor(identity) => journal.supervisor = Some(identity),
                Entry::Cgroup(cgroup) => journal.cgroup = Some(cgroup),
                Entry::FirstProcess(identity) => journal.first_process = Some(identity),
                Entry::Started { at } => journal.started = Some(at),
                Entry::StartFailed(error) => journal.failure = Some(error),
                Entry::Exited { at, exit } => journal.exit = Some((at, exit)),
            }
        }
        journal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The golden sets hold no such task.
    #[test]
    fn the_spec_of_an_isolated_task_of_the_first_release_can_be_read() {
        let stored = serde_json::json!({
            "command": "/bin/sleep", "command_dirs": ["/local", "/"], "args": ["9"], "work_dir": "/",
            "env": [["A", "b"]], "kill_signal": 2, "open_files": 1024, "user": [{"uid": 1, "gid": 2}, [3]],
            "logs": {"alloc_dir": "/a", "task": "t", "max_files": 1, "max_file_bytes": 2},
            "cgroup": [
                {"version": "v2", "directories": {"cpu": "/c", "memory": "/c", "pids": "/c"}},
                {"cpu_mhz": 1, "memory_mb": 2, "memory_limit_mb": 3, "pids": 4},
            ],
            "isolation": {
                "task_dir": "/a/t", "shared_dir": "/a/alloc", "hidden": ["/d"], "user": {"uid": 1, "gid": 2},
                "groups": [3], "capabilities": 5, "volumes": [{"source": "/s", "target": "/t", "read_only": true}],
            },
        });
        let Spec { cgroup, isolation, user, .. } = serde_json::from_value(stored).unwrap();
        let (isolation, limits) = (isolation.unwrap(), cgroup.unwrap().1);
        assert_eq!((isolation.capabilities, isolation.volumes.len(), &isolation.groups[..]), (5, 1, &[3][..]));
        assert_eq!((limits.memory_limit_mb, limits.pids, user), (Some(3), Some(4), Some((isolation.user, vec![3]))));
    }

    #[test]
    fn the_journal_of_the_first_release_can_be_read() {
        let journal = Journal::parse(
            br#"{"supervisor":{"pid":41,"started":900,"boot":"b"}}
{"started":{"at":"1970-01-01T00:00:01Z"}}
{"start_failed":{"message":"no","transient":true}}
{"from_a_later_build":{}}
{"exited":{"at":"1970-01-01T00:00:02Z","exit":{"code":3}}}
{"exited":{"at":"19"#,
        );
        let second = |count: i64| Timestamp::from_unix_nanos(count * 1_000_000_000);
        let expected = Journal {
            supervisor: Some(Identity { pid: 41, started: 900, boot: "b".to_owned() }),
            cgroup: None,
            first_process: None,
            started: Some(second(1)),
            failure: Some(StartError { message: "no".to_owned(), transient: true }),
            exit: Some((second(2), Exit::Code(3))),
        };
        assert_eq!(journal, expected);
        let limited = Journal::parse(br#"{"cgroup":{"version":"v1","directories":{"cpuacct":"/a","memory":"/m"}}}"#);
        assert!(limited.cgroup.is_some());
    }
}
