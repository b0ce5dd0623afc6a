//! The sizes and format of a matrix.

use deltastep_gpu::ops::linear::{CHUNK, Layout};

use crate::error::attempt;
use crate::{Buffer, Dtype, Error, Fault};

/// How the weights of a matrix are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// As f32, bf16 or f16.
    Float(Dtype),
    /// As scale·code + bias. See [`Format::affine`].
    #[non_exhaustive]
    Affine {
        /// Of a code.
        bits: usize,
        /// Neighbouring inputs of a row that share a scale and a bias.
        group: usize,
        /// Of the scales and biases.
        dtype: Dtype,
    },
}

impl Format {
    /// Codes of 2, 3, 4, 5, 6 or 8 bits, with a scale and a bias in bf16 or f16 for each group of 32,
    /// 64 or 128 inputs.
    pub const fn affine(bits: usize, group: usize, dtype: Dtype) -> Self {
        Self::Affine { bits, group, dtype }
    }

    /// The bits of a weight, its group or 0, and the type of its floats.
    pub(crate) const fn parts(self) -> (usize, usize, Dtype) {
        match self {
            Self::Float(dtype) => (8 * dtype.bytes(), 0, dtype),
            Self::Affine { bits, group, dtype } => (bits, group, dtype),
        }
    }

    /// `==`, for a constant.
    pub(crate) const fn is(self, other: Self) -> bool {
        let (own, its) = (self.parts(), other.parts());
        own.0 == its.0 && own.1 == its.1 && own.2 as u8 == its.2 as u8
    }
}

/// The sizes and format of a [`Matrix`](crate::Matrix).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixShape {
    outputs: usize,
    inputs: usize,
    experts: usize,
    format: Format,
}

impl MatrixShape {
    /// The most inputs.
    pub const MAX_INPUTS: usize = 1 << 16;

    /// The most matrices in a stack.
    pub const MAX_EXPERTS: usize = 1 << 12;

    /// A matrix of `[outputs, inputs]`, as PyTorch's `Linear` keeps it. The inputs of a quantised one
    /// are a whole number of groups.
    pub const fn new(outputs: usize, inputs: usize, format: Format) -> Self {
        Self { outputs, inputs, experts: 1, format }
    }

    /// Makes it a stack of `[experts, outputs, inputs]`, with at most [`Buffer::MAX_WIDTH`] rows in all.
    #[must_use]
    pub const fn with_experts(self, experts: usize) -> Self {
        Self { experts, ..self }
    }

    /// Its rows.
    pub const fn outputs(&self) -> usize {
        self.outputs
    }

    /// Its columns.
    pub const fn inputs(&self) -> usize {
        self.inputs
    }

    /// The matrices in its stack.
    pub const fn experts(&self) -> usize {
        self.experts
    }

    /// Its format.
    pub const fn format(&self) -> Format {
        self.format
    }

    pub(crate) const fn check(&self) -> Result<(), Fault> {
        if let Err(error) = self.check_sizes() {
            return Err(Fault::of(error));
        }
        let (what, must_be) = match self.format {
            Format::Float(Dtype::U32) => ("the type", "F32, Bf16 or F16"),
            Format::Float(_) => return Ok(()),
            Format::Affine { bits: 2..=6 | 8, group: group @ (32 | 64 | 128), dtype } => {
                if !matches!(dtype, Dtype::Bf16 | Dtype::F16) {
                    ("the type of the scales", "Bf16 or F16")
                } else if !self.inputs.is_multiple_of(group) {
                    ("the number of inputs", "a multiple of the group")
                } else {
                    return Ok(());
                }
            }
            Format::Affine { bits: 2..=6 | 8, .. } => ("the group", "32, 64 or 128"),
            Format::Affine { .. } => ("the bits of a code", "2, 3, 4, 5, 6 or 8"),
        };
        Err(Fault::Setting { what, must_be })
    }

    const fn check_sizes(&self) -> Result<(), Error> {
        attempt!(Error::check_range("the number of experts", self.experts, 1, Self::MAX_EXPERTS));
        attempt!(Error::check_range("the number of inputs", self.inputs, 1, Self::MAX_INPUTS));
        Error::check_range(
            "the number of outputs",
            self.outputs,
            1,
            Buffer::MAX_WIDTH / self.experts,
        )
    }

    /// Of one matrix of the stack, once it has been checked.
    pub(crate) const fn layout(&self) -> Layout {
        let (bits, group, dtype) = self.format.parts();
        Layout {
            outputs: self.outputs as u32,
            inputs: self.inputs as u32,
            bits: bits as u32,
            dtype: dtype.for_kernel(),
            group_shift: if group == 0 { 0 } else { (group as u32 / CHUNK).ilog2() },
        }
    }

    pub(crate) const fn bytes(&self) -> u64 {
        self.experts as u64 * self.layout().bytes()
    }
}
