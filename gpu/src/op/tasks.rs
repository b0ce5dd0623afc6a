//! How an op's tasks are shared among blocks and warps.

use core::ops::Range;

/// A block's part of an op's tasks, as two fractions of [`Self::WHOLE`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Share {
    pub(crate) from: u32,
    pub(crate) to: u32,
}

impl Share {
    /// All of the tasks.
    pub const WHOLE: u32 = 1 << 31;

    /// The share of a block, if each has `each`.
    #[inline(always)]
    pub(crate) fn of_block(block: u32, each: u32) -> Self {
        Self { from: (block * each).min(Self::WHOLE), to: (block * each + each).min(Self::WHOLE) }
    }

    /// The block's tasks out of `count`. There may be none.
    #[inline(always)]
    pub(crate) fn of(self, count: u32) -> Range<u32> {
        let at =
            |fraction| (u64::from(fraction) * u64::from(count) / u64::from(Self::WHOLE)) as u32;
        at(self.from)..at(self.to)
    }
}

/// The tasks that fall to one of `warps` warps, which take them in turn.
#[inline(always)]
pub(crate) fn turns(tasks: Range<u32>, warp: u32, warps: u32) -> impl Iterator<Item = u32> {
    Turns { next: tasks.start + warp, end: tasks.end, step: warps }
}

/// `step_by` would start with a division.
struct Turns {
    next: u32,
    end: u32,
    step: u32,
}

impl Iterator for Turns {
    type Item = u32;

    #[inline(always)]
    fn next(&mut self) -> Option<u32> {
        let task = self.next;
        self.next += self.step;
        if task < self.end { Some(task) } else { None }
    }
}

/// Walks through (outer, inner) pairs in turns of a whole block's warps, without dividing.
pub(crate) struct Pairs {
    outer: u32,
    inner: u32,
    outers: u32,
    inners: u32,
    warps: u32,
}

impl Pairs {
    /// The pairs that fall to one of `warps` warps. `inners` is not zero.
    #[inline(always)]
    pub fn new(outers: u32, inners: u32, warp: u32, warps: u32) -> Self {
        Self { outer: 0, inner: warp, outers, inners, warps }
    }
}

impl Iterator for Pairs {
    type Item = (u32, u32);

    #[inline(always)]
    fn next(&mut self) -> Option<(u32, u32)> {
        while self.inner >= self.inners && self.outer < self.outers {
            (self.outer, self.inner) = (self.outer + 1, self.inner - self.inners);
        }
        let pair = (self.outer, self.inner);
        self.inner += self.warps;
        if self.outer < self.outers { Some(pair) } else { None }
    }
}

/// A number that tasks are divided by. A GPU has no integer divider, so this multiplies.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Count {
    value: u32,
    reciprocal: u32,
    shift: u32,
}

impl Count {
    /// `value` is from 1 to 2³¹.
    pub const fn new(value: u32) -> Self {
        // So that a host which works out a layout between two steps has no way to panic.
        let value = if value == 0 { 1 } else { value };
        let shift = u32::BITS - (value - 1).leading_zeros();
        Self { value, reciprocal: (1u64 << (31 + shift)).div_ceil(value as u64) as u32, shift }
    }

    /// The number.
    #[inline(always)]
    pub const fn get(&self) -> u32 {
        self.value
    }

    /// The quotient and the remainder of an `index` below 2³¹.
    #[inline(always)]
    pub(crate) fn split(&self, index: u32) -> (u32, u32) {
        let high = (u64::from(index * 2) * u64::from(self.reciprocal)) >> 32;
        let quotient = high as u32 >> self.shift;
        (quotient, index - quotient * self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_divides_exactly_up_to_the_largest_index() {
        for value in (1..3000).chain((1..1 << 31).step_by(999_983)).chain([1 << 31]) {
            let last_multiple = i32::MAX as u32 / value * value;
            for index in [0, value - 1, last_multiple.max(1) - 1, last_multiple, i32::MAX as u32] {
                assert_eq!(Count::new(value).split(index), (index / value, index % value));
            }
        }
    }

    #[test]
    fn as_many_blocks_as_tasks_take_one_each() {
        for blocks in 1..=crate::commit::MAX_SHARES {
            for block in 0..blocks {
                let share = Share::of_block(block, Share::WHOLE.div_ceil(blocks));
                assert_eq!(share.of(blocks), block..block + 1);
            }
        }
    }
}
