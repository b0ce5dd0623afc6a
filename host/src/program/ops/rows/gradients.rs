//! The backward pass of RMSNorm.

use deltastep_gpu::ops::Settings;
use deltastep_gpu::ops::rows::{Axis, Gate, HeadsBackward, RmsNormBackward, Sums};

use super::grouped::Formula;
use crate::{Buffer, Builder, RmsNorm};

const NAME: &str = "rms_norm_backward";

/// Where [`Builder::rms_norm_backward`] writes.
#[derive(Clone, Copy, Debug)]
pub struct RmsNormGradients {
    x: Buffer,
    z: Option<Buffer>,
    weight: Option<Buffer>,
}

impl RmsNormGradients {
    /// The gradient of the norm's input.
    pub const fn new(x: Buffer) -> Self {
        Self { x, z: None, weight: None }
    }

    /// Also that of the gate's input.
    #[must_use]
    pub const fn with_z(self, z: Buffer) -> Self {
        Self { z: Some(z), ..self }
    }

    /// Also that of the weight, summed over each slot's tokens into a
    /// [`slot_output`](Builder::slot_output).
    #[must_use]
    pub const fn with_weight(self, weight: Buffer) -> Self {
        Self { weight: Some(weight), ..self }
    }
}

impl Builder<'_> {
    /// The gradients of [`rms_norm`](Self::rms_norm), given its input `x` and the gradient of its
    /// output. The norm has its gate after, or none. 1/rms is worked out anew, so nothing needs to be
    /// kept from the forward pass.
    ///
    /// The gradients of `x` and z may take the place of any input. That of the weight takes up to
    /// four more nodes and f32 scratch as wide as `x` (as a group, for groups of at most 128 that
    /// share the weight), and is summed in a fixed order.
    pub const fn rms_norm_backward(
        &mut self,
        norm: RmsNorm,
        x: Buffer,
        output_gradient: Buffer,
        gradients: RmsNormGradients,
    ) {
        let RmsNormGradients { x: dx, z: dz, weight: dw } = gradients;
        let mut op = self.begin(NAME);
        let (formula, mut operands) = norm.lower(&mut op, x, dx);
        op.reads("x", x, x.width());
        op.require(!matches!(formula.gate, Gate::SiluBefore), "the gate", "after the norm");
        op.require(norm.inverse_rms.is_none(), "`inverse_rms`", "left to the forward pass");
        op.require(dz.is_none() || operands.z.is_some(), "z's gradient", "given with a gate");
        let has_weight = operands.weight.is_some();
        op.require(dw.is_none() || has_weight, "the weight's gradient", "given with a weight");

        let (group, groups) = (operands.group, operands.groups());
        let has_heads = operands.shares_weight() && groups > 1;
        let formula = RmsNormBackward(formula);
        let (formula, terms_width) = if has_heads && group <= HeadsBackward::MAX_LEN as usize {
            (Formula::HeadsBackward(formula), group)
        } else {
            (Formula::RmsNormBackward(formula), x.width())
        };
        let terms = if dw.is_some() { Some(self.own_scratch(NAME, terms_width)) } else { None };
        operands.output.0 = "x's gradient";
        operands.own_input = ("output_gradient", Some(output_gradient));
        operands.own_outputs = [("z's gradient", dz, x.width()), ("terms", terms, terms_width)];
        self.grouped(NAME, formula, operands);

        if let (Some(mut terms), Some(dw)) = (terms, dw) {
            // Groups come first, because that sum can be shared out by token.
            if has_heads && terms_width > group {
                let of_token = self.own_scratch(NAME, group);
                self.sum(Axis::Groups(groups as u32), terms, of_token, group);
                terms = of_token;
            }
            self.sum(Axis::Tokens, terms, dw, terms.width());
        }
    }

    const fn sum(&mut self, axis: Axis, terms: Buffer, output: Buffer, width: usize) {
        let mut op = self.begin(NAME);
        op.reads("terms", terms, terms.width());
        op.output("the weight's gradient", output, width, matches!(axis, Axis::Tokens));
        if !op.has_failed() {
            op.end(Settings::Sums(Sums::new(axis, width as u32)));
        }
    }
}
