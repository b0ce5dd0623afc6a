//! The fast mode of prefill against the exact one. Its bits depend on the device, so it has no digests.

use deltastep::{Capacity, Device, Dtype, Prefill, PrefillMode};
use deltastep_check::{Case, Room, Twin, cases, network, slices};
use deltastep_reference::check;

use super::{Outcome, Row};
use crate::device::Processor;
use crate::failure::Failure;
use crate::prefill::FAST_TOLERANCE;

const SLOT: usize = 0;

/// The starts of the names of some cases, and their tokens where a case's own few would not do.
const CHOSEN: [(&str, Option<usize>); 7] = [
    ("fused step, kda 2x128", Some(70)),
    ("fused step, gdn 4x64", Some(70)),
    ("linear, bf16", Some(20)),
    ("linear, 4 bits, all fused", Some(20)),
    ("linear, experts with an input for each route", Some(20)),
    ("attention with Qwen", None),
    ("network", None),
];

/// None, if the device has no fast mode.
pub fn rows(processor: &Processor) -> Result<Vec<Row>, Failure> {
    let (twin, capacity) = (network().twin(Dtype::F32), capacity(1, PrefillMode::Fast));
    let has_mode = |device: &Device| {
        twin.start(device, capacity, &mut Room::default()).map(|rig| rig.prefill_mode())
    };
    if with_tensor_cores(processor, has_mode)? != PrefillMode::Fast {
        return Ok(Vec::new());
    }
    let row = |(start, tokens): (&str, Option<usize>)| {
        let case = cases().into_iter().find(|case| case.name().starts_with(start))?;
        let name = format!("fast prefill, {}", case.name());
        Some(Row { name, run: Box::new(move |processor| run(&case, tokens, processor)) })
    };
    Ok(CHOSEN.into_iter().filter_map(row).collect())
}

/// Gives `work` the GPU, or else the CPU's plain bodies, which model a GPU's tensor cores.
fn with_tensor_cores<T>(processor: &Processor, work: impl FnOnce(&Device) -> T) -> T {
    let plain = Device::each_cpu().next().filter(|_| processor.device.gpu().is_none());
    work(plain.as_ref().map_or(&processor.device, |(_, device)| device))
}

fn capacity(tokens: usize, mode: PrefillMode) -> Capacity {
    Capacity::ONE.with_prefill(tokens).with_prefill_mode(mode)
}

fn run(case: &Case, tokens: Option<usize>, processor: &Processor) -> Result<Outcome, Failure> {
    let twin = case.twin(Dtype::F32);
    let tokens = tokens.unwrap_or(twin.tokens());
    let exact = results(&twin, &processor.device, tokens, PrefillMode::Exact)?;
    let fast = with_tensor_cores(processor, |it| results(&twin, it, tokens, PrefillMode::Fast))?;
    let mut error = 0.0f64;
    for (fast, exact) in fast.iter().zip(&exact) {
        let wrong = |mismatch| Failure::Check(format!("differs from the exact mode: {mismatch}"));
        error = error.max(check(fast, exact, FAST_TOLERANCE).map_err(wrong)?);
    }
    Ok(Outcome { error, digest: None })
}

/// The outputs of one piece, and then the states.
fn results(
    twin: &Twin,
    device: &Device,
    tokens: usize,
    mode: PrefillMode,
) -> Result<Vec<Vec<f32>>, Failure> {
    let room = &mut Room::default();
    let mut rig = twin.start(device, capacity(tokens, mode), room)?;
    rig.restart(SLOT, &twin.seeded_states(0))?;
    let (mut prefill, inputs) = (Prefill::new(tokens), twin.seeded_inputs(0..1, 0..tokens));
    let (outcome, outputs) = rig.attempt_prefill(SLOT, &mut prefill, tokens, &slices(&inputs));
    outcome?;
    if prefill.redone() > 0 {
        return Err(Failure::Check("it failed, and was taken again in the exact mode".into()));
    }
    Ok([outputs, rig.states(SLOT)?].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_chosen_case_is_in_the_catalogue() {
        assert_eq!(rows(&Processor::plain_cpu()).unwrap().len(), CHOSEN.len());
    }
}
