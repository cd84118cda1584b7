//! A line of progress on a terminal, which is gone before anything else is printed.

use std::{
    io::{self, IsTerminal},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use drayman_bus::backup::Reached;
use drayman_gateway::offline::{Progress, Watcher};

use crate::client::output;

/// Quick answers show none.
const DELAY: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_millis(100);

pub struct Meter {
    /// `None` if nothing is ever to be shown.
    due: Option<Instant>,
    is_shown: bool,
}

impl Meter {
    fn new() -> Self {
        // A pager or another reader of a pipe may be drawing on the same terminal.
        let is_piped = rustix::fs::fstat(io::stdout())
            .is_ok_and(|stat| rustix::fs::FileType::from_raw_mode(stat.st_mode) == rustix::fs::FileType::Fifo);
        Self { due: (io::stderr().is_terminal() && !is_piped).then(|| Instant::now() + DELAY), is_shown: false }
    }

    fn show(&mut self, text: impl FnOnce() -> String) {
        if self.due.is_some_and(|due| Instant::now() >= due) {
            _ = output::write(io::stderr().lock(), format!("\r{}\x1b[K", text()).as_bytes());
            (self.due, self.is_shown) = (Some(Instant::now() + REFRESH), true);
        }
    }

    pub fn of_file() -> Watcher {
        let mut meter = None;
        Box::new(move |progress| match progress {
            Progress::Read { bytes, of } => meter.get_or_insert_with(Self::new).show(|| {
                let share = bytes.saturating_mul(100).checked_div(of).map(|percent| format!(", {percent}%"));
                format!("Reading the export: {} MiB{}", bytes >> 20, share.unwrap_or_default())
            }),
            Progress::Ended => meter = None,
        })
    }

    /// The gateway does not say how far it has come, so this shows for how long it has been at work.
    pub fn while_waiting<T>(wait: impl FnOnce() -> T) -> T {
        Self::showing(|elapsed| format!("Reading the history: {:.1}s", elapsed.as_secs_f32()), wait)
    }

    /// Shows the index that `work` has reached, once it has reached one.
    pub fn during<T>(doing: &str, work: impl FnOnce(&Reached) -> T) -> T {
        let reached = Reached::default();
        let line = |elapsed: Duration| match reached.get().0 {
            0 => format!("{doing}: {:.1}s", elapsed.as_secs_f32()),
            index => format!("{doing}: {:.1}s, at index {index}", elapsed.as_secs_f32()),
        };
        Self::showing(line, || work(&reached))
    }

    fn showing<T>(line: impl Fn(Duration) -> String + Send, wait: impl FnOnce() -> T) -> T {
        let (mut meter, started) = (Self::new(), Instant::now());
        if meter.due.is_none() {
            return wait();
        }
        thread::scope(|scope| {
            let (_waiting, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(REFRESH) == Err(mpsc::RecvTimeoutError::Timeout) {
                    meter.show(|| line(started.elapsed()));
                }
            });
            wait()
        })
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.is_shown {
            _ = output::write(io::stderr().lock(), b"\r\x1b[K");
        }
    }
}
