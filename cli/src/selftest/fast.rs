//! The fast mode of prefill against the exact one. Its bits depend on the device, so it has no digests.

use deltastep::{Device, Dtype, PrefillMode};
use deltastep_check::{Case, Map, MapShape, Room, Schedule, Storage, Twin, cases, network};
use deltastep_reference::check;

use super::{Outcome, Row};
use crate::device::Processor;
use crate::failure::Failure;
use crate::prefill::FAST_TOLERANCE;

/// Several chunks and a part of one, and no more than a case's cache has room for.
const TOKENS: usize = 53;

/// The starts of the names of some cases of the catalogue.
const CHOSEN: [&str; 3] = ["fused step, kda 2x128", "fused step, gdn 4x64", "attention with Qwen"];

/// None, if the device has no fast mode.
pub fn rows(processor: &Processor) -> Result<Vec<Row>, Failure> {
    let (twin, room) = (network().twin(Dtype::F32), &mut Room::default());
    let capacity = Schedule::new(1).as_prefills(1).in_mode(PrefillMode::Fast).capacity();
    let mode = twin.start(&processor.device, capacity, room)?.prefill_mode();
    if mode != PrefillMode::Fast {
        return Ok(Vec::new());
    }
    let is_chosen = |case: &Case| CHOSEN.iter().any(|start| case.name().starts_with(start));
    let row = |case: Case| Row {
        name: format!("fast prefill, {}", case.name()),
        run: Box::new(move |processor| run(&case, &processor.device)),
    };
    Ok(cases().into_iter().filter(is_chosen).chain(maps()).map(row).collect())
}

/// Those of the catalogue have odd sizes, which the fast mode leaves to the exact kernels.
fn maps() -> [Case; 3] {
    let affine = |bits| Storage::Affine { bits, group: 64, scale_dtype: Dtype::Bf16 };
    [("bf16", Storage::Float(Dtype::Bf16), 1), ("4 bits", affine(4), 1), ("experts", affine(8), 3)]
        .map(|(name, storage, experts)| {
            Case::new(format!("linear, {name}, all fused"), move |t, rng, dtype| {
                let shape =
                    MapShape { experts, ..MapShape::new(72, 192, storage).with_everything() };
                let ids = (experts > 1).then(|| t.expert_ids(1, experts));
                let (x, y) = (t.input(shape.inputs, dtype), t.output(shape.outputs, dtype));
                Map { ids, ..shape.seeded(t, rng) }.apply(t, x, y);
            })
        })
}

/// In f16, since a cache in f32 keeps its exact kernels too.
fn run(case: &Case, device: &Device) -> Result<Outcome, Failure> {
    let twin = case.twin(Dtype::F16);
    let exact = results(&twin, device, PrefillMode::Exact)?;
    let fast = results(&twin, device, PrefillMode::Fast)?;
    let mut error = 0.0f64;
    for (fast, exact) in fast.iter().zip(&exact) {
        let wrong = |mismatch| Failure::Check(format!("differs from the exact mode: {mismatch}"));
        error = error.max(check(fast, exact, FAST_TOLERANCE).map_err(wrong)?);
    }
    Ok(Outcome { error, digest: None })
}

/// The outputs of one piece, and then the states.
fn results(twin: &Twin, device: &Device, mode: PrefillMode) -> Result<Vec<Vec<f32>>, Failure> {
    let trace = twin.run(device, &Schedule::new(TOKENS).as_prefills(TOKENS).in_mode(mode))?;
    if trace.redone > 0 {
        return Err(Failure::Check("it failed, and was taken again in the exact mode".into()));
    }
    Ok(trace.sequences.into_iter().flat_map(|it| it.outputs.into_iter().chain(it.states)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The plain bodies model a GPU's tensor cores. An error of zero would mean that the exact kernels ran.
    #[test]
    fn each_row_reaches_the_fast_kernels() {
        let (_, device) = Device::each_cpu().next().unwrap();
        let mut processor = Processor::plain_cpu();
        processor.device = device;
        let rows = rows(&processor).unwrap();
        assert_eq!(rows.len(), CHOSEN.len() + maps().len());
        for row in rows {
            assert!((row.run)(&processor).unwrap().error > 0.0, "{}", row.name);
        }
    }
}
