//! Long contexts, extreme scores, and the last position.

use deltastep::{CacheShape, Capacity, Device, Dtype, Error, Rope};
use deltastep_check::{AttentionCase, Room, Schedule, Twin};
use deltastep_reference::Rng;
use deltastep_tests::twins::assert_right;
use deltastep_tests::{assert_same_results, test_on};

use super::scalar;

test_on!([cpu, gpu, older_images]:
    a_long_context_has_the_same_right_bits_for_any_capacity_blocks_and_split,
    scores_far_apart_give_the_value_of_the_largest_wherever_it_lies,
    an_overflow_fails_the_step,
    a_position_out_of_range_fails_the_step,
);

fn a_long_context_has_the_same_right_bits_for_any_capacity_blocks_and_split(device: &Device) {
    // Splits are 128 positions, and go round among 128 classes, or 16 for the 27 heads. The second token
    // starts a new class, a second split of one, a third, and a new class again.
    for (heads, kv_heads, dim, len, dtype) in [
        (1, 1, 4, 17 * 128 - 1, Dtype::F32),
        (1, 1, 4, 128 * 128 - 1, Dtype::F16),
        (27, 3, 3, 32 * 128 - 1, Dtype::F32),
        (4, 2, 256, 2 * 128 - 1, Dtype::Bf16),
    ] {
        let twin = |capacity| {
            let (mut twin, case) = (Twin::new(), AttentionCase::new(heads, kv_heads, dim, len));
            case.with_capacity(capacity).record(&mut twin, &mut Rng::new(1), dtype);
            twin
        };
        let (tight, roomy) = (twin(len + 2), twin(3 * len));
        let first = assert_right(&tight, device, &Schedule::new(2), &format!("after {len}"));
        let one_by_one = Schedule::split(vec![1, 1]).with_blocks(7);
        assert_same_results(&roomy.run(device, &one_by_one).unwrap(), &first, len);
    }
}

fn scores_far_apart_give_the_value_of_the_largest_wherever_it_lies(device: &Device) {
    // Positions 5 and 16,389 share a class.
    const LEN: usize = 16_500;
    let ((twin, cache), room) = (scalar(LEN + 1, Dtype::F32), &mut Room::default());
    let mut rig = twin.start(device, Capacity::ONE, room).unwrap();
    let cache = rig.handles().get(cache);
    for best in [5, 200, 16_389] {
        let entry = |position| [if position == best { -1e30 } else { -3e38 }, position as f32];
        rig.write_cache(0, cache, &(0..LEN).flat_map(entry).collect::<Vec<_>>()).unwrap();
        assert_eq!(rig.advance(&[0], 1, &[&[1.0], &[-2e30], &[0.0]]).unwrap(), [[best as f32]]);
    }
}

fn an_overflow_fails_the_step(device: &Device) {
    for (what, dtype, [q, k, v]) in [
        ("a key in the cache", Dtype::F16, [0.0, 65_520.0, 0.0]),
        ("a value in the cache", Dtype::F16, [0.0, 0.0, -65_520.0]),
        ("a score", Dtype::F32, [1e20, 1e20, 0.0]),
        ("a score, downwards", Dtype::F32, [1e20, -1e20, 0.0]),
    ] {
        let ((twin, cache), room) = (scalar(4, dtype), &mut Room::default());
        let mut rig = twin.start(device, Capacity::ONE, room).unwrap();
        rig.advance(&[0], 1, &[&[0.0], &[1.0], &[2.0]]).unwrap();
        let outcome = rig.advance(&[0], 1, &[&[q], &[k], &[v]]);
        assert!(matches!(outcome, Err(Error::NonFinite { .. })), "{what}: {outcome:?}");
        assert_eq!(rig.cache(0, cache).unwrap(), [1.0, 2.0], "{what}");
    }
}

fn a_position_out_of_range_fails_the_step(device: &Device) {
    let (mut twin, room) = (Twin::new(), &mut Room::default());
    let positions = twin.index_input(1, |_| vec![0]);
    let (x, y) = (twin.input(2, Dtype::F32), twin.output(2, Dtype::F32));
    twin.op(move |b, h| b.rope(Rope::new(2, 1e4), 2, h.get(positions), h.get(x), h.get(y)), |_| ());
    let mut rig = twin.start(device, Capacity::ONE, room).unwrap();

    let last = (CacheShape::MAX_CAPACITY - 1) as f32;
    let turned = rig.advance(&[0], 1, &[&[last], &[1.0, 0.0]]).unwrap().remove(0);
    let (sin, cos) = f64::from(last).sin_cos();
    deltastep_reference::check(&turned, &[cos, sin], 1e-6).unwrap();
    let outcome = rig.advance(&[0], 1, &[&[last + 1.0], &[1.0, 0.0]]);
    assert!(matches!(outcome, Err(Error::NonFinite { .. })), "{outcome:?}");
}
