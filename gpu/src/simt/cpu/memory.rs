//! The GPU's memory instructions, on the memory of this process.
//!
//! The functions share one contract: what the lanes that take part touch is valid. Alignment is
//! checked as the GPU would demand it.

use core::ptr::with_exposed_provenance_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use super::WIDTH;
use super::atomic::Word;
use crate::simt::lanes::{Lanes, U32, from_fn};
use crate::simt::{F32, Mask, Quad, routine};

pub(in crate::simt) use self::{
    acquire as acquire_from_host, atomic_add as release_add, read_table as read_value,
    release_to_host as release_store, store as store_once, stream_words as shared_words,
};

pub(in crate::simt) type SharedAddress = u64;

#[inline(always)]
#[track_caller]
pub(in crate::simt) fn check_bounds(start: u64, len: u64, limit: u64) {
    assert!(start <= limit && len <= limit - start, "a kernel reached out of bounds");
}

#[inline(always)]
pub(super) fn pointer<T>(address: u64) -> *mut T {
    assert!(address.is_multiple_of(size_of::<T>() as u64), "a kernel made a misaligned access");
    with_exposed_provenance_mut(address as usize)
}

#[inline(always)]
unsafe fn word<'w>(address: u64) -> &'w Word {
    // SAFETY: the caller's contract. Blocks reach such a word through this function alone.
    unsafe { &*pointer(address) }
}

/// Reads `N` neighbouring values for each of the first `lanes` lanes.
#[inline(always)]
unsafe fn read_run<T: Copy + Default, const N: usize>(address: u64, lanes: u32) -> [Lanes<T>; N] {
    let source = pointer::<[T; N]>(address);
    let mut run = [[T::default(); N]; WIDTH];
    // SAFETY: the caller's contract. The first branch is the second with a constant length.
    unsafe {
        if lanes as usize == WIDTH {
            source.copy_to_nonoverlapping(run.as_mut_ptr(), WIDTH);
        } else {
            source.copy_to_nonoverlapping(run.as_mut_ptr(), WIDTH.min(lanes as usize));
        }
    }
    let mut values = [Lanes([T::default(); WIDTH]); N];
    for lane in 0..WIDTH {
        for i in 0..N {
            values[i].0[lane] = run[lane][i];
        }
    }
    values
}

/// Writes `N` neighbouring values for each of the first `lanes` lanes.
#[inline(always)]
unsafe fn write_run<T: Copy, const N: usize>(address: u64, lanes: u32, values: [Lanes<T>; N]) {
    let destination = pointer::<[T; N]>(address);
    for lane in 0..WIDTH.min(lanes as usize) {
        // SAFETY: the caller's contract.
        unsafe { destination.add(lane).write(from_fn(|i| values[i].0[lane])) };
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn load(address: u64, lanes: u32) -> Quad {
    routine!({
        // SAFETY: the caller's contract.
        Quad(unsafe { read_run(address, lanes) })
    })
}

#[inline(always)]
pub(in crate::simt) unsafe fn store(address: u64, lanes: u32, value: Quad) {
    routine!({
        // SAFETY: the caller's contract.
        unsafe { write_run(address, lanes, value.0) }
    })
}

#[inline(always)]
pub(in crate::simt) unsafe fn load_halves(address: u64, lanes: u32) -> [U32; 2] {
    const { assert!(cfg!(target_endian = "little"), "pairs of halves are little-endian") };
    // SAFETY: the caller's contract.
    unsafe { read_run(address, lanes) }
}

#[inline(always)]
pub(in crate::simt) unsafe fn store_halves(address: u64, lanes: u32, words: [U32; 2]) {
    // SAFETY: the caller's contract.
    unsafe { write_run(address, lanes, words) }
}

pub(in crate::simt) unsafe fn gather(address: u64, wide: bool, index: U32, mask: Mask) -> U32 {
    let mut bits = U32::splat(0);
    for lane in (0..WIDTH).filter(|&lane| mask.has(lane)) {
        let index = index.0[lane] as usize;
        // SAFETY: the caller's contract.
        bits.0[lane] = unsafe {
            if wide {
                pointer::<u32>(address).add(index).read()
            } else {
                pointer::<u16>(address).add(index).read().into()
            }
        };
    }
    bits
}

pub(in crate::simt) unsafe fn scatter(address: u64, wide: bool, index: U32, mask: Mask, bits: U32) {
    for lane in (0..WIDTH).filter(|&lane| mask.has(lane)) {
        let (index, bits) = (index.0[lane] as usize, bits.0[lane]);
        // SAFETY: the caller's contract.
        unsafe {
            if wide {
                pointer::<u32>(address).add(index).write(bits);
            } else {
                pointer::<u16>(address).add(index).write(bits as u16);
            }
        }
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn read_u32(address: u64) -> u32 {
    // SAFETY: the caller's contract.
    unsafe { pointer::<u32>(address).read() }
}

#[inline(always)]
pub(in crate::simt) unsafe fn read_table<T>(address: u64) -> T {
    // SAFETY: the caller's contract.
    unsafe { with_exposed_provenance_mut::<T>(address as usize).read() }
}

#[inline(always)]
pub(in crate::simt) fn prefetch(_address: u64, _bytes: u32, _warp: u32, _warps: u32) {}

#[inline(always)]
pub(in crate::simt) fn prefetch_lines(_address: u64, _offset: U32, _mask: Mask) {}

#[inline(always)]
pub(in crate::simt) unsafe fn start_copy(to: u64, from: u64, quads: u32) {
    // SAFETY: the caller's contract.
    unsafe { pointer::<[f32; 4]>(from).copy_to_nonoverlapping(pointer(to), quads as usize) }
}

#[inline(always)]
pub(in crate::simt) fn await_copies() {}

#[inline(always)]
pub(in crate::simt) fn await_launch_ahead() {}

#[inline(always)]
pub(in crate::simt) unsafe fn read_pair(address: u64) -> [u64; 2] {
    let first = pointer::<[u64; 2]>(address).addr() as u64;
    // SAFETY: the caller's contract.
    unsafe { [acquire(first), acquire(first + 8)] }
}

#[inline(always)]
pub(in crate::simt) unsafe fn atomic_add(address: u64, amount: u64) {
    // SAFETY: the caller's contract.
    unsafe { word(address) }.fetch_add(amount, AcqRel);
}

#[inline(always)]
pub(in crate::simt) unsafe fn atomic_swap(address: u64, value: u64) -> u64 {
    // SAFETY: the caller's contract.
    unsafe { word(address) }.swap(value, AcqRel)
}

#[inline(always)]
pub(in crate::simt) unsafe fn release_to_host(address: u64, value: u64) {
    // SAFETY: the caller's contract.
    unsafe { atomic_swap(address, value) };
}

#[inline(always)]
pub(in crate::simt) unsafe fn gather_shared(address: u64, quad: U32, mask: Mask) -> Quad {
    routine!({
        let (source, mut value) = (pointer::<[f32; 4]>(address), Quad::default());
        for lane in 0..WIDTH {
            if mask.has(lane) {
                // SAFETY: the caller's contract.
                let floats = unsafe { source.add(quad.0[lane] as usize).read() };
                for i in 0..4 {
                    value.0[i].0[lane] = floats[i];
                }
            }
        }
        value
    })
}

#[inline(always)]
pub(in crate::simt) unsafe fn store_shared(address: u64, lanes: u32, value: Quad) {
    routine!({
        // SAFETY: the caller's contract.
        unsafe { write_run(address, lanes, value.0) }
    })
}

pub(in crate::simt) unsafe fn scatter_quads_shared(
    address: u64,
    quad: U32,
    mask: Mask,
    value: Quad,
) {
    for lane in (0..WIDTH).filter(|&lane| mask.has(lane)) {
        let floats = from_fn(|i| value.0[i].0[lane]);
        // SAFETY: the caller's contract.
        unsafe { pointer::<[f32; 4]>(address).add(quad.0[lane] as usize).write(floats) };
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn read_shared(address: u64) -> f32 {
    // SAFETY: the caller's contract.
    unsafe { pointer::<f32>(address).read() }
}

#[inline(always)]
pub(in crate::simt) unsafe fn scatter_shared(address: u64, index: U32, mask: Mask, value: F32) {
    for lane in (0..WIDTH).filter(|&lane| mask.has(lane)) {
        // SAFETY: the caller's contract.
        unsafe { pointer::<f32>(address).add(index.0[lane] as usize).write(value.0[lane]) };
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn count_shared(address: u64, index: U32) {
    for index in index.0 {
        // SAFETY: the caller's contract, and a block's warps run on one thread.
        let count = unsafe { &mut *pointer::<u32>(address).add(index as usize) };
        *count = count.wrapping_add(1);
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn pick_shared(address: u64, index: U32, mask: Mask) -> F32 {
    // SAFETY: the caller's contract.
    F32::from_bits(unsafe { gather(address, true, index, mask) })
}

#[inline(always)]
pub(in crate::simt) fn generic_address(address: u64) -> usize {
    address as usize
}

#[inline(always)]
pub(in crate::simt) unsafe fn stream_words<const N: usize>(address: u64, offset: U32) -> [U32; N] {
    let mut words = [U32::splat(0); N];
    for lane in 0..WIDTH {
        // SAFETY: the caller's contract.
        let own = unsafe { pointer::<[u32; N]>(address + u64::from(offset.0[lane])).read() };
        for i in 0..N {
            words[i].0[lane] = own[i];
        }
    }
    words
}

pub(in crate::simt) use stream_words as cached_words;

#[inline(always)]
pub(in crate::simt) unsafe fn stream_some<const N: usize>(
    address: u64,
    start: u32,
    offset: U32,
    active: Mask,
    mut words: [U32; N],
) -> [U32; N] {
    for lane in (0..WIDTH).filter(|&lane| active.has(lane)) {
        let address = address + u64::from(start) + u64::from(offset.0[lane]);
        // SAFETY: the caller's contract.
        let own = unsafe { pointer::<[u32; N]>(address).read() };
        for i in 0..N {
            words[i].0[lane] = own[i];
        }
    }
    words
}

#[inline(always)]
pub(in crate::simt) unsafe fn sum_words(address: u64, quads: u32) -> U32 {
    routine!({
        let start = pointer::<[u32; 4]>(address).cast::<u32>();
        // SAFETY: the caller's contract.
        let words = unsafe { core::slice::from_raw_parts(start, 4 * quads as usize) };
        let mut sums = U32::splat(0);
        sums.0[0] = words.iter().fold(0, |sum, &word| word.wrapping_add(sum));
        sums
    })
}

#[inline(always)]
pub(in crate::simt) unsafe fn acquire(address: u64) -> u64 {
    // SAFETY: the caller's contract.
    unsafe { word(address) }.load(Acquire)
}
