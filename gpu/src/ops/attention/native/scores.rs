//! A split's scores, and their weights in the softmax.
//!
//! A plane is eight octets of a key. Each half of a vector takes one position, with a lane for each
//! octet of a plane. So even planes add to the first eight sums of a score, and odd ones to the others.

use super::super::layout::{OCTET, SPLIT};
use super::super::{Layout, PEAKS};
use super::{Split, fetch};
use crate::math::{Condition, Floats, exp_of_negative};
use crate::native::tuning::BAND;
use crate::native::{Check, LINE_BYTES, Line, Register, Room, Vector, WIDTH, apart};
use crate::op::Context;
use crate::simt::{Dtype, Span};

const HALF: u32 = WIDTH / 2;
const PLANE: u32 = HALF * OCTET;

/// Lines that hold a value for each position of a split.
const SPLIT_LINES: usize = (SPLIT / WIDTH) as usize;

/// A plane of a query: for each element of an octet, a line that has it for each lane.
type QueryPlane = [Line; OCTET as usize];

/// For each of eight pairs of positions, eight of the sums of their scores.
type Sums = [Line; HALF as usize];

/// The queries of a band of heads, and what a class knows of each from one split to the next.
pub struct Softmax<'r> {
    /// `[planes, band]`.
    queries: &'r mut [QueryPlane],
    /// `[2, band]`.
    sums: &'r mut [Sums],
    /// For each head the scores, and then their weights.
    pub weights: &'r mut [[Line; SPLIT_LINES]],
    /// What brings earlier sums to the scale of the latest peak.
    pub rescales: [f32; BAND as usize],
    /// The largest score.
    peaks: [f32; BAND as usize],
    /// The sum of the weights.
    totals: [f32; BAND as usize],
}

impl<'r> Softmax<'r> {
    pub const fn lines(layout: &Layout, band: u32) -> u32 {
        band * (layout.depth.div_ceil(PLANE) * OCTET + 2 * HALF + SPLIT_LINES as u32)
    }

    pub fn new(layout: &Layout, band: u32, room: &mut Room<'r>) -> Self {
        let queries = room.take(band * layout.depth.div_ceil(PLANE) * OCTET).as_chunks_mut().0;
        let sums = room.take(band * 2 * HALF).as_chunks_mut().0;
        let weights = room.take(band * SPLIT_LINES as u32).as_chunks_mut().0;
        let [rescales, peaks, totals] = Default::default();
        Self { queries, sums, weights, rescales, peaks, totals }
    }

    #[inline(always)]
    pub fn set_query<R: Register>(&mut self, head: usize, query: &[Line]) {
        let planes = self.queries.chunks_exact_mut(self.weights.len());
        for (plane, lines) in planes.zip(query.as_chunks::<4>().0) {
            let mut twice = [Vector::<R>::zero(); 8];
            for i in 0..8 {
                twice[i] = lines[i % 4].into();
            }
            let elements = Vector::deal(twice);
            for i in 0..8 {
                plane[head][i] = elements[i].line();
            }
        }
    }

    #[inline(always)]
    pub fn score<R: Register>(&mut self, layout: &Layout, split: &mut Split) {
        match layout.dtype {
            Dtype::Bf16 => apart!(R, self.score_as::<R>(Dtype::Bf16, layout, split)),
            Dtype::F16 => apart!(R, self.score_as::<R>(Dtype::F16, layout, split)),
            Dtype::F32 => apart!(R, self.score_as::<R>(Dtype::F32, layout, split)),
        }
    }

    /// A plane may reach past its key, into other entries of the split. Those meet zeros of the query.
    #[inline(always)]
    fn score_as<R: Register>(&mut self, dtype: Dtype, layout: &Layout, split: &mut Split) {
        let (band, heads, entry_bytes) =
            (self.weights.len(), split.members.len(), layout.entry_bytes());
        let (entries, last, mut ahead) = (split.entries, split.len - 1, split.ahead.clone());
        let (plane_bytes, has_odd_planes) = (PLANE * dtype.bytes(), layout.depth > PLANE);
        for line in 0..split.len.div_ceil(WIDTH) {
            for (plane, queries) in (0..).zip(self.queries.chunks_exact(band)) {
                let sums = &mut self.sums[plane as usize % 2 * band..][..heads];
                for pair in 0..HALF {
                    let position = line * WIDTH + 2 * pair;
                    let starts = [position, position + 1]
                        .map(|it| it.min(last) * entry_bytes + plane * plane_bytes);
                    let keys = keys::<R>(entries, starts, dtype);
                    fetch(&mut ahead, 2 * plane_bytes);
                    for (query, sums) in queries.iter().zip(&mut *sums) {
                        let mut sum =
                            if plane < 2 { Vector::zero() } else { sums[pair as usize].into() };
                        for i in 0..OCTET as usize {
                            sum = keys[i].mul_add(query[i], sum);
                        }
                        sums[pair as usize] = sum.line();
                    }
                }
            }
            for head in 0..heads {
                let mut scores = join::<R>(&self.sums[head]);
                if has_odd_planes {
                    scores = scores + join(&self.sums[band + head]);
                }
                self.weights[head][line as usize] = scores.line();
            }
        }
        split.ahead = ahead;
    }

    /// Puts in each score's place its weight, exp(score − the largest so far in the class), and
    /// zeros after the last.
    #[inline(always)]
    pub fn weigh<R: Register>(&mut self, layout: &Layout, cx: &Context, split: &Split) {
        let mut check = Check::<R>::new();
        for (head, member) in split.members.clone().enumerate() {
            let (old_peak, old_total) = if split.is_first_of_class {
                (f32::MIN, 0.0)
            } else {
                (self.peaks[head], self.totals[head])
            };
            let (lines, mut peak) = (&mut self.weights[head], Vector::<R>::from(old_peak));
            for (number, line) in (0..).zip(&mut *lines) {
                let positions = Vector::lanes() + (number * WIDTH) as f32;
                check.finite(positions.less_than(split.len as f32).select(*line, 0.0));
                let scores = positions.less_than(split.len as f32).select(*line, f32::NEG_INFINITY);
                (*line, peak) = (scores.line(), peak.max(scores));
            }
            let (peak, mut sums) = (peak.largest_among(WIDTH).first(), [Vector::<R>::zero(); 2]);
            for pair in lines.as_chunks_mut::<2>().0 {
                for i in 0..2 {
                    let weights = exp_of_negative(Vector::from(pair[i]) - peak);
                    (pair[i], sums[i]) = (weights.line(), sums[i] + weights);
                }
            }
            let rescale = exp_of_negative(Vector::<R>::from(old_peak - peak));
            let total = rescale.mul_add(old_total, sums[0].sum() + sums[1].sum()).first();
            (self.peaks[head], self.totals[head], self.rescales[head]) =
                (peak, total, rescale.first());

            let start = layout.peaks_start(split.row, split.kv_head, member) + split.class;
            cx.flat::<f32>(PEAKS).set_float(start, peak);
            cx.flat::<f32>(PEAKS).set_float(start + layout.line_len(), total);
        }
        if !check.has_passed() {
            cx.fail(split.row);
        }
    }
}

/// The planes of two positions at these `starts`: for each element of an octet, a vector that has it.
#[inline(always)]
fn keys<R: Register>(entries: Span<u8>, starts: [u32; 2], dtype: Dtype) -> [Vector<R>; 8] {
    let mut keys = [Vector::zero(); 8];
    if dtype == Dtype::F32 {
        for i in 0..8 {
            keys[i] = entries.vector(starts[i / 4] + i as u32 % 4 * LINE_BYTES);
        }
        return Vector::deal(keys);
    }
    let mut words = [Vector::zero(); 4];
    for i in 0..4 {
        words[i] = entries.vector(starts[i / 2] + i as u32 % 2 * LINE_BYTES);
    }
    let words = Vector::deal(words);
    for i in 0..4 {
        [keys[2 * i], keys[2 * i + 1]] = words[i].widen_pair(dtype);
    }
    keys
}

/// Joins the eight sums of each of 16 positions, neighbours first.
#[inline(always)]
fn join<R: Register>(lines: &Sums) -> Vector<R> {
    let mut sums = [Vector::zero(); HALF as usize];
    for i in 0..HALF as usize {
        sums[i] = lines[i].into();
    }
    for level in 1..=HALF.ilog2() {
        for i in 0..HALF as usize >> level {
            let [even, odd] = sums[2 * i].unzip(sums[2 * i + 1]);
            sums[i] = even + odd;
        }
    }
    sums[0]
}
