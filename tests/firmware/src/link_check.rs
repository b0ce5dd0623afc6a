//! It links only if no call that a loop makes on a GPU can panic: the handler of panics names a function
//! that does not exist. It has no allocator either.
//!
//! Set-up is left out, and with it the CPU executor, which set-up installs and which checks bounds. The
//! feature `with-set-up` puts that in, to show that the check can fail.

#![no_std]
#![no_main]

use core::ffi::c_int;
use core::hint::black_box;

use deltastep::{
    Deadline, DeltaInputs, DeltaStep, DeviceTensor, DeviceTensorMut, Feed, Model, Prefill, Program,
    Results, Stream, Tensor, TensorMut,
};

/// Makes the linker keep each function, for any arguments.
macro_rules! keep {
    ($($function:expr),+ $(,)?) => { $(black_box($function as *const ());)+ };
}

macro_rules! keep_common_calls {
    ($($op:ty),+) => {$(
        keep!(<$op>::discard, <$op>::undo, <$op>::reset, <$op>::fork, <$op>::status);
        keep!(<$op>::snapshot, <$op>::restore, <$op>::recording, <$op>::stop_recording);
    )+};
}

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    type Inputs<'a> = DeltaInputs<Tensor<'a>>;
    keep_common_calls!(DeltaStep<'_>, Program<'_>, Model<'_>);
    keep!(DeltaStep::submit, Program::submit, Program::poll, Program::wait, Program::step_batch);
    keep!(Model::submit, Model::poll, Model::wait, Model::step_batch);
    keep!(Model::submit_decode, Model::poll_decode, Model::wait_decode, Model::decode_batch);
    keep!(Program::prefill, Model::prefill, Model::prefill_prompt);

    // Those that are generic, for arguments that the compiler cannot see.
    let step = |op: &mut DeltaStep<'_>,
                slots: &[usize],
                inputs: &Inputs<'_>,
                output: TensorMut<'_>| { op.step_batch(slots, inputs, output) };
    let prefill = |op: &mut DeltaStep<'_>,
                   all: &mut Prefill,
                   inputs: &Inputs<'_>,
                   output: TensorMut<'_>| op.prefill(0, all, inputs, output);
    let poll = |op: &mut DeltaStep<'_>, output: TensorMut<'_>| op.poll(output);
    let wait = |op: &mut DeltaStep<'_>, by: Deadline, output: TensorMut<'_>| op.wait(by, output);
    let decode =
        |op: &mut Model<'_>, feed: Feed<'_>, results: Results<'_>| op.decode(0, feed, results);
    keep!(
        step as fn(_, _, _, _) -> _,
        prefill as fn(_, _, _, _) -> _,
        poll as fn(_, _) -> _,
        wait as fn(_, _, _) -> _,
        decode as fn(_, _, _) -> _,
        enqueue_step,
        enqueue_program,
    );

    #[cfg(feature = "with-set-up")]
    keep!(set_up);
    0
}

/// # Safety
///
/// It is never called.
unsafe fn enqueue_step(
    op: &mut DeltaStep<'_>,
    (stream, slots): (Stream<'_>, &[usize]),
    inputs: &DeltaInputs<DeviceTensor<'_>>,
    output: DeviceTensorMut<'_>,
) -> bool {
    // SAFETY: the caller's contract.
    unsafe { op.enqueue(stream, slots, inputs, output).is_ok() }
}

/// # Safety
///
/// It is never called.
unsafe fn enqueue_program(
    op: &mut Program<'_>,
    (stream, slots, tokens): (Stream<'_>, &[usize], usize),
    inputs: &[DeviceTensor<'_>],
    outputs: &mut [DeviceTensorMut<'_>],
) -> bool {
    // SAFETY: the caller's contract.
    unsafe { op.enqueue(stream, slots, tokens, inputs, outputs).is_ok() }
}

#[cfg(feature = "with-set-up")]
fn set_up(
    device: &deltastep::Device,
    memory: &mut [u8],
    shape: deltastep::DeltaShape,
    weights: &deltastep::DeltaWeights<'_>,
) -> bool {
    DeltaStep::new(device, memory, shape, deltastep::Capacity::ONE, weights).is_ok()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn stepping_on_a_gpu_can_panic() -> !;
    }
    stepping_on_a_gpu_can_panic()
}

/// The `core` that comes with a Linux target is built to unwind, and names this. Nothing calls it.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}
