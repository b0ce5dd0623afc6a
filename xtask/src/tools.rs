//! The tools that stable Rust does not bring, installed from conda-forge on first use.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

/// The first release that marks device functions convergent. Without that, the optimiser may move
/// a barrier or a shuffle into a branch.
const RUST: &str = "1.96.0";

const HOST: &str = "x86_64-unknown-linux-gnu";

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

/// Where a kind of build keeps its files.
pub fn build_folder(name: &str) -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or(root().join("target"), |dir| root().join(dir)).join(name)
}

/// Runs a command, with its output on standard error.
pub fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.stdout(std::io::stderr()).status();
    let status = status.with_context(|| format!("cannot start {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}

/// Runs a command, and gives what it prints.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output =
        command.env("LC_ALL", "C").output().with_context(|| format!("cannot start {name}"))?;
    ensure!(output.status.success(), "{name} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Keeps the environment variables that start so from a command.
pub fn remove_variables(command: &mut Command, prefixes: &[&str]) {
    for (name, _) in env::vars_os() {
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
}

/// A cargo command that builds these `libraries`, such as `core`, from source for `target`, whatever the
/// caller's settings.
pub fn cargo_from_source(
    verb: &str,
    libraries: &str,
    target: &str,
    folder: &str,
) -> Result<Command> {
    let packages = ["rust", "rust-src", &format!("rust-std-{HOST}")].map(|p| format!("{p}={RUST}"));
    let prefix = install(&format!("rust-{RUST}"), &packages)?;
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = [prefix.join("bin"), prefix.join(format!("lib/rustlib/{HOST}/bin"))];

    let mut cargo = Command::new(prefix.join("bin/cargo"));
    let settings = ["RUST", "CARGO_BUILD_", "CARGO_ENCODED_", "CARGO_PROFILE_", "LD_LIBRARY_"];
    remove_variables(&mut cargo, &settings);
    cargo
        .current_dir(root())
        .env("PATH", env::join_paths(path.into_iter().chain(env::split_paths(&inherited)))?)
        .env("RUSTC_BOOTSTRAP", "1")
        .args([
            verb,
            "--quiet",
            "--release",
            &format!("-Zbuild-std={libraries}"),
            "--target",
            target,
        ])
        .arg("--target-dir")
        .arg(build_folder(folder));
    Ok(cargo)
}

/// The assembler of a CUDA release.
pub fn ptxas(cuda: &str) -> Result<PathBuf> {
    Ok(install(&format!("ptxas-{cuda}"), &[format!("cuda-nvcc-tools={cuda}")])?.join("bin/ptxas"))
}

/// A folder whose `lib64/libcuda.so` is NVIDIA's stub for linking.
pub fn cuda_stub() -> Result<PathBuf> {
    let prefix = install("cuda-stub", &["cuda-driver-dev_linux-64=12.9".into()])?;
    fs::create_dir_all(prefix.join("lib64"))?;
    let stub = prefix.join("targets/x86_64-linux/lib/stubs/libcuda.so");
    fs::copy(stub, prefix.join("lib64/libcuda.so"))?;
    Ok(prefix)
}

/// Where the tools are kept.
pub fn folder() -> Result<PathBuf> {
    Ok(match env::var_os("DELTASTEP_TOOLS") {
        Some(folder) => std::path::absolute(folder)?,
        None => env::home_dir().context("set HOME or DELTASTEP_TOOLS")?.join(".cache/deltastep"),
    })
}

/// The folder that has just these packages.
pub fn install(name: &str, packages: &[String]) -> Result<PathBuf> {
    create(name, packages, &["--no-deps"])
}

/// The folder that has these packages, and all that they need.
pub fn install_with_dependencies(name: &str, packages: &[String]) -> Result<PathBuf> {
    create(name, packages, &[])
}

fn create(name: &str, packages: &[String], flags: &[&str]) -> Result<PathBuf> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let prefix = folder()?.join(name);
    // Written last, so that an interrupted installation is made again.
    let complete = prefix.join(".complete");
    if !complete.exists() {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "the toolchains are set up on x86-64 Linux only"
        );
        eprintln!("installing {} in {}", packages.join(" "), prefix.display());
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--override-channels"]).args(flags);
        micromamba.args(["--channel", "conda-forge", "--prefix"]).arg(&prefix).args(packages);
        run(&mut micromamba).context("this needs micromamba on the PATH, and conda-forge")?;
        fs::write(complete, "")?;
    }
    Ok(prefix)
}
