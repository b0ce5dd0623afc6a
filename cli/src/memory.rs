//! Allocations whose size the user chose. One that is too large is an error, not an abort.

use std::collections::TryReserveError;
use std::{fs, iter};

use deltastep::{Device, Dtype, Footprint};
use deltastep_check::{POISON, Values};

use crate::console;
use crate::failure::Failure;

/// An empty vector with room for `len` elements.
pub fn reserve<T>(len: usize) -> Result<Vec<T>, Failure> {
    let mut vector = Vec::new();
    admit(len, size_of::<T>(), || vector.try_reserve_exact(len))?;
    Ok(vector)
}

/// An empty tensor with room for `len` elements.
pub fn values(dtype: Dtype, len: usize) -> Result<Values, Failure> {
    let mut values = Values::empty(dtype);
    admit(len, dtype.bytes(), || values.try_reserve(len))?;
    Ok(values)
}

/// `len` NaNs: an output in which any element that is never written shows.
pub fn poisoned(dtype: Dtype, len: usize) -> Result<Values, Failure> {
    let mut poisoned = values(dtype, len)?;
    poisoned.extend(iter::repeat_n(POISON, len));
    Ok(poisoned)
}

/// `len` copies of `value`.
pub fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>, Failure> {
    let mut vector = reserve(len)?;
    vector.resize(len, value);
    Ok(vector)
}

/// The host memory that `footprint` asks to be lent when the work runs on `device`.
pub fn arena(device: &Device, footprint: Footprint) -> Result<Vec<u8>, Failure> {
    filled(0, arena_bytes(device, footprint))
}

/// Its size.
pub fn arena_bytes(device: &Device, footprint: Footprint) -> usize {
    if device.gpu().is_some() { footprint.cuda_host_bytes } else { footprint.host_bytes }
}

/// One of the sizes in the text of `/proc/meminfo`.
pub fn meminfo_bytes(meminfo: &str, key: &str) -> Option<u64> {
    let value = meminfo.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    let kib: u64 = value.split_whitespace().next()?.parse().ok()?;
    kib.checked_mul(1024)
}

/// Lets `reserve` ask for `len` elements, if the system has that much.
fn admit(
    len: usize,
    element_bytes: usize,
    reserve: impl FnOnce() -> Result<(), TryReserveError>,
) -> Result<(), Failure> {
    let bytes = (len as u64).saturating_mul(element_bytes as u64);
    let refusal = |reason: &str| {
        Failure::Input(format!("this needs {} of memory, {reason}", console::size(bytes)))
    };
    // Linux grants more than it has, and kills the process when the pages are touched.
    if let Some(available_bytes) = available_bytes().filter(|&available| available < bytes) {
        return Err(refusal(&format!("and {} is available", console::size(available_bytes))));
    }
    reserve().map_err(|_| refusal("which the system refused"))
}

/// The kernel's estimate or the container's limit, whichever is less, where either is known.
fn available_bytes() -> Option<u64> {
    let read = |path| fs::read_to_string(path).ok();
    let system = read("/proc/meminfo").and_then(|text| meminfo_bytes(&text, "MemAvailable"));
    let container = read("/sys/fs/cgroup/memory.max").and_then(|text| text.trim().parse().ok());
    system.into_iter().chain(container).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(matches!(filled(0f32, usize::MAX), Err(Failure::Input(_))));
    }
}
