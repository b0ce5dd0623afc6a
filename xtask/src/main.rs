//! Maintenance commands, run as `cargo xtask COMMAND`.

mod assemble;
mod cubins;
mod dist;
mod header;
mod lint;
mod modules;
mod ptx;
mod stamp;
mod text;
mod tools;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Maintenance commands. Tools come from conda-forge through micromamba, into $DELTASTEP_TOOLS or
/// ~/.cache/deltastep.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Cross-compile for aarch64, and write a tarball, a .deb and an OCI image
    Dist(dist::Args),
    /// Build the command and the C library for this machine, and install them
    Install {
        /// It gets bin, include, lib and share
        prefix: PathBuf,
        /// Take the build that the tests use, and not that with --release
        #[arg(long)]
        debug: bool,
    },
    /// Compile the PTX ahead of time, and print a DELTASTEP_CUBINS with which a build embeds the result
    Cubins(cubins::Args),
    /// Compile the kernels, and rewrite gpu/ptx
    Ptx {
        /// Only the files with this in their name
        #[arg(default_value = "", conflicts_with = "check")]
        name: String,
        /// Write nothing, and fail if a file is stale
        #[arg(long)]
        check: bool,
    },
    /// Rewrite capi/include/deltastep.h
    Header {
        /// Write nothing, and fail if it is stale
        #[arg(long)]
        check: bool,
    },
    /// Build the cart-pole's firmware for a Cortex-M4F, and print its path
    CortexM,
    /// Print a CUDA_LIBRARY_PATH with which the `cust` feature builds without CUDA
    CudaStub,
}

const CORTEX_M: &str = "thumbv7em-none-eabihf";

fn main() -> ExitCode {
    let print = |path: PathBuf| println!("{}", path.display());
    let done = match Command::parse() {
        Command::Dist(args) => dist::run(&args),
        Command::Install { prefix, debug } => dist::install(&prefix, debug),
        Command::Cubins(args) => cubins::fill_folder(&args).map(print),
        Command::Ptx { check: true, .. } => ptx::check(),
        Command::Ptx { name, .. } => ptx::regenerate(&name),
        Command::Header { check } => header::run(check),
        Command::CortexM => cortex_m().map(print),
        Command::CudaStub => tools::cuda_stub().map(print),
    };
    if let Err(error) = done {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn cortex_m() -> Result<PathBuf> {
    let mut cargo = tools::cargo_from_source("build", "core", CORTEX_M, "cortex-m")?;
    // The linker finds `memory.x` there.
    cargo.current_dir(tools::root().join("examples/cartpole/firmware"));
    cargo.args(["--example=cortex-m", "--no-default-features", "--features=cortex-m"]);
    tools::run(cargo.env("RUSTFLAGS", "-Dwarnings -Clink-arg=-Tlink.x"))?;
    Ok(tools::build_folder("cortex-m").join(CORTEX_M).join("release/examples/cortex-m"))
}
