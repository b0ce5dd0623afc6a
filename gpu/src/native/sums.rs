//! The orders of sums that several ops have in common.

use super::{Line, Register, Vector, WIDTH, apart};
use crate::math::Floats;
use crate::simt::{PASS, WARP};

/// Lines in a pass of a warp.
pub const PASS_LINES: u32 = PASS / WIDTH;

/// The lines that hold `len` floats in whole passes.
pub const fn pass_lines(len: u32) -> u32 {
    len.div_ceil(PASS) * PASS_LINES
}

/// The sum of products over whole passes, as a warp makes it. Four number i belongs to class i mod 32.
/// Each class adds up its products in rising order, and a balanced tree joins the classes.
#[inline(always)]
pub fn dot<R: Register>(a: &[Line], b: &[Line]) -> f32 {
    apart!(R, {
        let mut sums = [Vector::<R>::zero(); 2];
        for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
            for half in 0..2 {
                let (a, b) = (fours(&a[4 * half..]), fours(&b[4 * half..]));
                for i in 0..4 {
                    sums[half] = a[i].mul_add(b[i], sums[half]);
                }
            }
        }
        sums[0].sum() + sums[1].sum()
    })
}

/// The first 16 fours, one in each lane.
#[inline(always)]
fn fours<R: Register>(lines: &[Line]) -> [Vector<R>; 4] {
    Vector::deal([lines[0].into(), lines[1].into(), lines[2].into(), lines[3].into()])
}

/// The sum of squares of whole passes, in pieces of `piece_len` floats that `squares::total` joins.
#[inline(always)]
pub fn squares<R: Register>(lines: &[Line], piece_len: u32) -> f32 {
    let mut classes = [Line::default(); 2];
    for (number, piece) in lines.chunks((piece_len / WIDTH) as usize).enumerate() {
        classes.as_flattened_mut()[number % WARP as usize] += dot::<R>(piece, piece);
    }
    Vector::<R>::from(classes[0]).sum() + Vector::<R>::from(classes[1]).sum()
}

/// The sum of `N` vectors, a power of two, as a balanced tree, neighbours first.
#[inline(always)]
pub fn tree<R: Register, const N: usize>(mut terms: [Vector<R>; N]) -> Vector<R> {
    for level in 1..=N.ilog2() {
        for i in 0..N >> level {
            terms[i] = terms[2 * i] + terms[2 * i + 1];
        }
    }
    terms[0]
}
