//! The exported functions. References stand for pointers that the harness never leaves null.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use deltastep::{CudaOptions, Device, Dtype, Program, Stream};

use crate::decoder::Decoder;
use crate::layer::{Layer, Shape, Token, Weights};
use crate::loaded::Loaded;
use crate::order::{Name, Order, Ports};
use crate::pieces::Pieces;
use crate::policy::Policy;
use crate::prompter::{Prompter, Reading};
use crate::runner::Runner;
use crate::{Result, baseline};

/// Null, or the text of an error.
type Status = *const c_char;

fn status(work: impl FnOnce() -> Result<()>) -> Status {
    thread_local! {
        static LAST_ERROR: RefCell<CString> = RefCell::default();
    }
    // A panic must cost the harness one cell, not the run.
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("a panic".into()));
    let Err(error) = outcome else {
        return ptr::null();
    };
    LAST_ERROR.with_borrow_mut(|text| {
        *text = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
        text.as_ptr()
    })
}

/// Gives the bytes of both banks, and of all device, pinned and arena memory.
#[unsafe(no_mangle)]
extern "C" fn bench_footprint(shape: &Shape, bytes: &mut [u64; 4]) -> Status {
    status(|| {
        let footprint = shape.footprint()?;
        *bytes = [
            footprint.state_bytes,
            footprint.device_bytes,
            footprint.pinned_bytes as u64,
            footprint.cuda_host_bytes as u64,
        ];
        Ok(())
    })
}

/// Opens the first GPU for the rest of the process. A `max_architecture` of 0 sets no limit.
///
/// # Safety
///
/// `stream` belongs to that GPU's primary context, and is never destroyed.
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_device_open(
    max_architecture: u32,
    stream: *mut c_void,
    device: &mut *const Device,
) -> Status {
    status(|| {
        let options = match max_architecture {
            0 => CudaOptions::new(0),
            limit => CudaOptions::new(0).with_max_architecture(limit),
        };
        // SAFETY: the caller's contract.
        let options = unsafe { options.with_stream(Stream::from_raw(stream)) };
        *device = Box::leak(Box::new(Device::cuda_with(options)?));
        Ok(())
    })
}

/// # Safety
/// As for [`Layer::new`].
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_layer_new(
    device: &'static Device,
    shape: &Shape,
    conv_weight: *const f32,
    a_log: *const f32,
    dt_bias: *const f32,
    norm_weight: *const f32,
    layer: &mut *mut Layer,
) -> Status {
    status(|| {
        let weights = Weights { conv_weight, a_log, dt_bias, norm_weight };
        // SAFETY: the caller's promise.
        *layer = Box::into_raw(Box::new(unsafe { Layer::new(device, *shape, &weights) }?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn bench_layer_free(layer: Box<Layer>) -> Status {
    drop(layer);
    ptr::null()
}

#[unsafe(no_mangle)]
extern "C" fn bench_layer_architecture(layer: &Layer, architecture: &mut u32) -> Status {
    status(|| {
        *architecture = layer.step.kernel_architecture().ok_or("the layer is not on a GPU")?;
        Ok(())
    })
}

/// A limit of 0 gives the layer the whole card.
#[unsafe(no_mangle)]
extern "C" fn bench_layer_set_sm_limit(layer: &mut Layer, sms: usize) -> Status {
    status(|| Ok(layer.step.set_sm_limit((sms > 0).then_some(sms))?))
}

#[unsafe(no_mangle)]
extern "C" fn bench_layer_reset(layer: &mut Layer) -> Status {
    status(|| layer.reset())
}

/// # Safety
/// As for [`Layer::read_state`].
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_layer_read_state(
    layer: &mut Layer,
    slot: usize,
    state: *mut f32,
) -> Status {
    // SAFETY: the caller's promise.
    status(|| unsafe { layer.read_state(slot, state) })
}

/// # Safety
/// As for [`Layer::enqueue`].
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_layer_enqueue(
    layer: &mut Layer,
    stream: *mut c_void,
    token: &Token,
) -> Status {
    // SAFETY: the caller's promise.
    status(|| unsafe { layer.enqueue(stream, token) })
}

/// # Safety
/// As for [`Layer::enqueue_piece`].
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_layer_enqueue_piece(
    layer: &mut Layer,
    stream: *mut c_void,
    piece: &Token,
    output_is_f32: bool,
) -> Status {
    let output_type = if output_is_f32 { Dtype::F32 } else { Dtype::Bf16 };
    // SAFETY: the caller's promise.
    status(|| unsafe { layer.enqueue_piece(stream, piece, output_type) })
}

/// Gives the steps and pieces of the first slot that did not commit.
#[unsafe(no_mangle)]
extern "C" fn bench_layer_failures(layer: &mut Layer, failures: &mut u64) -> Status {
    status(|| Ok(layer.step.status(0).map(|slot| *failures = slot.failures)?))
}

/// # Safety
/// As for [`Layer::sms_used`].
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_layer_sms_used(
    layer: &mut Layer,
    token: &Token,
    sms: &mut usize,
) -> Status {
    status(|| {
        // SAFETY: the caller's promise.
        *sms = unsafe { layer.sms_used(token) }?;
        Ok(())
    })
}

/// # Safety
/// As for [`Layer::round_trips`], and `samples_us` has `count` elements.
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_layer_round_trips(
    layer: &mut Layer,
    token: &Token,
    is_resident: bool,
    count: usize,
    samples_us: *mut f64,
) -> Status {
    // SAFETY: the caller's promise.
    status(|| unsafe {
        layer.round_trips(token, is_resident, slice::from_raw_parts_mut(samples_us, count))
    })
}

/// Several threads may call this at once, and another may then use the program.
#[unsafe(no_mangle)]
extern "C" fn bench_program_new(
    device: &'static Device,
    order: &Order,
    runner: &mut *mut Runner,
) -> Status {
    const fn crosses_threads<Shared: Sync, Moved: Send>() {}
    crosses_threads::<Device, Program<'_>>();
    status(|| {
        *runner = Box::into_raw(Box::new(Runner::new(device, order)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn bench_program_free(runner: Box<Runner>) -> Status {
    drop(runner);
    ptr::null()
}

/// A limit of 0 gives the program the whole card.
#[unsafe(no_mangle)]
extern "C" fn bench_program_set_sm_limit(runner: &mut Runner, sms: usize) -> Status {
    status(|| Ok(runner.program.set_sm_limit((sms > 0).then_some(sms))?))
}

#[unsafe(no_mangle)]
extern "C" fn bench_program_reset(runner: &mut Runner) -> Status {
    status(|| runner.reset())
}

/// # Safety
/// As for [`Runner::enqueue`].
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_program_enqueue(
    runner: &mut Runner,
    stream: *mut c_void,
    ports: &Ports,
) -> Status {
    // SAFETY: the caller's promise.
    status(|| unsafe { runner.enqueue(stream, ports) })
}

/// # Safety
/// As for [`Runner::sms_used`].
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_program_sms_used(
    runner: &mut Runner,
    ports: &Ports,
    sms: &mut usize,
) -> Status {
    // SAFETY: the caller's promise.
    status(|| unsafe { runner.sms_used(ports) }.map(|count| *sms = count))
}

/// Packs `source` into the file `image`. With 0 `bits`, weights stay as they are stored.
#[unsafe(no_mangle)]
extern "C" fn bench_image_pack(source: Name, bits: u8, image: Name) -> Status {
    status(|| {
        let options = deltastep_pack::Options::new();
        let options = if bits > 0 { options.with_bits(bits) } else { options };
        Ok(deltastep_pack::pack(source.get(), image.get(), &options, |_| ()).map(drop)?)
    })
}

/// Several threads may call this at once, and another may then use the decoder.
#[unsafe(no_mangle)]
extern "C" fn bench_decoder_load(
    gpu: Option<&'static Device>,
    image: Name,
    slots: usize,
    context: usize,
    decoder: &mut *mut Decoder,
) -> Status {
    status(|| {
        *decoder = Box::into_raw(Box::new(Decoder::new(gpu, image.get(), slots, context)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn bench_decoder_free(decoder: Box<Decoder>) -> Status {
    drop(decoder);
    ptr::null()
}

/// Gives the bytes of the weights that a token needs and of the largest snapshot, and the barriers
/// in a step.
#[unsafe(no_mangle)]
extern "C" fn bench_decoder_sizes(decoder: &mut Decoder, sizes: &mut [u64; 3]) -> Status {
    let Loaded { model, footprint, .. } = &mut decoder.loaded;
    let barriers = model.barriers() as u64;
    *sizes = [decoder.needed_weight_bytes, footprint.snapshot_bytes as u64, barriers];
    ptr::null()
}

/// A limit of 0 gives the decoder the whole card.
#[unsafe(no_mangle)]
extern "C" fn bench_decoder_set_sm_limit(decoder: &mut Decoder, sms: usize) -> Status {
    status(|| Ok(decoder.loaded.model.set_sm_limit((sms > 0).then_some(sms))?))
}

/// Leaves the snapshot's length in `len`.
///
/// # Safety
/// `bytes` has room for `len` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_decoder_snapshot(
    decoder: &mut Decoder,
    slot: usize,
    bytes: *mut u8,
    len: &mut usize,
) -> Status {
    status(|| {
        // SAFETY: the caller's promise.
        let bytes = unsafe { slice::from_raw_parts_mut(bytes, *len) };
        *len = decoder.loaded.model.snapshot(slot, bytes)?;
        Ok(())
    })
}

/// # Safety
/// `bytes` has `len` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_decoder_restore(
    decoder: &mut Decoder,
    bytes: *const u8,
    len: usize,
) -> Status {
    // SAFETY: the caller's promise.
    status(|| decoder.restore(unsafe { slice::from_raw_parts(bytes, len) }))
}

/// # Safety
/// `samples_us` has `count` elements, and `tokens` has `tokens_len`.
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_decoder_decode(
    decoder: &mut Decoder,
    samples_us: *mut f64,
    count: usize,
    tokens: *mut u32,
    tokens_len: usize,
) -> Status {
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let tokens = slice::from_raw_parts_mut(tokens, tokens_len);
        decoder.time(slice::from_raw_parts_mut(samples_us, count), tokens)
    })
}

#[unsafe(no_mangle)]
extern "C" fn bench_decoder_sms_used(decoder: &mut Decoder, sms: &mut usize) -> Status {
    status(|| decoder.sms_used().map(|count| *sms = count))
}

/// # Safety
/// As for [`Decoder::enqueue`].
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_decoder_enqueue(
    decoder: &mut Decoder,
    stream: *mut c_void,
    words: u64,
) -> Status {
    // SAFETY: the caller's promise.
    status(|| unsafe { decoder.enqueue(stream, words) })
}

/// Several threads may call this at once, and another may then use the prompter.
#[unsafe(no_mangle)]
extern "C" fn bench_prompter_load(
    gpu: Option<&'static Device>,
    image: Name,
    context: usize,
    pieces: &Pieces,
    gives_logits: bool,
    prompter: &mut *mut Prompter,
) -> Status {
    status(|| {
        let loaded = Prompter::new(gpu, image.get(), context, *pieces, gives_logits)?;
        *prompter = Box::into_raw(Box::new(loaded));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn bench_prompter_free(prompter: Box<Prompter>) -> Status {
    drop(prompter);
    ptr::null()
}

/// Gives the vocabulary, the width of the result, and the bytes of the scratch and of the largest snapshot.
#[unsafe(no_mangle)]
extern "C" fn bench_prompter_sizes(prompter: &Prompter, sizes: &mut [u64; 4]) -> Status {
    let (footprint, Prompter { vocabulary, width, .. }) = (&prompter.loaded.footprint, prompter);
    *sizes = [
        *vocabulary as u64,
        *width as u64,
        footprint.scratch_bytes,
        footprint.snapshot_bytes as u64,
    ];
    ptr::null()
}

/// A limit of 0 gives the prompter the whole card.
#[unsafe(no_mangle)]
extern "C" fn bench_prompter_set_sm_limit(prompter: &mut Prompter, sms: usize) -> Status {
    status(|| Ok(prompter.loaded.model.set_sm_limit((sms > 0).then_some(sms))?))
}

/// # Safety
/// `prompt` has `tokens` elements. `result` is null, or has the prompter's width.
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_prompter_read(
    prompter: &mut Prompter,
    prompt: *const u32,
    tokens: usize,
    by_steps: bool,
    result: *mut f32,
    reading: &mut Reading,
) -> Status {
    // SAFETY: the caller's promise.
    status(|| unsafe {
        let result = (!result.is_null()).then(|| slice::from_raw_parts_mut(result, prompter.width));
        *reading = prompter.read(slice::from_raw_parts(prompt, tokens), by_steps, result)?;
        Ok(())
    })
}

/// Leaves the snapshot's length in `len`.
///
/// # Safety
/// `bytes` has room for `len` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_prompter_snapshot(
    prompter: &mut Prompter,
    bytes: *mut u8,
    len: &mut usize,
) -> Status {
    status(|| {
        // SAFETY: the caller's promise.
        let bytes = unsafe { slice::from_raw_parts_mut(bytes, *len) };
        *len = prompter.loaded.model.snapshot(0, bytes)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn bench_policy_new(
    gpu: Option<&'static Device>,
    image: Name,
    sms: usize,
    is_resident: bool,
    policy: &mut *mut Policy,
) -> Status {
    status(|| {
        *policy = Box::into_raw(Box::new(Policy::new(gpu, image.get(), sms, is_resident)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn bench_policy_free(policy: Box<Policy>) -> Status {
    drop(policy);
    ptr::null()
}

/// # Safety
/// Each array has as many elements as the number after it says.
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_policy_round_trips(
    policy: &mut Policy,
    inputs: *const f32,
    inputs_len: usize,
    outputs: *mut f32,
    outputs_len: usize,
    samples_us: *mut f64,
    count: usize,
) -> Status {
    // SAFETY: the caller's promise.
    status(|| unsafe {
        policy.time(
            slice::from_raw_parts(inputs, inputs_len),
            slice::from_raw_parts_mut(outputs, outputs_len),
            slice::from_raw_parts_mut(samples_us, count),
        )
    })
}

/// # Safety
/// `samples_us` has `count` elements.
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_empty_round_trips(count: usize, samples_us: *mut f64) -> Status {
    // SAFETY: the caller's promise.
    status(|| baseline::empty_round_trips(unsafe { slice::from_raw_parts_mut(samples_us, count) }))
}

/// # Safety
/// As for [`baseline::graph_round_trips`], and `samples_us` has room for `count` samples.
#[unsafe(no_mangle)]
unsafe extern "C" fn bench_graph_round_trips(
    graph: *mut c_void,
    stream: *mut c_void,
    count: usize,
    samples_us: *mut f64,
) -> Status {
    // SAFETY: the caller's promise.
    status(|| unsafe {
        baseline::graph_round_trips(graph, stream, slice::from_raw_parts_mut(samples_us, count))
    })
}
