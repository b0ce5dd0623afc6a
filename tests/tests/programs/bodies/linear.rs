//! Linear maps of every format and any shape, with all that can be fused.

use deltastep::Dtype;
use deltastep_check::{Map, MapShape, Storage, Twin};
use deltastep_reference::Rng;
use deltastep_reference::experts::Gating;
use deltastep_tests::DTYPES;
use deltastep_tests::shapes::pick;

use super::{assert_same_for, assert_same_in_round};
use crate::linear::storages;

#[test]
fn every_format_has_the_same_bits_in_any_shape() {
    // Floats are few among the formats, but only they have odd numbers of inputs.
    let storages = [storages(), DTYPES.map(Storage::Float).repeat(4)].concat();
    // The count of formats shares no factor with that of the kinds of round, so each meets every kind.
    assert_eq!(storages.len() % 5, 1);
    assert_same_for(5 * storages.len(), 401, |t, round, rng| {
        let storage = storages[round % storages.len()];
        let group = if let Storage::Affine { group, .. } = storage { group } else { 1 };
        let inputs = (1 + rng.below(1300)).next_multiple_of(group);
        let shape = MapShape {
            experts: pick(&[1, 1, 3], rng),
            has_bias: rng.below(2) == 0,
            norm_shift: pick(&[None, None, Some(false), Some(true)], rng),
            gating: pick(&[None, None, Some(Gating::SILU), Some(Gating::Gelu)], rng),
            ..MapShape::new(1 + rng.below(50), inputs, storage)
        };
        record(t, shape, rng);
        (shape, (1 + rng.below(3), pick(&[1, 1, 2, 6], rng)))
    });
}

/// Fewer routes than a run has then fit in the workspace, and a norm has more than 32 stretches.
#[test]
fn the_widest_rows_have_the_same_bits() {
    let six_bits = Storage::Affine { bits: 6, group: 64, scale_dtype: Dtype::F16 };
    for (inputs, storage, tokens) in
        [(17_001, Storage::Float(Dtype::Bf16), 5), (1 << 16, six_bits, 2)]
    {
        let (mut twin, shape) = (Twin::new(), MapShape::new(3, inputs, storage).with_everything());
        record(&mut twin, shape, &mut Rng::new(402));
        assert!(!assert_same_in_round(&twin, (1, tokens), 1, shape));
    }
}

fn record(t: &mut Twin, shape: MapShape, rng: &mut Rng) {
    let ids = (shape.experts > 1).then(|| t.expert_ids(1 + rng.below(3), shape.experts));
    let routes = ids.map_or(1, |ids| ids.width());
    let x = t.input(pick(&[1, routes], rng) * shape.inputs, pick(&DTYPES, rng));
    let residual = (rng.below(2) == 0).then(|| t.input(routes * shape.outputs, pick(&DTYPES, rng)));
    let y = t.output(routes * shape.outputs, pick(&DTYPES, rng));
    Map { ids, residual, ..shape.seeded(t, rng) }.apply(t, x, y);
}
