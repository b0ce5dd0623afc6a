//! A block's way through its panels, bands and runs.

use super::job::Job;
use super::{BAND, PANEL, ROW_LEN, WARPS, routes};
use crate::op::{Context, Op};
use crate::ops::linear::{IDS, Linear, TILE_ROWS};
use crate::simt::{WARP, lane};

/// The op that multiplies.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Multiply(pub Linear);

impl Multiply {
    pub(crate) const fn shared_len(&self) -> u32 {
        2 * (BAND + PANEL) * ROW_LEN
    }

    #[inline(always)]
    fn panels(&self) -> u32 {
        (self.0.tiles.get() * self.0.sides).div_ceil(PANEL / TILE_ROWS)
    }
}

impl Op for Multiply {
    const WARPS: u32 = WARPS;

    fn blocks(&self, _sequences: u32, tokens: u32) -> u32 {
        self.panels() * (tokens * self.0.routes.get()).div_ceil(BAND / 2)
    }

    /// A task is one band of one panel. A panel's bands follow each other, so its weights stay in the cache.
    /// A band is halved only if each half then has a block, since both convert all of the weights.
    #[inline(always)]
    fn run(&self, cx: &Context) {
        let (op, routes) = (&self.0, routes(&self.0, cx));
        let has_blocks = self.panels() * routes.div_ceil(BAND / 2) <= cx.block.count();
        let band = if has_blocks { BAND / 2 } else { BAND };
        let bands = routes.div_ceil(band).max(1);
        for task in cx.share.of(self.panels() * bands) {
            let (panel, mut first) = (task / bands, task % bands * band);
            let end = routes.min(first + band);
            while first < end {
                let run = Run::new(cx, first, end);
                first += run.routes;
                if run.expert < op.experts {
                    Job { op, cx, run, panel }.run();
                } else {
                    cx.phase().for_each(|_| cx.fail(0));
                }
            }
        }
    }
}

/// Neighbouring routes that share their weights.
pub(super) struct Run {
    pub first: u32,
    pub routes: u32,
    pub expert: u32,
}

impl Run {
    /// The one that starts at `first`, and stops before `end`.
    #[inline(always)]
    fn new(cx: &Context, first: u32, end: u32) -> Self {
        let (mut routes, mut expert) = (end - first, 0);
        if cx.has(IDS) {
            let ids = cx.flat::<u32>(IDS).part(first, routes);
            expert = ids.uniform(0);
            for start in (0..BAND / WARP).map(|turn| turn * WARP) {
                let others = !ids.pick(lane() + start).equals(expert).bits();
                routes =
                    routes.min(if others == 0 { BAND } else { start + others.trailing_zeros() });
            }
        }
        Self { first, routes, expert }
    }
}
