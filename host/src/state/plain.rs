//! From the kernels' layouts of states and caches to the plain ones that users and snapshots see.

use core::ops::Range;

use deltastep_gpu::delta::TILE_COLUMNS;

use super::{CacheShape, Kind, Part, StateShape};
use crate::DeltaShape;

/// Stored elements that follow each other.
struct Stretch {
    len: usize,
    /// The plain index of the first, unless they are padding.
    plain: Option<usize>,
    /// From one's plain index to the next one's.
    step: usize,
}

impl Stretch {
    const PADDING: Self = Self { len: 1, plain: None, step: 1 };

    /// From element `at` on in a line of `len` that starts at `plain`, and is followed by padding.
    fn of_line(plain: usize, step: usize, at: usize, len: usize) -> Self {
        if at < len {
            Self { len: len - at, plain: Some(plain + at * step), step }
        } else {
            Self::PADDING
        }
    }
}

impl Part {
    /// Calls `visit` with the stored index, the plain index and the length of each group of elements
    /// in a range of one `run` that follow each other in both layouts. It skips the padding.
    pub fn pair(
        &self,
        run: usize,
        stored: Range<usize>,
        mut visit: impl FnMut(usize, usize, usize),
    ) {
        let mut at = stored.start;
        while at < stored.end {
            let stretch = match self {
                Self::State { shape, .. } => shape.stretch(at),
                Self::Cache { shape, .. } => shape.stretch(run, at),
            };
            let Stretch { len, plain, step } = stretch.unwrap_or(Stretch::PADDING);
            let len = len.max(1).min(stored.end - at);
            match plain {
                Some(plain) if step == 1 => visit(at, plain, len),
                Some(plain) => (0..len).for_each(|i| visit(at + i, plain + i * step, 1)),
                None => {}
            }
            at += len;
        }
    }
}

/// The quotient and the remainder.
fn divide(dividend: usize, divisor: usize) -> Option<(usize, usize)> {
    Some((dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?))
}

impl CacheShape {
    fn stretch(&self, head: usize, stored: usize) -> Option<Stretch> {
        let ([first, second], (position, at)) =
            (self.parts, divide(stored, self.stored_entry_len())?);
        let plain = (position * self.kv_heads + head) * (first + second);
        Some(match at.checked_sub(self.second_start()) {
            None => Stretch::of_line(plain, 1, at, first),
            Some(at) => Stretch::of_line(plain + first, 1, at, second),
        })
    }
}

impl StateShape {
    fn stretch(&self, stored: usize) -> Option<Stretch> {
        let Self { kind, heads, depth, lines } = *self;
        let in_lines = |stored| divide(stored, depth.next_multiple_of(4));
        let tiling = match kind {
            Kind::Step { .. } => return step_stretch(&self.as_step()?, stored),
            Kind::Convolution => {
                let ((age, channel), ages) = (in_lines(stored)?, lines - 1);
                return Some(Stretch::of_line(ages - 1 - age, ages, channel, depth));
            }
            Kind::Sampler => return Some(Stretch::of_line(0, 1, stored, depth)),
            _ => self.tiling(),
        };
        if let Some(in_norms) = stored.checked_sub(tiling.floats() as usize) {
            let (head, at) = in_lines(in_norms)?;
            return Some(Stretch::of_line((heads * lines + head) * depth, 1, at, depth));
        }
        let [head, line, at] = tiling.element(stored as u32)?.map(|index| index as usize);
        let (plain, step) = match kind {
            Kind::Mamba2 => ((head * lines + line) * depth, 1),
            _ => (head * depth * lines + line, lines),
        };
        // A line goes on for at least the rest of its four.
        Some(Stretch::of_line(plain, step, at, depth.min((at + 1).next_multiple_of(4))))
    }
}

/// S, and then the windows of q, k and v.
fn step_stretch(shape: &DeltaShape, stored: usize) -> Option<Stretch> {
    let (layout, columns) = (shape.layout(), TILE_COLUMNS as usize);
    let parts = (0..3).zip(shape.parts()).map(|(part, heads)| (layout.strip(part, 0), heads));
    let Some((strip, (heads, first_channel))) =
        parts.take_while(|(it, _)| it.window as usize <= stored).last()
    else {
        let [head, row, column] = layout.element(stored as u32)?.map(|index| index as usize);
        let plain = (head * shape.key_dim() + row) * shape.value_dim();
        let end = shape.value_dim().min((column / columns + 1) * columns);
        return (row < shape.key_dim()).then(|| Stretch::of_line(plain, 1, column, end));
    };
    let (plane, at) = divide(stored - strip.window as usize, strip.width as usize)?;
    let ((head, age), ages) =
        (divide(plane, layout.taps as usize - 1)?, shape.taps().saturating_sub(1));
    (head < heads && age < ages).then(|| {
        let channel = first_channel + head * strip.len as usize;
        Stretch::of_line(
            shape.state_len() + (channel + 1) * ages - 1 - age,
            ages,
            at,
            strip.len as usize,
        )
    })
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;
    use crate::Dtype;
    use crate::executor::Region;

    /// In pieces that cut through stretches.
    fn held(part: Part, stored_len: usize) -> Vec<usize> {
        let mut held = Vec::new();
        for run in 0..part.runs() {
            for start in (0..stored_len).step_by(13) {
                let piece = start..stored_len.min(start + 13);
                part.pair(run, piece, |_, plain, len| held.extend(plain..plain + len));
            }
        }
        held.sort_unstable();
        held
    }

    #[test]
    fn each_element_is_stored_once() {
        let in_bank = Region::first(0);
        for (depth, lines) in [(1, 1), (5, 8), (128, 3), (131, 7), (256, 5)] {
            let step = DeltaShape::gdn(4, depth).with_key_heads(2).with_value_dim(lines + 9);
            for shape in [
                StateShape::step(step.with_taps(lines)),
                StateShape::step(DeltaShape::kda(1, 64).with_taps(lines.min(4))),
                StateShape::convolution(depth, lines),
                StateShape::delta_rule(3, depth, lines),
                StateShape::mamba2(2, lines + 8, depth),
                StateShape::rho(2, 3 * depth, lines + 8),
                StateShape::sampler(),
            ] {
                let held = held(Part::State { shape, in_bank }, shape.stored_len() as usize);
                assert!(held.into_iter().eq(0..shape.len()), "{shape:?}");
            }
            for shape in [
                CacheShape::new(3, depth, 9, Dtype::F16),
                CacheShape::latent(depth, lines, 9, Dtype::F32),
            ] {
                let held =
                    held(Part::Cache { shape, offset: 0, in_bank }, 5 * shape.stored_entry_len());
                assert!(held.into_iter().eq(0..5 * shape.entry_len()), "{shape:?}");
            }
        }
    }
}
