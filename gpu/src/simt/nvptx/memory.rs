//! Loads, stores and copies.
//!
//! The functions share one contract: what the lanes that take part touch is valid, and aligned to
//! the size of the access.

use core::arch::{asm, nvptx};

use super::{ALL_LANES, COPIES_IN_BACKGROUND, of_first_lane, this_lane, warp_barrier};
use crate::simt::lanes::{Lanes, U32};
use crate::simt::{F32, LINE_BYTES, MAX_COPY, MAX_SUMMED_BYTES, Mask, PASS, Quad, WARP};

pub(in crate::simt) type SharedAddress = u32;

#[inline(always)]
pub(in crate::simt) fn check_bounds(_start: u64, _len: u64, _limit: u64) {}

/// An instruction in the lanes for which `$active` holds. Given a branch, LLVM may merge it with one that
/// the warp takes as a whole, and then `ptxas` prepares every op for warps that have split.
#[cfg(not(module = "delta_step"))]
macro_rules! only_if {
    ($active:expr, $instruction:expr, $($operands:tt)*) => {
        // SAFETY: the caller's contract.
        unsafe {
            asm!(concat!("{{ .reg .pred p; setp.ne.u32 p, {}, 0; @p ", $instruction, "; }}"),
                in(reg32) u32::from($active), $($operands)*)
        }
    };
}

/// The step's kernels call no op, and need fewer registers with the branch.
#[cfg(module = "delta_step")]
macro_rules! only_if {
    ($active:expr, $instruction:expr, $($operands:tt)*) => {
        if $active {
            // SAFETY: the caller's contract.
            unsafe { asm!(concat!($instruction, ";"), $($operands)*) }
        }
    };
}

pub(super) use only_if;

/// The quad at `$address` if `$active`, or else zeros.
macro_rules! load_quad {
    ($instruction:literal, $class:ident $address:expr, $active:expr) => {{
        let mut v = [0.0; 4];
        only_if!($active, concat!($instruction, ".v4.f32 {{{}, {}, {}, {}}}, [{}]"),
            inout(reg32) v[0], inout(reg32) v[1], inout(reg32) v[2], inout(reg32) v[3],
            in($class) $address, options(readonly, nostack));
        Quad(v.map(F32::splat))
    }};
}

/// Writes a quad at `$address` if `$active`.
macro_rules! store_quad {
    ($instruction:literal, $class:ident $address:expr, $active:expr, $value:expr) => {{
        let v = $value.0.map(|lanes| lanes.0[0]);
        only_if!($active, concat!($instruction, ".v4.f32 [{}], {{{}, {}, {}, {}}}"),
            in($class) $address, in(reg32) v[0], in(reg32) v[1], in(reg32) v[2], in(reg32) v[3],
            options(nostack));
    }};
}

/// This lane's address in a run of pieces of `bytes` each.
#[inline(always)]
fn own(address: u64, bytes: u32) -> u64 {
    address + u64::from(this_lane() * bytes)
}

#[inline(always)]
pub(in crate::simt) unsafe fn load(address: u64, lanes: u32) -> Quad {
    load_quad!("ld.global", reg64 own(address, 16), this_lane() < lanes)
}

/// Copies `quads` groups of four floats, at most `MAX_COPY` floats.
#[inline(always)]
pub(in crate::simt) unsafe fn start_copy(to: u32, from: u64, quads: u32) {
    const ROUNDS: usize = (MAX_COPY / PASS) as usize;
    let (to, from) = (to + 16 * this_lane(), own(from, 16));
    let takes_part = |round: usize| this_lane() + WARP * (round as u32) < quads;
    let mut held = [Quad::default(); ROUNDS];
    // SAFETY: a barrier for the whole warp, whose lanes may still be reading what was there.
    unsafe { warp_barrier(ALL_LANES) };
    for round in 0..ROUNDS {
        let (to, from) = (to + 4 * PASS * round as u32, from + u64::from(4 * PASS) * round as u64);
        if !COPIES_IN_BACKGROUND {
            held[round] = load_quad!("ld.global.cg", reg64 from, takes_part(round));
        } else if takes_part(round) {
            // SAFETY: the caller's contract.
            unsafe {
                asm!("cp.async.ca.shared.global [{}], [{}], 16;", in(reg32) to, in(reg64) from,
                    options(nostack));
            }
        }
    }
    if !COPIES_IN_BACKGROUND {
        for round in 0..ROUNDS {
            let to = to + 4 * PASS * round as u32;
            store_quad!("st.shared", reg32 to, takes_part(round), held[round]);
        }
    }
}

#[inline(always)]
pub(in crate::simt) fn await_copies() {
    // SAFETY: each lane waits for its own copies, and then the whole warp for each other.
    unsafe {
        if COPIES_IN_BACKGROUND {
            asm!("cp.async.wait_all;", options(nostack));
        }
        warp_barrier(ALL_LANES);
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn store(address: u64, lanes: u32, value: Quad) {
    store_quad!("st.global", reg64 own(address, 16), this_lane() < lanes, value)
}

#[inline(always)]
pub(in crate::simt) unsafe fn store_once(address: u64, lanes: u32, value: Quad) {
    store_quad!("st.global.cs", reg64 own(address, 16), this_lane() < lanes, value)
}

#[inline(always)]
pub(in crate::simt) unsafe fn load_halves(address: u64, lanes: u32) -> [U32; 2] {
    let mut words = [0; 2];
    only_if!(this_lane() < lanes, "ld.global.v2.u32 {{{}, {}}}, [{}]", inout(reg32) words[0],
        inout(reg32) words[1], in(reg64) own(address, 8), options(readonly, nostack));
    words.map(U32::splat)
}

#[inline(always)]
pub(in crate::simt) unsafe fn store_halves(address: u64, lanes: u32, words: [U32; 2]) {
    only_if!(this_lane() < lanes, "st.global.v2.u32 [{}], {{{}, {}}}", in(reg64) own(address, 8),
        in(reg32) words[0].0[0], in(reg32) words[1].0[0], options(nostack));
}

#[inline(always)]
pub(in crate::simt) unsafe fn gather(address: u64, wide: bool, index: U32, mask: Mask) -> U32 {
    let (index, mut bits) = (u64::from(index.0[0]), 0);
    if wide {
        only_if!(mask.has(0), "ld.global.u32 {}, [{}]", inout(reg32) bits,
            in(reg64) address + 4 * index, options(readonly, nostack));
    } else {
        only_if!(mask.has(0), "ld.global.u16 {}, [{}]", inout(reg32) bits,
            in(reg64) address + 2 * index, options(readonly, nostack));
    }
    Lanes([bits])
}

#[inline(always)]
pub(in crate::simt) unsafe fn scatter(address: u64, wide: bool, index: U32, mask: Mask, bits: U32) {
    let (index, bits) = (u64::from(index.0[0]), bits.0[0]);
    if wide {
        only_if!(mask.has(0), "st.global.u32 [{}], {}", in(reg64) address + 4 * index,
            in(reg32) bits, options(nostack));
    } else {
        only_if!(mask.has(0), "st.global.u16 [{}], {}", in(reg64) address + 2 * index,
            in(reg32) bits, options(nostack));
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn read_u32(address: u64) -> u32 {
    let bits;
    // SAFETY: the caller's contract.
    unsafe {
        asm!("ld.global.u32 {}, [{}];", out(reg32) bits, in(reg64) address,
            options(readonly, nostack));
    }
    bits
}

#[inline(always)]
pub(in crate::simt) unsafe fn read_table<T>(address: u64) -> T {
    const { assert!(size_of::<T>() == 2 || (align_of::<T>() == 8 && size_of::<T>() <= 32)) };
    let mut words = [0u64; 4];
    // SAFETY: the caller's contract. The words then hold a `T` that the host wrote.
    unsafe {
        if size_of::<T>() == 2 {
            asm!("ld.param.u16 {}, [{}];", out(reg64) words[0], in(reg64) address,
                options(pure, nomem, nostack));
        }
        for i in 0..size_of::<T>() / 8 {
            asm!("ld.param.u64 {}, [{}];", out(reg64) words[i], in(reg64) address + 8 * i as u64,
                options(pure, nomem, nostack));
        }
        core::mem::transmute_copy(&words)
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn read_value<T>(address: u64) -> T {
    const { assert!(align_of::<T>() == 8 && size_of::<T>() <= 32) };
    let mut words = [0u64; 4];
    // SAFETY: the caller's contract. The words then hold a `T` that the host wrote.
    unsafe {
        for i in 0..size_of::<T>() / 8 {
            asm!("ld.global.u64 {}, [{}];", out(reg64) words[i], in(reg64) address + 8 * i as u64,
                options(readonly, nostack));
        }
        core::mem::transmute_copy(&words)
    }
}

#[inline(always)]
pub(in crate::simt) fn prefetch(address: u64, bytes: u32, warp: u32, warps: u32) {
    let mut offset = (warp * WARP + this_lane()) * LINE_BYTES;
    while offset < bytes {
        // SAFETY: a prefetch changes nothing that a program can see.
        unsafe {
            asm!("prefetch.global.L2 [{}];", in(reg64) address + u64::from(offset),
                options(readonly, nostack));
        }
        offset += warps * WARP * LINE_BYTES;
    }
}

#[inline(always)]
pub(in crate::simt) fn prefetch_lines(address: u64, offset: U32, mask: Mask) {
    only_if!(mask.has(0), "prefetch.global.L2 [{}]", in(reg64) address + u64::from(offset.0[0]),
        options(readonly, nostack));
}

#[inline(always)]
pub(in crate::simt) unsafe fn read_pair(address: u64) -> [u64; 2] {
    let mut words = [0; 2];
    // SAFETY: the caller's contract, as blocks have one dimension and this adds zero. Were the
    // address the same in all lanes, `ptxas` would wait for the words at once, to make them uniform.
    unsafe {
        let address = address + nvptx::_thread_idx_y() as u64;
        asm!("ld.relaxed.gpu.global.v2.u64 {{{}, {}}}, [{}];", out(reg64) words[0],
            out(reg64) words[1], in(reg64) address, options(nostack));
    }
    words
}

#[inline(always)]
pub(in crate::simt) unsafe fn atomic_add(address: u64, amount: u64) {
    // SAFETY: the caller's contract, as only lane 0 takes part. With an address that differs by
    // lane, `ptxas` does not spend instructions on merging the lanes' additions.
    unsafe {
        asm!("{{ .reg .pred first; setp.eq.u32 first, {}, 0;",
            "@first red.relaxed.gpu.global.add.u64 [{}], {}; }}",
            in(reg32) this_lane(), in(reg64) own(address, 8), in(reg64) amount, options(nostack));
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn atomic_swap(address: u64, value: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: the caller's contract, and the whole warp reaches the shuffles.
    unsafe {
        if this_lane() == 0 {
            asm!("atom.relaxed.gpu.global.exch.b64 {}, [{}], {};", out(reg64) old,
                in(reg64) address, in(reg64) value, options(nostack));
        }
        of_first_lane(old)
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn release_to_host(address: u64, value: u64) {
    // SAFETY: the caller's contract. The barrier puts the other lanes' writes before the release.
    unsafe {
        warp_barrier(ALL_LANES);
        if this_lane() == 0 {
            asm!("st.release.sys.global.u64 [{}], {};", in(reg64) address, in(reg64) value,
                options(nostack));
        }
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn gather_shared(address: u32, quad: U32, mask: Mask) -> Quad {
    load_quad!("ld.shared", reg32 address + 16 * quad.0[0], mask.has(0))
}

#[inline(always)]
pub(in crate::simt) unsafe fn store_shared(address: u32, lanes: u32, value: Quad) {
    store_quad!("st.shared", reg32 address + 16 * this_lane(), this_lane() < lanes, value)
}

#[inline(always)]
pub(in crate::simt) unsafe fn scatter_quads_shared(
    address: u32,
    quad: U32,
    mask: Mask,
    value: Quad,
) {
    store_quad!("st.shared", reg32 address + 16 * quad.0[0], mask.has(0), value)
}

#[inline(always)]
pub(in crate::simt) unsafe fn read_shared(address: u32) -> f32 {
    let value;
    // SAFETY: the caller's contract.
    unsafe {
        asm!("ld.shared.f32 {}, [{}];", out(reg32) value, in(reg32) address,
            options(readonly, nostack));
    }
    value
}

#[inline(always)]
pub(in crate::simt) unsafe fn scatter_shared(address: u32, index: U32, mask: Mask, value: F32) {
    only_if!(mask.has(0), "st.shared.f32 [{}], {}", in(reg32) address + 4 * index.0[0],
        in(reg32) value.0[0], options(nostack));
}

#[inline(always)]
pub(in crate::simt) unsafe fn count_shared(address: u32, index: U32) {
    // SAFETY: the caller's contract.
    unsafe {
        asm!("red.shared.add.u32 [{}], 1;", in(reg32) address + 4 * index.0[0], options(nostack));
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn pick_shared(address: u32, index: U32, mask: Mask) -> F32 {
    let mut value = 0.0;
    only_if!(mask.has(0), "ld.shared.f32 {}, [{}]", inout(reg32) value,
        in(reg32) address + 4 * index.0[0], options(readonly, nostack));
    Lanes([value])
}

#[inline(always)]
pub(in crate::simt) fn generic_address(address: u32) -> usize {
    let generic;
    // SAFETY: a conversion between registers.
    unsafe {
        asm!("cvta.shared.u64 {}, {};", out(reg64) generic, in(reg64) u64::from(address),
            options(pure, nomem, nostack));
    }
    generic
}

/// The `$n` words at `$address`, where `$n` is 1, 2 or 4.
macro_rules! load_words {
    ($instruction:literal, $class:ident $address:expr, $n:expr) => {{
        let mut v = [0; 4];
        // SAFETY: the caller's contract.
        unsafe {
            if $n == 1 {
                asm!(concat!($instruction, ".u32 {}, [{}];"), out(reg32) v[0], in($class) $address,
                    options(readonly, nostack));
            } else if $n == 2 {
                asm!(concat!($instruction, ".v2.u32 {{{}, {}}}, [{}];"), out(reg32) v[0],
                    out(reg32) v[1], in($class) $address, options(readonly, nostack));
            } else {
                asm!(concat!($instruction, ".v4.u32 {{{}, {}, {}, {}}}, [{}];"),
                    out(reg32) v[0], out(reg32) v[1], out(reg32) v[2], out(reg32) v[3],
                    in($class) $address, options(readonly, nostack));
            }
        }
        crate::simt::lanes::from_fn(|i| Lanes([v[i]]))
    }};
}

#[inline(always)]
pub(in crate::simt) unsafe fn stream_words<const N: usize>(address: u64, offset: U32) -> [U32; N] {
    load_words!("ld.global.cs", reg64 address + u64::from(offset.0[0]), N)
}

#[inline(always)]
pub(in crate::simt) unsafe fn cached_words<const N: usize>(address: u64, offset: U32) -> [U32; N] {
    load_words!("ld.global", reg64 address + u64::from(offset.0[0]), N)
}

#[inline(always)]
pub(in crate::simt) unsafe fn stream_some<const N: usize>(
    address: u64,
    start: u32,
    offset: U32,
    active: Mask,
    words: [U32; N],
) -> [U32; N] {
    let mut v: [u32; 4] = crate::simt::lanes::from_fn(|i| words[i % N].0[0]);
    let address = address + u64::from(offset.0[0]) + u64::from(start);
    if N == 1 {
        only_if!(active.has(0), "ld.global.cs.u32 {}, [{}]", inout(reg32) v[0], in(reg64) address,
            options(readonly, nostack));
    } else if N == 2 {
        only_if!(active.has(0), "ld.global.cs.v2.u32 {{{}, {}}}, [{}]", inout(reg32) v[0],
            inout(reg32) v[1], in(reg64) address, options(readonly, nostack));
    } else {
        only_if!(active.has(0), "ld.global.cs.v4.u32 {{{}, {}, {}, {}}}, [{}]", inout(reg32) v[0],
            inout(reg32) v[1], inout(reg32) v[2], inout(reg32) v[3], in(reg64) address,
            options(readonly, nostack));
    }
    crate::simt::lanes::from_fn(|i| Lanes([v[i]]))
}

#[inline(always)]
pub(in crate::simt) unsafe fn sum_words(address: u64, quads: u32) -> U32 {
    const ROUNDS: usize = (MAX_SUMMED_BYTES / (4 * PASS)) as usize;
    let mut held = [Quad::default(); ROUNDS];
    for round in 0..ROUNDS {
        let from = own(address, 16) + u64::from(4 * PASS) * round as u64;
        held[round] =
            load_quad!("ld.global.cs", reg64 from, this_lane() + WARP * (round as u32) < quads);
    }
    let mut sum = U32::splat(0);
    for i in 0..4 * ROUNDS {
        sum = sum + held[i / 4].0[i % 4].to_bits();
    }
    sum
}

#[inline(always)]
pub(in crate::simt) unsafe fn shared_words<const N: usize>(address: u32, offset: U32) -> [U32; N] {
    // Else `ptxas` moves the load down to its use.
    load_words!("ld.volatile.shared", reg32 address + offset.0[0], N)
}

#[inline(always)]
pub(in crate::simt) unsafe fn release_add(address: u64, amount: u64) {
    // SAFETY: the caller's contract. The barrier puts the other lanes' writes before the release.
    unsafe {
        warp_barrier(ALL_LANES);
        asm!("{{ .reg .pred first; setp.eq.u32 first, {}, 0;",
            "@first red.release.gpu.global.add.u64 [{}], {}; }}",
            in(reg32) this_lane(), in(reg64) own(address, 8), in(reg64) amount, options(nostack));
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn acquire(address: u64) -> u64 {
    let word;
    // SAFETY: the caller's contract.
    unsafe {
        asm!("ld.acquire.gpu.global.u64 {}, [{}];", out(reg64) word, in(reg64) address,
            options(nostack));
    }
    word
}

#[inline(always)]
pub(in crate::simt) unsafe fn release_store(address: u64, value: u64) {
    // SAFETY: the caller's contract. The barrier puts the other lanes' accesses before the release.
    unsafe {
        warp_barrier(ALL_LANES);
        if this_lane() == 0 {
            asm!("st.release.gpu.global.u64 [{}], {};", in(reg64) address, in(reg64) value,
                options(nostack));
        }
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn acquire_from_host(address: u64) -> u64 {
    let mut word = 0;
    // SAFETY: the caller's contract, and the whole warp is here. One lane reads, as each read of
    // host memory may be a request of its own, with another answer.
    unsafe {
        if this_lane() == 0 {
            asm!("ld.acquire.sys.global.u64 {}, [{}];", out(reg64) word, in(reg64) address,
                options(nostack));
        }
        warp_barrier(ALL_LANES);
        of_first_lane(word)
    }
}
