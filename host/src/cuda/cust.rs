//! Conversions from the streams and buffers of the `cust` crate.

use cust::memory::{DeviceBuffer, DeviceCopy, DeviceSlice};

use crate::{DeviceTensor, DeviceTensorMut, Dtype, Stream};

impl<'a> From<&'a cust::stream::Stream> for Stream<'a> {
    fn from(stream: &'a cust::stream::Stream) -> Self {
        Self::from_raw(stream.as_inner().cast())
    }
}

impl<'a> DeviceTensor<'a> {
    /// A cust slice whose bytes are elements of `dtype`, such as bf16 kept in `u16`. Slices and
    /// buffers of `f32` also convert by `From`.
    pub fn from_cust<T: DeviceCopy>(slice: &'a DeviceSlice<T>, dtype: Dtype) -> Self {
        Self::from_raw(slice.as_device_ptr().as_raw(), elements(slice, dtype), dtype)
    }
}

impl<'a> DeviceTensorMut<'a> {
    /// As [`DeviceTensor::from_cust`].
    pub fn from_cust<T: DeviceCopy>(slice: &'a mut DeviceSlice<T>, dtype: Dtype) -> Self {
        Self::from_raw(slice.as_device_ptr().as_raw(), elements(slice, dtype), dtype)
    }
}

fn elements<T: DeviceCopy>(slice: &DeviceSlice<T>, dtype: Dtype) -> usize {
    slice.len() * size_of::<T>() / dtype.bytes()
}

macro_rules! from_f32 {
    ($($source:ty => $tensor:ident),*) => {$(
        impl<'a> From<$source> for $tensor<'a> {
            fn from(floats: $source) -> Self {
                Self::from_cust(floats, Dtype::F32)
            }
        }
    )*};
}

from_f32!(
    &'a DeviceSlice<f32> => DeviceTensor,
    &'a DeviceBuffer<f32> => DeviceTensor,
    &'a mut DeviceSlice<f32> => DeviceTensorMut,
    &'a mut DeviceBuffer<f32> => DeviceTensorMut
);
