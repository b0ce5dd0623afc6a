//! A prompt in the fast mode ends near the exact one, in every family.

use deltastep::{Capacity, Device, Feed, Image, ModelOptions, Prefill, PrefillMode, Results};
use deltastep_reference::{Rng, relative_l2};
use deltastep_tests::{POISON, test_on};

use crate::families::FIXTURES;
use crate::sketch::start;

test_on!([plain, gpu]: short_prompts_end_near_the_exact_logits);
test_on!([gpu]: so_do_long_ones);

/// Those of the last token, which is a step and so reads all that the pieces left.
fn logits(device: &Device, bytes: &[u8], tokens: usize, mode: PrefillMode) -> Vec<f32> {
    let (image, memory, rng) = (Image::open(bytes).unwrap(), &mut Vec::new(), &mut Rng::new(730));
    let capacity = Capacity::ONE.with_prefill(tokens / 3).with_prefill_mode(mode);
    let options = ModelOptions::new(capacity).with_context(tokens).with_logits();
    let (mut model, vocabulary) =
        (start(device, memory, &image, options).unwrap(), image.vocabulary().unwrap());
    let ids: Vec<_> = (0..tokens).map(|_| rng.below(vocabulary) as u32).collect();
    let (mut prefill, mut logits) = (Prefill::new(tokens), vec![POISON; vocabulary]);
    let results = Results::new().with_logits(&mut logits[..]);
    model.prefill_prompt(0, &mut prefill, Feed::tokens(&ids), results).unwrap();
    assert_eq!((model.prefill_mode(), prefill.redone()), (mode, 0));
    logits
}

fn assert_near_exact(device: &Device, tokens: usize) {
    for (fixture, bits) in FIXTURES.iter().flat_map(|it| [(it, Some(16)), (it, Some(4))]) {
        let bytes = fixture.packed(bits);
        let exact = logits(&Device::cpu(), &bytes, tokens, PrefillMode::Exact);
        let error =
            relative_l2(&logits(device, &bytes, tokens, PrefillMode::Fast), &exact).unwrap();
        println!("{}, {bits:?}: {error:.1e}", fixture.name);
        assert!(0.0 < error && error <= 1e-2, "{error:e}: {}, {bits:?}", fixture.name);
    }
}

fn short_prompts_end_near_the_exact_logits(device: &Device) {
    assert_near_exact(device, 54);
}

fn so_do_long_ones(device: &Device) {
    assert_near_exact(device, 4096);
}
