//! The second op: one block chooses each row's token.

use super::lots::Lots;
use super::row::{Cut, Row};
use super::segment::SEGMENT;
use super::{Vocabulary, top_k};
use crate::op::{Context, MAX_WARPS, Op};

const SUMMARY: u32 = 0;
const CANDIDATES: u32 = 1;
const TOKENS: u32 = 2;

/// The last draw stands. The chance that top-p refuses so many is below 1e-20 for any row.
const MAX_DRAWS: u32 = 64;

/// The choice. A row without a candidate gets token 0, and fails its step.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Choice {
    /// As for the survey.
    pub vocabulary: Vocabulary,
}

impl Choice {
    pub(crate) const fn shared_len(&self) -> u32 {
        Row::SHARED_LEN
    }
}

impl Op for Choice {
    const WARPS: u32 = MAX_WARPS;

    fn blocks(&self, sequences: u32, tokens: u32) -> u32 {
        sequences * tokens
    }

    #[inline(always)]
    fn run(&self, cx: &Context) {
        for number in cx.share.of(cx.rows()) {
            let row =
                Row::open(cx, self.vocabulary, [cx.flat(SUMMARY), cx.flat(CANDIDATES)], number);
            let has_candidate = row.best.is_finite();
            let token = match (has_candidate, row.header.scale > 0.0) {
                (true, false) => row.best_token(),
                (true, true) => draw(&row),
                (false, _) => 0,
            };
            for warp in cx.phase() {
                if warp == 0 {
                    cx.flat::<u32>(TOKENS).set(number, token.min(self.vocabulary.len - 1));
                    if !has_candidate {
                        cx.fail(number);
                    }
                }
            }
        }
    }
}

/// Draws until top-p keeps the token.
#[inline(always)]
fn draw(row: &Row) -> u32 {
    let (header, mut cut) = (&row.header, Cut::NONE);
    let has_top_k = (1..row.vocabulary.len).contains(&header.top_k);
    if has_top_k {
        cut = top_k::cut(row, header.top_k);
    } else {
        row.weigh_all();
    }
    let (mut token, mut nucleus) = (0, 0.0);
    for draw in 0..MAX_DRAWS {
        if has_top_k || draw > 0 {
            row.weigh_segments(cut);
        }
        let segments = Lots::<false>::new(row.masses);
        let total = segments.total();
        if draw == 0 {
            nucleus = header.top_p * total;
        } else if total < nucleus {
            break;
        }
        let segment = segments.find(header.uniform(draw) * total);
        let tokens = Lots::<false>::new(row.weigh_tokens(cut, segment.index));
        token = segment.index * SEGMENT + tokens.find(segment.rest).index;
        token = token.min(row.vocabulary.len - 1);
        if header.top_p >= 1.0 {
            break;
        }
        cut = Cut { logit: row.candidates.get(token), end: token };
    }
    token
}
