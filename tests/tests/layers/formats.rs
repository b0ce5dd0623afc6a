//! Layers whose matrices are narrow or quantised.

use deltastep::{Device, Dtype, Format};
use deltastep_reference::check;
use deltastep_tests::test_on;

use crate::recorded;
use crate::subject::{Subject, TOKENS};

test_on!([cpu, gpu]:
    a_quantised_layer_matches_its_dequantised_twin,
    each_matrix_keeps_its_own_format,
);

const fn affine(bits: usize, dtype: Dtype) -> Format {
    Format::affine(bits, 32, dtype)
}

/// As many as a layer has matrices, so that a format that went to the wrong one is refused.
const FORMATS: [Format; 9] = [
    affine(4, Dtype::Bf16),
    Format::Float(Dtype::Bf16),
    affine(8, Dtype::F16),
    affine(3, Dtype::Bf16),
    Format::Float(Dtype::F16),
    affine(6, Dtype::F16),
    Format::Float(Dtype::F32),
    affine(5, Dtype::Bf16),
    affine(2, Dtype::F16),
];

/// The layers with another format for each matrix, from number `first` on.
pub fn mixed(first: usize) -> Vec<Subject> {
    let mut subjects = recorded::quantizable();
    for subject in &mut subjects {
        subject.checkpoint.store_matrices(|number| FORMATS[(first + number) % FORMATS.len()]);
    }
    subjects
}

/// The residual would make the error look smaller than it is, so the input is taken off again.
fn assert_matches_dequantised(mut subject: Subject, device: &Device, context: usize) {
    let own_part = |subject: &Subject| -> Vec<f32> {
        let out = subject.run(device, TOKENS);
        out.iter().zip(&subject.checkpoint["input"]).map(|(out, x)| out - x).collect()
    };
    let actual = own_part(&subject);
    subject.checkpoint.dequantize();
    if let Err(mismatch) = check(&actual, &own_part(&subject), 1e-3) {
        panic!("{} ({context}): {mismatch}", subject.name);
    }
}

fn a_quantised_layer_matches_its_dequantised_twin(device: &Device) {
    for bits in [2, 3, 4, 5, 6, 8] {
        for mut subject in recorded::quantizable() {
            subject.checkpoint.store_matrices(|_| affine(bits, Dtype::Bf16));
            assert_matches_dequantised(subject, device, bits);
        }
    }
}

fn each_matrix_keeps_its_own_format(device: &Device) {
    for first in [0, 3, 6] {
        for subject in mixed(first) {
            assert_matches_dequantised(subject, device, first);
        }
    }
}
