//! Steps a KDA layer on a cust stream, over cust buffers, and checks the bits against the CPU.
//!
//! ```sh
//! CUDA_LIBRARY_PATH=$(cargo xtask cuda-stub) cargo run --release --example cust --features cust
//! ```
//!
//! With the CUDA toolkit installed, the variable can be left out.

use std::error::Error;

use cust::context::CurrentContext;
use cust::prelude::*;
use deltastep::{Arena, Capacity, DeltaInputs, DeltaShape, DeltaStep, DeltaWeights, Device};

const HEADS: usize = 4;
const HEAD_DIM: usize = 128;
const TOKENS: usize = 16;

const SHAPE: DeltaShape = DeltaShape::kda(HEADS, HEAD_DIM);
static GPU_ARENA: Arena<{ SHAPE.footprint(Capacity::ONE).cuda_host_bytes }> = Arena::new();
static CPU_ARENA: Arena<{ SHAPE.footprint(Capacity::ONE).host_bytes }> = Arena::new();

fn main() -> Result<(), Box<dyn Error>> {
    // cust and deltastep both use the GPU's primary context.
    let _context = cust::quick_init()?;
    let stream = Stream::new(StreamFlags::NON_BLOCKING, None)?;
    let (gpu, cpu) = (Device::cuda(0)?, Device::cpu());

    let taps = wave(0, SHAPE.channels() * SHAPE.taps());
    let weights =
        DeltaWeights::new(&[0.0f32; HEADS], &[1.0f32; HEAD_DIM]).with_conv_weight(&taps[..]);
    let mut on_gpu = DeltaStep::new(&gpu, GPU_ARENA.take()?, SHAPE, Capacity::ONE, &weights)?;
    let mut on_cpu = DeltaStep::new(&cpu, CPU_ARENA.take()?, SHAPE, Capacity::ONE, &weights)?;

    let mut output = DeviceBuffer::from_slice(&[f32::NAN; SHAPE.value_len()])?;
    let mut expected = [0.0f32; SHAPE.value_len()];
    for token in 0..TOKENS {
        let [q, k, v, g, z] = [1, 2, 3, 4, 5].map(|i| wave(6 * token + i, SHAPE.value_len()));
        let beta = wave(6 * token, HEADS);
        let inputs = DeltaInputs::new(&q[..], &k[..], &v[..], &g[..], &beta[..]).with_z(&z[..]);
        on_cpu.step(0, &inputs, &mut expected)?;

        let [q, k, v, g, beta, z] = [q, k, v, g, beta, z].map(|x| DeviceBuffer::from_slice(&x));
        let [q, k, v, g, beta, z] = [q?, k?, v?, g?, beta?, z?];
        // cust copies on the default stream, which ours does not wait for.
        CurrentContext::synchronize()?;
        let inputs = DeltaInputs::new(&q, &k, &v, &g, &beta).with_z(&z);
        // SAFETY: the buffers live, and are left alone, until the stream has been synchronised.
        #[allow(unsafe_code)]
        unsafe {
            on_gpu.enqueue(&stream, &[0], &inputs, &mut output)?;
        }
        stream.synchronize()?;

        let bits = |values: &[f32]| values.iter().map(|x| x.to_bits()).collect::<Vec<_>>();
        if bits(&output.as_host_vec()?) != bits(&expected) {
            return Err(format!("token {token} differs between {gpu} and the CPU").into());
        }
    }
    println!("{} steps on {gpu} have the bits of the CPU's", on_gpu.status(0)?.steps);
    Ok(())
}

/// Stands in for weights and activations.
fn wave(seed: usize, len: usize) -> Vec<f32> {
    (0..len).map(|i| ((seed * len + i) as f32 * 0.7).sin()).collect()
}
