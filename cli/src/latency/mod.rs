//! `deltastep latency`: checks the KDA step's results, then times it.

mod measure;
mod report;
mod timings;

use deltastep::{Capacity, DeltaShape, Dtype};
use deltastep_reference::delta::Config;

use crate::delta::{Recipe, Workload};
use crate::device::{Choice, one_to};
use crate::failure::Failure;
use crate::{allocations, console, memory};
use measure::Budget;
use report::Report;

/// One more than the convolution has taps, so that its window fills and moves on.
const CHECKED_STEPS: usize = 5;

const MAX_STEPS: usize = 1_000_000_000;

/// Far above any GPU; the device then holds the option to its own count.
const MAX_SMS: usize = 4096;

// The options of `latency`. A doc comment here would become the bare command's help text.
#[derive(clap::Args)]
pub struct Args {
    /// Steps to time [default: 10000, or as many as fit in 2 s]
    #[arg(long, value_name = "N", value_parser = one_to(MAX_STEPS))]
    steps: Option<usize>,

    /// Heads in the layer
    #[arg(long, value_name = "H", default_value_t = 32, value_parser = one_to(DeltaShape::MAX_HEADS))]
    heads: usize,

    /// Width of each head
    #[arg(long, value_name = "D", default_value_t = 128, value_parser = one_to(DeltaShape::MAX_KEY_DIM))]
    head_dim: usize,

    /// Sequences in each step
    #[arg(long, value_name = "B", default_value_t = 1, value_parser = one_to(Capacity::MAX_BATCH))]
    batch: usize,

    /// Confine the work to N of the GPU's SMs
    #[arg(long, value_name = "N", value_parser = one_to(MAX_SMS))]
    sms: Option<usize>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Runs the command.
pub fn run(choice: Choice, args: &Args) -> Result<(), Failure> {
    let processor = choice.open(args.heads * args.batch)?;
    let device = &processor.device;
    let recipe = Recipe::new(Config::kda(args.heads, args.head_dim))
        .with_activations(Dtype::Bf16)
        .with_batch(args.batch);

    // The arena comes first: where memory is short, that shows before any inputs are drawn.
    let footprint = recipe.footprint(&processor)?;
    let mut arena = memory::arena(device, footprint)?;
    let arena_bytes = arena.len();
    let workload = Workload::new(recipe)?;
    let mut step = workload.start(&processor, &mut arena)?;
    if device.gpu().is_some() {
        step.set_sm_limit(args.sms)?;
    } else if args.sms.is_some() {
        console::note("--sms confines nothing on the CPU");
    }

    let accuracy = workload.check(&mut step, CHECKED_STEPS)?;
    let setup_allocations = allocations::count();
    let budget = Budget::new(args.steps);
    let round_trips = measure::round_trips(&mut step, &workload, budget)?;
    let device_times =
        device.gpu().map(|_| measure::device_times(&mut step, &workload, budget)).transpose()?;

    Report {
        args,
        device,
        threads: processor.pool.count(),
        accuracy,
        round_trips,
        device_times,
        setup_allocations,
        footprint,
        arena_bytes,
    }
    .print()
}
