//! The convolution over time.

use deltastep_gpu::ops::{Settings, recurrent as kernel};

use crate::{Buffer, Builder, State, StateShape, Taps, Vector};

/// The weights and options of [`Builder::convolve`].
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    taps: Taps,
    bias: Option<Vector>,
    has_silu: bool,
}

impl Convolution {
    /// Σⱼ w\[j\]·x\[t−W+1+j\] for each channel.
    pub const fn new(taps: Taps) -> Self {
        Self { taps, bias: None, has_silu: false }
    }

    /// Adds a bias for each channel.
    #[must_use]
    pub const fn with_bias(self, bias: Vector) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Ends with SiLU.
    #[must_use]
    pub const fn with_silu(self) -> Self {
        Self { has_silu: true, ..self }
    }
}

impl Builder<'_> {
    /// Convolves each channel of `x` over time. The output may be `x` itself.
    ///
    /// The state has [`StateShape::convolution`] of the taps' sizes. An input so large that it could
    /// overflow a later output fails its own step, so that it never enters the state.
    pub const fn convolve(
        &mut self,
        convolution: Convolution,
        state: State,
        x: Buffer,
        output: Buffer,
    ) {
        let (mut op, Taps { key, channels, taps }) = (self.begin("convolve"), convolution.taps);
        op.reads("x", x, channels);
        op.in_place();
        op.writes("output", output, channels);
        op.steps(state, StateShape::convolution(channels, taps));
        op.uses("taps", key);
        op.may_use("bias", convolution.bias, channels);
        if !op.has_failed() {
            let settings =
                kernel::Convolve::new(channels as u32, taps as u32, convolution.has_silu);
            op.end(Settings::Convolve(settings));
        }
    }
}
