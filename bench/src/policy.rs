//! A policy with one input and one output, stepped from host memory as a control loop does.

use std::iter::zip;

use deltastep::{Capacity, Device, ModelOptions, Residence};

use crate::loaded::{Loaded, open};
use crate::{Result, time_each};

pub struct Policy(Loaded);

impl Policy {
    /// Without a `gpu` it runs on the calling thread.
    pub fn new(
        gpu: Option<&'static Device>,
        path: &str,
        sms: usize,
        is_resident: bool,
    ) -> Result<Self> {
        let mut loaded = Loaded::new(gpu, &open(path)?, ModelOptions::new(Capacity::ONE))?;
        loaded.model.set_sm_limit(gpu.map(|_| sms))?;
        loaded.model.set_resident(is_resident.then(Residence::new))?;
        Ok(Self(loaded))
    }

    /// Takes a step for each sample, from an empty state. `inputs` and `outputs` have a row for each.
    pub fn time(
        &mut self,
        inputs: &[f32],
        outputs: &mut [f32],
        samples_us: &mut [f64],
    ) -> Result<()> {
        let (model, steps) = (&mut self.0.model, samples_us.len());
        let mut rows =
            zip(inputs.chunks(inputs.len() / steps), outputs.chunks_mut(outputs.len() / steps));
        model.reset(0)?;
        time_each(samples_us, || {
            let (input, output) = rows.next().ok_or("there are fewer rows than steps")?;
            Ok(model.step(0, &[input.into()], &mut [output.into()])?)
        })?;
        // A resident kernel leaves for this, and so does not meet the next contender.
        Ok(model.reset(0)?)
    }
}
