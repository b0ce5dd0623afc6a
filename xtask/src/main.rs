//! Maintenance commands, run as `cargo xtask COMMAND`.

mod assemble;
mod lint;
mod modules;
mod ptx;
mod text;
mod tools;

use std::process::ExitCode;

use anyhow::Result;

const USAGE: &str = "\
usage: cargo xtask COMMAND

  ptx [NAME]   compile the kernels and rewrite gpu/ptx, or the files with NAME in their name
  ptx --check  fail if gpu/ptx is stale, or if ptxas refuses it or exceeds its limits
  cross-check  compile the host crate for aarch64 Linux and, without `cuda`, for a Cortex-M
  cuda-stub    print a CUDA_LIBRARY_PATH with which the `cust` feature builds without CUDA

Tools come from conda-forge through micromamba, into $DELTASTEP_TOOLS or ~/.cache/deltastep.";

fn main() -> ExitCode {
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let done = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["ptx"] => ptx::regenerate(""),
        ["ptx", "--check"] => ptx::check(),
        ["ptx", name] => ptx::regenerate(name),
        ["cross-check"] => cross_check(),
        ["cuda-stub"] => tools::cuda_stub().map(|folder| println!("{}", folder.display())),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = done {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// With `core` as the only library built, this also proves that neither `std` nor `alloc` is used.
fn cross_check() -> Result<()> {
    for (target, features) in [("aarch64-unknown-linux-gnu", "cuda"), ("thumbv7em-none-eabihf", "")]
    {
        let mut cargo = tools::cargo_with_core("build", target, "cross")?;
        cargo.args(["--package=deltastep", "--no-default-features", "--features", features]);
        tools::run(cargo.env("RUSTFLAGS", "-Dwarnings"))?;
    }
    Ok(())
}
