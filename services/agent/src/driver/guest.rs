//! A program that is run inside a task, beside the task's own.

use std::{pin::Pin, time::Duration};

use bytes::Bytes;
use drayman_events::{Exit, job::Program, wire::LogStream};
use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::Drivers;
use crate::core::RunId;

/// Of a script's output, the rest is read and dropped.
const KEPT_OUTPUT_BYTES: usize = 4096;

#[derive(Debug, Clone)]
pub struct Visit {
    pub program: Program,
    /// Otherwise it has pipes.
    pub tty: bool,
}

/// Dropping `control` kills the program, and what it has started.
pub struct Guest {
    /// Shut it down and drop it to end the program's input.
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
    /// While this is not read, the program waits.
    pub output: BoxStream<'static, (LogStream, Bytes)>,
    pub control: Box<dyn Control>,
}

pub trait Control: Send + Sync {
    /// Has no effect without a terminal.
    fn resize(&self, rows: u16, columns: u16) -> BoxFuture<'_, ()>;

    /// Call it once the output has ended.
    fn wait(&self) -> BoxFuture<'_, Exit>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ran {
    /// Code 127 if there is no such program, and 126 if it cannot be run.
    pub exit: Exit,
    /// The beginning of its standard output and error, mixed.
    pub output: String,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RunError {
    #[error("it was killed after {0:?}")]
    TimedOut(Duration),
    #[error("it cannot be run: {0}")]
    CannotRun(String),
}

impl Drivers {
    /// Runs `program` to its end inside the run, which `Core::running` gives for `task`. It has no input.
    pub async fn run_inside(
        &self,
        task: &drayman_events::job::Task,
        run: &RunId,
        program: Program,
        timeout: Duration,
    ) -> Result<Ran, RunError> {
        let driver = self.of(task);
        let whole = async {
            let entered = driver.enter(run, Visit { program, tty: false }).await;
            let Guest { mut stdin, mut output, control } = entered.map_err(RunError::CannotRun)?;
            _ = stdin.shutdown().await;
            drop(stdin);
            let mut kept = Vec::new();
            while let Some((_, data)) = output.next().await {
                kept.extend(data.iter().take(KEPT_OUTPUT_BYTES - kept.len()));
            }
            Ok(Ran { exit: control.wait().await, output: String::from_utf8_lossy(&kept).into_owned() })
        };
        tokio::time::timeout(timeout, whole).await.unwrap_or(Err(RunError::TimedOut(timeout)))
    }
}
