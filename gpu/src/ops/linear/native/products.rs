//! The inner loops: a tile times each route's inputs.

use super::super::tiling::segment_passes;
use super::super::{CHUNK, GROUP_BYTES, Layout};
use super::inputs::{CLASSES, Inputs};
use super::weights::{self, PLANE_BYTES};
use crate::math::Floats;
use crate::native::sums::tree;
use crate::native::tuning::WEIGHTS_AHEAD_BYTES;
use crate::native::{Line, Register, Vector, apart, prefetch, unrolled};
use crate::simt::{Dtype, Span};

/// For each term, the sum of each class so far in a segment. All are zero between segments.
pub type Sums = [[Line; CLASSES]];

/// Sets each route's `totals`.
#[inline(always)]
pub fn multiply<R: Register>(
    layout: &Layout,
    bytes: Span<u8>,
    inputs: &Inputs,
    sums: &mut Sums,
    totals: &mut [Line],
) {
    let tile = Tile { layout, bytes, inputs };
    totals.fill(Line::default());
    match (layout.bits, layout.dtype) {
        (2, _) => apart!(R, tile.with_codes::<R, 2>(sums, totals)),
        (3, _) => apart!(R, tile.with_codes::<R, 3>(sums, totals)),
        (4, _) => apart!(R, tile.with_codes::<R, 4>(sums, totals)),
        (5, _) => apart!(R, tile.with_codes::<R, 5>(sums, totals)),
        (6, _) => apart!(R, tile.with_codes::<R, 6>(sums, totals)),
        (8, _) => apart!(R, tile.with_codes::<R, 8>(sums, totals)),
        (_, Dtype::Bf16) => apart!(R, tile.with_floats::<R>(Dtype::Bf16, sums, totals)),
        (_, Dtype::F16) => apart!(R, tile.with_floats::<R>(Dtype::F16, sums, totals)),
        (_, Dtype::F32) => apart!(R, tile.with_floats::<R>(Dtype::F32, sums, totals)),
    }
}

struct Tile<'t> {
    layout: &'t Layout,
    bytes: Span<u8>,
    inputs: &'t Inputs<'t>,
}

impl Tile<'_> {
    #[inline(always)]
    fn with_codes<R: Register, const BITS: u32>(&self, sums: &mut Sums, totals: &mut [Line]) {
        let (layout, routes) = (Layout { bits: BITS, ..*self.layout }, self.inputs.routes);
        let (chunks, chunk_bytes) = (layout.chunks(), layout.chunk_bytes());
        let (codes_bytes, ahead) = (chunks * chunk_bytes, Ahead::new(&layout));
        let mut in_segment = 0;
        for pass in 0..chunks.div_ceil(CLASSES as u32) {
            let ((terms, present), first) =
                (self.inputs.terms(pass as usize), pass * CLASSES as u32);
            for (class, chunk) in (0..CLASSES).zip(first..chunks) {
                let start = chunk * chunk_bytes;
                let group = self
                    .bytes
                    .part(codes_bytes + (chunk >> layout.group_shift) * GROUP_BYTES, GROUP_BYTES);
                ahead.fetch(self.bytes, start, chunk_bytes, group);

                let codes = weights::codes::<R, BITS>(self.bytes.part(start, chunk_bytes));
                let [scale, bias] = weights::scales::<R>(group, layout.dtype);
                let mut left = present;
                while left != 0 {
                    let number = left.trailing_zeros() as usize;
                    left &= left - 1;
                    let (term, sum) = (&terms[number], &mut sums[number][class]);
                    let (step, input_sum) =
                        (term[CLASSES][2 * class], term[CLASSES][2 * class + 1]);
                    let value = dot(&codes, &term[class], BITS).mul_add(scale, bias * input_sum);
                    *sum = value.mul_add(step, *sum).line();
                }
            }
            in_segment |= present;
            if (pass + 1).is_multiple_of(segment_passes(BITS)) || first + CLASSES as u32 >= chunks {
                for route in 0..routes {
                    let mut sum = take_sum::<R>(&mut sums[route]);
                    if in_segment >> (routes + route) & 1 != 0 {
                        sum = sum + take_sum(&mut sums[routes + route]);
                    }
                    totals[route] = (sum + totals[route]).line();
                }
                in_segment = 0;
            }
        }
    }

    /// A class is one long chain of multiply-adds, so the classes of a segment take turns.
    #[inline(always)]
    fn with_floats<R: Register>(&self, dtype: Dtype, sums: &mut Sums, totals: &mut [Line]) {
        const EIGHTS: u32 = CHUNK / 8;

        let layout = Layout { bits: 8 * dtype.bytes(), ..*self.layout };
        let (chunks, chunk_bytes) = (layout.chunks(), layout.chunk_bytes());
        // From one eight of a row to its next.
        let step = dtype.bytes() / 2 * PLANE_BYTES;
        let mut ahead = self.bytes.address() + u64::from(WEIGHTS_AHEAD_BYTES);
        for pass in 0..chunks.div_ceil(CLASSES as u32) {
            let (inputs, first) = (self.inputs.floats(pass as usize), pass * CLASSES as u32);
            for eight in 0..EIGHTS {
                for (class, chunk) in (0..CLASSES).zip(first..chunks) {
                    prefetch(ahead, chunk_bytes / EIGHTS);
                    ahead += u64::from(chunk_bytes / EIGHTS);
                    let planes =
                        self.bytes.part(chunk * chunk_bytes + eight * step, chunk_bytes / 2 + step);
                    let weights = weights::floats::<R>(planes, dtype);
                    for (x, sums) in inputs.iter().zip(&mut *sums) {
                        let x = &x.as_flattened().as_chunks::<8>().0
                            [class * EIGHTS as usize + eight as usize];
                        let mut sum = Vector::from(sums[class]);
                        for i in 0..8 {
                            sum = weights[i].mul_add(x[i], sum);
                        }
                        sums[class] = sum.line();
                    }
                }
            }
            for route in 0..self.inputs.routes {
                totals[route] = (take_sum::<R>(&mut sums[route]) + totals[route]).line();
            }
        }
    }
}

/// From a chunk of codes to the one that is fetched while it is worked on, and likewise for its scales.
/// Those lie between one tile's codes and the next's, and are needed from the start of their tile.
struct Ahead {
    codes_bytes: u32,
    tile_bytes: u32,
    /// The distance, as so many whole tiles and so many bytes of codes.
    tiles: u32,
    rest_bytes: u32,
}

impl Ahead {
    #[inline(always)]
    fn new(layout: &Layout) -> Self {
        let codes_bytes = layout.chunks() * layout.chunk_bytes();
        let (tiles, rest_bytes) =
            (WEIGHTS_AHEAD_BYTES / codes_bytes, WEIGHTS_AHEAD_BYTES % codes_bytes);
        Self { codes_bytes, tile_bytes: layout.tile_bytes(), tiles, rest_bytes }
    }

    /// For the chunk at `start` in a `tile`, whose scales are `group`.
    #[inline(always)]
    fn fetch(&self, tile: Span<u8>, start: u32, chunk_bytes: u32, group: Span<u8>) {
        let (start, whole) = (start + self.rest_bytes, self.tiles * self.tile_bytes);
        let skipped = if start < self.codes_bytes { 0 } else { self.tile_bytes - self.codes_bytes };
        prefetch(tile.address() + u64::from(whole + start + skipped), chunk_bytes);
        prefetch(group.address() + u64::from(whole + self.tile_bytes), GROUP_BYTES);
    }
}

/// Σ code·n over a chunk.
#[inline(always)]
fn dot<R: Register>(codes: &[Vector<R>; 8], words: &Line, bits: u32) -> Vector<R> {
    let mut sums = [R::splat(0); 2];
    unrolled!(for four in 0..8 {
        let inputs = [words[four].to_bits(), words[8 + four].to_bits()];
        sums = R::add_products(sums, codes[four].0, inputs, bits);
    });
    Vector(R::total(sums, bits).signed_to_f32())
}

/// Joins the classes, and clears them for the next segment.
#[inline(always)]
fn take_sum<R: Register>(classes: &mut [Line; CLASSES]) -> Vector<R> {
    let [a, b, c, d] = core::mem::take(classes);
    tree([a.into(), b.into(), c.into(), d.into()])
}
