//! From the routes' inputs to the workspace: the norm, and the rounding for quantised weights.

use core::ops::Range;

use super::super::rounding::{LARGEST, MIN_DROWNED, MIN_MAGNITUDE, OUTLIER_RATIO};
use super::super::run::Run;
use super::super::{CHUNK, Layout, Linear, NORM_WEIGHT, X};
use crate::math::{Condition, Floats};
use crate::native::sums::{self, PASS_LINES, pass_lines};
use crate::native::tuning::MAX_ROUTES;
use crate::native::{Check, Line, Register, Room, Row, Spread, Vector, WIDTH, apart};
use crate::op::Context;
use crate::ops::squares::{STRETCH, inverse_rms};
use crate::simt::PASS;

/// Chunks in a pass: one of each class.
pub const CLASSES: usize = (PASS / CHUNK) as usize;

/// A pass of inputs as they are.
pub type Pass = [Line; PASS_LINES as usize];

/// A pass of rounded inputs, or of their rests. Each chunk has a line, with the first word of each of
/// its fours and then the second. The last line has each chunk's step, and the sum of its integers.
pub type Term = [Line; CLASSES + 1];

const _: () = assert!(2 * MAX_ROUTES <= u32::BITS, "a word has a bit for each term");

/// The inputs of some routes, pass by pass.
pub struct Inputs<'r> {
    pub routes: usize,
    /// For floats, each route's [`Pass`]. For codes, each route's [`Term`], and then each one's rest.
    lines: &'r mut [Line],
    /// For each pass, a word with a bit for each term that is there.
    present: &'r mut [f32],
}

impl<'r> Inputs<'r> {
    /// What each route takes of the workspace.
    pub const fn route_lines(layout: &Layout) -> u32 {
        let pass_bytes =
            if layout.is_quantised() { 2 * size_of::<Term>() } else { size_of::<Pass>() };
        layout.inputs.div_ceil(PASS) * (pass_bytes / size_of::<Line>()) as u32
    }

    /// What all take together besides.
    pub const fn common_lines(layout: &Layout) -> u32 {
        pass_lines(layout.inputs) + layout.inputs.div_ceil(PASS * WIDTH)
    }

    /// Fails each of the `routes` whose inputs are not finite.
    #[inline(always)]
    pub fn new<R: Register>(
        op: &Linear,
        cx: &Context,
        run: &Run,
        routes: Range<u32>,
        mut room: Room<'r>,
    ) -> Self {
        let layout = &op.layout;
        let x = room.take(pass_lines(layout.inputs));
        let present = room.take(layout.inputs.div_ceil(PASS * WIDTH)).as_flattened_mut();
        present.fill(0.0);
        let lines = room.take(routes.len() as u32 * Self::route_lines(layout));
        let mut inputs = Self { routes: routes.len(), lines, present };
        for (own, route) in routes.enumerate() {
            let (row, place) = run.place(op, route);
            let row = cx.row(X, row, place * op.route_step, layout.inputs).into();
            if !apart!(R, load::<R>(op, cx, row, x)) {
                run.fail(op, cx, route);
            }
            apart!(R, inputs.place::<R>(layout, own, x.as_chunks().0));
        }
        inputs
    }

    /// Each route's floats in a pass.
    #[inline(always)]
    pub fn floats(&self, pass: usize) -> &[Pass] {
        &self.lines.as_chunks().0[pass * self.routes..][..self.routes]
    }

    /// The terms of a pass, and a bit for each that is there.
    #[inline(always)]
    pub fn terms(&self, pass: usize) -> (&[Term], u32) {
        let count = 2 * self.routes;
        (&self.lines.as_chunks().0[pass * count..][..count], self.present[pass].to_bits())
    }

    #[inline(always)]
    fn place<R: Register>(&mut self, layout: &Layout, route: usize, x: &[Pass]) {
        let (routes, spread) = (self.routes, R::spread(layout.bits));
        for (pass, mut x) in x.iter().copied().enumerate() {
            if !layout.is_quantised() {
                self.lines.as_chunks_mut().0[pass * routes + route] = x;
                continue;
            }
            for term in [route, routes + route] {
                self.present[pass] = f32::from_bits(self.present[pass].to_bits() | 1 << term);
                let to = &mut self.lines.as_chunks_mut().0[pass * 2 * routes + term];
                if round::<R>(&mut x, spread, to) < MIN_DROWNED {
                    break;
                }
            }
        }
    }
}

/// Fills `x` with the normed inputs, and then zeros. Says whether all was finite.
#[inline(always)]
fn load<R: Register>(op: &Linear, cx: &Context, row: Row, x: &mut [Line]) -> bool {
    let (used, padding) = x.split_at_mut(op.layout.inputs.div_ceil(WIDTH) as usize);
    let mut check = Check::<R>::new();
    padding.fill(Line::default());
    for (number, line) in (0..).zip(used) {
        let value = row.load(number * WIDTH);
        check.finite(value);
        *line = value.line();
    }
    if cx.has(NORM_WEIGHT) {
        let squares = sums::squares::<R>(x, STRETCH);
        let (r, weight) =
            (inverse_rms(squares, op.layout.inputs, op.eps), cx.flat::<f32>(NORM_WEIGHT));
        check.finite(squares.into());
        for (number, line) in (0..op.layout.inputs.div_ceil(WIDTH)).zip(x) {
            let value = Vector::from(*line) * r * (weight.vector(number * WIDTH) + op.shift);
            check.finite(value);
            *line = value.line();
        }
    }
    check.has_passed()
}

/// Rounds a pass, and leaves its rest in `x`. Gives the number of its fours that are drowned.
#[inline(always)]
fn round<R: Register>(x: &mut Pass, spread: Spread, to: &mut Term) -> u32 {
    /// Adding this rounds to an integer, and leaves it in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;

    // A lane has a four, and so each half of a vector a chunk.
    let mut drowned = Vector::<R>::zero();
    for (pair, x) in x.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let fours = Vector::<R>::deal([x[0].into(), x[1].into(), x[2].into(), x[3].into()]);
        let mut own_largest = Vector::from(MIN_MAGNITUDE);
        for i in 0..4 {
            own_largest = own_largest.max(fours[i].abs());
        }
        let largest = own_largest.largest_among(WIDTH / 2);
        drowned = drowned + (own_largest * OUTLIER_RATIO).less_than(largest).select(1.0, 0.0);

        let (factor, step) = (Vector::from(LARGEST) / largest, largest * (1.0 / LARGEST));
        let (mut rounded, mut sum) = (fours, Vector::zero());
        for i in 0..4 {
            rounded[i] = fours[i].mul_add(factor, ROUNDER);
            sum = sum + (rounded[i] - ROUNDER);
        }
        for level in 0..3 {
            sum = sum + sum.swap(1 << level);
        }
        let [first, second] = words(rounded, spread);
        to[2 * pair] = first.with_upper(second.swap(WIDTH / 2)).line();
        to[2 * pair + 1] = first.swap(WIDTH / 2).with_upper(second).line();

        let (factor, step, sum) = (factor.line(), step.line(), sum.line());
        for half in 0..2 {
            let (chunk, lane) = (2 * pair + half, half * WIDTH as usize / 2);
            (to[CLASSES][2 * chunk], to[CLASSES][2 * chunk + 1]) = (step[lane], sum[lane]);
            for line in &mut x[2 * half..][..2] {
                let integers = Vector::<R>::from(*line).mul_add(factor[lane], ROUNDER) - ROUNDER;
                *line = integers.mul_add(-step[lane], *line).line();
            }
        }
    }
    drowned.sum() as u32
}

/// The two words of each four, from its integers in the low bits of four vectors.
#[inline(always)]
fn words<R: Register>(integers: [Vector<R>; 4], spread: Spread) -> [Vector<R>; 2] {
    let [a, b, c, d] = integers;
    if spread == Spread::Halves {
        return [a & 0xffff | c << 16, b & 0xffff | d << 16];
    }
    let [mut low, mut high] = [Vector::zero(); 2];
    for i in 0..4 {
        low = low | (integers[i as usize] & 0xff) << (8 * i);
        high = high | (integers[i as usize].wrapping_add(0x80) >> 8 & 0xff) << (8 * i);
    }
    [low, high]
}
