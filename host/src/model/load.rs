//! The weights' way from an image to the device, through one buffer.

use deltastep_image::{self as format, Class, Layout, Record, Role};

use super::Source;
use super::build::dtype;
use super::error::{changed, refusal};
use crate::{
    DeltaWeights, Dtype, Error, Loader, Matrix, MatrixData, StepWeights, Taps, Tensor, Vector,
};

/// A tensor of the image, and the weights that it is for.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub tensor: format::Tensor,
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Matrix(Matrix),
    Vector(Vector),
    Taps(Taps),
    /// Several neighbouring loads have the same.
    Step(StepWeights),
}

/// The buffer that a record needs: for a tile of any of its matrices, or all its other tensors at
/// once, as a step takes them.
pub(super) fn buffer_bytes(record: &Record) -> u64 {
    let (mut tile, mut others) = (0, 0u64);
    for tensor in &record.tensors {
        match record.layer.need(tensor.role).map(|need| need.class) {
            Some(Class::Matrix) => tile = tile_bytes(tensor).max(tile),
            Some(Class::Floats) => others = others.saturating_add(tensor.bytes()),
            _ => {}
        }
    }
    tile.max(others)
}

/// Affine rows are there twice: as they are read, and parted into three arrays.
fn tile_bytes(tensor: &format::Tensor) -> u64 {
    let copies = if matches!(tensor.layout, Layout::Affine { .. }) { 2 } else { 1 };
    copies * tensor.row_bytes() * u64::from(tensor.shape.rows).min(Loader::TILE_ROWS as u64)
}

pub(super) fn load_all(
    loader: &mut Loader<'_, '_>,
    source: &Source<'_>,
    loads: &[Option<Load>],
    buffer: &mut [u8],
) -> Result<(), Error> {
    let target = |load: &Option<Load>| load.map(|load| load.target);
    for run in loads.chunk_by(|one, next| target(one) == target(next)) {
        let [Some(Load { tensor, target }), ..] = run else { continue };
        let mut reader = Unpacker { source, free: buffer };
        match *target {
            Target::Matrix(matrix) => load_matrix(loader, source, matrix, tensor, buffer),
            Target::Vector(vector) => loader.vector(vector, reader.whole(tensor)?),
            Target::Taps(taps) => loader.taps(taps, reader.whole(tensor)?),
            Target::Step(step) => loader.step_weights(step, &reader.step(run)?),
        }?;
    }
    Ok(())
}

/// Loads a matrix or a stack, as many tiles at a time as the buffer holds.
fn load_matrix(
    loader: &mut Loader<'_, '_>,
    source: &Source<'_>,
    matrix: Matrix,
    tensor: &format::Tensor,
    buffer: &mut [u8],
) -> Result<(), Error> {
    let tiles = (buffer.len() as u64 / tile_bytes(tensor)).max(1) as usize;
    let (outputs, step) = (tensor.shape.rows as usize, tiles.saturating_mul(Loader::TILE_ROWS));
    for expert in 0..tensor.shape.stack as usize {
        for first in (0..outputs).step_by(step) {
            let count = step.min(outputs - first);
            let mut reader = Unpacker { source, free: buffer };
            let data = reader.rows(tensor, expert * outputs + first, count)?;
            loader.rows(matrix, expert, first..first + count, data)?;
        }
    }
    Ok(())
}

/// Reads tensors into the free part of the buffer.
struct Unpacker<'u> {
    source: &'u Source<'u>,
    free: &'u mut [u8],
}

impl<'u> Unpacker<'u> {
    fn take(&mut self, bytes: u64) -> Result<&'u mut [u8], Error> {
        let len = usize::try_from(bytes).ok();
        len.and_then(|len| self.free.split_off_mut(..len)).ok_or_else(changed)
    }

    fn read(&mut self, tensor: &format::Tensor, start: u64, bytes: u64) -> Result<&'u [u8], Error> {
        let piece = self.take(bytes)?;
        self.source.read(tensor, start, piece).map_err(refusal)?;
        Ok(piece)
    }

    fn whole(&mut self, tensor: &format::Tensor) -> Result<Tensor<'u>, Error> {
        Ok(floats(tensor, self.read(tensor, 0, tensor.bytes())?))
    }

    fn rows(
        &mut self,
        tensor: &format::Tensor,
        first: usize,
        count: usize,
    ) -> Result<MatrixData<'u>, Error> {
        let row_bytes = tensor.row_bytes();
        let rows = self.read(tensor, first as u64 * row_bytes, count as u64 * row_bytes)?;
        if !matches!(tensor.layout, Layout::Affine { .. }) {
            return Ok(MatrixData::float(floats(tensor, rows)));
        }
        let mut start = 0;
        let [codes, scales, biases] =
            tensor.layout.row_parts_bytes(tensor.shape.columns).map(|len| {
                let (array, len) = (self.take(count as u64 * len)?, len as usize);
                for (to, row) in
                    array.chunks_exact_mut(len).zip(rows.chunks_exact(row_bytes as usize))
                {
                    to.copy_from_slice(&row[start..start + len]);
                }
                start += len;
                Ok::<_, Error>(&*array)
            });
        let codes = Tensor { bytes: codes?, dtype: Dtype::U32 };
        Ok(MatrixData::affine(codes, floats(tensor, scales?), floats(tensor, biases?)))
    }

    fn step(&mut self, loads: &[Option<Load>]) -> Result<DeltaWeights<'u>, Error> {
        let mut read = |role| {
            let load = loads.iter().flatten().find(|load| load.tensor.role == role);
            load.map(|load| self.whole(&load.tensor)).transpose()
        };
        let (a_log, norm) = read(Role::ALog)?.zip(read(Role::OutNorm)?).ok_or_else(changed)?;
        let mut weights = DeltaWeights::new(a_log, norm);
        for (role, with) in [
            (Role::Conv, DeltaWeights::with_conv_weight as fn(_, Tensor<'u>) -> _),
            (Role::ConvBias, DeltaWeights::with_conv_bias),
            (Role::DtBias, DeltaWeights::with_dt_bias),
            (Role::GateBias, DeltaWeights::with_gate_bias),
        ] {
            weights = read(role)?.into_iter().fold(weights, with);
        }
        Ok(weights)
    }
}

/// Bytes in the type of a tensor's floats.
fn floats<'b>(tensor: &format::Tensor, bytes: &'b [u8]) -> Tensor<'b> {
    let dtype = match tensor.layout {
        Layout::Float(float) | Layout::Affine { float, .. } => dtype(float),
        Layout::Bytes => Dtype::U32,
    };
    Tensor { bytes, dtype }
}
