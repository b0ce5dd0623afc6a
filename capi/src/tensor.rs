//! Tensors in host memory and in device memory.

use std::ffi::c_void;
use std::ops::Range;

use deltastep::{Builder, DeviceTensor, DeviceTensorMut, Dtype, Tensor, TensorMut, bf16, f16};

use crate::raw::{many, many_mut};
use crate::status::Failure;

/// `float`.
pub const DELTASTEP_F32: u32 = 0;
/// The upper 16 bits of a `float`.
pub const DELTASTEP_BF16: u32 = 1;
/// IEEE 754's 16-bit float, CUDA's `__half`.
pub const DELTASTEP_F16: u32 = 2;
/// `uint32_t`, for token ids.
pub const DELTASTEP_U32: u32 = 3;

const DTYPES: [(u32, Dtype); 4] = [
    (DELTASTEP_F32, Dtype::F32),
    (DELTASTEP_BF16, Dtype::Bf16),
    (DELTASTEP_F16, Dtype::F16),
    (DELTASTEP_U32, Dtype::U32),
];

/// Elements to read, row by row. With a length of 0 it is left out.
#[repr(C)]
pub struct DeltastepInput {
    /// In host memory, but for `deltastep_enqueue` and `deltastep_enqueue_prefill`.
    pub data: *const c_void,
    /// In elements.
    pub len: usize,
    /// `DELTASTEP_F32` or one of its like.
    pub dtype: u32,
    /// From one row's start to the next's, in elements; only in device memory. 0 leaves no gaps.
    pub row_stride: u32,
}

/// Elements to write, described in the same way. They overlap no other tensor of their call.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DeltastepOutput {
    pub data: *mut c_void,
    pub len: usize,
    pub dtype: u32,
    pub row_stride: u32,
}

/// A tensor for each port.
pub type Ports<T> = heapless::Vec<T, { Builder::MAX_PORTS }>;

pub fn dtype(code: u32) -> Result<Dtype, Failure> {
    let found = DTYPES.into_iter().find(|it| it.0 == code);
    found.map(|it| it.1).ok_or(Failure::Argument("dtype", "is none of the types"))
}

pub fn code(dtype: Dtype) -> u32 {
    DTYPES.into_iter().find(|it| it.1 == dtype).map_or(u32::MAX, |it| it.0)
}

/// What `view` makes of each of `count` descriptions.
///
/// # Safety
///
/// As for [`many`].
pub unsafe fn ports<'a, D: 'a, T>(
    name: &'static str,
    (descriptions, count): (*const D, usize),
    view: impl Fn(&'a D) -> Result<T, Failure>,
) -> Result<Ports<T>, Failure> {
    let (mut ports, too_many) =
        (Ports::new(), || Failure::Argument(name, "has more tensors than any op"));
    // SAFETY: the caller's contract.
    for description in unsafe { many(name, descriptions, count) }? {
        ports.push(view(description)?).map_err(|_| too_many())?;
    }
    Ok(ports)
}

/// The views of a call's inputs and outputs in device memory.
///
/// # Safety
///
/// As for [`many`].
pub unsafe fn on_device<'a>(
    inputs: (*const DeltastepInput, usize),
    outputs: (*const DeltastepOutput, usize),
) -> Result<(Ports<DeviceTensor<'a>>, Ports<DeviceTensorMut<'a>>), Failure> {
    // SAFETY: the caller's contract.
    unsafe {
        let inputs = ports("inputs", inputs, DeltastepInput::on_device)?;
        Ok((inputs, ports("outputs", outputs, DeltastepOutput::on_device)?))
    }
}

/// Refuses outputs that share bytes with each other or with an input.
pub fn check_apart(
    inputs: impl Iterator<Item = Range<usize>> + Clone,
    outputs: &[DeltastepOutput],
) -> Result<(), Failure> {
    for (number, output) in outputs.iter().enumerate() {
        let own = output.as_input().extent();
        let mut others =
            outputs[..number].iter().map(|it| it.as_input().extent()).chain(inputs.clone());
        if others.any(|other| own.start.max(other.start) < own.end.min(other.end)) {
            return Err(Failure::Argument("outputs", "overlap each other or an input"));
        }
    }
    Ok(())
}

/// Makes a view of host memory with `$slice`, which is `many` or `many_mut`.
macro_rules! host_view {
    ($tensor:expr, $slice:ident, $name:expr) => {{
        let Self { data, len, dtype: code, row_stride } = *$tensor;
        if row_stride != 0 {
            return Err(Failure::Argument($name, "has a row stride, which only device memory may"));
        }
        Ok(match dtype(code)? {
            Dtype::Bf16 => $slice::<bf16>($name, data.cast(), len)?.into(),
            Dtype::F16 => $slice::<f16>($name, data.cast(), len)?.into(),
            Dtype::U32 => $slice::<u32>($name, data.cast(), len)?.into(),
            _ => $slice::<f32>($name, data.cast(), len)?.into(),
        })
    }};
}

impl DeltastepInput {
    /// # Safety
    ///
    /// As for [`many`].
    pub unsafe fn on_host<'a>(&self, name: &'static str) -> Result<Tensor<'a>, Failure> {
        // SAFETY: the caller's contract.
        unsafe { host_view!(self, many, name) }
    }

    pub fn on_device<'a>(&self) -> Result<DeviceTensor<'a>, Failure> {
        let tensor = DeviceTensor::from_raw(self.data.addr() as u64, self.len, dtype(self.dtype)?);
        Ok(if self.row_stride == 0 {
            tensor
        } else {
            tensor.with_row_stride(self.row_stride as usize)
        })
    }

    /// Its addresses, if it has no gaps.
    pub fn extent(&self) -> Range<usize> {
        let bytes = self.len.saturating_mul(dtype(self.dtype).map_or(0, Dtype::bytes));
        self.data.addr()..self.data.addr().saturating_add(bytes)
    }
}

impl DeltastepOutput {
    /// # Safety
    ///
    /// As for [`many_mut`].
    pub unsafe fn on_host<'a>(&self, name: &'static str) -> Result<TensorMut<'a>, Failure> {
        // SAFETY: the caller's contract.
        unsafe { host_view!(self, many_mut, name) }
    }

    pub fn on_device<'a>(&self) -> Result<DeviceTensorMut<'a>, Failure> {
        let tensor =
            DeviceTensorMut::from_raw(self.data.addr() as u64, self.len, dtype(self.dtype)?);
        Ok(if self.row_stride == 0 {
            tensor
        } else {
            tensor.with_row_stride(self.row_stride as usize)
        })
    }

    fn as_input(&self) -> DeltastepInput {
        let Self { data, len, dtype, row_stride } = *self;
        DeltastepInput { data, len, dtype, row_stride }
    }
}
