//! Loads from one split of the cache, and the sums across lanes that follow them.

use core::ops::Range;

use super::Layout;
use super::job::{Job, Split};
use super::layout::{OCTET, SPLIT};
use super::splits::Seat;
use crate::op::Context;
use crate::simt::{Dtype, F32, LINE_BYTES, Quad, Span, U32, WARP, lane};

/// Positions that a lane loads at once.
pub(super) const LOADS: usize = 4;

/// More fetches would not fit in the registers.
const MAX_DEPTH: u32 = 2;

/// Fetches that a warp starts at once, for entries of such a type.
#[inline(always)]
pub(super) const fn depth(dtype: Dtype) -> u32 {
    if matches!(dtype, Dtype::F32) { 1 } else { MAX_DEPTH }
}

/// Those that a warp has in flight. It starts the next as soon as it has used one, and behind a branch,
/// since `ptxas` would otherwise move each load down to its use.
pub(super) type Fetches = [Fetch; MAX_DEPTH as usize];

/// Entries that a token attends to. What lies beyond them may be anything, and is never read.
#[derive(Clone, Copy)]
pub(super) struct Entries {
    bytes: Span<u8>,
    pub len: u32,
    /// Its [`depth`].
    pub depth: u32,
    pub entry_len: u32,
    dtype: Dtype,
}

/// Octets on their way from memory. Those of f32 would take twice the registers, so for them this
/// holds only where they are.
#[derive(Clone, Copy)]
pub(super) struct Fetch([[U32; 4]; LOADS]);

impl Entries {
    #[inline(always)]
    pub fn of_job(layout: &Layout, cx: &Context, job: &Job) -> Self {
        let (len, entry_len) = (job.position + 1, layout.entry_len());
        Self { bytes: job.entries(layout, cx), len, depth: 1, entry_len, dtype: layout.dtype }
    }

    /// Those of a job, narrowed to one of its splits.
    #[inline(always)]
    pub fn of_split(self, split: Split) -> Self {
        let (len, size) =
            (SPLIT.min(self.len - split.start()), self.entry_len * self.dtype.bytes());
        let bytes = self.bytes.part(u64::from(split.start()) * u64::from(size), len * size);
        Self { bytes, len, ..self }
    }

    /// The same, with their type as a constant.
    #[inline(always)]
    pub fn known(self, dtype: Dtype) -> Self {
        Self { dtype, depth: depth(dtype), ..self }
    }

    #[inline(always)]
    pub fn prefetch_among(self, warp: u32, warps: u32) {
        self.bytes.prefetch_among(warp, warps);
    }

    /// One warp's part in having the L2 cache fetch these `elements` of each entry. Two lanes share one.
    #[inline(always)]
    pub fn prefetch_part(self, elements: Range<u32>, seat: Seat) {
        let (size, mut first) = (self.dtype.bytes(), seat.place * (WARP / 2));
        while first < self.len {
            let entry = ((lane() >> 1) + first) * (self.entry_len * size);
            let mut start = elements.start * size;
            while start < elements.end * size {
                let own = ((lane() & 1) * LINE_BYTES + start).min(elements.end * size - 1);
                self.bytes.prefetch_lines(entry + own);
                start += 2 * LINE_BYTES;
            }
            first += seat.count * (WARP / 2);
        }
    }

    /// Has each lane load its `octet` of the positions from its `first` on, which are `step` apart.
    /// Past the last position or octet it gets that one again, which must then meet a zero.
    #[inline(always)]
    pub fn fetch(self, first: U32, step: u32, octet: U32) -> Fetch {
        let (size, mut words) = (self.dtype.bytes(), [[U32::splat(0); 4]; LOADS]);
        let in_entry = (octet * OCTET).min(self.entry_len - OCTET) * size;
        for i in 0..LOADS {
            let position = (first + i as u32 * step).min(self.len - 1);
            words[i][0] = position * (self.entry_len * size) + in_entry;
            if self.dtype != Dtype::F32 {
                words[i] = self.bytes.stream(0, words[i][0]);
            }
        }
        Fetch(words)
    }

    /// Waits for the octets, and gives each as two quads.
    #[inline(always)]
    pub fn widen(self, fetch: &Fetch) -> [[Quad; 2]; LOADS] {
        match self.dtype {
            Dtype::Bf16 => fetch.widen(Dtype::Bf16),
            Dtype::F16 => fetch.widen(Dtype::F16),
            Dtype::F32 => {
                let mut octets = [[Quad::default(); 2]; LOADS];
                for i in 0..2 * LOADS {
                    octets[i / 2][i % 2] =
                        quad_at(self.bytes, i as u32 % 2 * 16, fetch.0[i / 2][0]);
                }
                octets
            }
        }
    }
}

impl Fetch {
    #[inline(always)]
    pub fn none() -> Self {
        Self([[U32::splat(0); 4]; LOADS])
    }

    #[inline(always)]
    fn widen(&self, dtype: Dtype) -> [[Quad; 2]; LOADS] {
        let mut octets = [[Quad::default(); 2]; LOADS];
        for i in 0..2 * LOADS {
            let (words, half) = (&self.0[i / 2], i % 2);
            let ([a, b], [c, d]) =
                (dtype.widen_pair(words[2 * half]), dtype.widen_pair(words[2 * half + 1]));
            octets[i / 2][half] = Quad([a, b, c, d]);
        }
        octets
    }
}

/// For each lane, the four floats at `start` plus its `offset`, in bytes.
#[inline(always)]
pub(super) fn quad_at(bytes: Span<u8>, start: u32, offset: U32) -> Quad {
    let [a, b, c, d] = bytes.stream(start, offset);
    Quad([F32::from_bits(a), F32::from_bits(b), F32::from_bits(c), F32::from_bits(d)])
}

/// Adds up each of `N` sums over the lanes that differ in the bits of `distances`. The lowest bits of
/// its index then say which lane has a sum, and the others where among the first of `sums`.
#[inline(always)]
pub(super) fn join_all<const N: usize, const LEVELS: usize>(
    sums: &mut [F32; N],
    distances: [u32; LEVELS],
) {
    for level in 0..LEVELS {
        for i in 0..N / 2 {
            if i < N >> (level + 1) {
                sums[i] = sums[2 * i].join(sums[2 * i + 1], distances[level]);
            }
        }
    }
}
