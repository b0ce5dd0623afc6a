//! Opening one KDA or Gated DeltaNet step.

use std::ffi::c_void;

use deltastep::{DeltaShape, DeltaStep, DeltaWeights, Dtype, Gate};

use crate::device::DeltastepDevice;
use crate::op::{self, DeltastepOp, Op};
use crate::raw;
use crate::sizes::{DeltastepCapacity, DeltastepFootprint};
use crate::status::{DeltastepStatus, Failure, call};
use crate::tensor::{self, DeltastepInput};

/// Gated DeltaNet and not KDA: one decay for each head, and SiLU as the output's gate.
pub const DELTASTEP_STEP_GDN: u32 = 1;
/// No convolution.
pub const DELTASTEP_STEP_NO_CONVOLUTION: u32 = 2;
/// Twice the sigmoid as the strength of a write.
pub const DELTASTEP_STEP_NEGATIVE_EIGENVALUES: u32 = 4;
/// No gate on the output, and so no z. At most one of the three gates is named.
pub const DELTASTEP_STEP_GATE_NONE: u32 = 8;
/// The sigmoid as the gate.
pub const DELTASTEP_STEP_GATE_SIGMOID: u32 = 16;
/// SiLU as the gate.
pub const DELTASTEP_STEP_GATE_SILU: u32 = 32;

/// A step's sizes and options. Its inputs are q, k, v, g, beta and z, of any types of float.
#[repr(C)]
pub struct DeltastepStepOptions {
    pub capacity: DeltastepCapacity,
    /// H, the value heads.
    pub heads: usize,
    /// K, the channels of a key head.
    pub key_dim: usize,
    /// 0 means H.
    pub key_heads: usize,
    /// V. 0 means K.
    pub value_dim: usize,
    /// W. 0 means 4.
    pub taps: usize,
    /// 0 means 1e-5.
    pub norm_eps: f32,
    /// KDA's negative bound on the logarithm of the decay, or 0 for none.
    pub lower_bound: f32,
    /// `DELTASTEP_STEP_GDN` and its like, or'ed together.
    pub flags: u32,
    /// The type of the `[H, V]` output.
    pub output_dtype: u32,
    pub reserved: [u64; 8],
}

/// A step's weights, in host memory. C counts the channels of q, k and v.
#[repr(C)]
pub struct DeltastepStepWeights {
    /// `[H]`.
    pub a_log: DeltastepInput,
    /// `[V]`.
    pub norm_weight: DeltastepInput,
    /// `[C, W]`, if there is a convolution.
    pub conv_weight: DeltastepInput,
    /// Optional: `[C]`.
    pub conv_bias: DeltastepInput,
    /// Optional: `[H, K]`, or for Gated DeltaNet `[H]`.
    pub dt_bias: DeltastepInput,
    /// Optional: `[H, V]`.
    pub gate_bias: DeltastepInput,
    pub reserved: [u64; 8],
}

impl DeltastepStepOptions {
    fn shape(&self) -> Result<DeltaShape, Failure> {
        raw::check_reserved(&self.reserved)?;
        let (has, or) =
            (|flag| self.flags & flag != 0, |size, usual| if size == 0 { usual } else { size });
        let rule = if has(DELTASTEP_STEP_GDN) { DeltaShape::gdn } else { DeltaShape::kda };
        let mut shape = rule(self.heads, self.key_dim)
            .with_key_heads(or(self.key_heads, self.heads))
            .with_value_dim(or(self.value_dim, self.key_dim))
            .with_taps(or(self.taps, 4));
        shape = match self.flags & !(DELTASTEP_STEP_GATE_NONE - 1) {
            0 => shape,
            DELTASTEP_STEP_GATE_NONE => shape.with_gate(Gate::None),
            DELTASTEP_STEP_GATE_SIGMOID => shape.with_gate(Gate::Sigmoid),
            DELTASTEP_STEP_GATE_SILU => shape.with_gate(Gate::Silu),
            _ => {
                return Err(Failure::Argument(
                    "flags",
                    "has two gates, or a bit that means nothing",
                ));
            }
        };
        if has(DELTASTEP_STEP_NO_CONVOLUTION) {
            shape = shape.without_convolution();
        }
        if has(DELTASTEP_STEP_NEGATIVE_EIGENVALUES) {
            shape = shape.with_negative_eigenvalues();
        }
        if self.lower_bound != 0.0 {
            shape = shape.with_lower_bound(self.lower_bound);
        }
        Ok(if self.norm_eps == 0.0 { shape } else { shape.with_norm_eps(self.norm_eps) })
    }
}

impl DeltastepStepWeights {
    /// # Safety
    ///
    /// The header's contract.
    pub unsafe fn get<'a>(weights: *const Self) -> Result<DeltaWeights<'a>, Failure> {
        type Setter<'a> = fn(DeltaWeights<'a>, deltastep::Tensor<'a>) -> DeltaWeights<'a>;
        // SAFETY: the caller's contract.
        unsafe {
            let all = raw::one("weights", weights)?;
            raw::check_reserved(&all.reserved)?;
            let optional: [(_, _, Setter<'a>); 4] = [
                ("conv_weight", &all.conv_weight, DeltaWeights::with_conv_weight),
                ("conv_bias", &all.conv_bias, DeltaWeights::with_conv_bias),
                ("dt_bias", &all.dt_bias, DeltaWeights::with_dt_bias),
                ("gate_bias", &all.gate_bias, DeltaWeights::with_gate_bias),
            ];
            let weights = DeltaWeights::new(
                all.a_log.on_host("a_log")?,
                all.norm_weight.on_host("norm_weight")?,
            );
            let mut given = optional.into_iter().filter(|(_, tensor, _)| tensor.len > 0);
            given.try_fold(weights, |weights, (name, tensor, set)| {
                Ok(set(weights, tensor.on_host(name)?))
            })
        }
    }
}

/// Works out a step's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_step_footprint(
    options: *const DeltastepStepOptions,
    out: *mut DeltastepFootprint,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let options = raw::one("options", options)?;
        let footprint = options.shape()?.try_footprint(options.capacity.get()?)?;
        raw::give("out", out, || Ok(options.capacity.footprint(footprint)))
    })
}

/// Does all set-up: copies the weights, loads the kernel, and runs a step that it throws away.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_step_open(
    device: *const DeltastepDevice,
    options: *const DeltastepStepOptions,
    weights: *const DeltastepStepWeights,
    memory: *mut c_void,
    memory_bytes: usize,
    out: *mut *mut DeltastepOp,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::open(device, (memory, memory_bytes), out, |device, arena| {
            let (options, weights) =
                (raw::one("options", options)?, DeltastepStepWeights::get(weights)?);
            let output = tensor::dtype(options.output_dtype)?;
            if output == Dtype::U32 {
                return Err(Failure::Argument("output_dtype", "must be a type of float"));
            }
            Ok(Op::Step(
                DeltaStep::new(device, arena, options.shape()?, options.capacity.get()?, &weights)?,
                output,
            ))
        })
    }
}
