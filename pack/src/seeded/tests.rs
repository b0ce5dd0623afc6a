use deltastep_image::Class;

use super::*;

fn plan_at(wish: &str, bits: u8) -> Plan {
    plan(wish, &Options::new().with_bits(bits)).unwrap()
}

fn count(plan: &Plan, kind: &str) -> usize {
    plan.records.iter().filter(|record| record.layer.kind() == kind).count()
}

#[test]
fn each_shape_has_the_layers_and_about_the_weights_of_its_model() {
    for (name, mixers, billions) in [
        ("qwen3.5-0.8b", [("gdn", 18), ("attention", 6)], 0.75),
        ("qwen3.5-2b", [("gdn", 18), ("attention", 6)], 1.88),
        ("Qwen3.5-4B", [("gdn", 24), ("attention", 8)], 4.21),
        ("kimi-linear-48b", [("kda", 20), ("latent", 7)], 49.12),
    ] {
        let plan = plan_at(name, 4);
        assert_eq!(mixers.map(|(kind, _)| (kind, count(&plan, kind))), mixers, "{name}");
        let needs = plan.records.iter().flat_map(|record| record.layer.needs());
        let weights: u64 = needs.map(|need| need.shape.elements()).sum();
        assert!((weights as f64 / 1e9 - billions).abs() < 0.01, "{name} has {weights} weights");
    }
}

#[test]
fn a_number_after_the_name_keeps_the_first_layers() {
    let plan = plan_at("kimi-linear-48b:4", 4);
    let counts = ["embedding", "kda", "latent", "mlp", "experts", "head"].map(|k| count(&plan, k));
    assert_eq!(counts, [1, 3, 1, 1, 3, 1]);
}

#[test]
fn a_wrong_name_or_number_is_refused_with_the_choices() {
    for (wish, expected) in [
        ("qwen", "no seeded shape `qwen`; choose one of qwen3.5-0.8b, "),
        ("qwen3.5-2b:0", "`0` layers; choose 1 to 24"),
        ("qwen3.5-2b:25", "`25` layers; choose 1 to 24"),
        ("qwen3.5-4b:", "`` layers; choose 1 to 32"),
    ] {
        let message = shape(wish).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_matrix_keeps_the_magnitude_of_its_input_at_every_width() {
    for bits in [2, 3, 4, 5, 6, 8, 16, 32] {
        let plan = plan_at("kimi-linear-48b:4", bits);
        let tensors = plan.records.iter().flat_map(|record| &record.tensors);
        for (need, weights) in tensors.filter(|(need, _)| need.class == Class::Matrix) {
            let rows = 16;
            let values = weights.slice(0..rows).values().unwrap();
            let gain = values.iter().map(|value| value * value).sum::<f32>() / rows as f32;
            let mean = values.iter().sum::<f32>() / values.len() as f32;
            let context = (weights.name(), bits, gain, mean);
            assert!((0.8..1.7).contains(&gain), "{context:?}");
            assert!(mean.abs() * (need.shape.columns as f32).sqrt() < 0.1, "{context:?}");
        }
    }
}

#[test]
fn rows_and_tensors_differ_but_do_not_depend_on_how_they_are_cut() {
    for bits in [3, 16] {
        let plan = plan_at("qwen3.5-0.8b:1", bits);
        let [gate, up] = [1, 2].map(|index| &plan.records[2].tensors[index].1);
        let [both, first, second] =
            [5..7, 5..6, 6..7].map(|rows| gate.slice(rows).values().unwrap());
        assert_ne!(first, second);
        assert_ne!(first, up.slice(5..6).values().unwrap());
        assert_eq!(both, [first, second].concat());
    }
}

/// With narrow matrices and one layer of each kind, to be quick. The heads have their real size.
#[test]
#[cfg(feature = "host")]
fn the_logits_keep_their_size_over_thousands_of_tokens() {
    use deltastep::{Capacity, Device, Feed, Image, Model, ModelOptions, Results};

    let mut shape =
        shapes::Qwen { hidden: 64, layers: 4, value_heads: 16, kv_heads: 1, mlp: 64 }.shape();
    shape.layers.drain(..2);
    shape.head.vocabulary = 64;
    let (options, file) = (Options::new().with_bits(4), tempfile::tempfile().unwrap());
    plan_of(&shape, &options).unwrap().write_into(&file, &options, &mut |_| ()).unwrap();

    let (image, options) = (Image::open(file).unwrap(), ModelOptions::new(Capacity::ONE));
    let footprint = image.footprint(options, &mut vec![0; image.planning_bytes()]).unwrap();
    let (device, mut memory) = (Device::cpu(), vec![0; footprint.host_bytes]);
    let mut model = Model::new(&device, &mut memory[..], &image, options).unwrap();
    let mut logits = [f32::NAN; 64];
    for step in 0..2048 {
        // Greedy decoding of random weights soon repeats one token, so the second half does too.
        let token = step.min(1024) * 7 % 64;
        model
            .decode(0, Feed::tokens(&[token]), Results::new().with_logits(&mut logits[..]))
            .unwrap();
        let size = (logits.iter().map(|logit| logit * logit).sum::<f32>() / 64.0).sqrt();
        assert!((0.5..4.0).contains(&size), "step {step}: {size}");
    }
}
