//! A tensor's rows, wherever they lie. They are cut and joined without being read.

use std::ops::Range;
use std::sync::Arc;

use deltastep_image::{Float, Layout};

use crate::error::{Result, refuse};
use crate::rows;

type Read = dyn Fn(Range<u64>, &mut [u8]) -> Result<()> + Send + Sync;

/// Rows that come from one place in one layout.
struct Store {
    name: String,
    layout: Layout,
    read: Box<Read>,
}

/// Some neighbouring rows of a store.
#[derive(Clone)]
struct Run {
    store: Arc<Store>,
    rows: Range<u64>,
    /// The number of its first row in the [`Weights`].
    at: u64,
}

/// Rows of equal length, of which there is at least one. A stack has its matrices' rows in turn,
/// and a vector is one row.
#[derive(Clone)]
pub(crate) struct Weights {
    columns: u32,
    runs: Vec<Run>,
    /// Some of the values are those of quantised weights, which must not be rounded again.
    pub was_quantised: bool,
}

impl Weights {
    /// `read` writes the bytes of any range of rows. `name` is for messages.
    pub fn new(
        name: &str,
        (rows, columns): (u64, u32),
        layout: Layout,
        read: impl Fn(Range<u64>, &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let store = Arc::new(Store { name: name.to_owned(), layout, read: Box::new(read) });
        let was_quantised = matches!(layout, Layout::Affine { .. });
        Self { columns, runs: vec![Run { store, rows: 0..rows, at: 0 }], was_quantised }
    }

    /// `compute` writes the values of any range of rows, which are then rounded to `float`.
    pub fn computed(
        name: &str,
        (rows, columns): (u64, u32),
        float: Float,
        compute: impl Fn(Range<u64>, &mut [f32]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, (rows, columns), Layout::Float(float), move |rows, bytes| {
            let mut values = vec![0.0; bytes.len() / float.bytes() as usize];
            compute(rows, &mut values)?;
            rows::narrow(float, &values, bytes);
            Ok(())
        })
    }

    /// A few values in memory, as one row of f32.
    pub fn vector(name: &str, values: Vec<f32>) -> Self {
        Self::computed(name, (1, values.len() as u32), Float::F32, move |_, row| {
            row.copy_from_slice(&values);
            Ok(())
        })
    }

    /// The rows of one or more parts with the same columns, in turn.
    pub fn joined(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut whole = Self { columns: 0, runs: Vec::new(), was_quantised: false };
        for part in parts {
            debug_assert!(whole.runs.is_empty() || whole.columns == part.columns);
            let start = whole.shape().0;
            whole.runs.extend(part.runs.into_iter().map(|run| Run { at: start + run.at, ..run }));
            whole.columns = part.columns;
            whole.was_quantised |= part.was_quantised;
        }
        whole
    }

    /// The rows `part` of every block of `period` rows.
    pub fn strided(&self, period: u64, part: Range<u64>) -> Self {
        let blocks = (0..self.shape().0).step_by(period as usize);
        Self::joined(blocks.map(|start| self.slice(start + part.start..start + part.end)))
    }

    /// Some of the rows.
    pub fn slice(&self, rows: Range<u64>) -> Self {
        let first = self.runs.partition_point(|run| run.at <= rows.start) - 1;
        let runs = self.runs[first..].iter().take_while(|run| run.at < rows.end).map(|run| {
            let (from, to) = (run.at.max(rows.start), run.end().min(rows.end));
            let inside = run.rows.start + (from - run.at)..run.rows.start + (to - run.at);
            Run { store: run.store.clone(), rows: inside, at: from - rows.start }
        });
        Self { runs: runs.collect(), ..*self }
    }

    /// The transpose of a small matrix: each read takes all of it.
    pub fn transposed(self) -> Self {
        let ((height, width), was_quantised) = (self.shape(), self.was_quantised);
        let float = if let Layout::Float(float) = self.layout() { float } else { Float::F32 };
        let (name, shape) = (self.name().to_owned(), (width.into(), height as u32));
        let transposed = Self::computed(&name, shape, float, move |rows, out| {
            let values = self.values()?;
            let column = |column| values.iter().skip(column as usize).step_by(width as usize);
            out.iter_mut().zip(rows.flat_map(column)).for_each(|(out, value)| *out = *value);
            Ok(())
        });
        Self { was_quantised, ..transposed }
    }

    /// The name of the tensor that the first row comes from.
    pub fn name(&self) -> &str {
        &self.runs[0].store.name
    }

    /// Rows and columns.
    pub fn shape(&self) -> (u64, u32) {
        (self.runs.last().map_or(0, Run::end), self.columns)
    }

    /// The layout that all rows have, or else f32, which holds any of them.
    pub fn layout(&self) -> Layout {
        let first = self.runs[0].store.layout;
        let is_shared = self.runs.iter().all(|run| run.store.layout == first);
        if is_shared { first } else { Layout::Float(Float::F32) }
    }

    /// Whether another of the same shape has the same values. Reads them in pieces.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        const PIECE_ELEMENTS: u64 = 1 << 18;
        let (rows, step) = (self.shape().0, PIECE_ELEMENTS.div_ceil(self.columns.into()));
        for piece in (0..rows).step_by(step as usize).map(|row| row..rows.min(row + step)) {
            if self.slice(piece.clone()).values()? != other.slice(piece).values()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// All values, in memory.
    pub fn values(&self) -> Result<Vec<f32>> {
        Ok(self.read()?.1)
    }

    /// All rows, each in its own layout, and their values, which are finite.
    pub fn read(&self) -> Result<(Vec<u8>, Vec<f32>)> {
        let columns = self.columns as usize;
        let (mut bytes, mut values) = (Vec::new(), vec![0.0; self.shape().0 as usize * columns]);
        for run @ Run { store, rows, at } in &self.runs {
            let (start, row_bytes) = (bytes.len(), store.layout.row_bytes(self.columns));
            bytes.resize(start + ((rows.end - rows.start) * row_bytes) as usize, 0);
            (store.read)(rows.clone(), &mut bytes[start..])?;
            let values = &mut values[*at as usize * columns..run.end() as usize * columns];
            rows::decode(store.layout, self.columns, &bytes[start..], values);
            if let Some(index) = rows::first_non_finite(values) {
                refuse!(
                    "the tensor `{}` is not finite: it has {} in row {}, column {}; get the \
                     checkpoint again, or export one from before the training diverged",
                    store.name,
                    values[index],
                    rows.start + (index / columns) as u64,
                    index % columns,
                );
            }
        }
        Ok((bytes, values))
    }
}

impl Run {
    fn end(&self) -> u64 {
        self.at + (self.rows.end - self.rows.start)
    }
}
