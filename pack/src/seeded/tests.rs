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
