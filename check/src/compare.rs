//! A device's results against the reference's.

use std::fmt;

use deltastep::{Dtype, bf16, f16};
use deltastep_reference::{Comparison, Mismatch};

use crate::{Id, Reference, Trace, Twin, slices};

/// A result that is not the reference's.
#[derive(Clone, Debug, PartialEq)]
pub struct Wrong {
    /// Which result, such as `output 0`.
    pub tensor: String,
    /// How it differs.
    pub mismatch: Mismatch,
}

impl fmt::Display for Wrong {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} differs from the f64 reference: {}", self.tensor, self.mismatch)
    }
}

impl std::error::Error for Wrong {}

impl Twin {
    /// Holds each output and state of a trace against the reference, and returns the largest
    /// relative L2 error.
    ///
    /// The rounding of a 16-bit output does not count as error. So it meets the tolerance of an
    /// f32 one, which an output that is rounded wrongly would not.
    ///
    /// # Errors
    ///
    /// The first result that misses the tolerance. For indices that is 0.
    pub fn compare(&self, trace: &Trace) -> Result<f64, Wrong> {
        let (outputs, states) = (self.outputs(), self.carried());
        let of_outputs =
            outputs.iter().enumerate().map(|(i, it)| Tally::new("output", i, it.dtype));
        let of_states = (0..states.len()).map(|i| Tally::new("state", i, Dtype::F32));
        let mut tallies: Vec<_> = of_outputs.chain(of_states).collect();
        let mut tolerance = self.tolerance;

        for (sequence, results) in trace.sequences.iter().enumerate() {
            let mut reference = Reference::new(self, &self.seeded_states(sequence));
            let mut expected = vec![Vec::new(); outputs.len()];
            for tokens in trace.schedule.ranges() {
                let inputs = self.seeded_inputs(sequence..sequence + 1, tokens.clone());
                let launch = reference.launch(tokens.len(), &slices(&inputs));
                expected.iter_mut().zip(launch).for_each(|(all, part)| all.extend(part));
            }
            expected.extend(states.iter().map(|&item| reference.state(Id::new(item)).to_vec()));
            let actual = results.outputs.iter().chain(&results.states);
            for ((tally, actual), expected) in tallies.iter_mut().zip(actual).zip(&expected) {
                tally.add(actual, expected)?;
            }
            tolerance = tolerance.max(reference.tolerance());
        }
        tallies.iter().try_fold(0.0, |worst, tally| Ok(tally.check(tolerance)?.max(worst)))
    }

    /// For each input, the columns that some op reads.
    pub fn columns_read(&self) -> Vec<Vec<usize>> {
        let mut reference = Reference::new(self, &self.seeded_states(0));
        reference.launch(1, &slices(&self.seeded_inputs(0..1, 0..1)));
        self.inputs().iter().map(|port| reference.columns_read(port.item)).collect()
    }
}

/// The error of one result over all sequences.
struct Tally {
    tensor: String,
    dtype: Dtype,
    comparison: Comparison,
}

impl Tally {
    fn new(kind: &str, index: usize, dtype: Dtype) -> Self {
        Self { tensor: format!("{kind} {index}"), dtype, comparison: Comparison::default() }
    }

    fn add(&mut self, actual: &[f32], expected: &[f64]) -> Result<(), Wrong> {
        let mut unrounded: Vec<f64> = actual.iter().copied().map(f64::from).collect();
        for (actual, &expected) in unrounded.iter_mut().zip(expected) {
            *actual = before_rounding(*actual, expected, self.dtype);
        }
        self.comparison.add(&unrounded, expected).map_err(|mismatch| self.wrong(mismatch))
    }

    fn check(&self, tolerance: f64) -> Result<f64, Wrong> {
        let tolerance = if self.dtype == Dtype::U32 { 0.0 } else { tolerance };
        self.comparison.check(tolerance).map_err(|mismatch| self.wrong(mismatch))
    }

    fn wrong(&self, mismatch: Mismatch) -> Wrong {
        Wrong { tensor: self.tensor.clone(), mismatch }
    }
}

/// Of the numbers that `dtype` rounds to `actual`, the one that is nearest to `expected`.
fn before_rounding(actual: f64, expected: f64, dtype: Dtype) -> f64 {
    let size = actual.abs();
    let (bits, value_of): (u16, fn(u16) -> f64) = match dtype {
        _ if !actual.is_finite() => return actual,
        Dtype::Bf16 => (bf16::from_f64(size).to_bits(), |bits| bf16::from_bits(bits).into()),
        Dtype::F16 => (f16::from_f64(size).to_bits(), |bits| f16::from_bits(bits).into()),
        _ => return actual,
    };
    let above = value_of(bits + 1);
    let below = bits.checked_sub(1).map_or(-above, value_of);
    let sign = actual.signum();
    sign * (sign * expected).clamp(size.midpoint(below), size.midpoint(above))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rounding_to_the_nearest_value_is_forgiven() {
        // In bf16, −1 lies between −1 − 1/128 and −1 + 1/256.
        let forgiven = |expected| before_rounding(-1.0, expected, Dtype::Bf16);
        assert_eq!(forgiven(-1.003), -1.003);
        assert_eq!(forgiven(-1.005), -1.0 - 1.0 / 256.0);
        assert_eq!(forgiven(-0.997), -1.0 + 1.0 / 512.0);
        assert_eq!(before_rounding(0.0, -1e-8, Dtype::F16), -1e-8);
        assert_eq!(before_rounding(-1.0, -1.003, Dtype::F32), -1.0);
    }
}
