//! The functions that the activation op applies to each element.

use std::f64::consts::{PI, SQRT_2};

use crate::activation::{sigmoid, silu};

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// x·σ(x).
    Silu,
    /// σ(x).
    Sigmoid,
    /// max(x, 0).
    Relu,
    /// x above zero, and this alpha times eˣ − 1 below.
    Elu(f64),
    /// ½·x·(1 + erf(x/√2)).
    Gelu,
    /// ½·x·(1 + tanh(√(2/π)·(x + 0.044715·x³))).
    GeluTanh,
    /// tanh x.
    Tanh,
}

impl Activation {
    /// The function's value.
    pub fn at(self, x: f64) -> f64 {
        match self {
            Self::Silu => silu(x),
            Self::Sigmoid => sigmoid(x),
            Self::Relu if x < 0.0 => 0.0,
            Self::Elu(alpha) if x < 0.0 => alpha * x.exp_m1(),
            Self::Relu | Self::Elu(_) => x,
            // 1 + erf u = erfc(−u) and 1 + tanh u = 2·σ(2u), and these forms keep the tail.
            Self::Gelu => 0.5 * x * libm::erfc(-x / SQRT_2),
            Self::GeluTanh => x * sigmoid(2.0 * (2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))),
            Self::Tanh => x.tanh(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    #[test]
    fn each_has_its_own_values_on_both_sides_of_zero() {
        for (activation, expected) in [
            (Activation::Silu, [-0.268_941_42, 1.761_594_16]),
            (Activation::Sigmoid, [0.268_941_42, 0.880_797_08]),
            (Activation::Relu, [0.0, 2.0]),
            (Activation::Elu(0.5), [-0.316_060_28, 2.0]),
            (Activation::Gelu, [-0.158_655_25, 1.954_499_74]),
            (Activation::GeluTanh, [-0.158_808_01, 1.954_597_69]),
            (Activation::Tanh, [-0.761_594_16, 0.964_027_58]),
        ] {
            check(&[-1.0, 2.0].map(|x| activation.at(x)), &expected, 1e-8).unwrap();
            assert!(activation.at(f64::NAN).is_nan());
        }
    }
}
