//! Seeded inputs for an image's model, and room for its outputs.

use std::fs::File;

use deltastep::{Capacity, Dtype, Image, ModelOptions, Sampling, Tensor, TensorMut};
use deltastep_check::Values;
use deltastep_reference::{Digest, Rng};

use crate::failure::Failure;
use crate::memory;

/// The inputs repeat after so many steps. Tokens that differ reach different experts.
const ROUND_STEPS: usize = 64;

/// The tensors at the ports of a model's program. A slot's inputs do not depend on the batch.
pub struct Traffic {
    pub inputs: Inputs,
    pub outputs: Outputs,
}

/// For each step of a round, a tensor for each port.
pub struct Inputs(Vec<Vec<Values>>);

/// For each port, its width and its tensor.
pub struct Outputs(pub Vec<(usize, Values)>);

impl Traffic {
    /// The options whose ports these are. A language model samples on the device, as in a reply, and
    /// gives its hidden state for the check: logits would add their copy to the time.
    pub fn options(image: &Image<File>, capacity: Capacity) -> ModelOptions {
        let options = ModelOptions::new(capacity);
        if image.vocabulary().is_some() { options.with_hidden().with_sampling() } else { options }
    }

    /// Floats are within ±1, and token ids are any.
    pub fn new(image: &Image<File>, batch: usize) -> Result<Self, Failure> {
        let (ports, results) = ports(image)?;
        let mut rngs: Vec<_> = (0..batch as u64).map(Rng::new).collect();
        let mut draw = || match image.vocabulary() {
            Some(vocabulary) => {
                let ids = rngs.iter_mut().map(|rng| rng.below(vocabulary) as u32).collect();
                Ok(vec![Values::U32(ids), Values::U32(Sampling::GREEDY.words()?.repeat(batch))])
            }
            None => {
                ports.iter().map(|&(dtype, width)| floats(dtype, width, 1, &mut rngs)).collect()
            }
        };
        let inputs = (0..ROUND_STEPS).map(|_| draw()).collect::<Result<_, Failure>>()?;
        Ok(Self { inputs: Inputs(inputs), outputs: Outputs::poisoned(results, batch)? })
    }
}

/// The type and the width of each port.
type Shapes = Vec<(Dtype, usize)>;

/// Those of the image's inputs, and of the outputs that a model with [`Traffic::options`] has.
pub fn ports(image: &Image<File>) -> Result<(Shapes, Shapes), Failure> {
    let shape = |port: Result<deltastep::Port, _>| port.map(|it| (it.dtype(), it.width()));
    let inputs = image.inputs().map(shape).collect::<Result<_, _>>()?;
    let mut outputs: Shapes = image.outputs().map(shape).collect::<Result<_, _>>()?;
    if image.vocabulary().is_some() {
        // The sampled token takes the place of the logits.
        outputs[1] = (Dtype::U32, 1);
    }
    Ok((inputs, outputs))
}

/// So many rows from each generator, within ±1.
pub fn floats(
    dtype: Dtype,
    width: usize,
    rows: usize,
    rngs: &mut [Rng],
) -> Result<Values, Failure> {
    let mut values = memory::values(dtype, width.saturating_mul(rows * rngs.len()))?;
    for rng in rngs {
        values.extend((0..rows).flat_map(|_| rng.uniform(width, -1.0, 1.0)));
    }
    Ok(values)
}

impl Inputs {
    /// For each step of a round, what a program takes.
    pub fn views(&self) -> Vec<Vec<Tensor<'_>>> {
        self.0.iter().map(|step| step.iter().map(Tensor::from).collect()).collect()
    }
}

impl Outputs {
    /// Room for so many rows of each.
    pub fn poisoned(shapes: Shapes, rows: usize) -> Result<Self, Failure> {
        let room =
            |(dtype, width)| Ok((width, memory::poisoned(dtype, rows.saturating_mul(width))?));
        shapes.into_iter().map(room).collect::<Result<_, _>>().map(Self)
    }

    /// What a program takes.
    pub fn views(&mut self) -> Vec<TensorMut<'_>> {
        self.0.iter_mut().map(|(_, values)| values.into()).collect()
    }

    /// Checks that every element is finite, and so has been written. Adds the first slot's to `digest`.
    pub fn check(&self, digest: &mut Digest) -> Result<(), Failure> {
        for (width, values) in &self.0 {
            let values = values.widened();
            if !values.iter().all(|value| value.is_finite()) {
                return Err(Failure::Check("an output is not finite, or was not written".into()));
            }
            digest.update(&values[..*width]);
        }
        Ok(())
    }
}
