//! Streaming a plan into an image.

use std::fs::File;
use std::iter::zip;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::thread;

use deltastep_image::{About, Class, Float, Label, Layer, Layout, Name, Need, Writer};

use crate::error::{Error, Result, refuse};
use crate::plan::Plan;
use crate::progress::Watcher;
use crate::report::Squares;
use crate::storage::Storage;
use crate::weights::Weights;
use crate::{Options, OutputFile, Progress, Report, Stage, quantise, rows};

/// The context, unless the user or a model with a shorter one says otherwise.
const DEFAULT_CONTEXT: u32 = 2048;

impl Plan {
    /// Writes the image under its name, or leaves no trace.
    pub fn write(
        &self,
        output: &OutputFile,
        options: &Options,
        watch: Watcher<'_>,
    ) -> Result<Report> {
        let draft = output.draft()?;
        let report = self.write_into(draft.file(), options, watch)?;
        draft.commit()?;
        Ok(report)
    }

    /// Writes the image into an empty file, which can also be read.
    pub fn write_into(&self, file: &File, options: &Options, watch: Watcher<'_>) -> Result<Report> {
        options.check()?;
        let mut report =
            Report { family: self.family.clone(), notes: self.notes.clone(), ..Report::default() };
        let layouts = self.choose_layouts(options, &mut report);
        report.context = self.context(options, &mut report.notes);
        let about = About {
            label: Label::clipped(&options.label),
            family: Name::clipped(&self.family),
            context: report.context.unwrap_or(0),
            cache: report.context.map_or(Float::default(), |_| self.cache_type(&layouts)),
        };
        let cores = || thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        let threads = options.threads.unwrap_or_else(cores);

        let mut writer = Writer::new(file, about)?;
        let (mut layouts, mut all, mut done_bytes) = (layouts.into_iter(), Squares::default(), 0);
        for record in &self.records {
            writer.layer(&record.name, record.layer, &record.inputs)?;
            for ((need, weights), layout) in zip(&record.tensors, &mut layouts) {
                let (name, total_bytes) = (weights.name(), report.weights_bytes);
                let (stored, mut sums) = (weights.layout(), Squares::default());
                let importance = match layout {
                    Layout::Affine { .. } => quantise::importance(self, record, *need)?,
                    _ => Vec::new(),
                };
                let make = |rows: Range<u64>, out: &mut [u8]| {
                    let squares = convert(&weights.slice(rows), &importance, stored, layout, out)?;
                    Ok((squares, out.len() as u64))
                };
                let take = |(piece, piece_bytes)| {
                    sums.add(piece);
                    done_bytes += piece_bytes;
                    watch(Progress { stage: Stage::Pack, name, done_bytes, total_bytes });
                };
                writer.tensor_in_parallel::<(_, u64), Error>(
                    need.role, layout, threads, make, take,
                )?;
                all.add(sums);
                if sums.relative_error() > report.worst.as_ref().map_or(0.0, |worst| worst.1) {
                    report.worst = Some((name.to_owned(), sums.relative_error()));
                }
            }
        }
        for (name, bytes) in &self.attachments {
            writer.attach(name, bytes)?;
        }
        report.identity = writer.finish()?.to_string();
        report.error = all.relative_error();
        report.size_bytes = file.metadata().map_err(Error::new)?.len();
        #[cfg(feature = "host")]
        if let Err(error) = check_limits(file) {
            refuse!(
                "the model cannot be run: {error}; check its settings against the limits in the manual"
            );
        }
        Ok(report)
    }

    fn tensors(&self) -> impl Iterator<Item = &(Need, Weights)> {
        self.records.iter().flat_map(|record| &record.tensors)
    }

    /// A layout for each tensor in turn. Fills in the report's sizes.
    fn choose_layouts(&self, options: &Options, report: &mut Report) -> Vec<Layout> {
        let (mut storage, mut layouts) = (Storage::new(options), Vec::new());
        for (need, weights) in self.tensors() {
            let (layout, shape) = (storage.choose(*need, weights), need.shape);
            report.weights += shape.elements();
            report.weights_bytes += shape.all_rows() * layout.row_bytes(shape.columns);
            report.source_bytes += shape.all_rows() * weights.layout().row_bytes(shape.columns);
            layouts.push(layout);
        }
        if options.group.is_some() && options.bits.is_none_or(|bits| bits > 8) {
            report.notes.push("the group is ignored, since nothing is being quantised".to_owned());
        }
        report.notes.extend(storage.notes());
        layouts
    }

    /// The capacity of the caches, if there are any.
    fn context(&self, options: &Options, notes: &mut Vec<String>) -> Option<u32> {
        let mut layers = self.records.iter().map(|record| record.layer);
        if !layers.any(|layer| matches!(layer, Layer::Attention(_) | Layer::Latent(_))) {
            let note = "the context is ignored: without attention, the model runs for ever";
            notes.extend(options.context.map(|_| note.to_owned()));
            return None;
        }
        let trained = self.trained_context.unwrap_or(u32::MAX);
        let context = options.context.unwrap_or(DEFAULT_CONTEXT.min(trained));
        if context > trained {
            notes
                .push(format!("the model was made for {trained} tokens of context, not {context}"));
        }
        Some(context)
    }

    /// f32 beside f32 matrices. Else f16, whose range is ample for keys and values, and which rounds
    /// them eight times more finely than bf16.
    fn cache_type(&self, layouts: &[Layout]) -> Float {
        let mut matrices =
            zip(self.tensors(), layouts).filter(|(it, _)| it.0.class == Class::Matrix);
        let is_wide = matrices.all(|(_, &layout)| layout == Layout::Float(Float::F32));
        if is_wide { Float::F32 } else { Float::F16 }
    }
}

/// Writes a piece of a tensor that is `stored` in one layout in another, and measures the error.
fn convert(
    piece: &Weights,
    importance: &[f32],
    stored: Layout,
    layout: Layout,
    out: &mut [u8],
) -> Result<Squares> {
    let ((bytes, values), columns) = (piece.read()?, piece.shape().1);
    match layout {
        // This also serves a stack whose matrices differ in layout.
        Layout::Float(Float::F32) => rows::narrow(Float::F32, &values, out),
        Layout::Float(float) if layout != stored => rows::narrow(float, &values, out),
        Layout::Affine { bits, group, float } if layout != stored => {
            let rows = out.chunks_mut(layout.row_bytes(columns) as usize);
            for (values, row) in zip(values.chunks(columns as usize), rows) {
                quantise::row(values, importance, (bits, group, float), row);
            }
        }
        _ => out.copy_from_slice(&bytes),
    }
    if layout == stored || layout == Layout::Float(Float::F32) {
        return Ok(Squares::default());
    }
    let mut rounded = vec![0.0; values.len()];
    rows::decode(layout, columns, out, &mut rounded);
    if rows::first_non_finite(&rounded).is_some() {
        refuse!("the tensor `{}` has weights too large for {layout}; use more bits", piece.name());
    }
    Ok(Squares::between(&values, &rounded))
}

/// Reads the image back and plans its program, as the robot will.
#[cfg(feature = "host")]
fn check_limits(file: &File) -> Result<(), deltastep::Error> {
    let image = deltastep::Image::open_with(file, &mut vec![0; 1 << 20])?;
    let options = deltastep::ModelOptions::new(deltastep::Capacity::ONE);
    image.footprint(options, &mut vec![0; image.planning_bytes()]).map(drop)
}
