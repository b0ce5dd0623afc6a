//! With a large cache, a piece attends in rounds, so that its scratch is that of a small one.

use deltastep::Dtype::{Bf16, F16, F32};
use deltastep::{
    Attention, AttentionOperands, CacheShape, Capacity, Device, Error, Prefill, PrefillMode,
};
use deltastep_check::{AttentionCase, Room, Schedule, Twin, slices};
use deltastep_reference::Rng;
use deltastep_tests::test_on;
use deltastep_tests::twins::assert_as_stepping;

use super::scalar;

test_on!([cpu, mapped, gpu, older_images]:
    rounds_of_any_length_have_the_bits_of_stepping,
    a_round_s_outputs_leave_the_next_one_s_queries_alone,
    a_cache_that_fills_in_a_later_round_names_the_token,
);

fn rounds_of_any_length_have_the_bits_of_stepping(device: &Device) {
    let rng = &mut Rng::new(704);
    // These capacities make 2, 4 and 8 rounds of a whole piece. The tokens start a second split.
    for (number, capacity) in [1000, 2000, 4000].into_iter().cycle().take(12).enumerate() {
        let (kv_heads, group) = [(1, 3), (2, 4), (1, 10), (1, 1)][number % 4];
        let case = AttentionCase::new(kv_heads * group, kv_heads, 2 + rng.below(40), 115);
        let (mut twin, case) = (Twin::new(), case.with_capacity(capacity).with_seeded_options(rng));
        let dtype = [F32, Bf16, F16][rng.below(3)];
        case.record(&mut twin, rng, dtype);
        let schedule = Schedule::new(23).as_prefills(2 + rng.below(20)).with_batch(2);
        assert_as_stepping(&twin, device, &schedule, 23, &format!("{case:?}"));
    }
}

/// In a step, the wider rows of outputs may lie where the queries were.
fn a_round_s_outputs_leave_the_next_one_s_queries_alone(device: &Device) {
    let mut t = Twin::new();
    let ([x, k, v], y) = ([(); 3].map(|()| t.input(8, F32)), t.output(8, F32));
    let (q, wide) = (t.scratch(8, F32), t.scratch(16, F32));
    let (cache, out) = (t.cache(CacheShape::new(1, 8, 4000, F32), 5), wide.slice(0, 8));
    t.op(
        move |b, h| {
            let operands = AttentionOperands::new(h.get(q), h.get(k), h.get(v));
            b.copy(h.get(x), h.get(q));
            b.attention(Attention::new(1), h.get(cache), operands, h.get(out));
            b.copy(h.get(out), h.get(y));
        },
        |_| (),
    );
    assert_as_stepping(&t, device, &Schedule::new(32).as_prefills(32), 32, "one head");
}

fn a_cache_that_fills_in_a_later_round_names_the_token(device: &Device) {
    let ((twin, cache), room) = (scalar(1000, F32), &mut Room::default());
    let mut rig = twin.start(device, Capacity::ONE.with_prefill(16), room).unwrap();
    let handle = rig.handles().get(cache);
    rig.write_cache(0, handle, &[0.5; 2 * 989]).unwrap();
    let inputs = twin.seeded_inputs(0..1, 0..16);
    let (outcome, _) = rig.attempt_prefill(0, &mut Prefill::new(16), 16, &slices(&inputs));
    assert!(matches!(outcome, Err(Error::CacheFull { taken: Some(11), .. })), "{outcome:?}");
    assert_eq!(rig.cache(0, cache).unwrap().len(), 2 * 1000);
}

#[test]
fn a_piece_s_scratch_does_not_grow_with_the_cache() {
    for mode in [PrefillMode::Exact, PrefillMode::Fast] {
        let sizes = [512, 2048, 20_480, 1 << 20].map(|capacity| {
            let (mut twin, case) = (Twin::new(), AttentionCase::new(8, 2, 256, 0));
            case.with_capacity(capacity).record(&mut twin, &mut Rng::new(1), F16);
            let capacity = Capacity::ONE.with_prefill(256).with_prefill_mode(mode);
            twin.try_footprint(capacity).unwrap().scratch_bytes
        });
        assert!(sizes.iter().all(|&size| size <= sizes[0]), "{sizes:?}, {mode:?}");
    }
}
