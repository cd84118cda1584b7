//! The one binary. Each service is a subcommand, and runs as its own process.

mod client;
mod flags;
mod serve;
mod signing_in;
#[cfg(test)]
mod surface;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// A workload orchestrator that runs Nomad's job files and can explain everything it did
#[derive(Debug, Parser)]
#[command(name = "drayman", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Client(client::Command),
    #[command(flatten)]
    Serve(serve::Command),
}

fn main() -> ExitCode {
    // There is one supervisor for every task, so it must not pay for the parser or a runtime.
    if std::env::args_os().nth(1).is_some_and(|first| first == drayman_agent::SUPERVISOR_COMMAND) {
        return drayman_agent::supervise();
    }
    let arguments = flags::with_double_dashes(Cli::command(), std::env::args_os());
    let outcome = match Cli::try_parse_from(&arguments) {
        Ok(Cli { command: Command::Client(command) }) => command.run(Cli::command),
        Ok(Cli { command: Command::Serve(command) }) => command.run(),
        Err(usage) => {
            match flags::explain_unknown(&Cli::command(), &arguments, &usage) {
                Some(problem) => client::note(format_args!("error: {problem}")),
                None => _ = usage.print(),
            }
            // Clap would exit 2, which `job run` keeps for work that is waiting.
            Ok(if usage.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
        }
    };
    outcome.unwrap_or_else(|error| {
        client::note(format_args!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
