//! `deltastep doctor`: the board, driver and settings that affect latency. It changes nothing.

mod board;
mod clocks;
mod finding;
mod folder;
mod gpu;
mod system;
mod thermal;

use std::path::{Path, PathBuf};

use deltastep::{Device, Error};
use serde_json::json;

use crate::console;
use crate::device::DeviceChoice;
use crate::failure::Failure;
pub use finding::Finding;
use finding::Status;
use folder::Folder;

/// The options of `doctor`.
#[derive(clap::Args)]
pub struct Args {
    /// Read /etc, /proc, /sys and /var below this folder
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Runs the command. Advice is not a failure, so the exit status does not depend on it.
pub fn run(device: DeviceChoice, args: &Args) -> Result<(), Failure> {
    check_root(&args.root)?;
    let opened = device.open()?;
    let findings = examine(&args.root, &opened.device, opened.fallback);
    if args.json {
        return console::json(
            &json!({ "device": opened.device.to_string(), "findings": findings }),
        );
    }
    console::field("device", &opened.device)?;
    for finding in &findings {
        let unknown = if finding.status == Status::Unknown { "unknown: " } else { "" };
        console::field(finding.topic, format_args!("{unknown}{}", finding.value))?;
    }
    print_advice(&findings)
}

/// Refuses a `--root` that is no folder.
pub fn check_root(root: &Path) -> Result<(), Failure> {
    let refusal = || Failure::Input(format!("--root {} is not a folder", root.display()));
    if root.is_dir() { Ok(()) } else { Err(refusal()) }
}

/// All findings. `fallback` is why the device is not the GPU that was wanted.
pub fn examine(root: &Path, device: &Device, fallback: Option<Error>) -> Vec<Finding> {
    let root = &Folder::new(root);
    let mut findings = vec![board::model(root), system::kernel(root)];
    findings.extend(gpu::findings(device, fallback));
    if board::is_jetson(root) {
        findings.extend([
            board::release(root),
            board::power_mode(root),
            clocks::gpu(root),
            clocks::emc(root),
            clocks::rail_gating(root),
        ]);
        findings.extend(thermal::over_current(root));
    }
    findings.extend([
        clocks::cpu(root),
        clocks::cpu_idle(root),
        thermal::temperature(root),
        system::swap(root),
        system::realtime_limit(root),
        system::memlock_limit(root),
    ]);
    findings
}

/// Prints each piece of advice once, with all the topics that it mends.
fn print_advice(findings: &[Finding]) -> Result<(), Failure> {
    let mut changes: Vec<(&str, Vec<&str>)> = Vec::new();
    for finding in findings {
        let Some(advice) = finding.advice.as_deref() else {
            continue;
        };
        match changes.iter_mut().find(|(known, _)| *known == advice) {
            Some((_, topics)) => topics.push(finding.topic),
            None => changes.push((advice, vec![finding.topic])),
        }
    }
    console::line("")?;
    if changes.is_empty() {
        return console::line("Nothing to change among the settings that could be read.");
    }
    console::line("For steadier latency:")?;
    for (advice, topics) in changes {
        console::line(format_args!("- {}: {advice}", topics.join(", ")))?;
    }
    Ok(())
}
