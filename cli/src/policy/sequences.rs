//! A policy's inputs or outputs over many steps, as safetensors: a tensor for each, under its name,
//! that is `[steps, width]` or `[sequences, steps, width]`.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use deltastep::{
    Capacity, Error, Image, ModelOptions, Port, Prefill, PrefillMode, Tensor, TensorMut,
};

use crate::device::Processor;
use crate::failure::Failure;
use crate::replay::archive::{self, Archive};
use crate::{images, memory, prefill};

/// Some inputs or outputs over the same steps.
#[derive(Default)]
pub struct Sequences {
    /// `[steps]` or `[sequences, steps]`.
    axes: Vec<usize>,
    pub tracks: Vec<Track>,
}

/// One input or output.
pub struct Track {
    pub name: String,
    pub width: usize,
    /// A row for each step of each sequence.
    pub values: Vec<f32>,
}

/// The name and width of each of these inputs or outputs.
pub fn ports(
    ports: impl Iterator<Item = Result<Port, Error>>,
) -> Result<Vec<(String, usize)>, Failure> {
    ports.map(|port| Ok(port.map(|port| (port.name().to_owned(), port.width()))?)).collect()
}

impl Sequences {
    /// Takes the tensors of these names and widths, and leaves any others.
    pub fn read(
        path: &Path,
        ports: impl IntoIterator<Item = (impl AsRef<str>, usize)>,
    ) -> Result<Self, Failure> {
        let read = || {
            let bytes = archive::read(path)?;
            let (file, mut all) = (Archive::parse(&bytes)?, Self::default());
            for (name, width) in ports {
                all.add(&file, name.as_ref(), width)?;
            }
            Ok(all)
        };
        read().map_err(|failure: Failure| failure.within(path.display()))
    }

    fn add(&mut self, file: &Archive<'_>, name: &str, width: usize) -> Result<(), Failure> {
        let layout = format!("[steps, {width}] or [sequences, steps, {width}]");
        let refusal = |fault: String| Failure::Input(format!("tensor `{name}` {fault}"));
        let Some(shape) = file.shape(name) else {
            let names = file.names().take(16).collect::<Vec<_>>().join(", ");
            return Err(refusal(format!("{layout} is missing; the file has: {names}")));
        };
        // A single number is often squeezed.
        let is_squeezed = width == 1 && (shape == self.axes || !matches!(shape, [_, .., 1]));
        let axes = if is_squeezed { Some(shape) } else { shape.strip_suffix(&[width]) };
        let Some(axes) = axes.filter(|it| matches!(it.len(), 1 | 2) && !it.contains(&0)) else {
            return Err(refusal(format!("has shape {shape:?}, but must be {layout}, not empty")));
        };
        if let Some(first) = self.tracks.first().filter(|_| axes != self.axes) {
            let (other, its_axes) = (&first.name, &self.axes);
            return Err(refusal(format!("has {axes:?} steps, but `{other}` has {its_axes:?}")));
        }
        self.axes = axes.to_vec();

        let values = file.required(name, &layout, shape)?.widened();
        if let Some(index) = values.iter().position(|value| !value.is_finite()) {
            let place = self.place(index / width);
            return Err(refusal(format!("is {} at {place}", values[index])));
        }
        self.tracks.push(Track { name: name.to_owned(), width, values });
        Ok(())
    }

    /// Gives away the tracks from `at` on.
    pub fn split_off(&mut self, at: usize) -> Self {
        Self { axes: self.axes.clone(), tracks: self.tracks.split_off(at) }
    }

    /// The outputs of a policy that is given these inputs. Each sequence starts from a reset.
    pub fn through(
        &self,
        image: &Image<File>,
        processor: &Processor,
        mode: PrefillMode,
    ) -> Result<Self, Failure> {
        let capacity = Capacity::ONE
            .with_prefill(processor.piece_tokens(self.steps()))
            .with_prefill_mode(mode);
        let (options, mut arena) = (ModelOptions::new(processor.fit(capacity)), Vec::new());
        let mut model = images::start(image, options, processor, &mut arena)?;
        prefill::note_fallback(mode, model.prefill_mode(), &processor.device);
        let rows: usize = self.axes.iter().product();
        let (mut tracks, mut redone) = (Vec::new(), 0);
        for (name, width) in ports(image.outputs())? {
            let values = memory::filled(deltastep_check::POISON, rows.saturating_mul(width))?;
            tracks.push(Track { name, width, values });
        }
        for first in (0..rows).step_by(self.steps()) {
            let (own, mut prefill) = (first..first + self.steps(), Prefill::new(self.steps()));
            let inputs: Vec<Tensor> =
                self.tracks.iter().map(|it| (&it.values[it.span(&own)]).into()).collect();
            let mut outputs = Vec::new();
            for track in &mut tracks {
                let span = track.span(&own);
                outputs.push(TensorMut::from(&mut track.values[span]));
            }
            model.reset(0)?;
            let taken = model.prefill(0, &mut prefill, &inputs, &mut outputs);
            taken.map_err(|error| {
                Failure::from(error).within(self.place(first + prefill.taken()))
            })?;
            redone += prefill.redone();
        }
        prefill::note_redone(redone);
        Ok(Self { axes: self.axes.clone(), tracks })
    }

    /// The bytes of their file.
    pub fn serialize(&self) -> Result<Vec<u8>, Failure> {
        let shape = |track: &Track| [&self.axes[..], &[track.width]].concat();
        let shapes: Vec<_> = self.tracks.iter().map(shape).collect();
        let tensors = self.tracks.iter().zip(&shapes);
        archive::serialize(
            &tensors.map(|(it, shape)| (&*it.name, &shape[..], &it.values[..])).collect::<Vec<_>>(),
        )
    }

    /// The steps in each sequence.
    pub fn steps(&self) -> usize {
        self.axes.last().copied().unwrap_or(1)
    }

    /// Their number and length, in words.
    pub fn extent(&self) -> String {
        let sequences = if let [sequences, _] = self.axes[..] { sequences } else { 1 };
        let counted = |n, what| format!("{n} {what}{}", if n == 1 { "" } else { "s" });
        format!("{} of {}", counted(sequences, "sequence"), counted(self.steps(), "step"))
    }

    /// Where a row lies, in words.
    pub fn place(&self, row: usize) -> String {
        match self.axes[..] {
            [_, steps] => format!("sequence {}, step {}", row / steps, row % steps),
            _ => format!("step {row}"),
        }
    }
}

impl Track {
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[self.span(&(row..row + 1))]
    }

    /// Where these rows lie in its values.
    fn span(&self, rows: &Range<usize>) -> Range<usize> {
        rows.start * self.width..rows.end * self.width
    }
}
