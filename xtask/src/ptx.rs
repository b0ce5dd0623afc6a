//! From the kernels' source to the committed PTX.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::thread::{self, ScopedJoinHandle};

use anyhow::{Context, Result, ensure};
use deltastep_ptx::Image;

use crate::modules::{self, Contents};
use crate::{assemble, lint, stamp, text, tools};

const TARGET: &str = "nvptx64-nvidia-cuda";

/// The image that every check compiles.
const SAMPLE: &str = "delta_step.sm_87";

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
    build(filter, |path, text| Ok(fs::write(path, text)?))?;
    if filter.is_empty() { stamp::write(tools::root()) } else { Ok(()) }
}

/// Holds the committed images against the source. All of them take minutes, so if nothing has changed since
/// they were made, only one is compiled again, which shows that the toolchain still gives the same text.
pub fn check() -> Result<()> {
    let filter = if stamp::holds(tools::root())? { SAMPLE } else { "" };
    build(filter, |path, text| {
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
        let text = text::finish(&compile(contents, image)?, contents)?;
        take(&path, &text)
            .and_then(|()| lint::check(image, &text, contents.max_image_bytes, contents.is_exact()))
            .and_then(|()| assemble::check(contents, image))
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
    let mut cargo = tools::cargo_from_source("rustc", "core", TARGET, &folder)?;
    let output = tools::build_folder(&folder).join(format!("{module}.ptx"));
    cargo.args(["--package=deltastep-gpu", "--", "-Dwarnings"]);
    cargo.args([&format!("--cfg=module=\"{module}\""), "--check-cfg=cfg(module, values(any()))"]);
    cargo.arg(format!("--emit=asm={}", output.display()));
    cargo.env(
        "RUSTFLAGS",
        format!("-Ctarget-cpu=sm_{} -Cjump-tables=no {options}", image.architecture),
    );
    tools::run(&mut cargo)?;
    Ok(fs::read_to_string(output)?)
}
