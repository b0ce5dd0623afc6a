//! How the harness describes a program and its tensors.
//!
//! Rust never makes these types. Whoever passes one vouches that its pointers are valid during the
//! call, and that its arrays are in host memory unless the call says otherwise.

use std::ffi::{CStr, c_char, c_void};
use std::slice;

use deltastep::{DeviceTensor, DeviceTensorMut, Dtype, Tensor, TensorMut, bf16, f16};

/// A borrowed slice.
#[repr(C)]
pub struct List<T> {
    first: *const T,
    len: usize,
}

impl<T> List<T> {
    pub fn iter(&self) -> slice::Iter<'_, T> {
        // SAFETY: the module's contract.
        unsafe { slice::from_raw_parts(self.first, self.len) }.iter()
    }
}

/// A borrowed string.
#[repr(transparent)]
pub struct Name(*const c_char);

impl Name {
    pub fn get(&self) -> &str {
        // SAFETY: the module's contract.
        unsafe { CStr::from_ptr(self.0) }.to_str().unwrap_or_default()
    }
}

/// A setting, or a size that no tensor shows.
#[repr(C)]
pub struct Number {
    pub name: Name,
    pub value: f64,
}

/// A dense tensor.
#[repr(C)]
pub struct Array {
    pub name: Name,
    address: *mut c_void,
    pub rows: usize,
    pub width: usize,
    /// An index into [`Self::DTYPES`].
    dtype: usize,
}

/// Makes a slice of the array's own element type with `$slice`, and converts it.
macro_rules! typed {
    ($array:expr, $slice:path) => {
        match $array.dtype() {
            Dtype::F32 => $slice($array.address.cast::<f32>(), $array.len()).into(),
            Dtype::Bf16 => $slice($array.address.cast::<bf16>(), $array.len()).into(),
            Dtype::F16 => $slice($array.address.cast::<f16>(), $array.len()).into(),
            _ => $slice($array.address.cast::<u32>(), $array.len()).into(),
        }
    };
}

impl Array {
    const DTYPES: [Dtype; 4] = [Dtype::F32, Dtype::Bf16, Dtype::F16, Dtype::U32];

    pub fn dtype(&self) -> Dtype {
        Self::DTYPES[self.dtype]
    }

    pub fn len(&self) -> usize {
        self.rows * self.width
    }

    pub fn on_host(&self) -> Tensor<'_> {
        // SAFETY: the module's contract.
        unsafe { typed!(self, slice::from_raw_parts) }
    }

    /// # Safety
    /// Nothing else uses the elements meanwhile.
    pub unsafe fn on_host_mut(&self) -> TensorMut<'_> {
        // SAFETY: the module's contract, and the caller's promise.
        unsafe { typed!(self, slice::from_raw_parts_mut) }
    }

    pub fn on_device(&self) -> DeviceTensor<'_> {
        DeviceTensor::from_raw(self.address as u64, self.len(), self.dtype())
    }

    pub fn on_device_mut(&self) -> DeviceTensorMut<'_> {
        DeviceTensorMut::from_raw(self.address as u64, self.len(), self.dtype())
    }
}

/// The tensors of one step.
#[repr(C)]
pub struct Ports {
    pub inputs: List<Array>,
    pub outputs: List<Array>,
}

/// A program to build.
#[repr(C)]
pub struct Order {
    pub recipe: Name,
    pub batch: usize,
    pub tokens: usize,
    /// Only their names, sizes and types matter.
    pub ports: Ports,
    pub weights: List<Array>,
    pub numbers: List<Number>,
}
