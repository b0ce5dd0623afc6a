//! The CPU's body of the merge. A task is one head of one token.

use super::super::job::Place;
use super::super::layout::{SPLIT, STRIP, TEAM};
use super::{BATCH, GATE, Merge, OUTPUT, PEAKS, SUMS};
use crate::math::{Condition, Floats, exp_of_negative, sigmoid};
use crate::native::sums::{PASS_LINES, dot};
use crate::native::{Body, Check, Line, Register, Room, Row, Vector, WIDTH};
use crate::op::Context;
use crate::simt::{PASS, Span};

/// A value for each class.
type ByClass = [Line; PASS_LINES as usize];

impl Body<Context<'_>> for Merge {
    #[inline(always)]
    fn run<R: Register>(&self, cx: &Context, _room: Room<'_>) {
        let layout = &self.layout;
        let heads = layout.kv_heads.get() * layout.group.get();
        let mut tasks = cx.share.of(layout.groups(cx.rows()) * layout.group.get());
        while !tasks.is_empty() {
            let (row, first) = (layout.round.first + tasks.start / heads, tasks.start % heads);
            let own = first..heads.min(first + tasks.len() as u32);
            tasks.start += own.len() as u32;
            let place = Place::of(layout, cx, row);
            if !place.fits {
                cx.fail_as_full(row);
                continue;
            }
            if first == 0 && place.token + 1 == cx.tokens() {
                place.end_cache(cx);
            }
            let (classes, mut check) =
                (layout.classes().min(place.position / SPLIT + 1), Check::new());
            for head in own {
                self.merge_head::<R>(cx, row, head, classes, &mut check);
            }
            if !check.has_passed() {
                cx.fail(row);
            }
        }
    }
}

impl Merge {
    /// Writes a head's output, from the first so many `classes`.
    #[inline(always)]
    fn merge_head<R: Register>(
        &self,
        cx: &Context,
        row: u32,
        head: u32,
        classes: u32,
        check: &mut Check<R>,
    ) {
        let (layout, (kv_head, member)) = (&self.layout, self.layout.group.split(head));
        let (dim, line_len, class_len) =
            (layout.value_dim(), layout.line_len(), layout.strips * PASS);
        let lines = cx.flat(PEAKS).part(layout.peaks_start(row, kv_head, member), 2 * line_len);
        let (factors, total) =
            factors::<R>(lines.part(0u32, line_len), lines.part(line_len, line_len), classes);
        let sums = cx
            .flat::<f32>(SUMS)
            .part(layout.sums_start(row, kv_head, member, 0), classes * class_len);
        let output = Row::from(cx.row(OUTPUT, row, head * dim, dim));
        for start in (0..dim).step_by(WIDTH as usize) {
            let (in_class, mut y) =
                (start / STRIP * PASS + member % TEAM * STRIP + start % STRIP, Vector::zero());
            for (class, &factor) in (0..classes).zip(factors.as_flattened()) {
                y = sums.vector::<R>(class * class_len + in_class).mul_add(factor, y);
            }
            // A warp fills its last batch with zeros, which can change the sign of a zero.
            y = (y + if classes.is_multiple_of(BATCH) { -0.0 } else { 0.0 }) * (1.0 / total);
            if cx.has(GATE) {
                let gate = Row::from(cx.row(GATE, row, head * self.gate_step, dim)).load(start);
                check.finite(gate);
                y = y * sigmoid(gate);
            }
            // The lanes past the end hold sums that belong to no output.
            check.within(
                Vector::lanes().less_than((dim - start) as f32).select(y, 0.0),
                output.overflow(),
            );
            output.store(start, y);
        }
    }
}

/// What brings each class's sums to the scale of the largest score, and the sum of all weights.
#[inline(always)]
fn factors<R: Register>(peaks: Span<f32>, totals: Span<f32>, classes: u32) -> (ByClass, f32) {
    let ([mut factors, mut used_totals], mut peak) =
        ([ByClass::default(); 2], Vector::<R>::from(f32::NEG_INFINITY));
    let lines = classes.div_ceil(WIDTH) as usize;
    for line in 0..lines {
        let start = line as u32 * WIDTH;
        let (lanes, left) = (Vector::<R>::lanes(), (classes - start) as f32);
        let own = lanes.less_than(left).select(peaks.vector(start), f32::NEG_INFINITY);
        used_totals[line] = lanes.less_than(left).select(totals.vector(start), 0.0).line();
        (factors[line], peak) = (own.line(), peak.max(own));
    }
    let peak = peak.largest_among(WIDTH);
    for line in &mut factors[..lines] {
        *line = exp_of_negative(Vector::from(*line) - peak).line();
    }
    (factors, dot::<R>(&factors, &used_totals))
}
