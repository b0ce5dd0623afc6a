//! The inputs and outputs of a replay's steps, as tensors.

use deltastep::{Dtype, ReplayedStep};
use deltastep_check::Values;
use safetensors::Dtype as StoredDtype;
use safetensors::tensor::TensorView;

use crate::failure::Failure;

/// One port over all steps, in f32 or as indices.
struct Track {
    name: String,
    dtype: StoredDtype,
    bytes: Vec<u8>,
    /// Those that have the port. A piece of a prompt lacks the ports of the head.
    steps: usize,
    /// The elements in each step, unless they differ.
    step_len: Option<usize>,
}

/// What `--out` gets.
pub struct Transcript {
    /// Those of the inputs and then of the outputs, where they have any.
    pub names: Vec<String>,
    is_wanted: bool,
    numbers: Vec<u8>,
    tracks: Vec<Track>,
}

impl Transcript {
    /// One that is not wanted keeps nothing.
    pub fn new(is_wanted: bool) -> Self {
        Self { names: Vec::new(), is_wanted, numbers: Vec::new(), tracks: Vec::new() }
    }

    /// The outputs of a step that failed have every bit set, which in a float is a NaN.
    pub fn add(&mut self, step: &ReplayedStep<'_>) {
        if !self.is_wanted {
            return;
        }
        self.numbers.extend(step.number.to_le_bytes());
        let inputs = step.inputs().enumerate().map(|port| ("input", false, port));
        let outputs =
            step.outputs().enumerate().map(|port| ("output", step.failure.is_some(), port));
        for (index, (side, is_void, (number, (dtype, bytes)))) in inputs.chain(outputs).enumerate()
        {
            let len = bytes.len() / dtype.bytes();
            if index == self.tracks.len() {
                self.tracks.push(Track {
                    name: self
                        .names
                        .get(index)
                        .cloned()
                        .unwrap_or_else(|| format!("{side}.{number}")),
                    dtype: if dtype == Dtype::U32 { StoredDtype::U32 } else { StoredDtype::F32 },
                    bytes: Vec::new(),
                    steps: 0,
                    step_len: Some(len),
                });
            }
            let track = &mut self.tracks[index];
            track.steps += 1;
            track.step_len = track.step_len.filter(|&so_far| so_far == len);
            if is_void {
                track.bytes.resize(track.bytes.len() + 4 * len, 0xff);
            } else if dtype.bytes() == 4 {
                track.bytes.extend(bytes);
            } else {
                let mut values = Values::empty(dtype);
                values.extend_from_le_bytes(bytes);
                track.bytes.extend(values.widened().into_iter().flat_map(f32::to_le_bytes));
            }
        }
    }

    /// The bytes of a safetensors file.
    pub fn serialize(&self) -> Result<Vec<u8>, Failure> {
        let steps = self.numbers.len() / 8;
        let numbers =
            ("replay.steps", TensorView::new(StoredDtype::U64, vec![steps], &self.numbers));
        let tracks = self.tracks.iter().map(|Track { name, dtype, bytes, steps, step_len }| {
            let shape = step_len.map_or(vec![bytes.len() / 4], |len| vec![*steps, len]);
            (name.as_str(), TensorView::new(*dtype, shape, bytes))
        });
        let views: Result<Vec<_>, _> =
            tracks.chain([numbers]).map(|(name, view)| Ok((name, view?))).collect();
        views
            .and_then(|views| safetensors::serialize(views, None))
            .map_err(|error| Failure::Input(format!("cannot store the results: {error}")))
    }
}
