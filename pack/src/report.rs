//! What came of packing.

use std::borrow::Borrow;
use std::iter::zip;

/// The size and the error of a packed image.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The kind of source: a `model_type`, or `policy`.
    pub family: String,
    /// The image's SHA-256 identity, in hexadecimal.
    pub identity: String,
    /// The size of the image.
    pub size_bytes: u64,
    /// The number of weights.
    pub weights: u64,
    /// The size of the weights in the image.
    pub weights_bytes: u64,
    /// Their size in the source.
    pub source_bytes: u64,
    /// The tokens that each attention layer's cache holds, if there is such a layer.
    pub context: Option<u32>,
    /// The relative L2 error of all the matrices that were rounded, taken together.
    pub error: f64,
    /// The matrix with the greatest relative L2 error, if any was rounded, and that error.
    pub worst: Option<(String, f64)>,
    /// What the user may not expect, such as a matrix that stayed unquantised.
    pub notes: Vec<String>,
}

/// A note on what happened to some tensors, which names the first few.
pub(crate) fn note(what: &str, names: &[impl Borrow<str>]) -> String {
    const SHOWN: usize = 3;
    match names.split_at(SHOWN.min(names.len())) {
        (all, []) => format!("{what}: {}", all.join(", ")),
        (shown, rest) => format!("{what}: {} and {} more", shown.join(", "), rest.len()),
    }
}

/// The two sums of a relative L2 error.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Squares {
    errors: f64,
    weights: f64,
}

impl Squares {
    pub fn between(exact: &[f32], rounded: &[f32]) -> Self {
        let mut sums = Self::default();
        for (&exact, &rounded) in zip(exact, rounded) {
            let (weight, error) = (f64::from(exact), f64::from(exact) - f64::from(rounded));
            sums.add(Self { errors: error * error, weights: weight * weight });
        }
        sums
    }

    pub fn add(&mut self, other: Self) {
        self.errors += other.errors;
        self.weights += other.weights;
    }

    pub fn relative_error(self) -> f64 {
        if self.errors == 0.0 { 0.0 } else { (self.errors / self.weights).sqrt() }
    }
}
