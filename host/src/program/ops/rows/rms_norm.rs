//! RMSNorm.

use deltastep_gpu::ops::rows as kernel;

use super::grouped::{Formula, Operands};
use crate::program::draft::Draft;
use crate::{Buffer, Builder, Gate, Vector};

/// The weights and options of [`Builder::rms_norm`].
#[derive(Clone, Copy, Debug)]
pub struct RmsNorm {
    eps: f32,
    group: Option<usize>,
    weight: Option<Vector>,
    is_shifted: bool,
    gate: kernel::Gate,
    z: Option<Buffer>,
    pub(super) inverse_rms: Option<Buffer>,
}

impl RmsNorm {
    /// x·r with r = 1/√(mean(x²) + eps), over the whole row. `eps` is positive.
    pub const fn new(eps: f32) -> Self {
        Self {
            eps,
            group: None,
            weight: None,
            is_shifted: false,
            gate: kernel::Gate::None,
            z: None,
            inverse_rms: None,
        }
    }

    /// Gives each run of `len` elements, such as a head, an r of its own.
    #[must_use]
    pub const fn with_group(self, len: usize) -> Self {
        Self { group: Some(len), ..self }
    }

    /// Multiplies by a weight, which is as wide as the row, or as a group and then serves them all.
    #[must_use]
    pub const fn with_weight(self, weight: Vector) -> Self {
        Self { weight: Some(weight), ..self }
    }

    /// Multiplies by 1 + weight, added in f32.
    #[must_use]
    pub const fn with_shift(self) -> Self {
        Self { is_shifted: true, ..self }
    }

    /// Multiplies the result by σ(z) or silu(z).
    #[must_use]
    pub const fn with_gate(self, gate: Gate, z: Buffer) -> Self {
        let gate = match gate {
            Gate::None => kernel::Gate::None,
            Gate::Sigmoid => kernel::Gate::Sigmoid,
            Gate::Silu => kernel::Gate::Silu,
        };
        Self { gate, z: Some(z), ..self }
    }

    /// Norms x·silu(z), as Mamba-2 does. This takes the place of a gate after the norm.
    #[must_use]
    pub const fn with_gate_before(self, z: Buffer) -> Self {
        Self { gate: kernel::Gate::SiluBefore, z: Some(z), ..self }
    }

    /// Also writes r, one for each group.
    #[must_use]
    pub const fn with_inverse_rms(self, inverse_rms: Buffer) -> Self {
        Self { inverse_rms: Some(inverse_rms), ..self }
    }

    /// Checks the options, and gives what both passes have in common.
    pub(super) const fn lower(
        self,
        op: &mut Draft,
        x: Buffer,
        output: Buffer,
    ) -> (kernel::RmsNorm, Operands) {
        op.epsilon(self.eps);
        op.require(self.weight.is_some() || !self.is_shifted, "a shift", "given with a weight");
        let ignores_z = self.z.is_some() && matches!(self.gate, kernel::Gate::None);
        op.require(!ignores_z, "the gate", "Sigmoid or Silu");
        let mut operands = Operands { z: self.z, weight: self.weight, ..Operands::new(x, output) };
        if let Some(group) = self.group {
            (operands.group, operands.group_name) = (group, "the group's width");
        }
        let formula = kernel::RmsNorm {
            divisor: operands.group as u32,
            eps: self.eps,
            shift: if self.is_shifted || self.weight.is_none() { 1.0 } else { 0.0 },
            gate: self.gate,
            shares_weight: operands.shares_weight(),
        };
        (formula, operands)
    }
}

impl Builder<'_> {
    /// An RMS norm of each row, or of each group in it. The output may be `x` or z.
    ///
    /// A group has at most 2²⁰ elements. Above 8,192 all SMs share it, which takes three nodes: two
    /// ops and a scratch buffer. A sum of squares that overflows fails the step.
    pub const fn rms_norm(&mut self, norm: RmsNorm, x: Buffer, output: Buffer) {
        let (formula, mut operands) = norm.lower(&mut self.begin("rms_norm"), x, output);
        operands.own_outputs[0] = ("inverse_rms", norm.inverse_rms, operands.groups());
        self.grouped("rms_norm", Formula::RmsNorm(formula), operands);
    }
}
