//! The command line's grammar.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::device::Choice;
use crate::{doctor, inspect, latency, pack, profile, replay, run};

/// Packs, runs, times and replays models for deltastep. Without a command, runs `latency`.
#[derive(Parser)]
#[command(
    name = "deltastep",
    version,
    after_help = "Exit status: 0 done, 1 a check or a deadline failed, 2 bad input or no such device."
)]
struct Cli {
    #[command(flatten)]
    choice: Choice,

    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten, next_help_heading = "Options without a command, as for latency")]
    latency: latency::Options,
}

/// What to do.
#[derive(Subcommand)]
pub enum Command {
    /// Check the results of the KDA step or of an image, then time it
    Latency(latency::Args),
    /// Show each op's time, bytes, share of the memory's limit and wait at barriers
    Profile(profile::Args),
    /// Verify an image, and print its layers and the memory that it needs
    Inspect(inspect::Args),
    /// Stream a language model's reply to a prompt, or step a model through token ids or a file
    Run(run::Args),
    /// Run a flight recorder's dump again, or recorded tensors through the fused step
    Replay(replay::Args),
    /// Hold every op against the f64 reference and, on a GPU, against the CPU's bits
    Selftest {
        /// Hold this policy against the rollout that `pack --check` embedded, instead
        image: Option<PathBuf>,
    },
    /// Report the board, driver and settings that affect latency, and what to change
    Doctor(doctor::Args),
    /// Turn a checkpoint into an image, and quantise it if asked
    Pack(pack::Args),
}

/// Reads the process's arguments. On `--help` or a mistake, prints and exits.
pub fn parse() -> (Choice, Command) {
    let mut grammar = Cli::command();
    let matches = grammar.get_matches_mut();
    if let Some(message) = misplaced_option(&grammar, &matches) {
        grammar.error(ErrorKind::ArgumentConflict, message).exit();
    }
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    (cli.choice, cli.command.unwrap_or(Command::Latency(cli.latency.into())))
}

/// Finds an option of the bare command in front of a subcommand, where it would have no effect.
///
/// clap's `args_conflicts_with_subcommands` would refuse `--device` there too.
fn misplaced_option(grammar: &clap::Command, matches: &ArgMatches) -> Option<String> {
    let command = matches.subcommand_name()?;
    let option = grammar.get_arguments().find(|option| {
        !option.is_global_set()
            && matches.ids().any(|id| id == option.get_id())
            && matches.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
    })?;
    Some(format!("'{option}' stands before '{command}'; a command's options go after it"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grammar_is_consistent() {
        Cli::command().debug_assert();
    }
}
