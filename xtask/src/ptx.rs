//! From the kernels' source to the committed PTX.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use deltastep_gpu::ptx::Image;

use crate::modules::{self, Contents};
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
    build(|path, text| Ok(fs::write(path, text)?))
}

/// Holds the committed images against the source.
pub fn check() -> Result<()> {
    build(|path, text| {
        let is_fresh = fs::read_to_string(path)? == text;
        ensure!(is_fresh, "{} is stale: run `cargo xtask ptx`", path.display());
        Ok(())
    })
}

/// Shows `take` the path and the fresh text of each image, and then inspects the files.
fn build(take: impl Fn(&Path, &str) -> Result<()>) -> Result<()> {
    let (modules, mut compiled, mut files) = (modules::all(), BTreeMap::new(), Vec::new());
    for contents in &modules {
        for image in contents.module.images {
            let all = match compiled.entry(image.architecture) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(compile(image)?),
            };
            let name = format!("gpu/ptx/{}.sm_{}.ptx", contents.module.name, image.architecture);
            let (path, text) = (tools::root().join(name), select(all, contents)?);
            take(&path, &text)?;
            files.push((contents, image, path, text));
        }
    }
    files.iter().try_for_each(|(contents, image, path, text)| {
        lint::check(image, text, contents.max_image_bytes)
            .and_then(|()| assemble::check(image, path, &contents.kernels))
            .with_context(|| path.display().to_string())
    })
}

/// The entry points of all modules, for an image's architecture.
fn compile(image: &Image) -> Result<String> {
    let folder = format!("ptx/sm_{}", image.architecture);
    let options = LLVM_OPTIONS.map(|option| format!("-Cllvm-args={option}")).join(" ");
    let mut cargo = tools::cargo_with_core("rustc", TARGET, &folder)?;
    // Everything is inlined into the entry points, so the crate's assembly needs no linking.
    let output = tools::build_folder(&folder).join("all.ptx");
    cargo.args(["--package=deltastep-gpu", "--", "-Dwarnings", "-Adead_code"]);
    cargo.arg(format!("--emit=asm={}", output.display()));
    cargo.env(
        "RUSTFLAGS",
        format!("-Ctarget-cpu=sm_{} -Cjump-tables=no {options}", image.architecture),
    );
    tools::run(&mut cargo)?;
    Ok(tidy(&fs::read_to_string(output)?))
}

/// Drops comments and padding, which every program that links the kernels would carry.
fn tidy(ptx: &str) -> String {
    let mut text = String::from("// Generated from gpu/src by `cargo xtask ptx`. Do not edit.\n");
    for line in ptx.lines() {
        let code = line.split("//").next().unwrap_or_default();
        let words: Vec<_> = code.split_whitespace().collect();
        if !words.is_empty() {
            text += &shorten_label(words.join(" ").replace(", ", ","));
            text.push('\n');
        }
    }
    text
}

/// A label holds its function's number, which an entry point of another module would change.
fn shorten_label(line: String) -> String {
    let parts =
        line.split_once("$L__BB").and_then(|(front, rest)| Some((front, rest.split_once('_')?.1)));
    parts.map_or(line.clone(), |(front, block)| format!("{front}$B{block}"))
}

/// One module's entry points out of `all`. It tells `ptxas` how many registers a thread may take,
/// which Rust has no attribute for.
fn select(all: &str, contents: &Contents) -> Result<String> {
    // This leaves out functions that only the host calls, and their constants.
    const HEADER: [&str; 5] = ["//", ".version", ".target", ".address_size", ".extern .shared"];
    let is_header = |line: &&str| HEADER.iter().any(|start| line.starts_with(start));
    let mut ptx: String = all.split_inclusive('\n').filter(is_header).collect();
    let items = all.split(".visible ");
    for kernel in &contents.kernels {
        let start = format!(".entry {}(", kernel.name);
        let entry = items
            .clone()
            .find(|item| item.starts_with(&start))
            .with_context(|| format!("no {start}"))?;
        let (head, body) = entry.split_once('{').with_context(|| format!("{start} has no body"))?;
        let (threads, blocks) = (kernel.max_threads, kernel.blocks_per_sm);
        ptx +=
            &format!(".visible {head}.maxntid {threads}, 1, 1\n.minnctapersm {blocks}\n{{{body}");
    }
    Ok(ptx)
}
