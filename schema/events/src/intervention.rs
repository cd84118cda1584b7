//! What an operator does to an allocation that is under way. Sent in bincode: append variants, change nothing.

use serde::{Deserialize, Serialize};

use crate::{Exit, Signal, Span, TaskName, job::Program, wire::LogStream};

/// The log keeps who asked. The node is asked directly, and reports what follows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intervention {
    Restart(Restarted),
    /// `None` is every task that runs.
    Signal(Option<TaskName>, Signal),
    /// Without its arguments, which may hold secrets.
    Exec {
        task: TaskName,
        command: String,
        action: Option<String>,
    },
}

/// Which of an allocation's tasks run again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Restarted {
    Running,
    /// Those that have finished too, in the order of their hooks.
    All,
    Task(TaskName),
}

/// An agent kills a session's program once it has heard nothing of the session for this long.
pub const SESSION_SILENCE: Span = Span::from_secs(30);

/// One step of a session with a program inside a task. All but the first may be sent again if no answer comes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExecStep {
    /// Gives `()`.
    Start {
        task: TaskName,
        program: Program,
        tty: bool,
    },
    /// Gives whether it was taken; if not, the program is behind. Numbers count from zero, here and in the next.
    Input {
        number: u64,
        input: ExecInput,
    },
    /// Gives an [`ExecOutput`], which is empty if there was none within `wait`.
    Output {
        number: u64,
        wait: Span,
    },
    /// Gives `()`, as do the rest.
    Resize {
        rows: u16,
        columns: u16,
    },
    KeepAlive,
    Close,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExecInput {
    Data(Vec<u8>),
    End,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecOutput {
    pub pieces: Vec<(LogStream, Vec<u8>)>,
    /// Nothing follows it.
    pub exit: Option<Exit>,
}
