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
mod latency;
mod memory;
mod output_file;
mod replay;
mod selftest;

use std::process::ExitCode;

use args::Command;
use device::DeviceChoice;
use failure::Failure;

fn main() -> ExitCode {
    let (device, command) = args::parse();
    match run(device, &command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            console::error(&failure);
            failure.exit_code()
        }
    }
}

fn run(device: DeviceChoice, command: &Command) -> Result<(), Failure> {
    match command {
        Command::Latency(args) => latency::run(device, args),
        Command::Replay(args) => replay::run(device, args),
        Command::Selftest => selftest::run(device),
        Command::Doctor(args) => doctor::run(device, args),
    }
}
