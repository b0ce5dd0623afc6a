//! What each kind of record means.

use deltastep::{Capacity, Device, Error, Feed, Image, ModelOptions, Results, f16};
use deltastep_image::{Layer, Layout, Role, Scalar, Value};
use deltastep_reference::Rng;
use deltastep_tests::{assert_same_bits, test_on};

use crate::samples::{self, HEAD};
use crate::sketch::{act, decode, start, tensor, trace};

fn zip(a: &[f64], b: &[f64], join: fn(f64, f64) -> f64) -> Vec<f64> {
    a.iter().zip(b).map(|(&a, &b)| join(a, b)).collect()
}

/// The outputs of the sample policy.
fn policy_in_f64(bytes: &[u8], joints: &[f64], camera: &[f64]) -> [Vec<f64>; 2] {
    let weights = |record, role| {
        let (bytes, Layout::Float(float)) = tensor(bytes, Value(record), role) else { panic!() };
        decode(bytes, float).into_iter().map(f64::from).collect::<Vec<_>>()
    };
    let plus = |x: &[f64], record, role| zip(x, &weights(record, role), |a, b| a + b);
    let times = |x: &[f64], record, role| zip(x, &weights(record, role), |a, b| a * b);
    let norm = |x: &[f64], mean: f64, record| {
        let root = (x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / 6.0 + 0.1).sqrt();
        let unit: Vec<_> = x.iter().map(|x| (x - mean) / root).collect();
        plus(&times(&unit, record, Role::Weight), record, Role::Bias)
    };

    let both = [camera, &times(&plus(joints, 1, Role::Offset), 1, Role::Scale)].concat();
    let dot = |row: &[f64]| zip(row, &both, |a, b| a * b).iter().sum();
    let x = plus(&weights(4, Role::Weight).chunks(8).map(dot).collect::<Vec<_>>(), 4, Role::Bias);
    let elu_times = |a: f64, b| b * if a > 0.0 { a } else { 0.7 * a.exp_m1() };
    let product = zip(&norm(&x, 0.0, 5), &norm(&x, x.iter().sum::<f64>() / 6.0, 7), elu_times);
    let sum = zip(&x, &product, |a, b| a + b);
    let scaled = plus(&times(&sum, 10, Role::Scale), 10, Role::Offset);
    [scaled.iter().map(|x| x.clamp(-0.5, 0.25)).collect(), sum[3..5].to_vec()]
}

fn the_small_records_follow_their_formulas(device: &Device) {
    let (bytes, mut memory, mut rng) = (samples::policy().bytes(), Vec::new(), Rng::new(3));
    let image = Image::open(&bytes[..]).unwrap();
    let mut model = start(device, &mut memory, &image, ModelOptions::new(Capacity::ONE)).unwrap();
    for _ in 0..8 {
        let camera = rng.uniform(5, -2.0, 2.0).into_iter().map(|x| f16::from_f32(x).to_f32());
        let inputs = [rng.uniform(3, -2.0, 2.0), camera.collect()];
        let [joints, camera] =
            inputs.clone().map(|it| it.into_iter().map(f64::from).collect::<Vec<_>>());
        let expected = policy_in_f64(&bytes, &joints, &camera);
        let outputs = act(&mut model, &image, &inputs);
        // The second output is bf16.
        for ((output, expected), tolerance) in outputs.iter().zip(expected).zip([1e-5, 4e-3]) {
            let is_close =
                |(&a, &b): (&f32, &f64)| (f64::from(a) - b).abs() <= tolerance * b.abs().max(1.0);
            assert!(output.iter().zip(&expected).all(is_close), "{output:?}, not {expected:?}");
        }
    }
}

fn every_device_gives_the_bits_of_the_cpu(device: &Device) {
    for bytes in [samples::language().bytes(), samples::policy().bytes()] {
        assert_same_bits(&trace(device, &bytes[..]), &trace(&Device::cpu(), &bytes[..]), "outputs");
    }
}

test_on!([cpu, stand_in, gpu]: the_small_records_follow_their_formulas);
test_on!([stand_in, op_by_op, gpu, older_images, unmapped]: every_device_gives_the_bits_of_the_cpu);

#[test]
fn every_tensor_and_every_setting_of_a_layer_changes_the_result() {
    let cpu = Device::cpu();
    for layer in samples::framed_layers() {
        let sketch = samples::language_model(&[layer], HEAD);
        let usual = trace(&cpu, &sketch.bytes()[..]);
        for need in layer.needs() {
            let mut altered = sketch.clone();
            altered.altered = Some((1, need.role));
            assert!(trace(&cpu, &altered.bytes()[..]) != usual, "{} {}", layer.kind(), need.role);
        }
        for record in [1, 2] {
            sketch.records[record].1.settings(&mut |name, value| {
                let other = match (name, value) {
                    ("hidden" | "vocabulary", _) => return,
                    ("groups" | "kept_groups" | "key_heads", Scalar::Integer(1 | 3)) => {
                        Scalar::Integer(2)
                    }
                    ("groups", _) => Scalar::Integer(1),
                    ("routes", _) => Scalar::Integer(1),
                    ("rope_dims", _) => Scalar::Integer(2),
                    (_, Scalar::Integer(1)) => Scalar::Integer(0),
                    (_, Scalar::Integer(size)) => Scalar::Integer(2 * size),
                    (_, Scalar::Float(float)) => Scalar::Float(1.5 * float),
                    ("gating", _) => Scalar::Text("silu"),
                    // A softmax takes neither a bias nor groups.
                    ("scores", _) => return,
                    (_, Scalar::Text(_)) => Scalar::Text("none"),
                };
                let mut altered = sketch.clone();
                Layer::set(&mut altered.records[record].1, name, other).unwrap();
                assert!(trace(&cpu, &altered.bytes()[..]) != usual, "{} {name}", layer.kind());
            });
        }
    }
}

#[test]
fn a_policy_refuses_tokens_and_names_a_wrong_input() {
    let (bytes, cpu, mut memory) = (samples::policy().bytes(), Device::cpu(), Vec::new());
    let (image, options) = (Image::open(&bytes[..]).unwrap(), ModelOptions::new(Capacity::ONE));
    let error = start(&cpu, &mut memory, &image, options.with_logits()).unwrap_err();
    assert!(matches!(error, Error::NotInModel { .. }), "{error}");

    let mut model = start(&cpu, &mut memory, &image, options).unwrap();
    let error = model.decode(0, Feed::tokens(&[0]), Results::new()).unwrap_err();
    assert_eq!(error.to_string(), "the model has no tokens; it is a policy, so use `step`");
    let (mut torques, mut value) = ([0.0f32; 6], [deltastep::bf16::ZERO; 2]);
    let inputs = [(&[0.0f32; 3]).into(), (&[f16::ZERO; 4]).into()];
    let error =
        model.step(0, &inputs, &mut [(&mut torques).into(), (&mut value).into()]).unwrap_err();
    assert_eq!(error.to_string(), "`inputs[1]` has 4 elements, but needs 5");
}
