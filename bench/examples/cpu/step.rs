//! One KDA step of 32 heads of 128 on one core, beside a copy of its state.

use std::hint::black_box;

use deltastep::{Capacity, DeltaInputs, DeltaShape, DeltaStep, DeltaWeights, Device};
use deltastep_reference::Rng;

use crate::{Devices, Result, bits_of, take_turns, time_each};

const HEADS: usize = 32;
const DIM: usize = 128;
const TAPS: usize = 4;
const WIDTH: usize = HEADS * DIM;
const SHAPE: DeltaShape = DeltaShape::kda(HEADS, DIM);

const CHECKED_STEPS: usize = 8;
const STEPS_IN_A_TURN: usize = 500;

pub fn serve(devices: &Devices) -> Result<()> {
    let (rng, [mut plain_arena, mut arena]) = (&mut Rng::new(1), [Vec::new(), Vec::new()]);
    let mut plain = start(&devices.plain, &mut plain_arena)?;
    let mut timed = start(&devices.timed, &mut arena)?;
    let ([q, k, v, g, z], beta) =
        ([(); 5].map(|()| rng.uniform(WIDTH, -2.0, 2.0)), rng.uniform(HEADS, -2.0, 2.0));
    let inputs = DeltaInputs::new(&q[..], &k[..], &v[..], &g[..], &beta[..]).with_z(&z[..]);

    let [mut expected, mut output] = [(); 2].map(|()| vec![f32::NAN; WIDTH]);
    for _ in 0..CHECKED_STEPS {
        plain.step(0, &inputs, &mut expected[..])?;
        timed.step(0, &inputs, &mut output[..])?;
        if bits_of(&output) != bits_of(&expected) {
            return Err("the output differs from that of the plain bodies".into());
        }
    }

    // Two banks that take turns, as the step's do.
    let mut banks = [(); 2].map(|()| rng.uniform(WIDTH * DIM, -1.0, 1.0));
    take_turns(devices, size_of_val(&banks[0][..]) as u64, || {
        let ours = time_each(STEPS_IN_A_TURN, || Ok(timed.step(0, &inputs, &mut output[..])?))?;
        let copies = time_each(STEPS_IN_A_TURN, || {
            let [from, to] = black_box(&mut banks);
            to.copy_from_slice(from);
            banks.reverse();
            Ok(())
        })?;
        Ok([ours, copies])
    })
}

fn start<'a>(device: &'a Device, arena: &'a mut Vec<u8>) -> Result<DeltaStep<'a>> {
    let rng = &mut Rng::new(2);
    let [a_log, norm_weight, taps, dt_bias] =
        [HEADS, DIM, 3 * WIDTH * TAPS, WIDTH].map(|len| rng.uniform(len, -1.0, 1.0));
    let weights = DeltaWeights::new(&a_log[..], &norm_weight[..])
        .with_conv_weight(&taps[..])
        .with_dt_bias(&dt_bias[..]);
    arena.resize(SHAPE.footprint(Capacity::ONE).host_bytes, 0);
    Ok(DeltaStep::new(device, &mut arena[..], SHAPE, Capacity::ONE, &weights)?)
}
