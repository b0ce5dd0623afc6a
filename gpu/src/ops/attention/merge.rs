//! Joins the classes' partial results, applies the gate, and moves the end of the cache.

#[cfg(not(target_arch = "nvptx64"))]
mod native;

use super::Layout;
use super::entries::quad_at;
use super::job::Place;
use super::layout::{SPLIT, STRIP, TEAM};
use crate::math::{exp_of_negative, sigmoid};
use crate::op::{Context, Count, MAX_WARPS, Op};
use crate::ops::rows::largest;
use crate::simt::{F32, Loading, Mask, PASS, Quad, each, lane, perform};

pub(super) const SUMS: u32 = 1;
const PEAKS: u32 = 2;
pub(super) const GATE: u32 = 3;
pub(super) const OUTPUT: u32 = 4;

/// Classes whose sums a warp loads at once: all of a context of 2,048.
const BATCH: u32 = 16;

/// The settings of the merge. A task is one pass of one head's output, for one warp.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Merge {
    pub(crate) layout: Layout,
    passes: Count,
    pub(super) gate_step: u32,
}

/// One head of one token.
#[derive(Clone, Copy)]
struct Head {
    row: u32,
    kv_head: u32,
    member: u32,
    /// The classes that have a split.
    classes: u32,
}

impl Merge {
    /// `gate_step` leads from one head's gate to the next one's.
    pub const fn new(layout: Layout, gate_step: u32) -> Self {
        Self { layout, passes: Count::new(layout.value_dim().div_ceil(PASS)), gate_step }
    }

    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn tasks(&self, rows: u32) -> u32 {
        self.layout.groups(rows) * self.layout.group.get() * self.passes.get()
    }

    #[inline(always)]
    fn merge(&self, cx: &Context, task: u32) {
        let (layout, (head, pass)) = (&self.layout, self.passes.split(task));
        let (group, member) = layout.group.split(head);
        let (row, kv_head) = layout.group_at(group);
        let (head, dim, start) =
            (kv_head * layout.group.get() + member, layout.value_dim(), pass * PASS);
        let mut gate = Loading::zeros();
        if cx.has(GATE) {
            gate = cx.row(GATE, row, head * self.gate_step, dim).pass(start).load();
        }
        let place = Place::of(layout, cx, row);
        if !place.fits {
            return cx.fail_as_full(row);
        }
        if head == 0 && pass == 0 && place.token + 1 == cx.tokens() {
            place.end_cache(cx);
        }

        let classes = layout.classes().min(place.position / SPLIT + 1);
        let own = Head { row, kv_head, member, classes };
        let (factors, total) = self.factors(cx, own);
        let (mut y, mut sound) =
            (self.add_up(cx, own, start, factors) * (1.0 / total), Mask::splat(true));
        if cx.has(GATE) {
            let gate = gate.widen();
            (y, sound) = (y * each!(sigmoid(gate)), gate.is_finite());
        }
        // The lanes past the end hold sums that belong to no output.
        for i in 0..4 {
            y.0[i] = (lane() * 4 + start + i as u32).less_than(dim).select(y.0[i], 0.0);
        }
        cx.check(row, sound & cx.row(OUTPUT, row, head * dim, dim).pass(start).store_checked(y));
    }

    /// What brings each class's sums to the scale of the largest score, and the sum of all weights.
    #[inline(always)]
    fn factors(&self, cx: &Context, head: Head) -> (Quad, f32) {
        let (start, len) =
            (self.layout.peaks_start(head.row, head.kv_head, head.member), self.layout.line_len());
        let lines = cx.flat::<f32>(PEAKS);
        let (mut peaks, mut totals) =
            (lines.part(start, len).load(), lines.part(start + len, len).load());
        for i in 0..4 {
            let is_used = (lane() * 4 + i as u32).less_than(head.classes);
            peaks.0[i] = is_used.select(peaks.0[i], f32::NEG_INFINITY);
            totals.0[i] = is_used.select(totals.0[i], 0.0);
        }
        let factors = each!(exp_of_negative(peaks - largest(peaks)));
        (factors, factors.dot(totals, F32::splat(0.0)).sum())
    }

    /// The sums of values for the pass from `start` on. A quarter of the warp takes each strip.
    #[inline(always)]
    fn add_up(&self, cx: &Context, head: Head, start: u32, factors: Quad) -> Quad {
        let (layout, class_len) = (&self.layout, self.layout.strips * PASS);
        let first = layout.sums_start(head.row, head.kv_head, head.member, 0);
        let sums = cx.flat::<f32>(SUMS).part(first, head.classes * class_len).cast::<u8>();
        let strip = ((lane() >> 3) + start / STRIP).min(layout.strips - 1);
        let offset = (strip * PASS + (lane() & 7) * 4 + head.member % TEAM * STRIP) * 4;
        let mut total = Quad::default();
        for batch in 0..head.classes.div_ceil(BATCH) {
            let mut parts = [Quad::default(); BATCH as usize];
            for i in 0..BATCH {
                let class = batch * BATCH + i;
                if class < head.classes {
                    parts[i as usize] = quad_at(sums, class * class_len * 4, offset);
                }
            }
            for i in 0..BATCH {
                let factor =
                    factors.0[i as usize % 4].of_lane((batch * (BATCH / 4) + i / 4).into());
                total = parts[i as usize].mul_add(factor, total);
            }
        }
        total
    }
}

/// The merge in large blocks, for many tokens. Under a limit on SMs, each has only one block.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct MergeMany(pub Merge);

impl MergeMany {
    pub(crate) const fn shared_len(&self) -> u32 {
        0
    }
}

impl Op for MergeMany {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        self.0.tasks(sequences * tokens).div_ceil(Self::WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        perform(&self.0, cx);
    }
}

impl Op for Merge {
    const WARPS: u32 = 2;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        self.tasks(sequences * tokens).div_ceil(Self::WARPS)
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for warp in cx.phase() {
            for task in cx.turns(cx.share.of(self.tasks(cx.rows())), warp) {
                self.merge(cx, task);
            }
        }
    }
}
