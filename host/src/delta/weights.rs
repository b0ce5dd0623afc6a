//! A layer's weights, and their way into the kernel's layout.

use deltastep_gpu::simt::with_standard_floats;

use crate::executor::{Executor, Pieces, Region};
use crate::{DeltaShape, Error, Gate, Tensor};

/// The weights of a delta-rule layer, in any mix of element types.
///
/// [`DeltaStep::new`](crate::DeltaStep::new) copies them, so they need not outlive that call.
#[derive(Clone, Copy, Debug)]
pub struct DeltaWeights<'a> {
    pub(super) a_log: Tensor<'a>,
    pub(super) norm_weight: Tensor<'a>,
    pub(super) conv_weight: Option<Tensor<'a>>,
    pub(super) conv_bias: Option<Tensor<'a>>,
    pub(super) dt_bias: Option<Tensor<'a>>,
    pub(super) gate_bias: Option<Tensor<'a>>,
    pub(super) shifts_norm: bool,
}

impl<'a> DeltaWeights<'a> {
    /// `a_log` is `[H]` and `norm_weight` is `[V]`.
    pub fn new(a_log: impl Into<Tensor<'a>>, norm_weight: impl Into<Tensor<'a>>) -> Self {
        Self {
            a_log: a_log.into(),
            norm_weight: norm_weight.into(),
            conv_weight: None,
            conv_bias: None,
            dt_bias: None,
            gate_bias: None,
            shifts_norm: false,
        }
    }

    /// The taps, `[C, W]`, which a shape with a convolution needs. Channels come in the order q, k,
    /// v, and the last tap meets the newest input.
    #[must_use]
    pub fn with_conv_weight(self, conv_weight: impl Into<Tensor<'a>>) -> Self {
        Self { conv_weight: Some(conv_weight.into()), ..self }
    }

    /// The convolution's bias, `[C]`.
    #[must_use]
    pub fn with_conv_bias(self, conv_bias: impl Into<Tensor<'a>>) -> Self {
        Self { conv_bias: Some(conv_bias.into()), ..self }
    }

    /// The bias on g: `[H, K]` for KDA, `[H]` for Gated DeltaNet.
    #[must_use]
    pub fn with_dt_bias(self, dt_bias: impl Into<Tensor<'a>>) -> Self {
        Self { dt_bias: Some(dt_bias.into()), ..self }
    }

    /// The bias on z, `[H, V]`: that of KDA's `g_b` projection, if the caller has not added it.
    #[must_use]
    pub fn with_gate_bias(self, gate_bias: impl Into<Tensor<'a>>) -> Self {
        Self { gate_bias: Some(gate_bias.into()), ..self }
    }

    /// Has the output's norm multiply by 1 + `norm_weight`, which is added in f32.
    #[must_use]
    pub fn with_norm_shift(self) -> Self {
        Self { shifts_norm: true, ..self }
    }

    pub(crate) fn check(&self, shape: &DeltaShape) -> Result<(), Error> {
        let conv_weight = self.conv_weight.unwrap_or(Tensor::EMPTY);
        let gated_len = if shape.gate() == Gate::None { 0 } else { shape.value_len() };
        for (tensor, given, len) in [
            ("a_log", Some(self.a_log), shape.value_heads()),
            ("norm_weight", Some(self.norm_weight), shape.value_dim()),
            ("conv_weight", Some(conv_weight), shape.channels() * shape.taps()),
            ("conv_bias", self.conv_bias, shape.channels() * shape.taps().min(1)),
            ("dt_bias", self.dt_bias, shape.decay_len()),
            ("gate_bias", self.gate_bias, gated_len),
        ] {
            given.map_or(Ok(()), |given| given.check_weights(tensor, len))?;
        }
        Ok(())
    }

    /// The magnitude from which a raw q, k or v fails its step.
    ///
    /// An input stays in the window for W steps. One that is harmless under its first tap but
    /// overflows under a later one would fail every step from then on, since a failed step does not
    /// move the window. Below this limit the squares of a head's 512 channels cannot overflow.
    fn input_limit(&self, shape: &DeltaShape) -> f32 {
        let taps = self.conv_weight.unwrap_or(Tensor::EMPTY);
        let largest = (0..taps.len()).fold(0.0, |largest, i| taps.get(i).abs().max(largest));
        let gain = f64::from(largest) * shape.taps() as f64;
        ((1u64 << 56) as f64 / gain.max(1.0)) as f32
    }

    /// Writes weights that passed `check` to `region`, and gives their limit on inputs.
    pub(crate) fn upload(
        &self,
        shape: &DeltaShape,
        executor: &mut Executor,
        region: Region,
    ) -> Result<f32, Error> {
        with_standard_floats(|| {
            self.write(shape, executor, region).map(|()| self.input_limit(shape))
        })
    }

    /// Writes them as [`Layout`](deltastep_gpu::delta::Layout) lays them.
    fn write(
        &self,
        shape: &DeltaShape,
        executor: &mut Executor,
        region: Region,
    ) -> Result<(), Error> {
        let layout = shape.layout();
        let (taps, bias_plane) = (shape.taps().max(1), layout.taps as usize);
        for (part, (count, first_channel)) in (0..).zip(shape.parts()) {
            let strip = layout.strip(part, 0);
            let (len, width) = (strip.len as usize, strip.width as usize);
            let strips =
                Pieces { region, start: strip.weights, len: (bias_plane + 1) * width, count };
            executor.write(strips, |head, planes| {
                for (i, channel) in (first_channel + head * len..).take(len).enumerate() {
                    for age in 0..taps {
                        let tap = (channel + 1) * taps - 1 - age;
                        planes[age * width + i] = element(self.conv_weight, tap, 1.0);
                    }
                    // Adding zero turns −0 into +0, which no tap of weight 0 can then change.
                    planes[bias_plane * width + i] = element(self.conv_bias, channel, 0.0) + 0.0;
                }
            })?;
        }

        let (key_dim, value_dim) = (shape.key_dim(), shape.value_dim());
        let decays = shape.decay_len() / shape.value_heads();
        let (start, len) = (layout.head_weights(0), layout.head_weights_len() as usize);
        executor.write(
            Pieces { region, start, len, count: shape.value_heads() },
            |head, own| {
                let (dt_bias, rest) = own.split_at_mut(layout.key_width() as usize);
                let (gate_bias, rate) = rest.split_at_mut(layout.value_width() as usize);
                for (i, bias) in dt_bias[..key_dim].iter_mut().enumerate() {
                    *bias = element(self.dt_bias, head * decays + i % decays, 0.0);
                }
                for (i, bias) in gate_bias[..value_dim].iter_mut().enumerate() {
                    *bias = element(self.gate_bias, head * value_dim + i, 0.0);
                }
                rate[0] = (libm::exp(self.a_log.get(head).into()) as f32).min(f32::MAX);
            },
        )?;

        let (start, len) = (layout.norm_weight(), layout.value_width() as usize);
        executor.write(Pieces { region, start, len, count: 1 }, |_, norm| {
            for (i, weight) in norm[..value_dim].iter_mut().enumerate() {
                let given = self.norm_weight.get(i);
                *weight = if self.shifts_norm { given + 1.0 } else { given };
            }
        })
    }
}

/// An element of an optional tensor. An empty one counts as absent.
fn element(tensor: Option<Tensor<'_>>, index: usize, absent: f32) -> f32 {
    tensor.filter(|tensor| tensor.len() > 0).map_or(absent, |tensor| tensor.get(index))
}
