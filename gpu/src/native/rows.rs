//! Moves vectors to and from memory.
//!
//! As with a warp, lanes past the end of a view read zeros and write nothing. That one test is also
//! the check of the bounds, and odd sizes need no code of their own. The methods are safe for the
//! reason that those of `simt` are: whoever launches a kernel vouches for its views.

use core::mem::transmute_copy;
use core::ptr::with_exposed_provenance_mut as pointer;

use super::{Line, Register, Vector, WIDTH, isa};
use crate::simt::{Dtype, Elements, Span};

/// The size of a vector, and of a line of the cache.
pub const LINE_BYTES: u32 = 4 * WIDTH;

/// A run of floats of any type.
#[derive(Clone, Copy)]
pub struct Row {
    bytes: Span<u8>,
    dtype: Dtype,
}

impl Row {
    #[inline(always)]
    pub fn new(bytes: Span<u8>, dtype: Dtype) -> Self {
        Self { bytes, dtype }
    }

    /// The elements from `start` on, as f32.
    #[inline(always)]
    pub fn load<R: Register>(self, start: u32) -> Vector<R> {
        if self.dtype == Dtype::F32 {
            return self.bytes.cast::<f32>().vector(start);
        }
        let at = 2 * u64::from(start);
        // SAFETY: half a line can be read in either place.
        let halves = unsafe {
            match inside(self.bytes, at, LINE_BYTES / 2) {
                Some(place) => R::load_halves(place.cast()),
                None => R::load_halves(read_end(self.bytes, at).as_ptr().cast()),
            }
        };
        Vector(halves).widen(self.dtype)
    }

    /// Writes the elements from `start` on, rounded to nearest even.
    #[inline(always)]
    pub fn store<R: Register>(self, start: u32, values: Vector<R>) {
        if self.dtype == Dtype::F32 {
            return self.bytes.cast::<f32>().set_vector(start, values);
        }
        let narrowed = values.narrow(self.dtype);
        let [even, odd] = narrowed.unzip(narrowed);
        write(self.bytes, 2 * u64::from(start), LINE_BYTES / 2, even | odd << 16);
    }

    /// The smallest magnitude that is stored as infinity.
    #[inline(always)]
    pub fn overflow(self) -> f32 {
        self.dtype.overflow()
    }
}

impl From<Elements> for Row {
    #[inline(always)]
    fn from(elements: Elements) -> Self {
        Self::new(elements.bytes(), elements.dtype())
    }
}

impl<T: Copy> Span<T> {
    /// The 64 bytes from element `start` on.
    #[inline(always)]
    pub(crate) fn vector<R: Register>(self, start: u32) -> Vector<R> {
        let at = u64::from(start) * size_of::<T>() as u64;
        match inside(self.cast(), at, LINE_BYTES) {
            // SAFETY: the line is inside the view.
            Some(place) => unsafe { place.cast::<Line>().read_unaligned() }.into(),
            None => read_end(self.cast(), at).into(),
        }
    }

    /// Writes them.
    #[inline(always)]
    pub(crate) fn set_vector<R: Register>(self, start: u32, values: Vector<R>) {
        write(self.cast(), u64::from(start) * size_of::<T>() as u64, LINE_BYTES, values);
    }
}

impl Span<f32> {
    /// Writes one element.
    #[inline(always)]
    pub(crate) fn set_float(self, index: u32, value: f32) {
        // SAFETY: the element is inside the view.
        unsafe { pointer::<f32>(self.part(index, 1).address() as usize).write_unaligned(value) }
    }
}

/// Has the L2 cache fetch so many `bytes`. They may lie anywhere, as nothing is read.
///
/// The L1 cache can wait for too few lines at once: fetching into it halves the rate on Zen 4.
#[inline(always)]
pub fn prefetch(address: u64, bytes: u32) {
    for line in 0..bytes.div_ceil(LINE_BYTES) {
        isa::prefetch(address + u64::from(line * LINE_BYTES));
    }
}

/// Where the `bytes` from `at` on are, if all of them are inside the view.
#[inline(always)]
fn inside(view: Span<u8>, at: u64, bytes: u32) -> Option<*mut u8> {
    if at + u64::from(bytes) <= view.bytes() {
        Some(pointer((view.address() + at) as usize))
    } else {
        None
    }
}

/// Writes the first `bytes` of a vector, or as many as lie inside the view.
#[inline(always)]
fn write<R: Register>(view: Span<u8>, at: u64, bytes: u32, values: Vector<R>) {
    match inside(view, at, bytes) {
        // SAFETY: the bytes are inside the view, and no more than a line.
        Some(place) => unsafe {
            place.copy_from_nonoverlapping(values.line().as_ptr().cast(), bytes as usize);
        },
        None => write_end(view, at, values.line()),
    }
}

/// Where the last bytes of the view are, from `at` on, and how many: at most a line.
#[inline(always)]
fn end_of(view: Span<u8>, at: u64) -> Option<(*mut u8, usize)> {
    let bytes = view.bytes().saturating_sub(at).min(LINE_BYTES.into());
    (bytes > 0).then(|| (pointer((view.address() + at) as usize), bytes as usize))
}

#[cold]
#[inline(never)]
fn read_end(view: Span<u8>, at: u64) -> Line {
    let mut line = Line::default();
    if let Some((place, bytes)) = end_of(view, at) {
        // SAFETY: the bytes are inside the view, and no more than a line.
        unsafe { place.copy_to_nonoverlapping(line.as_mut_ptr().cast(), bytes) };
    }
    line
}

#[cold]
#[inline(never)]
fn write_end(view: Span<u8>, at: u64, line: Line) {
    if let Some((place, bytes)) = end_of(view, at) {
        // SAFETY: the bytes are inside the view, and no more than a line.
        unsafe { place.copy_from_nonoverlapping(line.as_ptr().cast(), bytes) };
    }
}

impl<R: Register> Vector<R> {
    /// The first eight floats of each view, or zeros for one that has fewer.
    #[inline(always)]
    pub fn load_two(views: [Span<f32>; 2]) -> Self {
        let mut halves = [[0.0; 8]; 2];
        for i in 0..2 {
            if let Some(place) = inside(views[i].cast(), 0, LINE_BYTES / 2) {
                // SAFETY: half a line is inside the view.
                halves[i] = unsafe { place.cast::<[f32; 8]>().read_unaligned() };
            }
        }
        // SAFETY: a register has the size of a line, and any bits are one.
        unsafe { transmute_copy(&halves) }
    }

    /// Writes them.
    #[inline(always)]
    pub fn store_two(self, views: [Span<f32>; 2]) {
        // SAFETY: a register has the size of a line, and any bits are floats.
        let halves: [[f32; 8]; 2] = unsafe { transmute_copy(&self) };
        for i in 0..2 {
            if let Some(place) = inside(views[i].cast(), 0, LINE_BYTES / 2) {
                // SAFETY: half a line is inside the view.
                unsafe { place.cast::<[f32; 8]>().write_unaligned(halves[i]) };
            }
        }
    }

    #[inline(always)]
    pub fn line(self) -> Line {
        const { assert!(size_of::<R>() == size_of::<Line>()) };
        // SAFETY: both have the same size, and any bits are floats.
        unsafe { transmute_copy(&self) }
    }
}

/// Applies a long `formula` to the first `len` floats of whole passes, and to some of those after them.
#[inline(always)]
pub fn apply<R: Register>(
    passes: &mut [Line],
    len: u32,
    formula: impl Fn(Vector<R::Four>) -> Vector<R::Four>,
) {
    let at_once = size_of::<R::Four>() / size_of::<Line>();
    for lines in
        passes.chunks_exact_mut(at_once).take((len.div_ceil(WIDTH) as usize).div_ceil(at_once))
    {
        let place = lines.as_mut_ptr().cast::<Vector<R::Four>>();
        // SAFETY: the lines have the size of the registers, and any bits are a value of either.
        unsafe { place.write_unaligned(formula(place.read_unaligned())) };
    }
}

impl<R: Register> From<Line> for Vector<R> {
    #[inline(always)]
    fn from(line: Line) -> Self {
        const { assert!(size_of::<R>() == size_of::<Line>()) };
        // SAFETY: both have the same size, and any bits are a register.
        unsafe { transmute_copy(&line) }
    }
}

impl From<Span<f32>> for Row {
    #[inline(always)]
    fn from(floats: Span<f32>) -> Self {
        Self::new(floats.cast(), Dtype::F32)
    }
}
