//! `deltastep profile`: where the time of a step goes, by clocks that are read inside the kernel.

mod steps;
mod summary;
mod table;
mod trace;

use std::path::PathBuf;

use deltastep::{Capacity, Model};
use deltastep_pack::OutputFile;
use deltastep_reference::Digest;

use crate::device::{Choice, MAX_SMS, one_to};
use crate::failure::Failure;
use crate::traffic::Traffic;
use crate::{console, images};
use steps::Step;
use summary::Summary;

/// Every step's clocks are kept, and medians settle long before this.
const MAX_STEPS: usize = 1000;

/// The options of `profile`.
#[derive(clap::Args)]
pub struct Args {
    /// The image whose model is to be profiled
    image: PathBuf,

    /// Tokens that are in its caches when the profiled steps start
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = images::start_of_context())]
    context: usize,

    /// Steps to profile; each figure is their median
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = one_to(MAX_STEPS))]
    steps: usize,

    /// Sequences in each step
    #[arg(long, value_name = "B", default_value_t = 1, value_parser = one_to(Capacity::MAX_BATCH))]
    batch: usize,

    /// Confine the work to N of the GPU's SMs
    #[arg(long, value_name = "N", value_parser = one_to(MAX_SMS))]
    sms: Option<usize>,

    /// Write the median step to this file, as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Print one line of JSON in place of the tables
    #[arg(long)]
    json: bool,
}

/// Profiles an image's model on seeded inputs.
pub fn run(choice: Choice, args: &Args) -> Result<(), Failure> {
    let trace = args.trace.as_ref().map(OutputFile::new).transpose()?;
    trace.iter().try_for_each(|trace| trace.spare(&args.image))?;
    let (image, processor) = (images::open(&args.image)?, choice.open(usize::MAX)?);
    let context = image.context().map(|_| args.context);
    if context.is_none() && args.context > 0 {
        console::note("--context changes nothing, since this image has no cache");
    }

    let capacity = processor.fit(Capacity::new(args.batch, args.batch)).with_profiler();
    let room = context.map(|start| start + args.steps + 1).max(image.context());
    let (options, mut arena) = (Traffic::options(&image, capacity), Vec::new());
    let options = images::with_context(options, room);
    let mut model = images::start(&image, options, &processor, &mut arena)?;
    let sms = args.sms.filter(|_| processor.device.gpu().is_some());
    if sms != args.sms {
        console::note("--sms changes nothing on the CPU");
    }
    let steps = take_steps(&mut model, Traffic::new(&image, args.batch)?, context, sms, args)?;

    let summary = Summary::new(processor.device.to_string(), context, &steps);
    if let Some(file) = trace {
        file.write(trace::render(&summary, steps::median(&steps)).as_bytes())?;
    }
    if args.json { console::json(&summary) } else { table::print(&summary) }
}

/// Fills the caches on all SMs, takes a step to warm up, and then those that count.
fn take_steps(
    model: &mut Model<'_>,
    mut traffic: Traffic,
    context: Option<usize>,
    sms: Option<usize>,
    args: &Args,
) -> Result<Vec<Step>, Failure> {
    let (program, slots) = (model.program(), Vec::from_iter(0..args.batch));
    // A bad limit is refused before the caches are filled.
    program.set_sm_limit(sms)?;
    program.set_sm_limit(None)?;
    let (start, mut steps) = (context.unwrap_or(0), Vec::new());
    let inputs = traffic.inputs.views();
    for (number, inputs) in (0..=start + args.steps).zip(inputs.iter().cycle()) {
        if number == start {
            program.set_sm_limit(sms)?;
            program.set_profiling(true)?;
        }
        program.step_batch(&slots, 1, inputs, &mut traffic.outputs.views())?;
        if number > start {
            traffic.outputs.check(&mut Digest::new())?;
            steps.push(Step::last_of(program)?);
        }
    }
    Ok(steps)
}
