//! A seeded run, which can be played on any device and on the reference.

use std::fmt;

use deltastep::{Capacity, Device, Dtype, Error};
use deltastep_reference::delta::{self, Config, State};
use deltastep_reference::{Comparison, Digest, Mismatch, Rng, check};

use crate::shapes::pick;
use crate::{DTYPES, Layer, Rig, Snapshot, Token, Values, assert_same_bits};

/// The largest relative L2 error against the f64 reference.
const TOLERANCE: f64 = 1e-5;

/// A layer, the slots of a batch with their first states, and tokens for them.
#[derive(Clone)]
pub struct Run {
    /// The layer.
    pub layer: Layer,
    /// Each row's slot.
    pub slots: Vec<usize>,
    /// Each row's first state.
    pub starts: Vec<Snapshot>,
    /// The inputs of each step.
    pub tokens: Vec<Token>,
    /// The output's type.
    pub output: Dtype,
}

impl Run {
    /// Inputs and weights are in a random mix of types, and each bias is there or not.
    pub fn seeded(config: Config, rows: usize, steps: usize, rng: &mut Rng) -> Self {
        let [weight_types, input_types] = [(); 2].map(|()| [(); 6].map(|()| pick(&DTYPES, rng)));
        let mut layer = Layer::seeded(config, rng).with_dtypes(weight_types);
        let weights = &mut layer.weights;
        for bias in [&mut weights.conv_bias, &mut weights.dt_bias, &mut weights.gate_bias] {
            bias.take_if(|_| rng.below(3) == 0);
        }
        Self {
            layer,
            slots: (0..rows).rev().collect(),
            starts: (0..rows).map(|_| Snapshot::seeded(&config, rng)).collect(),
            tokens: (0..steps).map(|_| Token::seeded(&config, rows, input_types, rng)).collect(),
            output: Dtype::F32,
        }
    }

    /// Scales each row of each input, and each state, by a power of two: often into the subnormal
    /// numbers or the far ends of the activations, and at times until something overflows.
    #[must_use]
    pub fn with_extreme_magnitudes(mut self, rng: &mut Rng) -> Self {
        const EXPONENTS: [i32; 16] =
            [-148, -140, -130, -126, -100, -70, -63, -22, -15, -10, 0, 0, 4, 6, 14, 53];
        let mut scale = |values: &mut [f32]| {
            let factor = f64::from_bits(((1023 + pick(&EXPONENTS, rng)) as u64) << 52);
            values.iter_mut().for_each(|x| *x = (f64::from(*x) * factor) as f32);
        };
        // A bias would swamp all that is small.
        (self.layer.weights.conv_bias, self.layer.weights.gate_bias) = (None, None);
        for start in &mut self.starts {
            scale(&mut start.state);
            scale(&mut start.conv_state);
        }
        for token in &mut self.tokens {
            for tensor in &mut token.tensors {
                let mut values = tensor.widened();
                let row_len = (values.len() / token.rows).max(1);
                values.chunks_mut(row_len).for_each(&mut scale);
                *tensor = Values::new(&values, tensor.dtype());
            }
        }
        self
    }

    /// Sets the layer up, with just enough slots.
    #[track_caller]
    pub fn rig<'d>(&self, device: &'d Device) -> Rig<'d> {
        let slots = self.slots.iter().max().unwrap() + 1;
        Rig::new(&self.layer, device, Capacity::new(slots, self.slots.len())).unwrap()
    }

    /// Plays it from the first states on. A row that fails is part of the trace.
    #[track_caller]
    pub fn play(&self, rig: &mut Rig<'_>) -> Trace {
        self.slots.iter().zip(&self.starts).for_each(|(&slot, start)| rig.restore(slot, start));
        let (mut outputs, mut failed) = (Vec::new(), Vec::new());
        for (step, token) in self.tokens.iter().enumerate() {
            let (outcome, output) = rig.attempt(&self.slots, token, self.output);
            assert!(matches!(outcome, Ok(()) | Err(Error::NonFinite { .. })), "{outcome:?}");
            outputs.push(output);
            failed.extend(rig.failed_slots().map(|slot| (step, slot)));
        }
        Trace { outputs, failed, ends: self.slots.iter().map(|&slot| rig.snapshot(slot)).collect() }
    }

    /// Sets it up and plays it.
    #[track_caller]
    pub fn on(&self, device: &Device) -> Trace {
        self.play(&mut self.rig(device))
    }

    /// Panics unless each row's outputs and last state are close to those of the reference.
    #[track_caller]
    pub fn assert_accurate(&self, trace: &Trace) {
        for row in 0..self.slots.len() {
            if let Err((what, mismatch)) = self.compare_row(trace, row) {
                panic!("{what} of row {row}: {mismatch}: {self:?}");
            }
        }
    }

    fn compare_row(&self, trace: &Trace, row: usize) -> Result<(), (&'static str, Mismatch)> {
        let Layer { config, weights, .. } = &self.layer;
        let mut state = State::zero(config);
        state.recurrent = self.starts[row].state.iter().map(|&x| x.into()).collect();
        state.conv = self.starts[row].conv_state.iter().map(|&x| x.into()).collect();

        let mut outputs = Comparison::default();
        for (token, output) in self.tokens.iter().zip(&trace.outputs) {
            let inputs = token.select(&[row]).for_reference();
            let expected = delta::step(config, weights, &inputs, &mut state);
            let actual = &output[row * expected.len()..][..expected.len()];
            outputs.add(actual, &expected).map_err(|why| ("output", why))?;
        }
        outputs.check(TOLERANCE).map_err(|why| ("output", why))?;
        let end = &trace.ends[row];
        check(&end.state, &state.recurrent, TOLERANCE).map_err(|why| ("state", why))?;
        // The window holds raw inputs, so nothing in it is rounded.
        check(&end.conv_state, &state.conv, 0.0).map_err(|why| ("conv_state", why))?;
        Ok(())
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs = self.tokens[0].tensors.each_ref().map(Values::dtype);
        let (config, rows, output) = (self.layer.config, self.slots.len(), self.output);
        write!(f, "{rows} rows of {inputs:?} to {output:?} through {config:?}")
    }
}

/// All that a run shows of itself.
pub struct Trace {
    /// Each step's output.
    pub outputs: Vec<Vec<f32>>,
    /// The step and the slot of each failure.
    pub failed: Vec<(usize, usize)>,
    /// Each row's last state.
    pub ends: Vec<Snapshot>,
}

impl Trace {
    /// Panics if any bit differs.
    #[track_caller]
    pub fn assert_same_bits(&self, expected: &Self, context: impl fmt::Debug) {
        assert_eq!(self.failed, expected.failed, "failures differ: {context:?}");
        for (step, (actual, expected)) in self.outputs.iter().zip(&expected.outputs).enumerate() {
            assert_same_bits(actual, expected, ("output of step", step, &context));
        }
        for (row, (actual, expected)) in self.ends.iter().zip(&expected.ends).enumerate() {
            actual.assert_same_bits(expected, ("row", row, &context));
        }
    }

    /// Of the outputs, and then the last states.
    pub fn digest(&self) -> Digest {
        let mut digest = Digest::new();
        let ends = self.ends.iter().flat_map(|end| [&end.state, &end.conv_state]);
        self.outputs.iter().chain(ends).for_each(|values| digest.update(values));
        digest
    }

    /// How many elements of the outputs are subnormal.
    pub fn subnormal_outputs(&self) -> usize {
        self.outputs.iter().flatten().filter(|x| x.is_subnormal()).count()
    }
}
