//! From C's pointers to references, and handles in the caller's memory.
//!
//! Each unsafe function here has one contract: a pointer that is not null is valid for what it is
//! taken as, for as long as the result is used.

use std::ffi::c_void;
use std::slice;

use crate::status::Failure;

fn check<T>(name: &'static str, pointer: *const T, len: usize) -> Result<(), Failure> {
    let flaw = if pointer.is_null() {
        "is null"
    } else if !pointer.is_aligned() {
        "is not aligned to its elements"
    } else if len > isize::MAX as usize / size_of::<T>() {
        "has a length that no memory has"
    } else {
        return Ok(());
    };
    Err(Failure::Argument(name, flaw))
}

pub unsafe fn one<'a, T>(name: &'static str, pointer: *const T) -> Result<&'a T, Failure> {
    // SAFETY: the module's contract.
    check(name, pointer, 1).map(|()| unsafe { &*pointer })
}

/// With no elements, the pointer may be null.
pub unsafe fn many<'a, T>(
    name: &'static str,
    pointer: *const T,
    len: usize,
) -> Result<&'a [T], Failure> {
    if len == 0 {
        return Ok(&[]);
    }
    // SAFETY: the module's contract.
    check(name, pointer, len).map(|()| unsafe { slice::from_raw_parts(pointer, len) })
}

pub unsafe fn many_mut<'a, T>(
    name: &'static str,
    pointer: *mut T,
    len: usize,
) -> Result<&'a mut [T], Failure> {
    if len == 0 {
        return Ok(&mut []);
    }
    // SAFETY: the module's contract.
    check(name, pointer, len).map(|()| unsafe { slice::from_raw_parts_mut(pointer, len) })
}

/// Writes what `make` gives to `out`. That is checked first, so a null one changes nothing.
pub unsafe fn give<T>(
    name: &'static str,
    out: *mut T,
    make: impl FnOnce() -> Result<T, Failure>,
) -> Result<(), Failure> {
    check(name, out, 1)?;
    // SAFETY: the module's contract.
    make().map(|value| unsafe { out.write(value) })
}

/// Refuses a struct that a later release's header has filled in further.
pub fn check_reserved(reserved: &[u64]) -> Result<(), Failure> {
    let flaw = "must be zero; start each struct as all zeros";
    if reserved.iter().all(|&word| word == 0) {
        Ok(())
    } else {
        Err(Failure::Argument("reserved", flaw))
    }
}

/// What C holds an opaque pointer to.
pub trait Handle: Sized {
    const NAME: &'static str;

    /// Stands before it in memory while it is open.
    const TAG: [u8; 8];

    /// What it takes of memory with any alignment.
    const BYTES: usize = size_of::<Tagged<Self>>() + align_of::<Tagged<Self>>() - 1;
}

#[repr(C)]
struct Tagged<T> {
    tag: [u8; 8],
    value: T,
}

/// Puts what `make` gives at the front of `memory`, and lends it the rest. `out` is null on failure.
pub unsafe fn open<T: Handle>(
    (memory, memory_bytes): (*mut c_void, usize),
    out: *mut *mut T,
    make: impl FnOnce(&'static mut [u8]) -> Result<T, Failure>,
) -> Result<(), Failure> {
    // SAFETY: the module's contract. The value fits in `T::BYTES` however those are aligned.
    unsafe {
        give("out", out, || Ok(std::ptr::null_mut()))?;
        let (start, available_bytes) = (memory.cast::<u8>(), memory_bytes as u64);
        check("memory", start, memory_bytes)?;
        let too_small = |more: u64| Failure::TooSmall {
            needed_bytes: more.saturating_add(T::BYTES as u64),
            available_bytes,
        };
        let rest_bytes = memory_bytes.checked_sub(T::BYTES).ok_or(too_small(0))?;
        let value = make(slice::from_raw_parts_mut(start.add(T::BYTES), rest_bytes)).map_err(
            |failure| match failure {
                Failure::Library(deltastep::Error::ArenaTooSmall { needed_bytes, .. }) => {
                    too_small(needed_bytes)
                }
                other => other,
            },
        )?;
        let place =
            start.map_addr(|it| it.next_multiple_of(align_of::<Tagged<T>>())).cast::<Tagged<T>>();
        place.write(Tagged { tag: T::TAG, value });
        out.write(place.cast());
    }
    Ok(())
}

/// A handle that [`open`] gave, unless it has been closed.
pub unsafe fn opened<'a, T: Handle>(handle: *const T) -> Result<&'a T, Failure> {
    let tagged = handle.cast::<Tagged<T>>();
    check(T::NAME, tagged, 1)?;
    // SAFETY: the module's contract, and the tag says that the value is there.
    unsafe {
        let is_open = (&raw const (*tagged).tag).read() == T::TAG;
        if is_open { Ok(&(*tagged).value) } else { Err(Failure::Argument(T::NAME, "is not open")) }
    }
}

/// Drops a handle that is open, and that nothing refers to.
pub unsafe fn close<T: Handle>(handle: *mut T) {
    let tagged = handle.cast::<Tagged<T>>();
    // SAFETY: the caller's contract.
    unsafe {
        (*tagged).tag = [0; 8];
        (&raw mut (*tagged).value).drop_in_place();
    }
}
