//! Linear maps, beyond what holds for every case of the catalogue.

use deltastep::Dtype::{Bf16, F16, F32, U32};
use deltastep::{
    Builder, Capacity, Device, Dtype, Error, Format, GateUp, Gating, Linear, Matrix, MatrixData,
    MatrixShape, Norm, RmsNorm, bf16,
};
use deltastep_check::{DTYPES, Id, Map, MapShape, Room, Schedule, Sides, Storage, Twin, Values};
use deltastep_reference::affine::Affine;
use deltastep_reference::{Rng, check, experts, linear};
use deltastep_tests::twins::{assert_right, mistake_in, step_once};
use deltastep_tests::{assert_same_bits, assert_same_results, test_on};
use safetensors::SafeTensors;

test_on!([cpu, gpu, older_images]:
    every_format_is_right_also_beside_an_input_a_thousand_times_the_others,
    matrices_that_mlx_made_give_its_products,
    any_shape_is_right_and_has_the_same_bits_in_any_split,
    a_map_too_large_for_shared_memory_is_right,
);
test_on!([cpu, gpu]:
    quantised_weights_take_inputs_of_any_size,
    a_fused_map_has_the_bits_of_its_ops,
    a_limit_hides_no_overflow_and_nor_does_narrowing,
    an_id_that_names_no_expert_fails_its_slot_alone,
    gate_and_up_load_from_one_tensor_in_either_layout,
    floats_of_another_type_are_rounded_to_the_format,
);

const FOUR_BITS: Storage = Storage::Affine { bits: 4, group: 64, scale_dtype: Bf16 };

/// The bits, the group and the type of the scales of every quantised format.
fn affine_formats() -> impl Iterator<Item = (usize, usize, Dtype)> {
    let groups = |bits| [32, 64, 128].map(|group| [Bf16, F16].map(|dtype| (bits, group, dtype)));
    [2, 3, 4, 5, 6, 8].into_iter().flat_map(groups).flatten()
}

pub fn storages() -> Vec<Storage> {
    let affine = |(bits, group, scale_dtype)| Storage::Affine { bits, group, scale_dtype };
    DTYPES.map(Storage::Float).into_iter().chain(affine_formats().map(affine)).collect()
}

/// A seeded map in f32, with `k` routes if it has experts. They share the inputs from `draw_row`.
fn twin_of(shape: MapShape, k: usize, draw_row: impl Fn(&mut Rng) -> Vec<f32> + 'static) -> Twin {
    let (mut t, rng) = (Twin::new(), &mut Rng::new(shape.inputs as u64));
    let x = t.input_with(shape.inputs, F32, draw_row);
    let ids = (shape.experts > 1).then(|| t.expert_ids(k, shape.experts));
    let y = t.output(ids.map_or(1, |ids| ids.width()) * shape.outputs, F32);
    Map { ids, ..shape.seeded(&mut t, rng) }.apply(&mut t, x, y);
    t
}

fn plain_twin_of(shape: MapShape, k: usize) -> Twin {
    twin_of(shape, k, move |rng| rng.uniform(shape.inputs, -2.0, 2.0))
}

fn every_format_is_right_also_beside_an_input_a_thousand_times_the_others(device: &Device) {
    const INPUTS: usize = 1152;
    for storage in storages() {
        for outlier in [1.0, 1000.0] {
            let twin = twin_of(MapShape::new(19, INPUTS, storage), 1, move |rng| {
                let mut x = rng.uniform(INPUTS, -1.0, 1.0);
                x[rng.below(INPUTS)] = outlier;
                x
            });
            assert_right(&twin, device, &Schedule::new(3), &format!("{storage:?}, {outlier}"));
        }
    }
}

fn quantised_weights_take_inputs_of_any_size(device: &Device) {
    for size in [0.0, 1e-30, 1e-6, 1e30] {
        let twin = twin_of(MapShape::new(16, 128, FOUR_BITS), 1, move |rng| {
            rng.uniform(128, -1.0, 1.0).iter().map(|x| x * size).collect()
        });
        assert_right(&twin, device, &Schedule::new(2), &format!("inputs of {size:e}"));
    }
}

fn matrices_that_mlx_made_give_its_products(device: &Device) {
    let file = include_bytes!("../../fixtures/mlx/affine.safetensors");
    let file = SafeTensors::deserialize(file).unwrap();
    let read = |name: &str, dtype| {
        let mut values = Values::empty(dtype);
        values.extend_from_le_bytes(file.tensor(name).unwrap().data());
        values
    };
    let x = read("x", F32).widened();

    for (bits, group, dtype) in affine_formats() {
        let name = format!("bits{bits}_group{group}_{dtype:?}").to_lowercase();
        let array = |ending: &str, dtype| read(&format!("{name}.{ending}"), dtype);
        let Values::U32(codes) = array("weight", U32) else { unreachable!() };
        let [scales, biases] = ["scales", "biases"].map(|ending| array(ending, dtype));
        let [first_row, product] = ["first_row", "product"].map(|it| array(it, F32).widened());

        // The reference must read the format as MLX does, or the other tests would prove little.
        let (wide_scales, wide_biases) = (scales.widened(), biases.widened());
        let affine =
            Affine { bits, group, codes: codes.clone(), scales: wide_scales, biases: wide_biases };
        check(&affine.dequantize()[..x.len()], &first_row, 1e-6).expect(&name);

        let shape = MatrixShape::new(product.len(), x.len(), Format::affine(bits, group, dtype));
        let mut t = Twin::new();
        let (input, y) = (t.input(x.len(), F32), t.output(product.len(), F32));
        let w = t.weight(
            Vec::new(),
            move |b| b.matrix("w", shape),
            move |load, w| load.matrix(w, MatrixData::affine(&codes[..], &scales, &biases)),
        );
        t.op(move |b, h| b.linear(Linear::new(h.get(w)), h.get(input), h.get(y)), |_| ());
        check(&step_once(&t, device, 1, &[&x]).1[0], &product, 1e-4).expect(&name);
    }
}

fn any_shape_is_right_and_has_the_same_bits_in_any_split(device: &Device) {
    let (rng, storages) = (&mut Rng::new(301), storages());
    for round in 0..60 {
        // Floats are few among the formats, but only they have odd numbers of inputs.
        let storage = storages[rng.below(if round % 2 == 0 { 3 } else { storages.len() })];
        let group = if let Storage::Affine { group, .. } = storage { group } else { 1 };
        let inputs = (1 + rng.below(1200)).next_multiple_of(group);
        let gatings = [None, Some(experts::Gating::SILU), Some(experts::Gating::Gelu)];
        let shape = MapShape {
            experts: 1 + rng.below(3),
            has_bias: rng.below(2) == 0,
            norm_shift: [None, Some(false), Some(true)][rng.below(3)],
            gating: gatings[rng.below(3)],
            ..MapShape::new(1 + rng.below(150), inputs, storage)
        };
        let (twin, what) = (plain_twin_of(shape, 1 + rng.below(4)), format!("{shape:?}"));
        let (tokens, batch) = (1 + rng.below(7), 1 + rng.below(5));
        let whole = assert_right(&twin, device, &Schedule::new(tokens).with_batch(batch), &what);
        let alone = Schedule::split(vec![1; tokens]).with_blocks(1 + rng.below(4));
        assert_same_results(&twin.run(device, &alone).unwrap(), &whole, what);
    }
}

/// The kernel then cuts the inputs, the outputs or both, and sooner the more rows it has.
fn a_map_too_large_for_shared_memory_is_right(device: &Device) {
    let three_bits = Storage::Affine { bits: 3, group: 32, scale_dtype: F16 };
    let eight_bits = Storage::Affine { bits: 8, group: 128, scale_dtype: Bf16 };
    for (outputs, inputs, storage, tokens) in [
        (3, MatrixShape::MAX_INPUTS, Storage::Float(Bf16), 2),
        (3, MatrixShape::MAX_INPUTS, FOUR_BITS, 2),
        (5003, 33, Storage::Float(F32), 2),
        (150, 1301, Storage::Float(F16), 17),
        (150, 2592, three_bits, 17),
        (150, 1408, eight_bits, 16),
    ] {
        let shape = MapShape::new(outputs, inputs, storage).with_everything();
        let (twin, what) = (plain_twin_of(shape, 1), format!("{shape:?}"));
        let whole = assert_right(&twin, device, &Schedule::new(tokens).with_blocks(1), &what);
        let alone = twin.run(device, &Schedule::split(vec![1; tokens])).unwrap();
        assert_same_results(&alone, &whole, what);
    }
}

fn a_fused_map_has_the_bits_of_its_ops(device: &Device) {
    for (inputs, storage) in [(1301, Storage::Float(Bf16)), (2624, FOUR_BITS)] {
        let (mut t, shape) = (Twin::new(), MapShape::new(37, inputs, storage).with_everything());
        let (x, residual) = (t.input(inputs, F32), t.input(37, F32));
        let (fused, apart) = (t.output(37, F32), t.output(37, F32));
        let map = shape.seeded(&mut t, &mut Rng::new(302));
        Map { residual: Some(residual), ..map }.apply(&mut t, x, fused);

        let (normed, gate, up) = (t.scratch(inputs, F32), t.scratch(37, F32), t.scratch(37, F32));
        t.op(
            move |b, h| {
                let norm = RmsNorm::new(Map::EPS).with_weight(h.get(map.norm).unwrap());
                b.rms_norm(norm.with_shift(), h.get(x), h.get(normed));
            },
            |_| (),
        );
        map.only(map.first).apply(&mut t, normed, gate);
        map.only(map.up.unwrap()).apply(&mut t, normed, up);
        t.activate(experts::Gating::SILU, Sides::Separate(gate, up), None, gate);
        t.op(move |b, h| b.add(h.get(gate), h.get(residual), h.get(apart)), |_| ());

        let outputs = &t.run(device, &Schedule::new(3)).unwrap().sequences[0].outputs;
        assert_same_bits(&outputs[0], &outputs[1], storage);
    }
}

fn matrix_of(t: &mut Twin, shape: MatrixShape, weights: Vec<f32>) -> Id<Matrix> {
    t.weight(
        Vec::new(),
        move |b| b.matrix("w", shape),
        move |load, w| load.matrix(w, MatrixData::float(&weights[..])),
    )
}

fn a_limit_hides_no_overflow_and_nor_does_narrowing(device: &Device) {
    let (mut t, shape) = (Twin::new(), MatrixShape::new(1, 3, Format::Float(F32)));
    let (x, gated, narrow) = (t.input(3, F32), t.output(1, F32), t.output(1, F16));
    let [gate, up, plain] = [[1e30, 0.0, 0.0], [0.0, 1e30, 0.0], [0.0, 0.0, 1.0]]
        .map(|row| matrix_of(&mut t, shape, row.to_vec()));
    t.op(
        move |b, h| {
            let gating = Gating::silu(0.0, 0.0).with_limit(4.0);
            let linear = Linear::new(h.get(gate)).with_gating(gating, h.get(up));
            b.linear(linear, h.get(x), h.get(gated));
            b.linear(Linear::new(h.get(plain)), h.get(x), h.get(narrow));
        },
        |_| (),
    );
    let x = [[1.0, -1.0, 65519.0], [1e9, 1.0, 0.0], [1.0, -1e9, 0.0], [1.0, 1.0, 65520.0]];
    let (failed, outputs) = step_once(&t, device, 4, &[x.as_flattened()]);
    assert_eq!((failed, outputs[0][0], outputs[1][0]), (vec![1, 2, 3], -8.0, 65504.0));
}

fn an_id_that_names_no_expert_fails_its_slot_alone(device: &Device) {
    let twin = plain_twin_of(MapShape { experts: 3, ..MapShape::new(5, 64, FOUR_BITS) }, 2);
    let x = &twin.seeded_inputs(0..3, 0..1)[0];
    let (_, sound) = step_once(&twin, device, 3, &[x, &[2.0; 6]]);
    for id in [3.0, 4e9] {
        let (failed, outputs) = step_once(&twin, device, 3, &[x, &[2.0, 2.0, 2.0, id, 2.0, 2.0]]);
        assert_eq!(failed, [1]);
        for row in [0..10, 20..30] {
            assert_same_bits(&outputs[0][row.clone()], &sound[0][row], id);
        }
    }
}

/// Also loads a whole stack at once, which no case does.
fn gate_and_up_load_from_one_tensor_in_either_layout(device: &Device) {
    let (experts, outputs, inputs, rng) = (3, 19, 64, &mut Rng::new(303));
    let rows = experts * 2 * outputs;
    let narrow = |x| bf16::from_f32(x).to_f32();
    let affine = Affine::quantize(&rng.uniform(rows * inputs, -0.2, 0.2), 5, 32, narrow);
    let (bias, x) = (rng.uniform(rows, -1.0, 1.0), rng.uniform(inputs, -1.0, 1.0));
    let widened = |values: &[f32]| values.iter().copied().map(f64::from).collect::<Vec<_>>();
    let joined = linear::Matrix {
        bias: Some(widened(&bias)),
        ..linear::Matrix::new(2 * outputs, inputs, affine.dequantize())
    };
    let shape = MatrixShape::new(outputs, inputs, Format::affine(5, 32, Bf16));

    for (layout, its_reference) in [
        (GateUp::Halves, experts::GateUp::Halves),
        (GateUp::Interleaved, experts::GateUp::Interleaved),
    ] {
        let (mut t, codes, bias) = (Twin::new(), affine.codes.clone(), bias.clone());
        let [scales, biases] = [&affine.scales, &affine.biases].map(|it| Values::new(it, Bf16));
        let (input, ids, y) =
            (t.input(inputs, F32), t.expert_ids(2, experts), t.output(2 * outputs, F32));
        let weights = t.weight(
            Vec::new(),
            move |b| {
                let matrices = ["gate", "up"].map(|it| b.matrix(it, shape.with_experts(experts)));
                (matrices, ["gate", "up"].map(|it| b.vector(it, experts * outputs)))
            },
            move |load, ([gate, up], vectors)| {
                let data = MatrixData::affine(&codes[..], &scales, &biases);
                load.matrix(gate, data.gate_of(layout))?;
                load.matrix(up, data.up_of(layout))?;
                load.gate_and_up(vectors, layout, outputs, &bias[..])
            },
        );
        t.op(
            move |b, h| {
                let ([gate, up], [bias, up_bias]) = h.get(weights);
                let gated = Linear::new(gate).with_bias(bias).with_gating(Gating::SILU, up);
                let linear = gated.with_up_bias(up_bias).with_experts(h.get(ids));
                b.linear(linear, h.get(input), h.get(y));
            },
            |_| (),
        );
        let expected = [2, 0].map(|expert| {
            let (gate, up) = its_reference.split(&joined.times(expert, &widened(&x)));
            experts::Gating::SILU.activate(&gate, &up)
        });
        let (_, outputs) = step_once(&t, device, 1, &[&x, &[2.0, 0.0]]);
        check(&outputs[0], &expected.concat(), 1e-3).unwrap();
    }
}

fn floats_of_another_type_are_rounded_to_the_format(device: &Device) {
    let weights = Rng::new(304).uniform(35, -1.0, 1.0);
    let twin_in = |dtype, weights: &[f32]| {
        let (mut t, shape) = (Twin::new(), MatrixShape::new(35, 1, Format::Float(dtype)));
        let (x, y) = (t.input(1, F32), t.output(35, F32));
        let w = matrix_of(&mut t, shape, weights.to_vec());
        t.op(move |b, h| b.linear(Linear::new(h.get(w)), h.get(x), h.get(y)), |_| ());
        t
    };
    for dtype in DTYPES {
        let (_, outputs) = step_once(&twin_in(dtype, &weights), device, 1, &[&[1.0]]);
        assert_same_bits(&outputs[0], &Values::new(&weights, dtype).widened(), dtype);
    }
    let too_large = twin_in(F16, &[1e5; 35]);
    let error = too_large.start(device, Capacity::ONE, &mut Room::default()).err();
    assert!(matches!(error, Some(Error::NonFiniteWeight { index: 0, .. })), "{error:?}");
}

#[test]
fn a_matrix_that_no_kernel_takes_is_refused_by_its_name() {
    let affine = |inputs, bits, group, dtype| {
        MatrixShape::new(1, inputs, Format::affine(bits, group, dtype))
    };
    for (shape, cause) in [
        (affine(64, 7, 64, Bf16), "the bits of a code must be 2, 3, 4, 5, 6 or 8"),
        (affine(64, 4, 16, Bf16), "the group must be 32, 64 or 128"),
        (affine(64, 4, 64, F32), "the type of the scales must be Bf16 or F16"),
        (affine(96, 4, 64, F16), "the number of inputs must be a multiple of the group"),
        (affine(0, 4, 64, F16), "the number of inputs is 0, but must be from 1 to 65536"),
        (
            affine(64, 4, 64, F16).with_experts(0),
            "the number of experts is 0, but must be from 1 to 4096",
        ),
    ] {
        assert_eq!(mistake_in(|b| _ = b.matrix("w", shape)), format!("`w` (after 0 ops): {cause}"));
    }
}

#[test]
fn options_that_do_not_fit_the_matrix_are_refused() {
    const SHAPE: MatrixShape = MatrixShape::new(4, 8, Format::Float(F32));
    type Options = fn(&mut Builder<'_>, Linear) -> Linear;
    let mistakes: [(Options, &str); 7] = [
        (
            |b, _| Linear::new(b.matrix("stack", SHAPE.with_experts(2))),
            "a stack must be given the ids of experts",
        ),
        (|b, it| it.with_up_bias(b.vector("b", 4)), "an up bias must be given with gating"),
        (
            |b, it| {
                let up = b.matrix("up", MatrixShape::new(4, 8, Format::Float(F16)));
                it.with_gating(Gating::SILU, up)
            },
            "`up` must be shaped and stored like the gate",
        ),
        (
            |b, it| it.with_gating(Gating::SILU.with_limit(f32::NAN), b.matrix("up", SHAPE)),
            "the limit must be positive",
        ),
        (
            |b, it| it.with_norm(Norm::new(b.vector("n", 8), 0.0)),
            "the norm's epsilon must be positive and finite",
        ),
        (
            |b, it| it.with_norm(Norm::new(b.vector("n", 4), 1e-6)),
            "`norm` has 4 elements, but needs 8",
        ),
        (|b, it| it.with_experts(b.index_input("ids", 2)), "`output` has 4 elements, but needs 8"),
    ];
    for (options, cause) in mistakes {
        let message = mistake_in(|b| {
            let (x, y, w) = (b.input("x", 8, F32), b.output("y", 4, F32), b.matrix("w", SHAPE));
            let linear = options(b, Linear::new(w));
            b.linear(linear, x, y);
        });
        assert_eq!(message, format!("`linear` (after 0 ops): {cause}"));
    }
}
