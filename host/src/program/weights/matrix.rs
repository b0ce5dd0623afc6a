//! A matrix as a checkpoint has it, and its way into the kernel's tiles.

use core::ops::Range;

use deltastep_gpu::ops::linear::{CHUNK, GROUP_BYTES, Layout, TILE_ROWS};
use half::{bf16, f16};

use super::{Format, MatrixShape};
use crate::executor::Executor;
use crate::state::Fingerprint;
use crate::{Dtype, Error, Tensor};

/// How one tensor holds both the gate and the up side of a gated map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GateUp {
    /// All of the gate, and then all of the up side.
    Halves,
    /// One of the gate, one of the up side, and so on.
    Interleaved,
}

impl GateUp {
    /// Where number `index` of the gate (`side` 0) or the up side (1) lies, if each has `len`. Indices
    /// beyond that continue in the next such pair.
    pub(crate) const fn place(self, side: usize, index: usize, len: usize) -> usize {
        match self {
            Self::Halves => index + (index / len + side) * len,
            Self::Interleaved => 2 * index + side,
        }
    }
}

/// The values for a [`Matrix`](crate::Matrix), row by row.
#[derive(Clone, Copy, Debug)]
pub struct MatrixData<'a> {
    /// Floats, or codes.
    values: Tensor<'a>,
    scales_and_biases: Option<[Tensor<'a>; 2]>,
    side: Option<(GateUp, usize)>,
}

impl<'a> MatrixData<'a> {
    /// For [`Format::Float`]. Values of another type are rounded to the format's, to nearest even.
    pub fn float(values: impl Into<Tensor<'a>>) -> Self {
        Self { values: values.into(), scales_and_biases: None, side: None }
    }

    /// For [`Format::Affine`], as MLX stores it: each row's codes as a little-endian stream of bits
    /// in `u32`, and a scale and a bias for each of its groups, in the format's type.
    pub fn affine(
        codes: impl Into<Tensor<'a>>,
        scales: impl Into<Tensor<'a>>,
        biases: impl Into<Tensor<'a>>,
    ) -> Self {
        Self {
            values: codes.into(),
            scales_and_biases: Some([scales.into(), biases.into()]),
            side: None,
        }
    }

    /// The gate's rows of data with twice as many.
    #[must_use]
    pub fn gate_of(self, layout: GateUp) -> Self {
        Self { side: Some((layout, 0)), ..self }
    }

    /// The up side's rows of data with twice as many.
    #[must_use]
    pub fn up_of(self, layout: GateUp) -> Self {
        Self { side: Some((layout, 1)), ..self }
    }

    pub(super) fn add_to(&self, fingerprint: &mut Fingerprint) {
        fingerprint.add(self.values);
        self.scales_and_biases.into_iter().flatten().for_each(|floats| fingerprint.add(floats));
    }

    /// Checks that it holds `count` matrices of this shape.
    pub(super) fn check(
        &self,
        name: &'static str,
        shape: &MatrixShape,
        count: usize,
    ) -> Result<(), Error> {
        let rows = count * shape.outputs() * if self.side.is_some() { 2 } else { 1 };
        let len = |per_row: usize| rows.saturating_mul(per_row);
        match shape.format() {
            Format::Float(dtype) => {
                self.values.check_weights(name, len(shape.inputs()))?;
                let narrows = dtype != Dtype::F32 && dtype != self.values.dtype;
                let overflows =
                    |&index: &usize| self.values.get(index).abs() >= dtype.for_kernel().overflow();
                let index = if narrows { (0..self.values.len()).find(overflows) } else { None };
                index.map_or(Ok(()), |index| Err(Error::NonFiniteWeight { tensor: name, index }))
            }
            Format::Affine { bits, group, dtype } => {
                Error::check_dtype(name, Dtype::U32, self.values.dtype)?;
                Error::check_length(name, len(shape.inputs() * bits / 32), self.values.len())?;
                self.scales_and_biases.unwrap_or([Tensor::EMPTY; 2]).iter().try_for_each(|floats| {
                    floats.check_weights(name, len(shape.inputs() / group))?;
                    Error::check_dtype(name, dtype, floats.dtype)
                })
            }
        }
    }

    /// Writes `count` checked matrices to device memory, from `offset` on.
    pub(super) fn upload(
        &self,
        executor: &mut Executor,
        offset: u64,
        layout: &Layout,
        count: u32,
    ) -> Result<(), Error> {
        let tiles = (0..count).flat_map(|matrix| {
            let outputs = layout.outputs;
            (0..outputs).step_by(TILE_ROWS as usize).map(move |first| {
                matrix * outputs + first..matrix * outputs + outputs.min(first + TILE_ROWS)
            })
        });
        let pieces = tiles.flat_map(|rows| {
            let chunks =
                (0..layout.chunks()).map(|chunk| (Piece::Chunk(chunk), layout.chunk_bytes()));
            let groups = (0..layout.groups()).map(|group| (Piece::Group(group), GROUP_BYTES));
            chunks.chain(groups).map(move |(piece, bytes)| ((rows.clone(), piece), bytes as usize))
        });
        executor.write_run(offset, pieces, |(rows, piece), to| self.fill(layout, rows, piece, to))
    }

    fn fill(&self, layout: &Layout, rows: Range<u32>, piece: Piece, to: &mut [u8]) {
        for (own, row) in (0..).zip(rows) {
            let row = match self.side {
                Some((both, side)) => both.place(side, row as usize, layout.outputs as usize),
                None => row as usize,
            };
            match piece {
                Piece::Chunk(chunk) => {
                    let words = if layout.is_quantised() {
                        self.codes(layout, row, chunk)
                    } else {
                        self.floats(layout, row, chunk)
                    };
                    for (word, bits) in (0..layout.bits).zip(words) {
                        to[layout.word_place(own, word)..][..4]
                            .copy_from_slice(&bits.to_le_bytes());
                    }
                }
                Piece::Group(group) => {
                    let (from, to) = (
                        2 * (row * layout.groups() as usize + group as usize),
                        &mut to[Layout::scale_place(own)..],
                    );
                    for (floats, to) in
                        self.scales_and_biases.iter().flatten().zip(to.chunks_exact_mut(2))
                    {
                        to.copy_from_slice(&floats.bytes[from..from + 2]);
                    }
                }
            }
        }
    }

    /// A row's words of a chunk of codes. In the source too, 32 codes take `bits` whole words.
    fn codes(&self, layout: &Layout, row: usize, chunk: u32) -> [u32; 32] {
        let bits = layout.bits as usize;
        let stream = &self.values.bytes
            [4 * bits * (row * layout.chunks() as usize + chunk as usize)..][..4 * bits];
        let mut codes = [0; CHUNK as usize];
        for (eight, bytes) in codes.chunks_exact_mut(8).zip(stream.chunks_exact(bits)) {
            let packed = bytes.iter().rfold(0, |packed, &byte| packed << 8 | u64::from(byte));
            for (i, code) in eight.iter_mut().enumerate() {
                *code = (packed >> (i * bits) & ((1 << bits) - 1)) as u8;
            }
        }
        let mut words = [0; 32];
        words[..8].copy_from_slice(&layout.pack(&codes));
        words
    }

    /// A row's words of a chunk of floats.
    fn floats(&self, layout: &Layout, row: usize, chunk: u32) -> [u32; 32] {
        let (first, size) = (chunk * CHUNK, layout.dtype.bytes() as usize);
        let (start, len) = (
            row * layout.inputs as usize + first as usize,
            (layout.inputs - first).min(CHUNK) as usize,
        );
        let mut words = [0u32; 32];
        let bytes = &mut bytemuck::bytes_of_mut(&mut words)[..len * size];
        if self.values.dtype.for_kernel() == layout.dtype {
            bytes.copy_from_slice(&self.values.bytes[start * size..][..len * size]);
            return words;
        }
        for (value, to) in (start..start + len)
            .map(|index| self.values.get(index))
            .zip(bytes.chunks_exact_mut(size))
        {
            if layout.dtype == Dtype::F32.for_kernel() {
                to.copy_from_slice(&value.to_le_bytes());
            } else if layout.dtype == Dtype::Bf16.for_kernel() {
                to.copy_from_slice(&bf16::from_f32(value).to_le_bytes());
            } else {
                to.copy_from_slice(&f16::from_f32(value).to_le_bytes());
            }
        }
        words
    }
}

/// A part of a tile.
#[derive(Clone, Copy)]
enum Piece {
    Chunk(u32),
    Group(u32),
}
