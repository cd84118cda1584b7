//! Starts every child, and on a signal or a failure to start, stops them in order.

use std::io::Write;

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::JoinSet,
};

use super::child::{Child, Kind, Stage};

/// What SIGHUP does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hangup {
    /// The terminal has gone.
    Stops,
    /// Every child gets it, and those that have certificates read them again.
    IsPassedOn,
}

/// Calls `ready` once all are healthy, and returns when all have ended.
pub async fn supervise(children: &[Child], hangup: Hangup, ready: impl Fn()) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let (stage, hurry) = (watch::Sender::new(Stage::Starting), watch::Sender::new(0));
    let (hangups, mut running) = (watch::Sender::new(()), JoinSet::new());
    for child in children {
        let kind = child.kind;
        let kept = child.clone().keep_running(stage.subscribe(), hurry.subscribe(), hangups.subscribe());
        running.spawn(async move { (kind, kept.await) });
    }
    let mut healthy = std::pin::pin!(async {
        for child in children {
            child.until_healthy().await;
        }
    });
    let mut left: Vec<Kind> = children.iter().map(|child| child.kind).collect();
    let (mut outcome, mut stopping) = (Ok(()), false);
    while let Some(first) = left.iter().min() {
        if stopping {
            stage.send_replace(Stage::Stopping(*first));
        }
        let starting = *stage.borrow() == Stage::Starting;
        tokio::select! {
            () = &mut healthy, if starting => {
                stage.send_replace(Stage::Running);
                ready();
            }
            is_hangup = signals.next() => {
                if is_hangup && hangup == Hangup::IsPassedOn {
                    hangups.send_replace(());
                } else if std::mem::replace(&mut stopping, true) {
                    hurry.send_modify(|signals| *signals += 1);
                } else if left.contains(&Kind::Agent) {
                    _ = writeln!(std::io::stdout(), "Stopping every task. Press Ctrl-C again to kill them at once.");
                }
            }
            Some(ended) = running.join_next() => {
                let (kind, ended) = ended?;
                if let Some(at) = left.iter().position(|other| *other == kind) {
                    left.swap_remove(at);
                }
                (outcome, stopping) = (outcome.and(ended), true);
            }
        }
    }
    outcome
}

/// Ctrl-C, SIGTERM and SIGHUP.
struct Signals([tokio::signal::unix::Signal; 3]);

impl Signals {
    fn new() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?]))
    }

    /// Whether it was SIGHUP.
    async fn next(&mut self) -> bool {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => false,
            _ = terminate.recv() => false,
            _ = hangup.recv() => true,
        }
    }
}
