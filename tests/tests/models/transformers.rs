//! A tiny checkpoint of each family, packed and stepped, against transformers' logits.

use std::iter::zip;

use deltastep::{Capacity, Device, Image, ModelOptions};
use deltastep_reference::{check, relative_l2};
use deltastep_tests::{assert_same_bits, test_on};
use safetensors::SafeTensors;

use crate::families::{FIXTURES, Fixture};
use crate::sketch::{logits, start};

impl Fixture {
    /// The logits after each recorded token.
    fn run(&self, device: &Device, image: &[u8]) -> Vec<Vec<f32>> {
        let (image, mut memory) = (Image::open(image).unwrap(), Vec::new());
        let mut model =
            start(device, &mut memory, &image, ModelOptions::new(Capacity::ONE)).unwrap();
        let vocabulary = image.vocabulary().unwrap() as u32;
        let tokens = self.recorded("tokens", i64::from_le_bytes);
        assert_eq!(tokens.len(), 40);
        tokens.into_iter().map(|token| logits(&mut model, 0, vocabulary, token as u32)).collect()
    }

    fn expected(&self) -> Vec<f32> {
        self.recorded("logits", f32::from_le_bytes)
    }

    fn recorded<T, const N: usize>(&self, name: &str, read: fn([u8; N]) -> T) -> Vec<T> {
        let tensor = SafeTensors::deserialize(self.recording).unwrap().tensor(name).unwrap();
        tensor.data().as_chunks().0.iter().copied().map(read).collect()
    }
}

/// Holds every step to the tolerance by itself, so that a single wrong one cannot hide.
fn assert_all_match(device: &Device, bits: Option<u8>, tolerance: f64) {
    for fixture in &FIXTURES {
        let (actual, expected) = (fixture.run(device, &fixture.packed(bits)), fixture.expected());
        for (step, (actual, expected)) in zip(&actual, expected.chunks(actual[0].len())).enumerate()
        {
            if let Err(mismatch) = check(actual, expected, tolerance) {
                panic!("{}, step {step}: {mismatch}", fixture.name);
            }
        }
    }
}

fn with_32_bits_every_family_matches_transformers(device: &Device) {
    assert_all_match(device, Some(32), 1e-4);
}

fn as_stored_every_family_matches_transformers(device: &Device) {
    assert_all_match(device, None, 1e-2);
}

test_on!([cpu, gpu]:
    with_32_bits_every_family_matches_transformers,
    as_stored_every_family_matches_transformers,
);

fn every_family_has_the_bits_that_it_has_on_the_cpu(device: &Device) {
    for fixture in &FIXTURES {
        for bits in [Some(32), None, Some(8), Some(5), Some(4), Some(3)] {
            let image = fixture.packed(bits);
            let [actual, expected] = [device, &Device::cpu()].map(|on| fixture.run(on, &image));
            assert_same_bits(&actual.concat(), &expected.concat(), (fixture.name, bits));
        }
    }
}

test_on!([plain, gpu, older_images]: every_family_has_the_bits_that_it_has_on_the_cpu);

#[test]
fn quantised_logits_come_closer_to_transformers_with_more_bits() {
    // The converted checkpoint keeps its own codes.
    for fixture in FIXTURES.iter().filter(|fixture| fixture.name != "mlx") {
        let errors = [8, 5, 3].map(|bits| {
            let actual = fixture.run(&Device::cpu(), &fixture.packed(Some(bits)));
            relative_l2(&actual.concat(), &fixture.expected()).unwrap()
        });
        assert!(errors.is_sorted() && errors[0] < 0.1, "{}: {errors:?}", fixture.name);
    }
}
