//! Work that competes for the device, from a thread and a stream of its own.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use deltastep::{Capacity, Dtype};
use deltastep_reference::delta::Config;

use super::Options;
use crate::delta::{Recipe, Workload};
use crate::device::{Choice, Processor};
use crate::failure::Failure;
use crate::traffic::Traffic;
use crate::{allocations, images, memory};

/// Its state, of 16 MiB, is read and written in each step. That is beyond the cache of an Orin.
const RECIPE: Recipe =
    Recipe::new(Config::kda(32, 128)).with_activations(Dtype::Bf16).with_batch(8);

/// Takes one step of the load.
type Step<'s> = &'s mut dyn FnMut() -> Result<(), Failure>;

/// What the load is, in words.
pub fn describe(options: &Options) -> Option<String> {
    let cut = options.load_launch_kib.map(|kib| format!(" in launches of {kib} KiB"));
    match &options.load_image {
        Some(path) => Some(format!("{}{}", path.display(), cut.unwrap_or_default())),
        None => options.load.then(|| "KDA steps of 8 × 32 heads of 128".into()),
    }
}

/// Runs `work` under the load that the options name, if any, and gives the load's steps too.
pub fn beside<T>(
    choice: Choice,
    options: &Options,
    work: impl FnOnce() -> Result<T, Failure>,
) -> Result<(T, Option<u64>), Failure> {
    if describe(options).is_none() {
        return Ok((work()?, None));
    }
    let (is_over, (ready, is_ready)) = (&AtomicBool::new(false), mpsc::channel());
    let compete = move || {
        allocations::exempt_this_thread();
        let (processor, mut steps) = (choice.open(1)?, 0);
        let mut repeat = |step: Step<'_>| {
            step()?;
            let _ = ready.send(());
            while !is_over.load(Ordering::Relaxed) {
                step()?;
                steps += 1;
            }
            Ok(())
        };
        match &options.load_image {
            Some(path) => with_model(&processor, path, options, &mut repeat),
            None => with_step(&processor, options, &mut repeat),
        }
        .map(|()| steps)
    };
    thread::scope(|scope| {
        let load = thread::Builder::new().spawn_scoped(scope, compete);
        let load =
            load.map_err(|error| Failure::Input(format!("cannot start a thread: {error}")))?;
        let result = is_ready.recv().map(|()| work());
        is_over.store(true, Ordering::Relaxed);
        let steps = load.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let steps = steps.map_err(|failure| failure.within("the load"))?;
        Ok((result.expect("a load that has not failed was ready")?, Some(steps)))
    })
}

fn with_step(
    processor: &Processor,
    options: &Options,
    repeat: impl FnOnce(Step<'_>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut arena = memory::arena(&processor.device, RECIPE.footprint(processor)?)?;
    let workload = Workload::new(RECIPE)?;
    let (mut step, mut output) = (workload.start(processor, &mut arena)?, workload.output()?);
    step.set_sm_limit(options.sms.filter(|_| processor.device.gpu().is_some()))?;
    repeat(&mut || Ok(step.step_batch(&workload.slots, &workload.inputs(0), &mut output)?))
}

fn with_model(
    processor: &Processor,
    path: &Path,
    options: &Options,
    repeat: impl FnOnce(Step<'_>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let (image, mut arena) = (images::open(path)?, Vec::new());
    let own_options = Traffic::options(&image, Capacity::ONE);
    let mut model = images::start(&image, own_options, processor, &mut arena)?;
    let program = model.program();
    program.set_sm_limit(options.sms.filter(|_| processor.device.gpu().is_some()))?;
    program.set_launch_limit(options.load_launch_kib.map(|kib| kib << 10))?;
    let mut traffic = Traffic::new(&image, 1)?;
    let (inputs, mut outputs, mut len) = (traffic.inputs.views(), traffic.outputs.views(), 0);
    repeat(&mut || {
        if Some(len) == image.context() {
            program.reset(0)?;
            len = 0;
        }
        len += 1;
        Ok(program.step(0, &inputs[len % inputs.len()], &mut outputs)?)
    })
}
