//! Stepping a language model.

use deltastep::{Capacity, Device, Error, Feed, Image, Model, ModelOptions, Results, Sampling};
use deltastep_image::{Float, Layout, Role, Value};
use deltastep_tests::{POISON, StandIn, allocations, assert_poisoned, assert_same_bits, test_on};

use crate::samples::{self, CONTEXT, HEAD, HIDDEN, VOCABULARY};
use crate::sketch::{Sketch, decode, logits, start, tensor};

const ONE: ModelOptions = ModelOptions::new(Capacity::ONE);
const IDS: usize = VOCABULARY as usize;

fn with_model<T>(
    device: &Device,
    sketch: &Sketch,
    options: ModelOptions,
    work: impl FnOnce(&mut Model) -> T,
) -> T {
    let (bytes, mut memory) = (sketch.bytes(), Vec::new());
    work(&mut start(device, &mut memory, &Image::open(&bytes[..]).unwrap(), options).unwrap())
}

/// The logits after each token, in a model that does nothing else.
fn alone(sketch: &Sketch, tokens: &[u32]) -> Vec<f32> {
    with_model(&Device::cpu(), sketch, ONE.with_context(tokens.len()), |model| {
        tokens.iter().flat_map(|&token| logits(model, 0, VOCABULARY, token)).collect()
    })
}

/// The sample with a table of f32, and that table.
fn with_plain_table(mut sketch: Sketch) -> (Sketch, Vec<f32>) {
    sketch.layouts[0] = Layout::Float(Float::F32);
    let table = decode(tensor(&sketch.bytes(), Value(0), Role::Weight).0, Float::F32);
    (sketch, table)
}

fn slots_in_a_batch_of_several_tokens_get_the_bits_that_they_get_alone(device: &Device) {
    let sketch = samples::language();
    with_model(device, &sketch, ModelOptions::new(Capacity::new(3, 2).with_tokens(2)), |model| {
        model.decode(2, Feed::tokens(&[5]), Results::new()).unwrap();
        let mut all = vec![POISON; 4 * IDS];
        let results = Results::new().with_logits(&mut all[..]);
        model.decode_batch(&[2, 0], 2, Feed::tokens(&[36, 7, 0, 9]), results).unwrap();
        assert_same_bits(&all[..2 * IDS], &alone(&sketch, &[5, 36, 7])[IDS..], "logits");
        assert_same_bits(&all[2 * IDS..], &alone(&sketch, &[0, 9]), "logits");
        model.reset(2).unwrap();
        assert_same_bits(&logits(model, 2, VOCABULARY, 4), &alone(&sketch, &[4]), "logits");
    });
}

fn embeddings_and_ids_mix_in_one_sequence(device: &Device) {
    let (sketch, table) = with_plain_table(samples::language());
    with_model(device, &sketch, ONE.with_embeddings(), |model| {
        let mut row = table.chunks(HIDDEN as usize).nth(8).unwrap().to_vec();
        model.decode(0, Feed::tokens(&[3]), Results::new()).unwrap();
        model.decode(0, Feed::embeddings(&row[..]), Results::new()).unwrap();
        row[1] = f32::NAN;
        let error = model.decode(0, Feed::embeddings(&row[..]), Results::new()).unwrap_err();
        assert!(matches!(error, Error::NonFinite { .. }), "{error}");
        assert_same_bits(
            &logits(model, 0, VOCABULARY, 2),
            &alone(&sketch, &[3, 8, 2])[2 * IDS..],
            "logits",
        );
    });
}

fn a_token_out_of_range_is_an_error_that_keeps_the_state(device: &Device) {
    let sketch = samples::language();
    with_model(device, &sketch, ModelOptions::new(Capacity::new(2, 2)), |model| {
        model.decode(0, Feed::tokens(&[1]), Results::new()).unwrap();
        for token in [VOCABULARY, u32::MAX] {
            let mut all = vec![POISON; 2 * IDS];
            let results = Results::new().with_logits(&mut all[..]);
            let error = model.decode_batch(&[0, 1], 1, Feed::tokens(&[2, token]), results);
            let message = format!("token {token} does not exist; there are 37, counted from 0");
            assert_eq!(error.unwrap_err().to_string(), message);
            assert_poisoned(&all, "logits");
        }
        assert_same_bits(
            &logits(model, 0, VOCABULARY, 3),
            &alone(&sketch, &[1, 3])[IDS..],
            "logits",
        );
    });
}

fn a_full_cache_is_an_error_that_keeps_the_state(device: &Device) {
    let (sketch, tokens) = (samples::language(), [1, 2, 3, 4, 5, 6]);
    with_model(device, &sketch, ModelOptions::new(Capacity::new(2, 2).with_tokens(5)), |model| {
        model.decode_batch(&[1], 5, Feed::tokens(&tokens[..5]), Results::new()).unwrap();
        let error =
            model.decode_batch(&[0, 1], 2, Feed::tokens(&[9; 4]), Results::new()).unwrap_err();
        let capacity = CONTEXT as usize;
        assert!(matches!(error, Error::CacheFull { slot: 1, capacity: it, .. } if it == capacity));
        assert_eq!(model.failed_slots().collect::<Vec<_>>(), [1]);
        assert_eq!([0, 1].map(|slot| model.context_len(slot).unwrap()), [Some(2), Some(5)]);
        assert_same_bits(
            &logits(model, 1, VOCABULARY, 6),
            &alone(&sketch, &tokens)[5 * IDS..],
            "logits",
        );
    });
}

fn sampling_follows_each_call_and_each_slot(device: &Device) {
    let options = ModelOptions::new(Capacity::new(3, 3).with_tokens(4)).with_logits().with_mask();
    with_model(device, &samples::language(), options, |model| {
        let mut sample = |feed| {
            let (mut logits, mut tokens) = (vec![POISON; 12 * IDS], [u32::MAX; 12]);
            let results = Results::new().with_logits(&mut logits[..]).with_tokens(&mut tokens);
            model.decode_batch(&[0, 1, 2], 4, feed, results).unwrap();
            (0..3).for_each(|slot| model.reset(slot).unwrap());
            (logits, [0, 4, 8].map(|start| tokens[start..start + 4].to_vec()))
        };
        let ids = [3, 1, 4, 1].repeat(3);
        let feed = Feed::tokens(&ids);
        let (logits, [greedy, ..]) = sample(feed);
        let best =
            |row: &[f32]| (0..IDS).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as u32;
        assert_eq!(greedy, logits.chunks(IDS).take(4).map(best).collect::<Vec<_>>());

        let each = [Sampling::new(9.0, 1), Sampling::GREEDY, Sampling::new(9.0, 2)];
        let [first, second] = [0, 2].map(|it| sample(feed.with_sampling(each[it])).1[1].clone());
        assert!(first != second && first != greedy);
        assert_eq!(sample(feed.with_samplings(&each)).1, [first, greedy, second]);

        let only_35 = [0, 1 << 3].repeat(12);
        assert_eq!(sample(feed.with_mask(&only_35)).1.concat(), [35; 12]);
    });
}

test_on!([cpu, stand_in, gpu]:
    slots_in_a_batch_of_several_tokens_get_the_bits_that_they_get_alone,
    embeddings_and_ids_mix_in_one_sequence,
    sampling_follows_each_call_and_each_slot,
    a_token_out_of_range_is_an_error_that_keeps_the_state,
    a_full_cache_is_an_error_that_keeps_the_state,
);

#[test]
fn the_logits_of_a_tied_model_are_its_table_times_its_hidden_state() {
    let (sketch, table) = with_plain_table(samples::language_model(&[], HEAD));
    let (mut hidden, mut logits) = ([POISON; HIDDEN as usize], [POISON; IDS]);
    with_model(&Device::cpu(), &sketch, ONE.with_hidden().with_logits(), |model| {
        let results = Results::new().with_hidden(&mut hidden).with_logits(&mut logits);
        model.decode(0, Feed::tokens(&[11]), results).unwrap();
        assert_eq!(model.context_len(0), Ok(None));
    });
    let (rows, bytes) = (table.as_chunks::<{ HIDDEN as usize }>().0, sketch.bytes());
    let weight = decode(tensor(&bytes, Value(1), Role::InputNorm).0, Float::F32);
    let root = (rows[11].iter().map(|x| x * x).sum::<f32>() / HIDDEN as f32 + HEAD.norm_eps).sqrt();
    for (index, hidden) in hidden.iter().enumerate() {
        assert!((rows[11][index] / root * (1.0 + weight[index]) - hidden).abs() < 1e-5);
    }
    for (row, logit) in rows.iter().zip(logits) {
        assert!((row.iter().zip(hidden).map(|(w, x)| w * x).sum::<f32>() - logit).abs() < 1e-5);
    }
}

#[test]
fn a_bad_sampling_is_refused_before_anything_runs() {
    with_model(&Device::cpu(), &samples::language(), ONE.with_sampling(), |model| {
        let (feed, cold) = (Feed::tokens(&[0]), Sampling::new(-1.0, 0));
        let error = model.decode(0, feed.with_sampling(cold), Results::new());
        assert!(matches!(error, Err(Error::Setting { .. })), "{error:?}");
        let error = model.decode(0, feed.with_samplings(&[]), Results::new());
        assert!(matches!(error, Err(Error::Length { .. })), "{error:?}");
        assert_eq!(model.status(0).map(|status| (status.steps, status.failures)), Ok((0, 0)));
    });
}

#[test]
fn a_token_is_one_launch() {
    let stand_in = StandIn::new(deltastep_stand_in::Board::THOR);
    let options = ONE.with_embeddings().with_hidden().with_logits().with_mask();
    with_model(&stand_in.open().unwrap(), &samples::language(), options, |model| {
        let calls = stand_in.calls_during(|| drop(logits(model, 0, VOCABULARY, 1)));
        let launches = calls.iter().filter(|(call, _)| call.contains("Launch"));
        assert_eq!(launches.map(|(_, count)| count).sum::<u64>(), 1, "{calls:?}");
    });
}

#[test]
fn a_step_does_not_allocate() {
    with_model(&Device::cpu(), &samples::language(), ONE.with_logits().with_sampling(), |model| {
        let mut logits = [POISON; IDS];
        let results = Results::new().with_logits(&mut logits);
        assert_eq!(
            allocations::during(|| model.decode(0, Feed::tokens(&[1]), results).unwrap()),
            0
        );
    });
}

#[test]
fn what_the_options_left_out_is_an_error_that_names_the_option() {
    with_model(&Device::cpu(), &samples::language(), ONE.with_hidden(), |model| {
        let (feed, mut logits) = (Feed::tokens(&[0]), [0.0f32; IDS]);
        for (outcome, remedy) in [
            (model.decode(0, feed, Results::new().with_logits(&mut logits)), "`with_logits`"),
            (model.decode(0, Feed::embeddings(&[0.0f32; 32]), Results::new()), "`with_embeddings`"),
            (model.decode(0, feed, Results::new().with_tokens(&mut [0])), "`with_sampling`"),
            (model.decode(0, feed.with_mask(&[1, 1]), Results::new()), "`with_mask`"),
            (model.step(0, &[], &mut []), "`decode`"),
            (model.decode(0, Feed::tokens(&[0, 1]), Results::new()), "has 2 elements, but needs 1"),
        ] {
            assert!(outcome.unwrap_err().to_string().ends_with(remedy), "{outcome:?}");
        }
        assert_eq!(model.status(0).unwrap().steps, 0);
    });
}
