//! The identity of weights that come from no image.

use crate::bytes::scramble;
use crate::{Dtype, Identity, Tensor};

/// The sum of each weight's scrambled bits, as f32 or as a word of codes. So it depends neither on how
/// the weights are cut into tensors nor on how kernels store them, and other training changes it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub fn add(&mut self, tensor: Tensor<'_>) {
        if matches!(tensor.dtype, Dtype::F32 | Dtype::U32) {
            self.add_words(tensor.bytes.as_chunks().0.iter().map(|&it| u32::from_ne_bytes(it)));
        } else {
            self.add_words((0..tensor.len()).map(|index| tensor.get(index).to_bits()));
        }
    }

    pub fn add_words(&mut self, words: impl IntoIterator<Item = u32>) {
        self.0 =
            words.into_iter().fold(self.0, |sum, word| sum.wrapping_add(scramble(word.into())));
    }

    /// Its bytes, and then zeros.
    pub fn identity(self) -> Identity {
        let mut bytes = [0; 32];
        bytes[..8].copy_from_slice(&self.0.to_le_bytes());
        Identity(bytes)
    }
}
