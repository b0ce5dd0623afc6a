//! Runs `ptxas` over an image, as a board's driver would, and holds it to its limits.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use deltastep_ptx::Image;

use crate::modules::{Contents, Kernel};
use crate::tools;

/// Xavier, Orin, Hopper and Thor, each with a CUDA release that knows it.
const TARGETS: [(u32, &str); 4] = [(72, "12.9"), (87, "12.9"), (90, "13.0"), (110, "13.0")];

/// An SM has four register files of this size, and each warp lives in one of them.
const REGISTERS_PER_SCHEDULER: u32 = 16_384;

/// Assembles an image for every target that is offered it first.
pub fn check(contents: &Contents, image: &Image, path: &Path) -> Result<()> {
    let architectures = contents.module.images.iter().map(|image| image.architecture);
    let first_choice = |target| architectures.clone().find(|&it| it <= target);
    let is_offered = |&(target, _): &(u32, _)| first_choice(target) == Some(image.architecture);
    let mut excesses = Vec::new();
    for (target, cuda) in TARGETS.into_iter().filter(is_offered) {
        let output = Command::new(tools::ptxas(cuda)?)
            .args(["--verbose", "--warning-as-error", &format!("--gpu-name=sm_{target}"), "-o"])
            .arg(tools::build_folder(&format!("ptx/{}.sm_{target}.cubin", contents.module.name)))
            .arg(path)
            .output()?;
        let report = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "ptxas refuses it for sm_{target}:\n{report}");

        for Kernel { name, max_threads, blocks_per_sm, max_spill_bytes } in &contents.kernels {
            let (_, section) = report.split_once(&format!("'{name}'")).context("no report")?;
            let registers = number_before(section, " registers")?;
            let stack_bytes = number_before(section, " bytes stack frame")?;
            println!(
                "sm_{} image on sm_{target:<3}  {name:<20}  {registers:>3} registers  {stack_bytes:>3} bytes spilled",
                image.architecture
            );
            if stack_bytes > *max_spill_bytes {
                excesses.push(format!("{name} spills {stack_bytes} bytes on sm_{target}"));
            }
            let warps = (blocks_per_sm * max_threads / 32).div_ceil(4);
            let limit = REGISTERS_PER_SCHEDULER / (32 * warps);
            if registers > limit {
                excesses.push(format!("{name} has more than {limit} registers on sm_{target}"));
            }
        }
    }
    ensure!(excesses.is_empty(), "{}", excesses.join("; "));
    Ok(())
}

fn number_before(text: &str, unit: &str) -> Result<u32> {
    let (before, _) = text.split_once(unit).with_context(|| format!("ptxas gave no{unit}"))?;
    Ok(before.split_whitespace().last().unwrap_or_default().parse()?)
}
