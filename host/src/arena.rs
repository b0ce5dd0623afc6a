//! Host memory that the caller lends.

use core::cell::UnsafeCell;
use core::fmt;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, Ordering};

use crate::Error;

/// `N` bytes for a `static`, lent out to one user at a time.
///
/// A new arena is all zeros, so it takes no room in the program's file.
pub struct Arena<const N: usize> {
    bytes: UnsafeCell<[u8; N]>,
    taken: AtomicBool,
}

// SAFETY: `taken` lets one `Memory` at a time reach the bytes.
unsafe impl<const N: usize> Sync for Arena<N> {}

impl<const N: usize> Arena<N> {
    /// An arena that is free.
    pub const fn new() -> Self {
        Self { bytes: UnsafeCell::new([0; N]), taken: AtomicBool::new(false) }
    }

    /// Lends all of it. It is free again once the [`Memory`] is dropped, so a set-up that failed on
    /// the GPU can be repeated on the CPU.
    ///
    /// # Errors
    ///
    /// [`Error::ArenaTaken`] while it is lent out.
    pub fn take(&self) -> Result<Memory<'_>, Error> {
        if self.taken.swap(true, Ordering::Acquire) {
            return Err(Error::ArenaTaken);
        }
        // SAFETY: this call set the flag, and only the `Memory` that it returns clears it.
        let bytes = unsafe { &mut *self.bytes.get() };
        Ok(Memory { bytes, taken: Some(&self.taken) })
    }
}

impl<const N: usize> Default for Arena<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> fmt::Debug for Arena<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arena").field("bytes", &N).field("taken", &self.taken).finish()
    }
}

/// Borrowed bytes, from an [`Arena`] or from a slice of any alignment and contents.
///
/// It derefs to a slice, so several ops can share an arena through `split_at_mut`.
pub struct Memory<'a> {
    /// Not a reference, which would claim the bytes until `drop` has returned: by then another
    /// thread may have taken the arena.
    bytes: *mut [u8],
    taken: Option<&'a AtomicBool>,
}

// SAFETY: it stands for a `&mut [u8]`.
unsafe impl Send for Memory<'_> {}
// SAFETY: it stands for a `&mut [u8]`.
unsafe impl Sync for Memory<'_> {}

impl<'a> From<&'a mut [u8]> for Memory<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        Self { bytes, taken: None }
    }
}

impl<'a, const N: usize> From<&'a mut [u8; N]> for Memory<'a> {
    fn from(bytes: &'a mut [u8; N]) -> Self {
        bytes.as_mut_slice().into()
    }
}

impl Deref for Memory<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are borrowed exclusively for the lifetime in the type.
        unsafe { &*self.bytes }
    }
}

impl DerefMut for Memory<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are borrowed exclusively for the lifetime in the type.
        unsafe { &mut *self.bytes }
    }
}

impl Drop for Memory<'_> {
    fn drop(&mut self) {
        if let Some(taken) = self.taken {
            taken.store(false, Ordering::Release);
        }
    }
}

impl fmt::Debug for Memory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").field("bytes", &self.len()).finish()
    }
}

/// Values in memory that was cut off a [`Memory`]. Not a reference, for the same reason.
pub(crate) struct Kept<T>(*mut [T]);

// SAFETY: it stands for a `&mut [T]`.
unsafe impl<T: Send> Send for Kept<T> {}
// SAFETY: it stands for a `&mut [T]`.
unsafe impl<T: Sync> Sync for Kept<T> {}

impl<T> Deref for Kept<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the contract of `Memory::keep`.
        unsafe { &*self.0 }
    }
}

impl<T> DerefMut for Kept<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the contract of `Memory::keep`.
        unsafe { &mut *self.0 }
    }
}

impl Memory<'_> {
    /// The bytes that [`Self::keep`] takes for `len` values.
    pub(crate) const fn kept_bytes<T>(len: usize) -> usize {
        len * size_of::<T>() + align_of::<T>() - 1
    }

    /// Moves a copy of `values` to the end of the memory, which is that much shorter afterwards.
    ///
    /// # Safety
    ///
    /// The result is not used once `self` has been dropped.
    pub(crate) unsafe fn keep<T: Copy>(&mut self, values: &[T]) -> Kept<T> {
        let front = self.len() - Self::kept_bytes::<T>(values.len());
        let start = self.bytes.cast::<u8>();
        self.bytes = core::ptr::slice_from_raw_parts_mut(start, front);
        // SAFETY: the values fit behind `front` however it is aligned, and `self` no longer reaches
        // them.
        unsafe {
            let to =
                start.add(front).map_addr(|it| it.next_multiple_of(align_of::<T>())).cast::<T>();
            to.copy_from_nonoverlapping(values.as_ptr(), values.len());
            Kept(core::ptr::slice_from_raw_parts_mut(to, values.len()))
        }
    }
}

impl<'a> Memory<'a> {
    /// Keeps at most the first `len` bytes, and gives the rest.
    ///
    /// # Safety
    ///
    /// The rest is not used once `self` has been dropped, unless it has taken `self` over through
    /// [`Self::hold`].
    pub(crate) unsafe fn split_off(&mut self, len: usize) -> Self {
        let (start, len) = (self.bytes.cast::<u8>(), len.min(self.bytes.len()));
        let rest =
            core::ptr::slice_from_raw_parts_mut(start.wrapping_add(len), self.bytes.len() - len);
        self.bytes = core::ptr::slice_from_raw_parts_mut(start, len);
        Self { bytes: rest, taken: None }
    }

    /// Keeps the arena of `front`, which this was split off, lent out until this is dropped.
    pub(crate) fn hold(&mut self, mut front: Self) {
        self.taken = front.taken.take();
    }
}

/// Values in borrowed bytes. Those are zeros afterwards, since a value's padding is no valid byte.
/// So it must be dropped.
pub(crate) struct Lent<'m, T> {
    values: *mut [T],
    bytes: PhantomData<&'m mut [u8]>,
}

impl<'m, T: Copy> Lent<'m, T> {
    /// What [`Self::cut`] takes for `len` values.
    pub const fn bytes(len: usize) -> usize {
        Memory::kept_bytes::<T>(len)
    }

    /// Makes `len` copies of `value` in the front of `from`, which is large enough, and shortens it.
    pub fn cut(from: &mut &'m mut [u8], len: usize, value: T) -> Self {
        let own;
        (own, *from) = core::mem::take(from).split_at_mut(Self::bytes(len));
        let start =
            own.as_mut_ptr().map_addr(|it| it.next_multiple_of(align_of::<T>())).cast::<T>();
        // SAFETY: the values fit in `own` however it is aligned.
        (0..len).for_each(|index| unsafe { start.add(index).write(value) });
        Self { values: core::ptr::slice_from_raw_parts_mut(start, len), bytes: PhantomData }
    }
}

impl<T> Deref for Lent<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `cut` wrote them, in bytes that are borrowed exclusively.
        unsafe { &*self.values }
    }
}

impl<T> DerefMut for Lent<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.values }
    }
}

impl<T> Drop for Lent<'_, T> {
    fn drop(&mut self) {
        // SAFETY: as for `deref`; nothing reads them as values again.
        unsafe { self.values.cast::<T>().write_bytes(0, self.values.len()) }
    }
}
