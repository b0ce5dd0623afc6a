//! The lookup of tokens in a table.

use deltastep::Dtype::{Bf16, F16, F32};
use deltastep::{Builder, Device, Format, Linear, MatrixData, MatrixShape, bf16};
use deltastep_check::{Schedule, Storage, Twin, rounded};
use deltastep_reference::Rng;
use deltastep_tests::twins::{assert_right, mistake_in, step_once};
use deltastep_tests::{assert_same_bits, test_on};

test_on!([cpu, gpu]:
    a_row_of_any_format_is_its_weights_rounded_once,
    a_tied_table_serves_the_lookup_and_the_output_map,
    an_id_out_of_range_fails_its_slot_alone,
    a_weight_that_overflows_the_output_fails,
);
test_on!([gpu]: rows_that_start_past_two_and_four_gibibytes_are_the_right_ones);

/// Two whole tiles and a part of one.
const VOCABULARY: usize = 35;

fn a_row_of_any_format_is_its_weights_rounded_once(device: &Device) {
    let mut tables = Vec::new();
    for dtype in [F32, Bf16, F16] {
        tables.extend([1, 33, 261].map(|width| (width, Storage::Float(dtype))));
    }
    for bits in [2, 3, 4, 5, 6, 8] {
        for (group, scale_dtype) in [(32, Bf16), (64, F16), (128, Bf16)] {
            tables.push((5 * group, Storage::Affine { bits, group, scale_dtype }));
        }
    }
    for (width, storage) in tables {
        let mut t = Twin::new();
        let ids = t.index_input(1, |rng| vec![rng.below(VOCABULARY) as u32]);
        let (table, y) =
            (t.matrix(VOCABULARY, width, storage, &mut Rng::new(1)), t.output(width, F32));
        t.op(
            move |b, h| b.embedding(h.get(table), h.get(ids), h.get(y)),
            move |r| {
                let row = &r.weights(table)[r.ids(ids)[0] * width..][..width];
                r.set(y, &Vec::from_iter(row.iter().map(|&weight| rounded(weight, F32))));
            },
        );
        let what = format!("{width} wide, {storage:?}");
        let trace = assert_right(&t, device, &Schedule::new(8 * VOCABULARY), &what);
        assert_eq!(t.compare(&trace), Ok(0.0), "{what}");
    }
}

fn a_tied_table_serves_the_lookup_and_the_output_map(device: &Device) {
    const WIDTH: usize = 128;
    let (mut t, storage) = (Twin::new(), Storage::Affine { bits: 4, group: 64, scale_dtype: Bf16 });
    let ids = t.index_input(1, |rng| vec![rng.below(VOCABULARY) as u32]);
    let (x, logits) = (t.scratch(WIDTH, F32), t.output(VOCABULARY, F32));
    let table = t.matrix(VOCABULARY, WIDTH, storage, &mut Rng::new(2));
    t.op(
        move |b, h| {
            b.embedding(h.get(table), h.get(ids), h.get(x));
            b.linear(Linear::new(h.get(table)), h.get(x), h.get(logits));
        },
        move |r| {
            let own = &r.weights(table)[r.ids(ids)[0] * WIDTH..][..WIDTH];
            let dot = |row: &[f64]| row.iter().zip(own).map(|(a, b)| a * b).sum();
            r.set(logits, &Vec::from_iter(r.weights(table).chunks(WIDTH).map(dot)));
        },
    );
    assert_right(&t, device, &Schedule::new(3).with_batch(2), "a tied table");
}

/// A lookup in a bf16 table of these values.
fn lookup(values: Vec<bf16>, width: usize, dtype: deltastep::Dtype) -> Twin {
    let (mut t, shape) =
        (Twin::new(), MatrixShape::new(values.len() / width, width, Format::Float(Bf16)));
    let (ids, y) = (t.index_input(1, |_| vec![0]), t.output(width, dtype));
    let table = t.weight(
        Vec::new(),
        move |b| b.matrix("table", shape),
        move |load, table| load.matrix(table, MatrixData::float(&values[..])),
    );
    t.op(move |b, h| b.embedding(h.get(table), h.get(ids), h.get(y)), |_| ());
    t
}

fn an_id_out_of_range_fails_its_slot_alone(device: &Device) {
    let twin = lookup([1.0, 2.0, 3.0].map(bf16::from_f32).into(), 1, F32);
    // Id 3 still lies in the first tile.
    let (failed, rows) = step_once(&twin, device, 5, &[&[2.0, 3.0, 0.0, 16.0, u32::MAX as f32]]);
    assert_eq!((failed, rows[0][0], rows[0][2]), (vec![1, 3, 4], 3.0, 1.0));
}

fn a_weight_that_overflows_the_output_fails(device: &Device) {
    let twin = lookup([1.0, 1e5].map(bf16::from_f32).into(), 1, F16);
    assert_eq!(step_once(&twin, device, 2, &[&[0.0, 1.0]]).0, [1]);
}

fn rows_that_start_past_two_and_four_gibibytes_are_the_right_ones(device: &Device) {
    const WIDTH: usize = 5120;
    const IDS: [usize; 4] = [0, 209_716, 209_728, 419_440];
    let mut values = vec![bf16::ZERO; (IDS[3] + 1) * WIDTH];
    for (mark, id) in (1u8..).zip(IDS) {
        values[id * WIDTH..][..WIDTH].fill(mark.into());
    }
    let ids = IDS.map(|id| id as f32);
    let (failed, rows) = step_once(&lookup(values, WIDTH, F32), device, IDS.len(), &[&ids]);
    assert!(failed.is_empty());
    assert_same_bits(&rows[0], &[1.0, 2.0, 3.0, 4.0].map(|mark| [mark; WIDTH]).concat(), "rows");
}

#[test]
fn a_mistake_is_named() {
    let mistake = |ids, width, experts| {
        mistake_in(|b: &mut Builder<'_>| {
            let shape = MatrixShape::new(9, 4, Format::Float(F32)).with_experts(experts);
            let (table, ids) = (b.matrix("table", shape), b.index_input("ids", ids));
            let output = b.output("y", width, F32);
            b.embedding(table, ids, output);
        })
    };
    assert!(mistake(2, 4, 1).ends_with("`ids` has 2 elements, but needs 1"));
    assert!(mistake(1, 9, 1).ends_with("`output` has 9 elements, but needs 4"));
    assert!(mistake(1, 4, 2).ends_with("the table must be one matrix, and no stack"));
}
