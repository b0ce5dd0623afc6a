//! Scalar functions that several ops share.

/// σ(x) = 1 / (1 + e⁻ˣ).
pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// silu(x) = x·σ(x).
pub fn silu(x: f64) -> f64 {
    x * sigmoid(x)
}

/// softplus(x) = ln(1 + eˣ).
pub fn softplus(x: f64) -> f64 {
    // Taking max(x, 0) out keeps the exponent negative, and `ln_1p` keeps the tail.
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    #[test]
    fn softplus_neither_overflows_nor_loses_its_tail() {
        for (x, expected) in [(100.0, 100.0), (-10.0, 4.539890e-5), (-20.0, 2.061154e-9)] {
            check(&[softplus(x)], &[expected], 1e-6).unwrap();
        }
        assert_eq!(softplus(-1e7), 0.0);
        assert_eq!(softplus(1e7), 1e7);
    }

    #[test]
    fn sigmoid_saturates_at_both_ends() {
        assert_eq!([-1e4, 0.0, 1e4].map(sigmoid), [0.0, 0.5, 1.0]);
    }

    #[test]
    fn a_nan_is_passed_on() {
        for function in [sigmoid, silu, softplus] {
            assert!(function(f64::NAN).is_nan());
        }
    }
}
