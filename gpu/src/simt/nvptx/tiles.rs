//! What only a prefill uses: tensor cores for floats, what feeds them, and approximations.
//!
//! LLVM's intrinsics for `mma` and `ldmatrix` take types that Rust cannot name. So those are assembly, which
//! is not `pure`, and so is never moved into a branch.
//!
//! The unsafe functions have the contract of those in `memory`.

use core::arch::asm;

use super::memory::only_if;
use crate::simt::lanes::{Lanes, from_fn};
use crate::simt::{F32, Mask, Quad, Sums, Tile, U32};

/// What each warp of a block keeps in its registers from one phase to the next.
pub(crate) struct Kept<T, const WARPS: usize>(T);

impl<T: Copy, const WARPS: usize> Kept<T, WARPS> {
    #[inline(always)]
    pub fn new(value: T) -> Self {
        Self(value)
    }

    #[inline(always)]
    pub fn of(&mut self, _warp: u32) -> &mut T {
        &mut self.0
    }
}

#[inline(always)]
pub(in crate::simt) fn add_float_products(sums: Sums, a: Tile, b: Tile, is_bf16: bool) -> Sums {
    let ([a0, a1, a2, a3], b) = (a.0.map(|it| it.0[0]), b.0.map(|it| it.0[0]));
    let [mut first, mut second] =
        sums.0.map(|Quad([a, b, c, d])| [[a.0[0], b.0[0]], [c.0[0], d.0[0]]]);
    for half in 0..2 {
        let (([c0, c1], [c2, c3]), [b0, b1]) =
            ((&mut first[half], &mut second[half]), [b[half], b[half + 2]]);
        macro_rules! multiply {
            ($type:literal) => {
                asm!(concat!("mma.sync.aligned.m16n8k16.row.col.f32.", $type, ".", $type, ".f32 ",
                    "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};"),
                    inout(reg32) *c0, inout(reg32) *c1, inout(reg32) *c2, inout(reg32) *c3,
                    in(reg32) a0, in(reg32) a1, in(reg32) a2, in(reg32) a3, in(reg32) b0, in(reg32) b1,
                    options(nomem, nostack))
            };
        }
        // SAFETY: kernel code branches only on values that the whole warp shares.
        unsafe { if is_bf16 { multiply!("bf16") } else { multiply!("f16") } };
    }
    Sums([first, second].map(|[[a, b], [c, d]]| Quad([a, b, c, d].map(F32::splat))))
}

#[inline(always)]
pub(in crate::simt) fn narrow_pair(low: F32, high: F32, is_bf16: bool) -> U32 {
    let pair;
    // SAFETY: a conversion between registers.
    unsafe {
        if is_bf16 {
            asm!("cvt.rn.bf16x2.f32 {}, {}, {};", out(reg32) pair, in(reg32) high.0[0],
                in(reg32) low.0[0], options(pure, nomem, nostack));
        } else {
            asm!("cvt.rn.f16x2.f32 {}, {}, {};", out(reg32) pair, in(reg32) high.0[0],
                in(reg32) low.0[0], options(pure, nomem, nostack));
        }
    }
    Lanes([pair])
}

#[inline(always)]
pub(in crate::simt) fn affine_pair(pair: U32, scale_and_bias: U32) -> U32 {
    let result;
    // SAFETY: arithmetic on registers. The moves cost nothing, as an operand can name one half twice.
    unsafe {
        asm!("{{ .reg .b16 s, b; .reg .b32 x, ss, bb; mov.b32 {{s, b}}, {2};",
            "mov.b32 ss, {{s, s}}; mov.b32 bb, {{b, b}}; mov.b32 x, 0x64006400;",
            "sub.rn.f16x2 x, {1}, x; fma.rn.f16x2 {0}, x, ss, bb; }}",
            out(reg32) result, in(reg32) pair.0[0], in(reg32) scale_and_bias.0[0],
            options(pure, nomem, nostack));
    }
    Lanes([result])
}

#[inline(always)]
pub(in crate::simt) fn opaque(value: u32) -> u32 {
    let same;
    // SAFETY: a move between registers.
    unsafe {
        asm!("mov.u32 {}, {};", out(reg32) same, in(reg32) value, options(pure, nomem, nostack))
    };
    same
}

macro_rules! approximations {
    ($($name:ident = $instruction:literal),*) => {$(
        #[inline(always)]
        pub(in crate::simt) fn $name(x: f32) -> f32 {
            let y;
            // SAFETY: arithmetic on registers.
            unsafe {
                asm!(concat!($instruction, ".approx.ftz.f32 {}, {};"), out(reg32) y, in(reg32) x,
                    options(pure, nomem, nostack));
            }
            y
        }
    )*};
}

approximations!(exp2 = "ex2", log2 = "lg2", inverse = "rcp", inverse_root = "rsqrt");

#[inline(always)]
pub(in crate::simt) unsafe fn load_squares(
    address: u32,
    offset: U32,
    transposes: bool,
) -> [U32; 4] {
    let (address, mut v) = (address + offset.0[0], [0; 4]);
    // SAFETY: the caller's contract, and the whole warp is here.
    unsafe {
        if transposes {
            asm!("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {{{}, {}, {}, {}}}, [{}];",
                out(reg32) v[0], out(reg32) v[1], out(reg32) v[2], out(reg32) v[3],
                in(reg32) address, options(nostack));
        } else {
            asm!("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{{}, {}, {}, {}}}, [{}];",
                out(reg32) v[0], out(reg32) v[1], out(reg32) v[2], out(reg32) v[3],
                in(reg32) address, options(nostack));
        }
    }
    v.map(U32::splat)
}

#[inline(always)]
pub(in crate::simt) unsafe fn fetch(to: u32, place: U32, from: u64, offset: U32, mask: Mask) {
    only_if!(mask.has(0), "cp.async.cg.shared.global [{}], [{}], 16", in(reg32) to + place.0[0],
        in(reg64) from + u64::from(offset.0[0]), options(nostack));
}

#[inline(always)]
pub(in crate::simt) fn await_fetches<const LEFT: u32>() {
    // SAFETY: each lane waits for its own copies.
    unsafe {
        asm!("cp.async.commit_group;", "cp.async.wait_group {};", const LEFT, options(nostack));
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn pick_words<const N: usize>(
    address: u64,
    place: U32,
    mask: Mask,
) -> [U32; N] {
    let (address, mut v) = (address + 4 * u64::from(place.0[0]), [0; 4]);
    if N == 2 {
        only_if!(mask.has(0), "ld.global.v2.u32 {{{}, {}}}, [{}]", inout(reg32) v[0],
            inout(reg32) v[1], in(reg64) address, options(readonly, nostack));
    } else {
        only_if!(mask.has(0), "ld.global.v4.u32 {{{}, {}, {}, {}}}, [{}]", inout(reg32) v[0],
            inout(reg32) v[1], inout(reg32) v[2], inout(reg32) v[3], in(reg64) address,
            options(readonly, nostack));
    }
    from_fn(|i| Lanes([v[i]]))
}

#[inline(always)]
pub(in crate::simt) unsafe fn put_words<const N: usize>(
    address: u64,
    place: U32,
    mask: Mask,
    words: [U32; N],
) {
    let address = address + 4 * u64::from(place.0[0]);
    let v: [u32; 4] = from_fn(|i| words[i % N].0[0]);
    if N == 2 {
        only_if!(mask.has(0), "st.global.v2.u32 [{}], {{{}, {}}}", in(reg64) address,
            in(reg32) v[0], in(reg32) v[1], options(nostack));
    } else {
        only_if!(mask.has(0), "st.global.v4.u32 [{}], {{{}, {}, {}, {}}}", in(reg64) address,
            in(reg32) v[0], in(reg32) v[1], in(reg32) v[2], in(reg32) v[3], options(nostack));
    }
}

#[inline(always)]
pub(in crate::simt) unsafe fn put_shared_words<const N: usize>(
    address: u32,
    offset: U32,
    words: [U32; N],
) {
    let (address, v): (_, [u32; 4]) = (address + offset.0[0], from_fn(|i| words[i % N].0[0]));
    // SAFETY: the caller's contract.
    unsafe {
        if N == 2 {
            asm!("st.shared.v2.u32 [{}], {{{}, {}}};", in(reg32) address, in(reg32) v[0],
                in(reg32) v[1], options(nostack));
        } else {
            asm!("st.shared.v4.u32 [{}], {{{}, {}, {}, {}}};", in(reg32) address, in(reg32) v[0],
                in(reg32) v[1], in(reg32) v[2], in(reg32) v[3], options(nostack));
        }
    }
}
