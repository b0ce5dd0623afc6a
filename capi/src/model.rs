//! Opening the model of an image.

use std::ffi::c_void;

use deltastep::{Dtype, Model, ModelOptions};

use crate::device::DeltastepDevice;
use crate::image::DeltastepImage;
use crate::op::{self, DeltastepOp, Op};
use crate::raw;
use crate::sizes::{DeltastepCapacity, DeltastepFootprint};
use crate::status::{DeltastepStatus, Failure, call};

/// A language model also takes embeddings.
pub const DELTASTEP_WITH_EMBEDDINGS: u32 = 1;
/// It gives its hidden state.
pub const DELTASTEP_WITH_HIDDEN: u32 = 2;
/// It gives logits, as it does if it is to give nothing else.
pub const DELTASTEP_WITH_LOGITS: u32 = 4;
/// It gives a token that is sampled on the device.
pub const DELTASTEP_WITH_SAMPLING: u32 = 8;
/// The same, and it takes a mask of the tokens that are allowed.
pub const DELTASTEP_WITH_MASK: u32 = 16;

/// The choices that are fixed when a model is opened.
#[repr(C)]
pub struct DeltastepModelOptions {
    pub capacity: DeltastepCapacity,
    /// The tokens that each attention cache holds, or 0 for the image's own number.
    pub context: usize,
    /// For a language model: `DELTASTEP_WITH_LOGITS` and its like, or'ed together.
    pub flags: u32,
    /// For a policy: bit i makes it take input i as f16.
    pub f16_inputs: u32,
    /// The same for bf16.
    pub bf16_inputs: u32,
    pub reserved: [u64; 8],
}

impl DeltastepModelOptions {
    fn get(&self, DeltastepImage(image): &DeltastepImage) -> Result<ModelOptions, Failure> {
        type Setter = fn(ModelOptions) -> ModelOptions;
        const FLAGS: [(u32, Setter); 5] = [
            (DELTASTEP_WITH_EMBEDDINGS, ModelOptions::with_embeddings),
            (DELTASTEP_WITH_HIDDEN, ModelOptions::with_hidden),
            (DELTASTEP_WITH_LOGITS, ModelOptions::with_logits),
            (DELTASTEP_WITH_SAMPLING, ModelOptions::with_sampling),
            (DELTASTEP_WITH_MASK, ModelOptions::with_mask),
        ];
        raw::check_reserved(&self.reserved)?;
        let inputs = if image.vocabulary().is_some() { 0 } else { image.inputs().count() };
        if self.flags >= 2 * DELTASTEP_WITH_MASK {
            return Err(Failure::Argument("flags", "has a bit that means nothing"));
        } else if self.f16_inputs & self.bf16_inputs != 0
            || u64::from(self.f16_inputs | self.bf16_inputs) >> inputs != 0
        {
            return Err(Failure::Argument(
                "options",
                "gives an input two types, or a type to one that does not exist",
            ));
        }
        let mut options = ModelOptions::new(self.capacity.get()?);
        for (_, set) in FLAGS.into_iter().filter(|(flag, _)| self.flags & flag != 0) {
            options = set(options);
        }
        for (mask, dtype) in [(self.f16_inputs, Dtype::F16), (self.bf16_inputs, Dtype::Bf16)] {
            let chosen = (0..inputs).filter(|input| mask >> input & 1 == 1);
            options = chosen.fold(options, |options, input| options.with_input_type(input, dtype));
        }
        Ok(if self.context > 0 { options.with_context(self.context) } else { options })
    }
}

/// Works out a model's memory, in the image's `planning_bytes` of `scratch`. The memory that the model
/// is to have will do for that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_model_footprint(
    image: *const DeltastepImage,
    options: *const DeltastepModelOptions,
    scratch: *mut c_void,
    scratch_bytes: usize,
    out: *mut DeltastepFootprint,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    call(|| unsafe {
        let (image, options) = (raw::opened(image)?, raw::one("options", options)?);
        let footprint = image.0.footprint(
            options.get(image)?,
            raw::many_mut("scratch", scratch.cast(), scratch_bytes)?,
        )?;
        raw::give("out", out, || Ok(options.capacity.footprint(footprint)))
    })
}

/// Does all set-up: copies the weights, loads the kernels, and runs a step that it throws away.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_model_open(
    device: *const DeltastepDevice,
    image: *const DeltastepImage,
    options: *const DeltastepModelOptions,
    memory: *mut c_void,
    memory_bytes: usize,
    out: *mut *mut DeltastepOp,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::open(device, (memory, memory_bytes), out, |device, arena| {
            let image = raw::opened(image)?;
            Ok(Op::Model(Model::new(
                device,
                arena,
                &image.0,
                raw::one("options", options)?.get(image)?,
            )?))
        })
    }
}

/// Holds a policy to the rollout that `pack --check` left in its image, in a slot that it resets.
/// `scratch` has room for all inputs and outputs of one step. The policy takes the image's own types.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_model_check_rollout(
    op: *mut DeltastepOp,
    image: *const DeltastepImage,
    slot: usize,
    scratch: *mut f32,
    scratch_len: usize,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    unsafe {
        op::with(op, |op| {
            let (image, scratch) =
                (raw::opened(image)?, raw::many_mut("scratch", scratch, scratch_len)?);
            Ok(op.model()?.check_rollout(&image.0, slot, scratch).map(drop)?)
        })
    }
}
