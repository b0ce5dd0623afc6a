//! A block's way through its panels, bands, segments and classes.

use super::scratch::Scratch;
use super::stage::Stage;
use super::terms::AllSums;
use super::{BAND, STRIPS, TILES, TURN, WARPS};
use crate::op::{Context, Op};
use crate::ops::linear::Linear;
use crate::ops::linear::patches::Outputs;
use crate::ops::linear::tiling::{QUARTERS, segment_passes};
use crate::simt::{
    Dtype, Kept, PREFILLS_ON_TILES, Sums, TILE, U32, await_fetches, lane, routine, specialised,
    with_known,
};

/// The op that multiplies.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Product(pub Linear);

impl Product {
    pub(crate) const fn shared_len(&self) -> u32 {
        2 * Stage::len(self.0.layout.bits)
    }

    #[inline(always)]
    fn panels(&self) -> u32 {
        (self.0.tiles.get() * self.0.sides).div_ceil(STRIPS * TILES as u32)
    }
}

impl Op for Product {
    const WARPS: u32 = WARPS;

    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        self.panels() * tokens.div_ceil(BAND)
    }

    /// A task is one band of one panel. A panel's bands follow each other, so its weights stay in the cache.
    #[inline(always)]
    fn run(&self, cx: &Context) {
        if !PREFILLS_ON_TILES {
            return;
        }
        let (op, bands) = (&self.0, cx.tokens().div_ceil(BAND).max(1));
        for task in cx.share.of(self.panels() * bands) {
            let (panel, first) = (task / bands, task % bands * BAND);
            let job = Job { op, cx, panel, first, tokens: BAND.min(cx.tokens() - first) };
            let mut sums = Kept::new(Tree::default());
            let dtype = op.layout.dtype;
            specialised!(bits = op.layout.bits, [4, 8] => with_known!(dtype => job.add_up(&mut sums, bits, dtype)));
            for warp in cx.phase() {
                job.finish(sums.of(warp).total, warp);
            }
        }
    }
}

/// One band of one panel.
pub(super) struct Job<'j> {
    pub op: &'j Linear,
    pub cx: &'j Context<'j>,
    panel: u32,
    /// The band's first token, and how many it has.
    pub first: u32,
    pub tokens: u32,
}

/// What a stage holds.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub segment: u32,
    /// A segment in which a token of the band has a rest is taken a second time, for those.
    pub is_rest: bool,
    pub class: u32,
}

/// A warp's sums on their way from the classes to the total.
#[derive(Clone, Copy, Default)]
struct Tree {
    even_class: AllSums,
    first_pair: AllSums,
    /// Of the segment's first terms, while its rests are added up.
    first_terms: AllSums,
    total: AllSums,
}

impl Tree {
    /// Takes in the sums of one class. The segment's rests may follow.
    #[inline(always)]
    fn add(&mut self, step: Step, sums: AllSums, rests_follow: bool) {
        match step.class {
            0 | 2 => self.even_class = sums,
            1 => self.first_pair = self.even_class.add(sums),
            _ => {
                let mut all = self.first_pair.add(self.even_class.add(sums));
                if step.is_rest {
                    all = self.first_terms.add(all);
                }
                if rests_follow {
                    self.first_terms = all;
                } else {
                    self.total = self.total.add(all);
                }
            }
        }
    }
}

impl Job<'_> {
    /// A strip's first tile in the matrix, which may lie past its end.
    #[inline(always)]
    pub fn first_tile(&self, strip: u32) -> u32 {
        (self.panel * STRIPS + strip) * (TILES as u32 >> (self.op.sides - 1))
    }

    #[inline(always)]
    pub fn scratch(&self, bits: u32) -> Scratch {
        Scratch::new(self.op, self.cx, bits)
    }

    #[inline(always)]
    fn add_up(&self, sums: &mut Kept<Tree, { WARPS as usize }>, bits: u32, dtype: Dtype) {
        let (cx, segments) = (self.cx, self.op.sizes.segments);
        let (mut first, mut rests) =
            (Step { segment: 0, is_rest: false, class: 0 }, self.rests(0, bits));
        for warp in cx.phase() {
            Stage::new(cx.shared, bits, 0).fetch(self, first, warp);
            await_fetches::<0>();
        }
        while first.segment < segments {
            let rests_follow = !first.is_rest && !(rests[0] | rests[1]).equals(0).all();
            let after = Step {
                segment: first.segment + u32::from(!rests_follow),
                is_rest: rests_follow,
                class: 0,
            };
            let passes = cx.block.early(
                #[inline(always)]
                move |warp| self.passes(first, rests, bits, warp),
            );
            rests = self.rests(after.segment.min(segments - 1), bits);
            for class in 0..QUARTERS {
                let next =
                    if class + 1 < QUARTERS { Step { class: class + 1, ..first } } else { after };
                for warp in cx.phase() {
                    if next.segment < segments {
                        Stage::new(cx.shared, bits, next.class).fetch(self, next, warp);
                    }
                    let (stage, mut own, mut left) =
                        (Stage::new(cx.shared, bits, class), AllSums::default(), passes(warp));
                    while left != 0 {
                        own.add_terms(stage, left.trailing_zeros(), warp, dtype);
                        left &= left - 1;
                    }
                    sums.of(warp).add(Step { class, ..first }, own, rests_follow);
                    await_fetches::<0>();
                }
            }
            first = after;
        }
    }

    /// For each lane's token in each turn of the band, the passes of a segment that have a rest.
    #[inline(always)]
    fn rests(&self, segment: u32, bits: u32) -> [U32; 2] {
        let band = self.scratch(bits).rests(segment).part(self.first, self.tokens);
        [band.pick(lane()), band.pick(lane() + TURN)]
    }

    /// Bit i is set unless pass i would add only zeros to a warp's sums.
    #[inline(always)]
    fn passes(&self, step: Step, rests: [U32; 2], bits: u32, warp: u32) -> u32 {
        let rests = if warp < STRIPS { rests[0] } else { rests[1] };
        let left = self.op.sizes.chunks.div_ceil(QUARTERS) - step.segment * segment_passes(bits);
        let mut passes = if warp / STRIPS * TURN < self.tokens {
            (1 << left.min(segment_passes(bits))) - 1
        } else {
            0
        };
        if step.is_rest {
            for pass in 0..segment_passes(bits) {
                passes &= !(u32::from((rests >> pass & 1).equals(0).all()) << pass);
            }
        }
        passes
    }

    /// The sums move up, so that one copy of the code serves both tiles of tokens.
    #[inline(always)]
    fn finish(&self, AllSums(mut sums): AllSums, warp: u32) {
        let (&Self { op, cx, .. }, tile, mut first) =
            (self, self.first_tile(warp % STRIPS), warp / STRIPS * TURN);
        let end = if tile < op.tiles.get() { self.tokens.min(first + TURN) } else { 0 };
        while first < end {
            let routes = (self.first + first, TILE.min(end - first));
            routine!({
                let outputs =
                    Outputs { op, cx, expert: 0, routes, tile, column: Sums::first_neighbour() };
                let (residuals, [a, b], [c, d]) =
                    (outputs.residuals(), sums[0][0].neighbours(), sums[0][1].neighbours());
                outputs.finish(
                    [a, b, c, d],
                    residuals,
                    #[inline(always)]
                    |gate, up| op.gating.apply_checked(gate, up),
                );
            });
            (sums[0], first) = (sums[1], first + TILE);
        }
    }
}
