//! A program with neither `std` nor an allocator, so it builds only while the host crate needs
//! none.
//!
//! It steps from a static arena, on the GPU if there is one, and exits with 0 if the state is
//! right.

#![no_std]
#![no_main]

#[path = "../../../examples/cartpole/firmware/src/runtime.rs"]
mod runtime;

use core::ffi::c_int;
use core::fmt::Write;

use deltastep::{
    Arena, Capacity, DeltaInputs, DeltaShape, DeltaStep, DeltaWeights, Device, Error, Gate,
};
use runtime::Console;

const DIM: usize = 64;
const SHAPE: DeltaShape = DeltaShape::kda(1, DIM).without_convolution().with_gate(Gate::None);
static ARENA: Arena<{ SHAPE.footprint(Capacity::ONE).host_bytes }> = Arena::new();

/// SiLU leaves these as they are.
const VALUES: [f32; 4] = [64.0, 128.0, 192.0, 256.0];

/// With a unit key, and a decay and a β of ½, each step does s ← s/4 + v/2.
const EXPECTED_STATE: f32 = 156.5;

/// The state's first element and the last output.
fn run(device: &Device) -> Result<(f32, [f32; DIM]), Error> {
    let weights = DeltaWeights::new(&[0.0f32], &[1.0f32; DIM]);
    let mut kda = DeltaStep::new(device, ARENA.take()?, SHAPE, Capacity::ONE, &weights)?;

    let (mut key, mut output) = ([0.0f32; DIM], [f32::NAN; DIM]);
    key[0] = 1024.0;
    for v in VALUES.map(|v| [v; DIM]) {
        kda.step(0, &DeltaInputs::new(&key, &key, &v, &[0.0f32; DIM], &[0.0f32]), &mut output)?;
    }
    let mut state = [f32::NAN; SHAPE.state_len()];
    kda.read_state(0, &mut state, &mut [])?;
    Ok((state[0], output))
}

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    let device = Device::cuda(0).unwrap_or(Device::cpu());
    match run(&device) {
        Ok((state, output)) => {
            let _ = writeln!(Console, "{device}: the state is {state}, the output {}", output[0]);
            // Equal columns normalise to 1.
            let is_near = |x: f32, expected: f32| (x - expected).abs() <= 1e-5 * expected;
            c_int::from(
                !(is_near(state, EXPECTED_STATE) && output.iter().all(|&x| is_near(x, 1.0))),
            )
        }
        Err(error) => {
            let _ = writeln!(Console, "{device}: {error}");
            2
        }
    }
}
