//! A prompt has the bits of decoding, in every family.

use deltastep::{
    Capacity, Device, Error, Feed, Image, Model, ModelOptions, Prefill, Results, Sampling,
};
use deltastep_reference::Rng;
use deltastep_tests::{LANGUAGE_IMAGE, POISON, test_on};

use crate::families::FIXTURES;
use crate::sketch::start;

const SAMPLING: Sampling = Sampling::new(3.0, 5);

/// In a snapshot, what follows the count of steps.
const SECTIONS: usize = 32;

const fn options(piece_tokens: usize) -> ModelOptions {
    ModelOptions::new(Capacity::ONE.with_prefill(piece_tokens))
        .with_context(1000)
        .with_logits()
        .with_mask()
}

/// The bits of the last logits, the token that was sampled from them, and all that the slot remembers.
type Outcome = (Vec<u32>, u32, Vec<u8>);

fn outcome(
    model: &mut Model,
    vocabulary: usize,
    call: impl FnOnce(&mut Model, Results),
) -> Outcome {
    let (mut logits, mut next, mut snapshot) =
        (vec![POISON; vocabulary], [u32::MAX], vec![0; 4 << 20]);
    call(model, Results::new().with_logits(&mut logits[..]).with_tokens(&mut next));
    let len = model.snapshot(0, &mut snapshot).unwrap();
    (logits.into_iter().map(f32::to_bits).collect(), next[0], snapshot[SECTIONS..len].to_vec())
}

fn feed(ids: &[u32]) -> Feed<'_> {
    Feed::tokens(ids).with_sampling(SAMPLING)
}

/// Takes a prompt of each of these rising lengths in one call, or in calls that end at random.
fn assert_as_decoding(device: &Device, bytes: &[u8], lengths: &[usize], what: &str) {
    let (image, cpu, rng) = (Image::open(bytes).unwrap(), Device::cpu(), &mut Rng::new(704));
    let (vocabulary, [memory, other_memory]) =
        (image.vocabulary().unwrap(), &mut [Vec::new(), Vec::new()]);
    let ids: Vec<_> = (0..1000).map(|_| rng.below(vocabulary) as u32).collect();
    let (mut decoder, mut decoded) = (start(&cpu, other_memory, &image, options(0)).unwrap(), 0);
    let mut model = start(device, memory, &image, options(64)).unwrap();
    assert_eq!(model.barriers(), decoder.barriers(), "{what}");

    for (number, &len) in lengths.iter().enumerate() {
        let expected = outcome(&mut decoder, vocabulary, |decoder, results| {
            ids[decoded..len - 1]
                .chunks(1)
                .try_for_each(|id| decoder.decode(0, feed(id), Results::new()))
                .unwrap();
            decoder.decode(0, feed(&ids[len - 1..len]), results).unwrap();
        });
        let actual = outcome(&mut model, vocabulary, |model, results| {
            let mut first = 0;
            while number % 2 == 1 && first + 1 < len {
                let part = &ids[first..len - 1][..rng.below((len - first).min(100))];
                model
                    .prefill_prompt(0, &mut Prefill::new(part.len()), feed(part), Results::new())
                    .unwrap();
                first += part.len();
            }
            model
                .prefill_prompt(
                    0,
                    &mut Prefill::new(len).with_taken(first),
                    feed(&ids[..len]),
                    results,
                )
                .unwrap();
        });
        assert!(actual == expected, "{what}: {len} tokens");
        model.reset(0).unwrap();
        decoded = len;
    }
}

fn every_family_has_the_bits_of_decoding(device: &Device) {
    for (fixture, bits) in FIXTURES.iter().flat_map(|it| [(it, None), (it, Some(4))]) {
        let what = format!("{}, {bits:?}", fixture.name);
        assert_as_decoding(device, &fixture.packed(bits), &[1, 63, 64, 65, 999, 1000], &what);
    }
}

/// Short enough for an emulation, and for a sanitizer.
fn so_have_short_prompts_at_other_bits(device: &Device) {
    for (fixture, bits) in FIXTURES.iter().zip([4, 8, 4, 4, 8, 5, 4]) {
        assert_as_decoding(device, &fixture.packed(Some(bits)), &[1, 20, 66], fixture.name);
    }
}

test_on!([gpu, older_images]: every_family_has_the_bits_of_decoding);
test_on!([cpu, gpu]: so_have_short_prompts_at_other_bits);

#[test]
fn every_family_has_the_bits_of_decoding_on_the_cpu() {
    every_family_has_the_bits_of_decoding(&Device::cpu());
}

#[test]
fn the_results_and_the_mask_are_those_of_the_last_token() {
    let (image, cpu, memory) =
        (Image::open(LANGUAGE_IMAGE).unwrap(), Device::cpu(), &mut Vec::new());
    let (mut model, mut next) = (start(&cpu, memory, &image, options(2)).unwrap(), [0]);
    let mut read = |ids: &[u32], mask: &[u32]| {
        let (feed, results) = (feed(ids).with_mask(mask), Results::new().with_tokens(&mut next));
        let outcome = model.prefill_prompt(0, &mut Prefill::new(ids.len()), feed, results);
        (outcome.map(|()| next[0]), model.context_len(0).unwrap().unwrap())
    };
    assert!(matches!(read(&[], &[0, 8]), (Err(Error::Shape { .. }), 0)));
    assert!(matches!(read(&[1, 2, 3, 4, 37], &[0, 8]), (Err(Error::TokenOutOfRange { .. }), 0)));
    assert!(matches!(read(&[1, 2, 3, 4, 5], &[0; 10]), (Err(Error::Length { .. }), 0)));
    assert_eq!(read(&[1, 2, 3, 4, 5], &[0, 8]), (Ok(35), 5));
}

#[test]
fn the_output_map_takes_no_room_in_a_piece() {
    let image = Image::open(LANGUAGE_IMAGE).unwrap();
    let pinned = |options| {
        image.footprint(options, &mut vec![0; image.planning_bytes()]).unwrap().pinned_bytes
    };
    assert_eq!(pinned(options(128)) - pinned(options(64)), 64 * size_of::<u32>());
}

#[test]
fn a_prompt_fits_the_stack_that_the_manual_names() {
    for (fixture, (bodies, device)) in
        FIXTURES.iter().flat_map(|it| Device::each_cpu().map(move |cpu| (it, cpu)))
    {
        // At 4 bits the plain bodies imitate tensor cores, which they do only for tests. MLX has no other bits.
        let bits = if bodies == "plain" { 5 } else { 4 };
        if bits == 5 && fixture.name == "mlx" {
            continue;
        }
        let (bytes, memory) = (fixture.packed(Some(bits)), &mut Vec::new());
        let mut model =
            start(&device, memory, &Image::open(&bytes[..]).unwrap(), options(4)).unwrap();
        let read = || {
            model.prefill_prompt(
                0,
                &mut Prefill::new(3),
                feed(&[1, 2, 3]),
                Results::new().with_tokens(&mut [0]),
            )
        };
        let thread = std::thread::Builder::new().stack_size(100 << 10);
        let outcome = std::thread::scope(|scope| thread.spawn_scoped(scope, read).unwrap().join());
        assert_eq!(outcome.unwrap(), Ok(()), "{}, {bodies}", fixture.name);
    }
}
