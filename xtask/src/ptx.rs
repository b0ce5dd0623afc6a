//! From the kernels' source to the committed PTX.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::thread::{self, ScopedJoinHandle};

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

/// Rewrites the committed images whose file name contains `filter`.
pub fn regenerate(filter: &str) -> Result<()> {
    build(filter, |path, text| Ok(fs::write(path, text)?))
}

/// Holds the committed images against the source.
pub fn check() -> Result<()> {
    build("", |path, text| {
        let is_fresh = fs::read_to_string(path)? == text;
        ensure!(is_fresh, "it is stale: run `cargo xtask ptx`");
        Ok(())
    })
}

/// Shows `take` the path and the fresh text of each image, and inspects the file. Each architecture
/// has a thread, which goes on after an image that breaks a limit.
fn build(filter: &str, take: impl Fn(&Path, &str) -> Result<()> + Sync) -> Result<()> {
    let (modules, mut jobs) = (modules::all(), BTreeMap::<_, Vec<_>>::new());
    for contents in &modules {
        for image in contents.module.images {
            let name = format!("{}.sm_{}.ptx", contents.module.name, image.architecture);
            if name.contains(filter) {
                jobs.entry(image.architecture).or_default().push((contents, image, name));
            }
        }
    }
    ensure!(!jobs.is_empty(), "no file in gpu/ptx has `{filter}` in its name");

    let run = |(contents, image, name): &(&Contents, &Image, String)| {
        let path = tools::root().join("gpu/ptx").join(name);
        let text = select(&compile(contents, image)?, contents)?;
        take(&path, &text)
            .and_then(|()| lint::check(image, &text, contents.max_image_bytes))
            .and_then(|()| assemble::check(contents, image, &path))
            .with_context(|| path.display().to_string())
    };
    let errors: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = jobs
            .values()
            .map(|jobs| scope.spawn(|| jobs.iter().filter_map(|job| run(job).err()).collect()))
            .collect();
        let join = |thread: ScopedJoinHandle<Vec<_>>| thread.join().expect("a thread panicked");
        threads.into_iter().flat_map(join).map(|error| format!("{error:#}")).collect()
    });
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

/// The crate's assembly, with one module's entry points. Everything is inlined into them, so it
/// needs no linking.
fn compile(contents: &Contents, image: &Image) -> Result<String> {
    let (module, folder) = (contents.module.name, format!("ptx/sm_{}", image.architecture));
    let options = LLVM_OPTIONS.map(|option| format!("-Cllvm-args={option}")).join(" ");
    let mut cargo = tools::cargo_with_core("rustc", TARGET, &folder)?;
    let output = tools::build_folder(&folder).join(format!("{module}.ptx"));
    cargo.args(["--package=deltastep-gpu", "--", "-Dwarnings", "-Adead_code"]);
    cargo.args([&format!("--cfg=module=\"{module}\""), "--check-cfg=cfg(module, values(any()))"]);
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

/// A label holds its function's number, which a change to any other function may move.
fn shorten_label(line: String) -> String {
    let parts =
        line.split_once("$L__BB").and_then(|(front, rest)| Some((front, rest.split_once('_')?.1)));
    parts.map_or(line.clone(), |(front, block)| format!("{front}$B{block}"))
}

/// The entry points out of `all`. It tells `ptxas` how many registers a thread may take,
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
