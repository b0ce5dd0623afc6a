//! Holding a policy against the piece of a rollout that `pack --check` left in its image.

use core::iter::zip;

use deltastep_image::{self as format, MAX_PORTS, Problem, attachment};
use heapless::Vec;

use super::error::{changed, refusal};
use super::{Model, Source};
use crate::{Error, Image, Port, Reader, Tensor, TensorMut};

/// How many expected values are read at a time.
const PIECE_LEN: usize = 64;

const FNV_OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x0000_0100_0000_01b3;

/// What [`Model::check_rollout`] found.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct RolloutCheck {
    /// The steps that were run.
    pub steps: usize,
    /// The largest difference in any output, as a share of that output's root mean square over the
    /// whole rollout.
    pub error: f32,
    /// The most that `error` may be.
    pub tolerance: f32,
    /// 64-bit FNV-1a of the outputs' little-endian bytes, step by step. One release of deltastep
    /// gives the same on every device.
    pub digest: u64,
}

impl Model<'_> {
    /// Steps a policy through the piece of a rollout that `deltastep pack --check` embedded, and
    /// compares the outputs with the recorded ones. It resets `slot` before and after.
    ///
    /// `scratch` has room for all inputs and outputs of one step. Nothing is allocated.
    ///
    /// ```no_run
    /// # use deltastep::{Error, Image, Model};
    /// # fn start(image: &Image<&[u8]>, model: &mut Model) -> Result<(), Error> {
    /// model.check_rollout(image, 0, &mut [0.0; 12 + 3 + 6])?; // before the motors get power
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::RolloutMismatch`], or any error of [`Self::step`]: the check failed.
    /// - [`Error::NotInModel`]: there is no rollout, or this is not the model's own image.
    /// - [`Error::Length`] or [`Error::Image`].
    pub fn check_rollout(
        &mut self,
        image: &Image<impl Reader>,
        slot: usize,
        scratch: &mut [f32],
    ) -> Result<RolloutCheck, Error> {
        let remedy = "give it the image that it was made from";
        Error::check_in_model(image.identity() == self.identity, "part in this image", remedy)?;
        let widths = [widths(image.inputs())?, widths(image.outputs())?];
        let source = image.format().erased();
        let rollout = Rollout::open(&source, widths)?;
        Error::check_length("scratch", rollout.step_len, scratch.len().min(rollout.step_len))?;

        self.reset(slot)?;
        let check = rollout.replay(self, slot, scratch);
        let reset = self.reset(slot);
        check.and_then(|check| reset.map(|()| check))
    }
}

/// One value for each input, or for each output.
type PerPort<T> = Vec<T, MAX_PORTS>;

fn widths(ports: impl Iterator<Item = Result<Port, Error>>) -> Result<PerPort<usize>, Error> {
    let mut widths = PerPort::new();
    for port in ports {
        widths.push(port?.width()).map_err(|_| changed())?;
    }
    Ok(widths)
}

/// The attachment, which is read once from front to back. See [`attachment::ROLLOUT`].
struct Rollout<'s> {
    source: &'s Source<'s>,
    tensor: format::Tensor,
    position_bytes: u64,
    inputs: PerPort<usize>,
    outputs: PerPort<usize>,
    step_len: usize,
    steps: usize,
}

impl<'s> Rollout<'s> {
    fn open(source: &'s Source<'s>, [inputs, outputs]: [PerPort<usize>; 2]) -> Result<Self, Error> {
        let missing = Error::NotInModel { what: "rollout", remedy: "pack a policy with --check" };
        let tensor = source.attachment(attachment::ROLLOUT).map_err(refusal)?.ok_or(missing)?;
        let step_len: u64 = inputs.iter().chain(&outputs).map(|&width| width as u64).sum();
        let steps_bytes = tensor.bytes().saturating_sub(4 * (1 + outputs.len() as u64));
        if steps_bytes == 0 || !steps_bytes.is_multiple_of(4 * step_len) {
            return Err(invalid("its rollout is not made of whole steps"));
        }
        let (steps, step_len) = ((steps_bytes / (4 * step_len)) as usize, step_len as usize);
        Ok(Self { source, tensor, position_bytes: 0, inputs, outputs, step_len, steps })
    }

    fn replay(
        mut self,
        model: &mut Model<'_>,
        slot: usize,
        scratch: &mut [f32],
    ) -> Result<RolloutCheck, Error> {
        let mut header = [0.0; 1 + MAX_PORTS];
        let header = &mut header[..=self.outputs.len()];
        self.read(header)?;
        if !header.iter().all(|&number| number > 0.0) {
            return Err(invalid("its rollout has a tolerance or a size that is not positive"));
        }
        let (tolerance, sizes) = (header[0], &header[1..]);
        let mut check =
            RolloutCheck { steps: self.steps, error: 0.0, tolerance, digest: FNV_OFFSET_BASIS };

        let widths = self.outputs.clone();
        let (given, made) = scratch[..self.step_len].split_at_mut(self.inputs.iter().sum());
        for step in 0..self.steps {
            self.read(given)?;
            // So that an element which the step leaves unwritten shows.
            made.fill(f32::NAN);
            {
                let inputs: PerPort<Tensor> =
                    cut(given, &self.inputs).map(|input| (&*input).into()).collect();
                let mut outputs: PerPort<TensorMut> = cut(made, &widths).map(Into::into).collect();
                model.step(slot, &inputs, &mut outputs)?;
            }
            for (output, (values, size)) in zip(cut(made, &widths), sizes).enumerate() {
                let error = self.largest_difference(values)? / size;
                if error.is_nan() || error > tolerance {
                    return Err(Error::RolloutMismatch { step, output, error, tolerance });
                }
                check.error = check.error.max(error);
            }
            for byte in made.iter().flat_map(|value| value.to_le_bytes()) {
                check.digest = (check.digest ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
            }
        }
        Ok(check)
    }

    /// Between `values` and the next that are recorded. NaN if any value is.
    fn largest_difference(&mut self, values: &[f32]) -> Result<f32, Error> {
        let (mut largest, mut expected) = (0.0, [0.0; PIECE_LEN]);
        for values in values.chunks(PIECE_LEN) {
            self.read(&mut expected[..values.len()])?;
            // Unlike `f32::max`, the total order puts a NaN on top.
            let differences = zip(values, expected).map(|(value, it)| (value - it).abs());
            largest = differences.chain([largest]).max_by(f32::total_cmp).unwrap_or(largest);
        }
        Ok(largest)
    }

    fn read(&mut self, values: &mut [f32]) -> Result<(), Error> {
        let bytes = bytemuck::cast_slice_mut(values);
        self.source.read(&self.tensor, self.position_bytes, bytes).map_err(refusal)?;
        self.position_bytes += bytes.len() as u64;
        values.iter_mut().for_each(|value| *value = f32::from_bits(u32::from_le(value.to_bits())));
        if values.iter().all(|value| value.is_finite()) {
            Ok(())
        } else {
            Err(invalid("its rollout has a value that is not finite"))
        }
    }
}

/// Neighbouring parts of these widths.
fn cut<'v>(mut values: &'v mut [f32], widths: &[usize]) -> impl Iterator<Item = &'v mut [f32]> {
    widths.iter().map_while(move |&width| values.split_off_mut(..width))
}

fn invalid(rule: &'static str) -> Error {
    refusal(Problem::Rule(rule).into())
}
