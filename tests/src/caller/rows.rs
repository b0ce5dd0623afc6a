//! Tensors in device memory, with poison all around their rows.

use deltastep::{DeltaInputs, DeviceTensor, DeviceTensorMut, Dtype};

use super::{Buffer, Caller};
use crate::{POISON, Token, Values, assert_poisoned};

/// Poisoned elements before and after the rows: more than a warp moves at once.
const GUARD_LEN: usize = 256;

/// Where rows lie in their buffer, in elements.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// From an aligned address to the first row.
    pub offset: usize,
    /// From the end of a row to the start of the next.
    pub gap: usize,
}

impl Placement {
    /// Aligned, and one row after another.
    pub const DENSE: Self = Self { offset: 0, gap: 0 };
}

/// The rows of one tensor. A read of the poison fails the step, and a write to it fails the test.
pub struct DeviceRows<'c> {
    buffer: Buffer<'c>,
    dtype: Dtype,
    rows: usize,
    row_len: usize,
    placement: Placement,
}

impl<'c> DeviceRows<'c> {
    /// Uploads `values`, which are `rows` rows.
    pub fn new(caller: &'c Caller, values: &Values, rows: usize, placement: Placement) -> Self {
        let dtype = values.dtype();
        let row_len = values.bytes().len() / dtype.bytes() / rows;
        let len = 2 * GUARD_LEN + placement.offset + rows * (row_len + placement.gap);
        let buffer = caller.allocate(len * dtype.bytes());
        let device_rows = Self { buffer, dtype, rows, row_len, placement };
        device_rows.write(values);
        device_rows
    }

    /// Replaces the rows.
    pub fn write(&self, values: &Values) {
        let (values, mut all) = (values.widened(), vec![POISON; self.buffer_len()]);
        for row in 0..self.rows {
            all[self.row_start(row)..][..self.row_len]
                .copy_from_slice(&values[row * self.row_len..][..self.row_len]);
        }
        self.buffer.write(0, Values::new(&all, self.dtype).bytes());
    }

    /// The rows as f32. Panics if anything around them was written.
    #[track_caller]
    pub fn read(&self) -> Vec<f32> {
        let mut all = Values::poisoned(self.buffer_len(), self.dtype);
        self.buffer.read(0, all.bytes_mut());
        let (mut all, mut rows) = (all.widened(), Vec::new());
        for row in 0..self.rows {
            let row = &mut all[self.row_start(row)..][..self.row_len];
            rows.extend_from_slice(row);
            row.fill(POISON);
        }
        assert_poisoned(&all, ("around the rows", self.placement));
        rows
    }

    /// As an input.
    pub fn input(&self) -> DeviceTensor<'_> {
        let tensor = DeviceTensor::from_raw(self.address(), self.extent(), self.dtype);
        self.row_stride().map_or(tensor, |stride| tensor.with_row_stride(stride))
    }

    /// As the output.
    pub fn output(&self) -> DeviceTensorMut<'_> {
        let tensor = DeviceTensorMut::from_raw(self.address(), self.extent(), self.dtype);
        match self.row_stride() {
            Some(stride) => tensor.with_row_stride(stride),
            None => tensor,
        }
    }

    /// Of the first row.
    pub fn address(&self) -> u64 {
        self.buffer.address() + (self.row_start(0) * self.dtype.bytes()) as u64
    }

    fn row_stride(&self) -> Option<usize> {
        (self.placement.gap > 0).then_some(self.row_len + self.placement.gap)
    }

    fn extent(&self) -> usize {
        self.row_start(self.rows - 1) + self.row_len - self.row_start(0)
    }

    fn row_start(&self, row: usize) -> usize {
        GUARD_LEN + self.placement.offset + row * (self.row_len + self.placement.gap)
    }

    fn buffer_len(&self) -> usize {
        self.row_start(self.rows) + GUARD_LEN
    }
}

/// A [`Token`] in device memory.
pub struct DeviceToken<'c>([DeviceRows<'c>; 6]);

impl<'c> DeviceToken<'c> {
    /// Uploads each input to a buffer of its own.
    pub fn new(caller: &'c Caller, token: &Token, placement: Placement) -> Self {
        Self(token.tensors.each_ref().map(|it| DeviceRows::new(caller, it, token.rows, placement)))
    }

    /// Replaces the inputs.
    pub fn write(&self, token: &Token) {
        self.0.iter().zip(&token.tensors).for_each(|(rows, values)| rows.write(values));
    }

    /// q, k, v, g, beta and z.
    pub fn tensors(&self) -> &[DeviceRows<'c>; 6] {
        &self.0
    }

    /// As the step takes them.
    pub fn inputs(&self) -> DeltaInputs<DeviceTensor<'_>> {
        let [q, k, v, g, beta, z] = self.0.each_ref().map(DeviceRows::input);
        let inputs = DeltaInputs::new(q, k, v, g, beta);
        if self.0[5].row_len == 0 { inputs } else { inputs.with_z(z) }
    }
}
