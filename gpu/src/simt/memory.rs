//! Views of global and shared memory.
//!
//! Views are raw, since many threads hold the same one. A kernel narrows a view with `part` until
//! it covers just what a warp needs; the CPU executor checks each narrowing against the view before
//! it. A warp then moves up to 128 floats at once, four for each lane, and lanes past the end of
//! the view read zeros and write nothing. Odd sizes therefore need no code of their own.
//!
//! The methods here are safe because a kernel runs only through a launch, whose caller vouches for
//! the views in its parameters.

use core::marker::PhantomData;

use super::lanes::U32;
use super::{F32, MAX_COPY, PASS, Quad, lane, target};

/// `len` elements of global memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Span<T> {
    address: u64,
    len: u64,
    element: PhantomData<T>,
}

impl<T: Copy> Span<T> {
    /// A view of nothing.
    pub const EMPTY: Self = Self::new(0, 0);

    /// A view at a device address, or at an exposed host address for the CPU executor.
    pub const fn new(address: u64, len: u64) -> Self {
        Self { address, len, element: PhantomData }
    }

    /// Where the view starts.
    pub const fn address(&self) -> u64 {
        self.address
    }

    /// The size of the view.
    pub const fn bytes(&self) -> u64 {
        self.len * size_of::<T>() as u64
    }

    /// The `len` elements from `start` on.
    #[inline(always)]
    pub(crate) fn part(self, start: impl Into<u64>, len: u32) -> Self {
        let start = start.into();
        target::check_bounds(start, len.into(), self.len);
        Self::new(self.address + start * size_of::<T>() as u64, len.into())
    }

    /// At most `len` elements, from `start` on.
    #[inline(always)]
    pub(crate) fn up_to(self, start: u64, len: u64) -> Self {
        target::check_bounds(start, 0, self.len);
        Self::new(self.address + start * size_of::<T>() as u64, len.min(self.len - start))
    }

    /// The same memory, as elements of another type.
    #[inline(always)]
    pub(crate) fn cast<U: Copy>(self) -> Span<U> {
        Span::new(self.address, self.bytes() / size_of::<U>() as u64)
    }

    /// The address of one element.
    #[inline(always)]
    pub(super) fn address_of(self, index: u32) -> u64 {
        self.part(index, 1).address
    }

    /// The length of a view that `part` made.
    #[inline(always)]
    pub(crate) fn len(&self) -> u32 {
        self.len as u32
    }

    /// The at most 128 elements from `start` on.
    #[inline(always)]
    pub(crate) fn pass(self, start: u32) -> Self {
        self.part(start, (self.len() - start).min(PASS))
    }

    /// One element, which is aligned to 8 bytes and has at most 32.
    #[inline(always)]
    pub(crate) fn read(self, index: u32) -> T {
        // SAFETY: the element is inside the view.
        unsafe { target::read_value(self.address_of(index)) }
    }

    /// Starts moving the view into the L2 cache.
    #[inline(always)]
    pub(crate) fn prefetch(self) {
        self.prefetch_among(0, 1);
    }

    /// The part of `prefetch` that falls to one of `warps` warps.
    #[inline(always)]
    pub(crate) fn prefetch_among(self, warp: u32, warps: u32) {
        target::prefetch(self.address, self.bytes() as u32, warp, warps);
    }
}

impl Span<f32> {
    /// One element, for all lanes.
    #[inline(always)]
    pub(crate) fn get(self, index: u32) -> f32 {
        // SAFETY: the element is inside the view.
        f32::from_bits(unsafe { target::read_u32(self.address_of(index)) })
    }

    /// The first 128 elements.
    #[inline(always)]
    pub(crate) fn load(self) -> Quad {
        // SAFETY: the lanes that take part stay inside the view.
        unsafe { target::load(self.address, self.whole_quads()) }
    }

    /// Writes the first 128 elements.
    #[inline(always)]
    pub(crate) fn store(self, value: Quad) {
        // SAFETY: the lanes that take part stay inside the view.
        unsafe { target::store(self.address, self.whole_quads(), value) }
    }

    /// Like `store`, for data that this launch will not read.
    #[inline(always)]
    pub(crate) fn store_once(self, value: Quad) {
        // SAFETY: the lanes that take part stay inside the view.
        unsafe { target::store_once(self.address, self.whole_quads(), value) }
    }

    #[inline(always)]
    fn whole_quads(self) -> u32 {
        self.len().min(PASS) / 4
    }
}

/// Words that several blocks use, or the host too. Each call acts once for the warp.
impl Span<u64> {
    /// Two neighbouring words, as they were at some moment since the launch began.
    #[inline(always)]
    pub(crate) fn get_pair(self, index: u32) -> [u64; 2] {
        // SAFETY: the words are inside the view.
        unsafe { target::read_pair(self.part(index, 2).address) }
    }

    /// Adds atomically, without waiting for the result.
    #[inline(always)]
    pub(crate) fn add(self, index: u32, amount: u64) {
        // SAFETY: the word is inside the view.
        unsafe { target::atomic_add(self.address_of(index), amount) }
    }

    /// Adds atomically. A block that acquires the sum may then read all that this warp wrote before,
    /// and all that the block wrote in earlier phases.
    #[inline(always)]
    pub(crate) fn release(self, index: u32, amount: u64) {
        // SAFETY: the word is inside the view.
        unsafe { target::release_add(self.address_of(index), amount) }
    }

    /// Reads a word that other blocks `release`.
    #[inline(always)]
    pub(crate) fn acquire(self, index: u32) -> u64 {
        // SAFETY: the word is inside the view.
        unsafe { target::acquire(self.address_of(index)) }
    }

    /// Writes a word. A block that acquires it may then read all that this warp could.
    #[inline(always)]
    pub(crate) fn announce(self, index: u32, value: u64) {
        // SAFETY: the word is inside the view.
        unsafe { target::release_store(self.address_of(index), value) }
    }

    /// Reads a word that the host releases.
    #[inline(always)]
    pub(crate) fn acquire_from_host(self, index: u32) -> u64 {
        // SAFETY: the word is inside the view.
        unsafe { target::acquire_from_host(self.address_of(index)) }
    }

    /// Exchanges atomically.
    #[inline(always)]
    pub(crate) fn replace(self, index: u32, value: u64) -> u64 {
        // SAFETY: the word is inside the view.
        unsafe { target::atomic_swap(self.address_of(index), value) }
    }

    /// Writes a word for the host, which may then read all that this warp wrote before, and all
    /// that the block wrote in earlier phases.
    #[inline(always)]
    pub(crate) fn publish(self, index: u32, value: u64) {
        // SAFETY: the word is inside the view.
        unsafe { target::release_to_host(self.address_of(index), value) }
    }
}

/// An array in the launch's argument. Indexing the argument itself by a variable would make the
/// compiler copy all of it to each thread's stack.
#[derive(Clone, Copy)]
pub(crate) struct Table<T> {
    entries: Span<T>,
    is_copy: bool,
}

impl<T: Copy> Table<T> {
    #[inline(always)]
    pub(super) fn in_argument(address: u64, array: &[T]) -> Self {
        Self { entries: Span::new(address, array.len() as u64), is_copy: false }
    }

    /// An array in a copy of the argument in shared memory, which outlives the table.
    #[inline(always)]
    pub fn in_copy(array: &[T]) -> Self {
        let address = array.as_ptr().expose_provenance() as u64;
        Self { is_copy: true, ..Self::in_argument(address, array) }
    }

    #[inline(always)]
    pub fn get(self, index: u32) -> T {
        let address = self.entries.address_of(index);
        // SAFETY: the entry is inside the view.
        unsafe {
            if self.is_copy {
                return core::ptr::with_exposed_provenance::<T>(address as usize).read();
            }
            target::read_table(address)
        }
    }
}

/// `len` floats of a block's shared memory.
#[derive(Clone, Copy)]
pub(crate) struct Shared {
    pub(super) address: target::SharedAddress,
    pub(super) len: u32,
}

impl Shared {
    /// The `len` floats from `start` on.
    #[inline(always)]
    pub fn part(self, start: u32, len: u32) -> Self {
        target::check_bounds(start.into(), len.into(), self.len.into());
        let address = self.address + target::SharedAddress::from(start * 4);
        Self { address, len }
    }

    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.len
    }

    /// What follows the first `start` floats.
    #[inline(always)]
    pub fn after(self, start: u32) -> Self {
        self.part(start, self.len - start)
    }

    /// The value that the view starts with.
    ///
    /// # Safety
    ///
    /// It holds a `T`, and is not written while the reference lives.
    #[inline(always)]
    pub unsafe fn as_ref<'t, T>(self) -> &'t T {
        let address = self.part(0, size_of::<T>() as u32 / 4).address;
        // SAFETY: the caller's contract.
        unsafe { &*core::ptr::with_exposed_provenance(target::generic_address(address)) }
    }

    /// Writes a value at the start of the view.
    #[inline(always)]
    pub fn write<T>(self, value: T) {
        let address = target::generic_address(self.part(0, size_of::<T>() as u32 / 4).address);
        // SAFETY: the value is inside the view, and no reference to it is live.
        unsafe { core::ptr::with_exposed_provenance_mut::<T>(address).write(value) }
    }

    /// The at most 128 floats from `start` on.
    #[inline(always)]
    pub fn pass(self, start: u32) -> Self {
        self.part(start, (self.len - start).min(PASS))
    }

    /// One float, for all lanes.
    #[inline(always)]
    pub fn get(self, index: u32) -> f32 {
        // SAFETY: the float is inside the view.
        unsafe { target::read_shared(self.part(index, 1).address) }
    }

    /// Writes one float.
    #[inline(always)]
    pub fn set(self, index: u32, value: f32) {
        self.part(index, 1).scatter(lane(), value.into());
    }

    /// For each lane, the float that it names, or zero past the end.
    #[inline(always)]
    pub fn pick(self, index: U32) -> F32 {
        // SAFETY: the lanes that take part stay inside the view.
        unsafe { target::pick_shared(self.address, index, index.less_than(self.len)) }
    }

    /// Writes each lane's value to the float that it names. No two lanes name the same one.
    #[inline(always)]
    pub fn scatter(self, index: U32, value: F32) {
        // SAFETY: the lanes that take part stay inside the view.
        unsafe { target::scatter_shared(self.address, index, index.less_than(self.len), value) }
    }

    /// Starts to fill the view from global memory that this launch reads only once. The warp must
    /// `await_copies` before it reads the result.
    #[inline(always)]
    pub fn start_copy(self, from: Span<f32>) {
        target::check_bounds(0, self.len.into(), MAX_COPY.into());
        // SAFETY: both views have this length.
        unsafe { target::start_copy(self.address, from.part(0u32, self.len).address, self.len / 4) }
    }

    /// The first 128 floats.
    #[inline(always)]
    pub fn load(self) -> Quad {
        self.gather(lane())
    }

    /// Writes the first 128 floats.
    #[inline(always)]
    pub fn store(self, value: Quad) {
        // SAFETY: the lanes that take part stay inside the view.
        unsafe { target::store_shared(self.address, self.len / 4, value) }
    }

    /// Writes each lane's four floats to the group that it names. No two lanes name the same one.
    #[inline(always)]
    pub fn scatter_quads(self, quad: U32, value: Quad) {
        // SAFETY: the lanes that take part stay inside the view.
        unsafe {
            target::scatter_quads_shared(self.address, quad, quad.less_than(self.len / 4), value)
        }
    }

    /// For each lane, the group of four floats that it names.
    #[inline(always)]
    pub fn gather(self, quad: U32) -> Quad {
        // SAFETY: the lanes that take part stay inside the view.
        unsafe { target::gather_shared(self.address, quad, quad.less_than(self.len / 4)) }
    }
}

/// Floats in either memory, for code that serves both.
pub(crate) trait FloatView: Copy {
    fn len(&self) -> u32;
    fn part(self, start: u32, len: u32) -> Self;
    fn pass(self, start: u32) -> Self;
    fn load(self) -> Quad;
    fn store(self, value: Quad);
}

macro_rules! float_view {
    ($($view:ty),*) => {$(
        impl FloatView for $view {
            #[inline(always)]
            fn len(&self) -> u32 {
                <$view>::len(self)
            }

            #[inline(always)]
            fn part(self, start: u32, len: u32) -> Self {
                <$view>::part(self, start, len)
            }

            #[inline(always)]
            fn pass(self, start: u32) -> Self {
                <$view>::pass(self, start)
            }

            #[inline(always)]
            fn load(self) -> Quad {
                <$view>::load(self)
            }

            #[inline(always)]
            fn store(self, value: Quad) {
                <$view>::store(self, value);
            }
        }
    )*};
}

float_view!(Shared, Span<f32>);
