//! From the kernels' source to the committed PTX.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use deltastep_gpu::delta::Variant;
use deltastep_gpu::ptx::{DELTA_STEP, Image};

use crate::{assemble, lint, tools};

const TARGET: &str = "nvptx64-nvidia-cuda";

const LLVM_OPTIONS: [&str; 7] = [
    // A register array stays in registers only if every loop over it is unrolled in full.
    "-unroll-threshold=20000",
    // Other loops gain nothing from copies of their body, which would double the image.
    "-unroll-runtime=false",
    "-unroll-allow-partial=false",
    "-unroll-peel-max-count=0",
    "-enable-nontrivial-unswitch=false",
    // Work hoisted out of the loop over phases delays a warp's first load, and holds registers.
    "-opt-disable=licm",
    "-disable-machine-licm",
];

/// Rewrites the committed images.
pub fn regenerate() -> Result<()> {
    for image in &DELTA_STEP {
        fs::write(path(image), compile(image)?)?;
    }
    inspect()
}

/// Holds the committed images against the source.
pub fn check() -> Result<()> {
    for image in &DELTA_STEP {
        let path = path(image);
        let is_fresh = fs::read_to_string(&path)? == compile(image)?;
        ensure!(is_fresh, "{} is stale: run `cargo xtask ptx`", path.display());
    }
    inspect()
}

fn inspect() -> Result<()> {
    for image in &DELTA_STEP {
        let path = path(image);
        lint::check(image, &fs::read_to_string(&path)?)
            .and_then(|()| assemble::check(image, &path))
            .with_context(|| path.display().to_string())?;
    }
    Ok(())
}

fn path(image: &Image) -> PathBuf {
    tools::root().join(format!("gpu/ptx/delta_step.sm_{}.ptx", image.architecture))
}

fn compile(image: &Image) -> Result<String> {
    let folder = format!("ptx/sm_{}", image.architecture);
    let options = LLVM_OPTIONS.map(|option| format!("-Cllvm-args={option}")).join(" ");
    let mut cargo = tools::cargo_with_core("rustc", TARGET, &folder)?;
    // Everything is inlined into the entry points, so the crate's assembly needs no linking.
    let output = tools::build_folder(&folder).join("delta_step.ptx");
    cargo.args(["--package=deltastep-gpu", "--", "-Dwarnings"]);
    cargo.arg(format!("--emit=asm={}", output.display()));
    cargo.env(
        "RUSTFLAGS",
        format!("-Ctarget-cpu=sm_{} -Cjump-tables=no {options}", image.architecture),
    );
    tools::run(&mut cargo)?;
    with_launch_bounds(tidy(&fs::read_to_string(output)?))
}

/// Drops comments and padding, which every program that links the kernels would carry.
fn tidy(ptx: &str) -> String {
    let mut text = String::from("// Generated from gpu/src by `cargo xtask ptx`. Do not edit.\n");
    for line in ptx.lines() {
        let code = line.split("//").next().unwrap_or_default();
        let words: Vec<_> = code.split_whitespace().collect();
        if !words.is_empty() {
            text += &words.join(" ").replace(", ", ",").replace("$L__BB", "$");
            text.push('\n');
        }
    }
    text
}

/// Tells `ptxas` how many registers a thread may take, which Rust has no attribute for.
fn with_launch_bounds(mut ptx: String) -> Result<String> {
    for variant in Variant::ALL {
        let name = variant.name.to_str()?;
        let entry = ptx.find(&format!(".entry {name}(")).with_context(|| format!("no {name}"))?;
        let body = entry + ptx[entry..].find('{').with_context(|| format!("{name} has no body"))?;
        let (threads, blocks) = (variant.max_threads(), variant.blocks_per_sm);
        ptx.insert_str(body, &format!(".maxntid {threads}, 1, 1\n.minnctapersm {blocks}\n"));
    }
    Ok(ptx)
}
