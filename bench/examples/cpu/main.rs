//! Our side of the benchmark's section for the CPU, which `bench/harness/cpu` drives.
//!
//! ```text
//! cpu pack SOURCE IMAGE BITS GROUP        packs a checkpoint
//! cpu step                                the fused step, beside a copy of its state
//! cpu model IMAGE THREADS CONTEXT TOKENS  decoding, beside a read of as many bytes
//! ```
//!
//! The last two check their results, and print a line of JSON when they are ready. For each line of
//! standard input they then take a turn, and print a line of JSON with its samples in microseconds.
//! `DELTASTEP_BODIES` names an instruction set other than the quickest, such as `avx2`.

mod model;
#[path = "../../../cli/src/pool.rs"]
mod pool;
mod step;

use std::process::ExitCode;
use std::time::Instant;
use std::{env, io};

use deltastep::Device;
use deltastep_pack::{Options, pack};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    run().map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["pack", source, image, bits, group] => {
            let options = Options::new().with_bits(bits.parse()?).with_group(group.parse()?);
            pack(source, image, &options, |_| ())?;
            Ok(())
        }
        ["step"] => step::serve(&Devices::new()?),
        ["model", image, threads, context, tokens] => {
            let [threads, context, tokens] = [threads, context, tokens].map(str::parse);
            model::serve(&Devices::new()?, image, threads?, context?, tokens?)
        }
        _ => Err(
            "give `pack SOURCE IMAGE BITS GROUP`, `step` or `model IMAGE THREADS CONTEXT TOKENS`"
                .into(),
        ),
    }
}

/// The CPU that is timed, and the one that it is held to.
struct Devices {
    bodies: &'static str,
    timed: Device,
    plain: Device,
}

impl Devices {
    fn new() -> Result<Self> {
        let wanted = env::var("DELTASTEP_BODIES").ok();
        let fitting =
            Device::each_cpu().filter(|it| wanted.as_ref().is_none_or(|name| name == it.0));
        let (bodies, timed) = fitting.last().ok_or("this processor lacks those bodies")?;
        let (_, plain) = Device::each_cpu().next().ok_or("there are no plain bodies")?;
        Ok(Self { bodies, timed, plain })
    }
}

/// Says that all is ready, and takes a turn for each line of standard input. A turn gives the samples of
/// our work and of its limit, which moves so many `bytes`.
fn take_turns(
    devices: &Devices,
    bytes: u64,
    mut turn: impl FnMut() -> Result<[Vec<f64>; 2]>,
) -> Result<()> {
    println!(r#"{{"bodies": "{}", "bytes": {bytes}}}"#, devices.bodies);
    for line in io::stdin().lines() {
        line?;
        let [ours, limit] = turn()?;
        println!(r#"{{"ours": {ours:?}, "limit": {limit:?}}}"#);
    }
    Ok(())
}

/// The microseconds of each of `count` calls.
fn time_each(count: usize, mut work: impl FnMut() -> Result<()>) -> Result<Vec<f64>> {
    let time = |_| {
        let start = Instant::now();
        work().map(|()| start.elapsed().as_nanos() as f64 / 1e3)
    };
    (0..count).map(time).collect()
}

fn bits_of(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}
