//! The `deltastep` command.
//!
//! Each subcommand is a module with an `Args` and a `run`. Results go to standard output and
//! messages to standard error, both through [`console`]; a [`Failure`] sets the exit status.

mod allocations;
mod args;
mod console;
mod delta;
mod device;
mod doctor;
mod failure;
mod images;
mod inspect;
mod latency;
mod memory;
mod pack;
mod policy;
mod pool;
mod prefill;
mod profile;
mod replay;
mod run;
mod selftest;
mod traffic;

use std::process::ExitCode;

use args::Command;
use device::Choice;
use failure::Failure;

fn main() -> ExitCode {
    let (choice, command) = args::parse();
    match run(choice, &command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            console::error(&failure);
            failure.exit_code()
        }
    }
}

fn run(choice: Choice, command: &Command) -> Result<(), Failure> {
    match command {
        Command::Latency(args) => latency::run(choice, args),
        Command::Profile(args) => profile::run(choice, args),
        Command::Inspect(args) => inspect::run(choice, args),
        Command::Run(args) => run::run(choice, args),
        Command::Replay(args) => replay::run(choice, args),
        Command::Selftest { image: None } => selftest::run(choice),
        Command::Selftest { image: Some(image) } => policy::selftest::run(choice, image),
        Command::Doctor(args) => doctor::run(choice.device, args),
        Command::Pack(args) => pack::run(choice, args),
    }
}
