//! A split's weighted values, added to those of its class. A lane takes one element of a value.

use super::super::entries::depth;
use super::super::layout::{STRIP, TEAM};
use super::super::values::RUN;
use super::super::{Layout, SUMS};
use super::scores::Softmax;
use super::{Split, fetch};
use crate::math::Floats;
use crate::native::sums::tree;
use crate::native::{Register, Row, Vector, WIDTH, apart};
use crate::op::Context;
use crate::simt::{Dtype, PASS};

/// Position i goes to sum i mod this.
const SUMS_OF_POSITIONS: u32 = 8;

/// Vectors in a strip.
const LINES: usize = (STRIP / WIDTH) as usize;

#[inline(always)]
pub fn add_up<R: Register>(layout: &Layout, cx: &Context, split: &mut Split, softmax: &Softmax) {
    let heads = split.members.len();
    for first in (0..heads).step_by(TEAM as usize) {
        let team = Team { layout, cx, softmax, first };
        // With its size a constant, a team's sums stay in registers.
        match heads - first {
            1 => team.add_up::<R, 1>(split),
            2 => team.add_up::<R, 2>(split),
            3 => team.add_up::<R, 3>(split),
            _ => team.add_up::<R, { TEAM as usize }>(split),
        }
    }
}

/// The heads of a band from `first` on that share each load.
struct Team<'t> {
    layout: &'t Layout,
    cx: &'t Context<'t>,
    softmax: &'t Softmax<'t>,
    first: usize,
}

impl Team<'_> {
    #[inline(always)]
    fn add_up<R: Register, const HEADS: usize>(&self, split: &mut Split) {
        match self.layout.dtype {
            Dtype::Bf16 => apart!(R, self.add_up_as::<R, HEADS>(Dtype::Bf16, split)),
            Dtype::F16 => apart!(R, self.add_up_as::<R, HEADS>(Dtype::F16, split)),
            Dtype::F32 => apart!(R, self.add_up_as::<R, HEADS>(Dtype::F32, split)),
        }
    }

    /// A strip may reach past its value. Those lanes belong to no output.
    #[inline(always)]
    fn add_up_as<R: Register, const HEADS: usize>(&self, dtype: Dtype, split: &mut Split) {
        let (layout, entries) = (self.layout, Row::new(split.entries, dtype));
        let (entry_len, last, mut ahead) = (layout.entry_len(), split.len - 1, split.ahead.clone());
        let weights = &self.softmax.weights[self.first..][..HEADS];
        // Up to there a warp takes the last value again, with a weight of zero. That can change a zero's sign.
        let end = split.len.next_multiple_of(depth(dtype) * RUN);
        let member = split.members.start + self.first as u32;
        let place = layout.sums_start(split.row, split.kv_head, member, split.class);
        for strip in 0..layout.strips {
            let in_entry = layout.value_start + strip * STRIP;
            let mut all = [[[Vector::<R>::zero(); SUMS_OF_POSITIONS as usize]; LINES]; HEADS];
            for number in 0..SUMS_OF_POSITIONS {
                let mut sums = [[Vector::zero(); LINES]; HEADS];
                for turn in 0..end / SUMS_OF_POSITIONS {
                    let position = turn * SUMS_OF_POSITIONS + number;
                    let start = position.min(last) * entry_len + in_entry;
                    fetch(&mut ahead, STRIP * dtype.bytes());
                    for line in 0..LINES {
                        let values = entries.load::<R>(start + line as u32 * WIDTH);
                        for head in 0..HEADS {
                            let weight = weights[head].as_flattened()[position as usize];
                            sums[head][line] = values.mul_add(weight, sums[head][line]);
                        }
                    }
                }
                for i in 0..HEADS * LINES {
                    all[i / LINES][i % LINES][number as usize] = sums[i / LINES][i % LINES];
                }
            }
            let to = self.cx.flat::<f32>(SUMS).part(place + strip * PASS, PASS);
            for (i, sums) in all.as_flattened().iter().enumerate() {
                let start = i as u32 * WIDTH;
                let earlier =
                    if split.is_first_of_class { Vector::zero() } else { to.vector(start) };
                to.set_vector(
                    start,
                    earlier.mul_add(self.softmax.rescales[self.first + i / LINES], tree(*sums)),
                );
            }
        }
        split.ahead = ahead;
    }
}
