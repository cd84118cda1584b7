//! Serves `drayman.inject`. `drayman_injection` and `judge` are pure, and turn a message into a command or a reason.
//!
//! The waiting is done in tasks of their own, so the relay's loop only ever lends its state for a moment.

mod intake;
mod judge;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::BTreeMap;

use drayman_bus::{Bus, CommandClient};
use drayman_events::{Actor, Command, Index, Logged, injection::Injection};
use drayman_state::State;
use tokio::sync::{mpsc, oneshot};

/// What the worker asks of the relay's loop, once its state has reached an index.
#[derive(Debug)]
pub(crate) struct Question(Index, About);

#[derive(Debug)]
enum About {
    Command(Injection, oneshot::Sender<Result<(Command, Index), String>>),
    /// The index of the last injected event of that type.
    Latest(&'static str, oneshot::Sender<Option<Index>>),
}

/// The loop's side of the work.
#[derive(Debug, Default)]
pub(crate) struct Injections {
    open: Option<Question>,
    latest: BTreeMap<&'static str, Index>,
}

/// Serves until the receiver is dropped, and then refuses the injections that still wait.
pub(crate) async fn start(bus: &Bus) -> anyhow::Result<mpsc::Receiver<Question>> {
    let (ask, questions) = mpsc::channel(1);
    let queue = intake::start(bus, ask.clone()).await?;
    tokio::spawn(worker::Worker { bus: bus.clone(), commands: CommandClient::start(bus, None), ask }.run(queue));
    Ok(questions)
}

impl Injections {
    pub fn observe(&mut self, logged: &Logged) {
        if logged.actor == Actor::Injection {
            self.latest.insert(logged.event.name(), logged.index);
        }
    }

    /// The worker asks one at a time, so it has given up on any earlier one.
    pub fn take_question(&mut self, question: Question) {
        self.open = Some(question);
    }

    pub fn answer(&mut self, state: &State) {
        let Some(Question(_, about)) = self.open.take_if(|Question(after, _)| *after <= state.index()) else { return };
        match about {
            About::Command(injection, answer) => {
                let command = judge::command(state, injection, drayman_bus::random_id());
                _ = answer.send(command.map(|command| (command, state.index())));
            }
            About::Latest(kind, answer) => _ = answer.send(self.latest.get(kind).copied()),
        }
    }
}
