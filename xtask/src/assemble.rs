//! Runs `ptxas` over an image, as a board's driver would, and holds it to its limits.

use anyhow::{Context, Result, ensure};
use deltastep_ptx::Image;

use crate::cubins::{Cubin, TARGETS, first_choice};
use crate::modules::{Contents, Kernel};
use crate::tools;

/// An SM has four register files of this size, and each warp lives in one of them.
const REGISTERS_PER_SCHEDULER: u32 = 16_384;

/// Assembles an image for every target that is offered it first.
pub fn check(contents: &Contents, image: &Image) -> Result<()> {
    let is_offered = |&(target, _): &(u32, _)| {
        first_choice(contents.module, target)
            .is_some_and(|it| it.architecture == image.architecture)
    };
    let mut excesses = Vec::new();
    for (target, cuda) in TARGETS.into_iter().filter(is_offered) {
        let report = Cubin::new(contents.module, target, &tools::ptxas(cuda)?)?.assemble()?;
        let reloads =
            report.lines().filter_map(|line| number_before(line, " bytes spill loads").ok());
        let reloaded_bytes: u32 = reloads.sum();
        if target == 90 && reloaded_bytes > contents.max_reloaded_bytes {
            excesses.push(format!(
                "its functions reload {reloaded_bytes} spilled bytes on sm_{target}"
            ));
        }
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
