//! How a step is cut into launches of bounded work.

use core::ops::Range;

/// More would leave most blocks of a part without a task.
const MAX_PARTS: u64 = 1 << 12;

/// What one launch of the program kernel runs: whole stages, or a part of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Cut {
    pub instructions: Range<usize>,
    pub first_stage: u32,
    pub stages: u32,
    pub part: u32,
    pub parts: u32,
}

/// `stages` gives the instructions and the cost of each, from stage `first`, which starts at instruction
/// `first` too. Stages share a launch only if they `may_join`.
pub(super) fn cuts(
    stages: impl Iterator<Item = (usize, u64)>,
    first: u32,
    limit_bytes: u64,
    may_join: bool,
) -> impl Iterator<Item = Cut> {
    let (mut stages, mut start, mut stage) = (stages.peekable(), first as usize, first);
    let whole = core::iter::from_fn(move || {
        let ((mut len, mut cost), mut count) = (stages.next()?, 1);
        while let Some(more) = stages.next_if(|more| may_join && cost + more.1 <= limit_bytes) {
            (len, cost, count) = (len + more.0, cost + more.1, count + 1);
        }
        let parts = cost.div_ceil(limit_bytes.max(1)).clamp(1, MAX_PARTS) as u32;
        let cut = Cut {
            instructions: start..start + len,
            first_stage: stage,
            stages: count,
            part: 0,
            parts,
        };
        (start, stage) = (start + len, stage + count);
        Some(cut)
    });
    whole.flat_map(|cut| (0..cut.parts).map(move |part| Cut { part, ..cut.clone() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_stages_share_a_launch_and_a_large_one_takes_several() {
        let stages = [(1, 40), (2, 60), (1, 1), (3, 250), (1, 100)];
        let brief = |cut: Cut| (cut.instructions, cut.first_stage, cut.part, cut.parts);
        let expected = [
            (1..4, 1, 0, 1),
            (4..5, 3, 0, 1),
            (5..8, 4, 0, 3),
            (5..8, 4, 1, 3),
            (5..8, 4, 2, 3),
            (8..9, 5, 0, 1),
        ];
        assert!(cuts(stages.into_iter(), 1, 100, true).map(brief).eq(expected));
        assert!(cuts(stages.into_iter(), 1, 100, false).all(|cut| cut.stages == 1));
    }
}
