//! Compiling the command and the C library, and checking what they ask of a board.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use super::tree::{Content, Tree};
use crate::tools;

const TARGET: &str = "aarch64-unknown-linux-gnu";

const PACKAGES: [&str; 3] = ["--locked", "--package=deltastep-cli", "--package=deltastep-capi"];

/// The levels of optimisation in a quick build. The first is for all that are not ours.
const QUICK_LEVELS: [(&str, u32); 7] = [
    ("*", 0),
    ("half", 3),
    ("libm", 3),
    ("deltastep-check", 1),
    ("deltastep-cli", 0),
    ("deltastep-pack", 0),
    ("deltastep-text", 0),
];

/// That of JetPack 5.
const NEWEST_GLIBC: [u32; 2] = [2, 31];

const GCC: &str = "14.3.0";
const CONDA_TARGET: &str = "aarch64-conda-linux-gnu";

/// Gives the folder that has the results.
pub fn for_this_machine(is_debug: bool) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(tools::root()).args(["build", "--quiet"]);
    // `cargo run` sets these for this program. Some build scripts watch them, and would run again.
    tools::remove_variables(&mut cargo, &["CARGO_MANIFEST_", "CARGO_PKG_"]);
    // With every target, features are those of the tests, whose build then serves.
    let flags = if is_debug { ["--locked", "--workspace", "--all-targets"] } else { PACKAGES };
    tools::run(cargo.args(flags).args((!is_debug).then_some("--release")))?;
    Ok(tools::build_folder(if is_debug { "debug" } else { "release" }))
}

/// The same for a board, with the kernels in `cubins`.
pub fn for_aarch64(cubins: &Path, is_quick: bool) -> Result<PathBuf> {
    let gcc = cross_gcc()?;
    let tool = |name: &str| gcc.join(format!("bin/{CONDA_TARGET}-{name}"));
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let registry =
        cargo_home.or(env::home_dir().map(|home| home.join(".cargo"))).unwrap_or_default();
    let registries = fs::read_dir(registry.join("registry/src")).into_iter().flatten().flatten();
    // Paths reach a binary through the places of panics. The last that matches counts.
    let mut places = vec![(tools::root().into(), "deltastep"), (tools::folder()?, "tools")];
    places.push((tools::build_folder(""), "target"));
    places.extend(registries.map(|entry| (entry.path(), "registry")));
    let remap =
        |flag| places.iter().map(move |(from, to)| format!("{flag}={}={to}", from.display()));

    let mut cargo = tools::cargo_from_source("build", "std,panic_unwind", TARGET, "cross")?;
    cargo
        .args(PACKAGES)
        .env("DELTASTEP_CUBINS", cubins)
        .env("CARGO_ENCODED_RUSTFLAGS", Vec::from_iter(remap("--remap-path-prefix")).join("\x1f"))
        .env("CARGO_PROFILE_RELEASE_STRIP", "symbols")
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", tool("gcc"))
        .env("CC_aarch64_unknown_linux_gnu", tool("gcc"))
        .env("AR_aarch64_unknown_linux_gnu", tool("ar"));
    for (package, level) in QUICK_LEVELS.into_iter().filter(|_| is_quick) {
        cargo.arg(format!("--config=profile.release.package.\"{package}\".opt-level={level}"));
    }
    tools::run(&mut cargo)?;

    let folder = tools::build_folder("cross").join(TARGET).join("release");
    for name in ["deltastep", "libdeltastep_c.so"] {
        let mut readelf = Command::new(tool("readelf"));
        check_needs(
            name,
            &tools::output(readelf.args(["-W", "-d", "-V"]).arg(folder.join(name)))?,
        )?;
    }
    Ok(folder)
}

/// Holds a file to what JetPack 5 has, by the listing of its dynamic section and its versions.
fn check_needs(name: &str, listing: &str) -> Result<()> {
    let versions = listing.split("Name: GLIBC_").skip(1).map(|rest| {
        let version = rest.split_whitespace().next().unwrap_or_default();
        // A name that is no number, such as ABI_DT_RELR, is newer than all that we allow.
        version.split('.').map(|part| part.parse().unwrap_or(u32::MAX)).take(2).collect::<Vec<_>>()
    });
    let newest = versions.max();
    ensure!(
        newest.as_ref().is_some_and(|it| it[..] <= NEWEST_GLIBC[..]),
        "{name} needs glibc {newest:?}"
    );
    ensure!(!listing.contains("PATH)"), "{name} looks for libraries in a folder of this machine");
    Ok(())
}

/// With glibc 2.28.
fn cross_gcc() -> Result<PathBuf> {
    let packages = [format!("gcc_impl_linux-aarch64={GCC}"), "sysroot_linux-aarch64=2.28".into()];
    let prefix = tools::install_with_dependencies(&format!("gcc-aarch64-{GCC}"), &packages)?;
    // All that this file adds to the compiler's own rules is its folder, as a run path in each result.
    let specs = gcc_libraries(&prefix).join("specs");
    if specs.exists() {
        fs::remove_file(specs)?;
    }
    Ok(prefix)
}

fn gcc_libraries(prefix: &Path) -> PathBuf {
    prefix.join(format!("lib/gcc/{CONDA_TARGET}/{GCC}"))
}

/// The libraries below a container. The board's own driver is mounted beside them, so they are as new as
/// JetPack 7's.
pub fn c_runtime() -> Result<Tree> {
    const GLIBC: [&str; 7] =
        ["c.so.6", "dl.so.2", "m.so.6", "pthread.so.0", "resolv.so.2", "rt.so.1", "util.so.1"];
    const NOTICE: &str = "\
/lib has conda-forge's builds of the GNU C Library 2.39 (LGPL-2.1-or-later), and of the run-time
libraries of GCC 14.3 (GPL-3.0-or-later WITH GCC-exception-3.1), without their debugging symbols.
";
    let glibc = tools::install("glibc-aarch64-2.39", &["sysroot_linux-aarch64=2.39".into()])?;
    let (glibc, gcc) = (glibc.join(CONDA_TARGET).join("sysroot/lib64"), cross_gcc()?);
    let mut tree = Tree::default();
    for name in
        GLIBC.map(|name| format!("lib{name}")).into_iter().chain(["ld-linux-aarch64.so.1".into()])
    {
        tree.add(&format!("lib/{name}"), Content::Program(glibc.join(&name)));
    }
    for name in ["libgcc_s.so.1", "libstdc++.so.6"] {
        let stripped = tools::build_folder("cross").join(name);
        let mut strip = Command::new(gcc.join(format!("bin/{CONDA_TARGET}-strip")));
        tools::run(strip.arg(gcc_libraries(&gcc).join(name)).arg("-o").arg(&stripped))?;
        tree.add(&format!("lib/{name}"), Content::Program(stripped));
    }
    tree.add("lib64", Content::Link("lib".into()));
    tree.add("usr/share/doc/NOTICE", Content::Text(NOTICE.into()));
    Ok(tree)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_glibc_or_a_run_path_is_refused() {
        let needs =
            |more: &str| check_needs("file", &format!("Name: GLIBC_2.17  Flags\n{more}")).is_ok();
        assert!(needs("Name: GLIBC_2.31 ") && needs("Name: GLIBC_2.4.1 "));
        assert!(
            !needs("Name: GLIBC_2.34 ")
                && !needs("Name: GLIBC_ABI_DT_RELR ")
                && !needs("(RPATH) [/x]")
        );
        assert!(check_needs("file", "").is_err());
    }
}
