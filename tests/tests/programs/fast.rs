//! The fast mode of prefill against the exact one, for maps, attention and every other op.

use deltastep::Dtype::{Bf16, F16, F32};
use deltastep::{Device, PrefillMode};
use deltastep_check::{AttentionCase, DTYPES, Map, MapShape, Schedule, Storage, Twin, cases};
use deltastep_reference::experts::Gating;
use deltastep_reference::{Rng, relative_l2};
use deltastep_tests::shapes::pick;
use deltastep_tests::test_on;

use crate::linear::storages;

test_on!([plain, gpu]:
    every_case_is_near_the_exact_mode,
    maps_of_every_format_are_near,
    the_maps_of_a_model_are_near,
    inputs_of_any_size_keep_their_digits,
    small_scales_keep_their_digits,
    runs_of_experts_may_have_any_length,
    attention_with_any_heads_is_near,
);

/// A few roundings to f16, and a few to bf16. One wrong term in a hundred is far above both.
const IN_F16: f64 = 1.5e-3;
const IN_BF16: f64 = 1e-2;

/// The largest error of any output or state, with no piece taken again.
#[track_caller]
fn error(twin: &Twin, device: &Device, schedule: Schedule, what: &str) -> f64 {
    let exact = twin.run(&Device::cpu(), &schedule).unwrap();
    let fast = twin.run(device, &schedule.clone().in_mode(PrefillMode::Fast));
    let fast = fast.unwrap_or_else(|error| panic!("{error}: {what}, {schedule:?}"));
    assert_eq!(fast.redone, 0, "{what}, {schedule:?}");
    let [fast, exact] = [&fast, &exact]
        .map(|trace| trace.sequences.iter().flat_map(|it| it.outputs.iter().chain(&it.states)));
    let differing = fast.zip(exact).filter(|(fast, exact)| fast != exact);
    differing.map(|(fast, exact)| relative_l2(fast, exact).unwrap()).fold(0.0, f64::max)
}

/// An error of zero would mean that the exact kernels ran.
#[track_caller]
fn assert_near(twin: &Twin, device: &Device, schedule: Schedule, tolerance: f64, what: &str) {
    let error = error(twin, device, schedule.clone(), what);
    assert!(0.0 < error && error <= tolerance, "{error:e}: {what}, {schedule:?}");
}

fn every_case_is_near_the_exact_mode(device: &Device) {
    for (case, dtype) in cases().iter().zip([Bf16, F32, F16].into_iter().cycle()) {
        let twin = case.twin(dtype);
        if twin.prefills() {
            let schedule = Schedule::split(vec![1, twin.tokens() - 1]).as_prefills(3);
            let error = error(&twin, device, schedule, case.name());
            assert!(error <= IN_BF16, "{error:e}: {}", case.name());
        }
    }
}

fn maps_of_every_format_are_near(device: &Device) {
    let rng = &mut Rng::new(710);
    let all = storages().into_iter().chain([Bf16, Bf16, F16].map(Storage::Float));
    for (number, storage) in all.filter(|it| !matches!(it, Storage::Float(F32))).enumerate() {
        let group = if let Storage::Affine { group, .. } = storage { group } else { 4 };
        // Long in one of the three directions, so that the CPU's emulation stays quick.
        let [outputs, inputs, tokens] = [[600, 130, 20], [40, 1200, 20], [70, 130, 600]]
            [number % 3]
            .map(|max| 1 + rng.below(max));
        let shape = MapShape {
            experts: pick(&[1, 1, 1, 3], rng),
            has_bias: rng.below(2) == 0,
            norm_shift: pick(&[None, Some(false), Some(true)], rng),
            gating: pick(&[None, None, Some(Gating::SILU), Some(Gating::Gelu)], rng),
            ..MapShape::new(outputs.next_multiple_of(4), inputs.next_multiple_of(group), storage)
        };
        let mut t = Twin::new();
        let ids = (shape.experts > 1).then(|| t.expert_ids(1 + rng.below(2), shape.experts));
        // A few outputs of 16 bits may well come out the same.
        let dtypes: &[_] = if outputs * tokens < 1000 { &[F32] } else { &DTYPES };
        let (routes, dtype) = (ids.map_or(1, |ids| ids.width()), pick(dtypes, rng));
        let x = t.input(pick(&[1, routes], rng) * shape.inputs, pick(&DTYPES, rng));
        let residual =
            (rng.below(2) == 0).then(|| t.input(routes * shape.outputs, pick(&DTYPES, rng)));
        let y = t.output(routes * shape.outputs, dtype);
        Map { ids, residual, ..shape.seeded(&mut t, rng) }.apply(&mut t, x, y);

        let tokens = if shape.experts > 1 { tokens.min(20) } else { tokens };
        let schedule = Schedule::new(tokens)
            .as_prefills(pick(&[17, 600, 600], rng))
            .with_blocks(1 + rng.below(5));
        assert_near(
            &t,
            device,
            schedule,
            if dtype == Bf16 { IN_BF16 } else { IN_F16 },
            &format!("{shape:?}"),
        );
    }
}

/// Outputs in f32 without a bias have code of their own, which a strip at the matrix's end does not take.
fn the_maps_of_a_model_are_near(device: &Device) {
    let (mut t, rng) = (Twin::new(), &mut Rng::new(714));
    let shape = MapShape::new(140, 64, Storage::Affine { bits: 4, group: 64, scale_dtype: Bf16 });
    let (x, [plain, gated]) = (t.input(64, F32), [(); 2].map(|()| t.output(140, F32)));
    shape.seeded(&mut t, rng).apply(&mut t, x, plain);
    MapShape { gating: Some(Gating::SILU), ..shape }.seeded(&mut t, rng).apply(&mut t, x, gated);
    Map { residual: Some(plain), ..shape.seeded(&mut t, rng) }.apply(&mut t, x, plain);
    assert_near(&t, device, Schedule::new(327).as_prefills(327), IN_F16, "327 tokens");
}

fn inputs_of_any_size_keep_their_digits(device: &Device) {
    for size in [1e-30, 1e-8, 1e8, 1e30] {
        let (mut t, rng) = (Twin::new(), &mut Rng::new(711));
        let (x, y) =
            (t.input_with(96, F32, move |rng| rng.uniform(96, -size, size)), t.output(16, F32));
        MapShape::new(16, 96, Storage::Float(Bf16)).seeded(&mut t, rng).apply(&mut t, x, y);
        assert_near(&t, device, Schedule::new(3).as_prefills(3), IN_F16, &format!("{size:e}"));
    }
}

/// The weights are near 1e-5, and their scales would be zero or the least step of f16.
fn small_scales_keep_their_digits(device: &Device) {
    let (mut t, rng) = (Twin::new(), &mut Rng::new(715));
    t.matrix_gain = 1e-4;
    let (x, y) = (t.input(128, F32), t.output(16, F32));
    let storage = Storage::Affine { bits: 8, group: 32, scale_dtype: Bf16 };
    MapShape::new(16, 128, storage).seeded(&mut t, rng).apply(&mut t, x, y);
    assert_near(&t, device, Schedule::new(3).as_prefills(3), IN_BF16, "8 bits");
}

/// Each token has a run of its own, and those lie across the bands of 256 routes.
fn runs_of_experts_may_have_any_length(device: &Device) {
    for (routes, bits) in [(5, 4), (33, 3), (64, 8)] {
        let (mut t, rng) = (Twin::new(), &mut Rng::new(712));
        let storage = Storage::Affine { bits, group: 32, scale_dtype: Bf16 };
        let shape = MapShape { experts: 3, ..MapShape::new(24, 64, storage).with_everything() };
        let ids = Some(t.index_input(routes, move |rng| vec![rng.below(3) as u32; routes]));
        let (x, y) = (t.input(routes * shape.inputs, F32), t.output(routes * shape.outputs, F32));
        Map { ids, ..shape.seeded(&mut t, rng) }.apply(&mut t, x, y);
        assert_near(
            &t,
            device,
            Schedule::new(9).as_prefills(9),
            IN_F16,
            &format!("{routes} routes"),
        );
    }
}

fn attention_with_any_heads_is_near(device: &Device) {
    let rng = &mut Rng::new(713);
    for number in 0..24 {
        // Large in one way, likewise.
        let [dim, group, len, tokens] =
            [[600, 2, 70, 20], [40, 11, 70, 20], [70, 2, 300, 20], [70, 2, 9, 150]][number % 4]
                .map(|max| 1 + rng.below(max));
        let (dim, kv_heads) = (pick(&[dim, dim, dim.next_multiple_of(64)], rng), 1 + rng.below(2));
        let case = AttentionCase::new(kv_heads * group, kv_heads, dim, len - 1);
        let case = case.with_capacity(len - 1 + tokens).with_seeded_options(rng);
        let (mut t, (dtype, tolerance)) =
            (Twin::new(), pick(&[(Bf16, IN_BF16), (F16, IN_F16)], rng));
        case.record(&mut t, rng, dtype);
        let schedule =
            Schedule::new(tokens).as_prefills(pick(&[17, 150], rng)).with_blocks(1 + rng.below(5));
        assert_near(&t, device, schedule, tolerance, &format!("{case:?}, {dtype:?}"));
    }
}
