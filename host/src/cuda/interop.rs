//! Streams and device buffers that belong to the caller.

use core::ffi::c_void;
use core::marker::PhantomData;

use deltastep_gpu::simt::{self, Span};

use super::driver::Handle;
use crate::{Dtype, Error};

/// A CUDA stream of the device's primary context.
#[derive(Clone, Copy, Debug)]
pub struct Stream<'a> {
    pub(super) handle: Handle,
    borrow: PhantomData<&'a ()>,
}

impl Stream<'_> {
    /// From a `CUstream` or a `cudaStream_t`. Null is the legacy default stream.
    pub fn from_raw(stream: *mut c_void) -> Self {
        Self { handle: Handle(stream.expose_provenance()), borrow: PhantomData }
    }
}

/// Rows to read in device memory, one for each token of each slot of a batch.
///
/// Any alignment to an element works. It is fastest if rows start at multiples of four elements.
#[derive(Clone, Copy, Debug)]
pub struct DeviceTensor<'a> {
    address: u64,
    len: usize,
    dtype: Dtype,
    row_stride: Option<usize>,
    borrow: PhantomData<&'a ()>,
}

impl DeviceTensor<'_> {
    pub(crate) const EMPTY: Self = Self::from_raw(0, 0, Dtype::F32);

    /// `len` elements at a device address: exactly the batch's rows, one after another.
    pub const fn from_raw(address: u64, len: usize, dtype: Dtype) -> Self {
        Self { address, len, dtype, row_stride: None, borrow: PhantomData }
    }

    /// Starts each row `row_stride` elements after the one before, as in a slice of a fused
    /// projection's output. The length then only has to reach the end of the last row.
    #[must_use]
    pub const fn with_row_stride(self, row_stride: usize) -> Self {
        Self { row_stride: Some(row_stride), ..self }
    }

    pub(crate) fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The kernel's view, if the tensor holds `rows` rows of `row_len`.
    pub(crate) fn view(
        &self,
        tensor: &'static str,
        rows: usize,
        row_len: usize,
    ) -> Result<simt::Tensor, Error> {
        let (stride, max) = (self.row_stride.unwrap_or(row_len), u32::MAX as usize);
        if !(row_len..=max).contains(&stride) {
            return Err(Error::RowStride { tensor, stride, min: row_len, max });
        }
        let extent =
            rows.checked_sub(1).map_or(0, |n| n.saturating_mul(stride).saturating_add(row_len));
        if self.row_stride.is_none() || self.len < extent || row_len == 0 {
            Error::check_length(tensor, if row_len == 0 { 0 } else { extent }, self.len)?;
        }
        let (address, align_bytes) = (self.address, self.dtype.bytes());
        if self.len > 0 && (address == 0 || !address.is_multiple_of(align_bytes as u64)) {
            return Err(Error::Address { tensor, address, align_bytes });
        }
        Ok(simt::Tensor {
            bytes: Span::new(address, extent.min(self.len) as u64 * align_bytes as u64),
            row_stride: stride as u32,
            dtype: self.dtype.for_kernel(),
        })
    }
}

/// Rows to write in device memory, laid out like a [`DeviceTensor`].
#[derive(Debug)]
pub struct DeviceTensorMut<'a>(pub(crate) DeviceTensor<'a>);

impl DeviceTensorMut<'_> {
    /// As [`DeviceTensor::from_raw`].
    pub const fn from_raw(address: u64, len: usize, dtype: Dtype) -> Self {
        Self(DeviceTensor::from_raw(address, len, dtype))
    }

    /// As [`DeviceTensor::with_row_stride`]. What lies between the rows is not touched.
    #[must_use]
    pub const fn with_row_stride(self, row_stride: usize) -> Self {
        Self(self.0.with_row_stride(row_stride))
    }
}
