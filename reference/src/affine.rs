//! MLX's affine format: a weight is scale·code + bias.
//!
//! Each group of neighbouring inputs of a row has one scale and one bias. The codes form a
//! little-endian stream of bits in 32-bit words, so a code can straddle two words. A group fills
//! whole words, and so the rows of a matrix need no marks of their own.

const WORD_BITS: usize = u32::BITS as usize;

/// Quantised weights, as MLX stores them.
#[derive(Clone, Debug, PartialEq)]
pub struct Affine {
    /// The bits of a code.
    pub bits: usize,
    /// The weights that share a scale and a bias.
    pub group: usize,
    /// The stream of codes.
    pub codes: Vec<u32>,
    /// One for each group.
    pub scales: Vec<f32>,
    /// One for each group.
    pub biases: Vec<f32>,
}

impl Affine {
    /// Spreads the codes of each group evenly between its least and its greatest weight.
    ///
    /// Code 0 stands for the end that is farther from zero, so about half of the scales are
    /// negative, as in real checkpoints. `narrow` rounds to the type of the scales and biases.
    ///
    /// # Panics
    ///
    /// If the weights are not whole groups.
    pub fn quantize(
        weights: &[f32],
        bits: usize,
        group: usize,
        narrow: impl Fn(f32) -> f32,
    ) -> Self {
        assert!(weights.len().is_multiple_of(group), "the weights must be whole groups");
        let top_code = ((1u32 << bits) - 1) as f32;
        let codes = vec![0; (weights.len() * bits).div_ceil(WORD_BITS)];
        let mut affine = Self { bits, group, codes, scales: Vec::new(), biases: Vec::new() };

        for (number, weights) in weights.chunks(group).enumerate() {
            let least = weights.iter().copied().fold(f32::INFINITY, f32::min);
            let greatest = weights.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let (from, to) = if -least > greatest { (least, greatest) } else { (greatest, least) };
            let (scale, bias) = (narrow((to - from) / top_code), narrow(from));
            for (i, weight) in weights.iter().enumerate() {
                let steps = if scale == 0.0 { 0.0 } else { (weight - bias) / scale };
                affine.put_code(number * group + i, steps.round().clamp(0.0, top_code) as u32);
            }
            affine.scales.push(scale);
            affine.biases.push(bias);
        }
        affine
    }

    /// The weights that the codes stand for.
    ///
    /// # Panics
    ///
    /// If the codes, scales and biases do not agree on the number of groups.
    pub fn dequantize(&self) -> Vec<f64> {
        let len = self.scales.len() * self.group;
        assert_eq!(self.biases.len(), self.scales.len(), "length of the biases");
        assert_eq!(self.codes.len() * WORD_BITS, len * self.bits, "bits in the codes");
        let weight = |i: usize| {
            let (scale, bias) = (self.scales[i / self.group], self.biases[i / self.group]);
            f64::from(scale) * f64::from(self.code(i)) + f64::from(bias)
        };
        (0..len).map(weight).collect()
    }

    fn code(&self, index: usize) -> u32 {
        let stream_bit = |at: usize| (self.codes[at / WORD_BITS] >> (at % WORD_BITS)) & 1;
        (0..self.bits).map(|bit| stream_bit(index * self.bits + bit) << bit).sum()
    }

    fn put_code(&mut self, index: usize, code: u32) {
        for bit in 0..self.bits {
            let at = index * self.bits + bit;
            self.codes[at / WORD_BITS] |= ((code >> bit) & 1) << (at % WORD_BITS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rng;

    #[test]
    fn a_code_can_straddle_two_words() {
        // Code 10 takes the last two bits of one word and the first of the next.
        let codes = vec![0x4000_0006, 1, 0];
        let affine = Affine { bits: 3, group: 32, codes, scales: vec![-0.5], biases: vec![1.0] };
        let mut expected = [1.0; 32];
        (expected[0], expected[10]) = (-2.0, -1.5);
        assert_eq!(affine.dequantize(), expected);
    }

    #[test]
    fn a_weight_moves_by_half_a_step_at_most_under_scales_of_either_sign() {
        let weights = Rng::new(1).uniform(1024, -1.0, 1.0);
        for bits in [2, 3, 4, 5, 6, 8] {
            let affine = Affine::quantize(&weights, bits, 64, |x| x);
            for (i, restored) in affine.dequantize().into_iter().enumerate() {
                let step = f64::from(affine.scales[i / 64].abs());
                assert!((restored - f64::from(weights[i])).abs() <= 0.501 * step);
            }
            assert!(affine.scales.iter().any(|&scale| scale < 0.0));
            assert!(affine.scales.iter().any(|&scale| scale > 0.0));
        }
    }

    #[test]
    fn a_group_of_equal_weights_is_its_bias() {
        assert_eq!(Affine::quantize(&[0.75; 32], 4, 32, |x| x).dequantize(), [0.75; 32]);
    }
}
