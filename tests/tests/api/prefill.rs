//! A step's prefill has the bits of stepping.

use deltastep::{Capacity, Device, Dtype, Prefill};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_tests::shapes::{self, EACH_KERNEL, pick};
use deltastep_tests::{DTYPES, Layer, Rig, Snapshot, Token, Values, assert_same_bits, test_on};

test_on!([cpu, mapped, gpu, older_images]: for_any_shape_and_types, at_any_length_and_split);

/// Takes `tokens` seeded tokens from a seeded state, in calls of at most `limit`.
fn assert_as_stepping(
    device: &Device,
    config: Config,
    [tokens, piece, limit]: [usize; 3],
    rng: &mut Rng,
) {
    let (cpu, layer, start) =
        (Device::cpu(), Layer::seeded(config, rng), Snapshot::seeded(&config, rng));
    let (dtypes, dtype): ([Dtype; 6], _) =
        (std::array::from_fn(|_| pick(&DTYPES, rng)), pick(&DTYPES, rng));
    let (all, context) =
        (Token::seeded(&config, tokens, dtypes, rng), (config, tokens, piece, limit));

    let mut stepped = Rig::new(&layer, &cpu, Capacity::new(2, 1)).unwrap();
    stepped.restore(1, &start);
    let expected: Vec<_> =
        (0..tokens).flat_map(|row| stepped.advance_as(&[1], &all.select(&[row]), dtype)).collect();

    let mut rig = Rig::new(&layer, device, Capacity::new(2, 1).with_prefill(piece)).unwrap();
    rig.restore(1, &start);
    rig.set_sm_limit(pick(&[None, Some(1), Some(3)], rng)).unwrap();
    let (mut prefill, mut output) =
        (Prefill::new(tokens).with_limit(limit), Values::poisoned(expected.len(), dtype));
    for _ in 0..tokens.div_ceil(limit).max(1) {
        rig.prefill(1, &mut prefill, &all.inputs(), &mut output).unwrap();
    }
    assert!(prefill.is_done());
    if tokens > 0 {
        assert_same_bits(&output.widened(), &expected, context);
    }
    rig.assert_same_state(&mut stepped, &[0, 1]);
}

fn for_any_shape_and_types(device: &Device) {
    let rng = &mut Rng::new(702);
    for _ in 0..30 {
        let sizes = [1 + rng.below(24), 1 + rng.below(20), 1 + rng.below(30)];
        assert_as_stepping(device, shapes::random(rng), sizes, rng);
    }
}

fn at_any_length_and_split(device: &Device) {
    let rng = &mut Rng::new(703);
    for (tokens, config) in
        [0, 1, 63, 64, 65, 1000].into_iter().zip(EACH_KERNEL.into_iter().cycle())
    {
        for limit in [usize::MAX, 1 + rng.below(70)] {
            assert_as_stepping(device, config, [tokens, 64, limit], rng);
        }
    }
}
