//! The phases of a block's work on one tile.

use super::{Formula, GATE, Groups, INPUT, Place, Role, SUMMARIES, Summaries};
use crate::op::{Context, MAX_WARPS};
use crate::ops::squares::{PASSES, STRETCH};
use crate::simt::{PASS, Quad, Shared, Span, U32, WARP, lane};

/// The `count` tasks from `first` on, which are its members.
pub(super) struct Tile<'t, F> {
    pub cx: &'t Context<'t>,
    pub groups: &'t Groups,
    pub formula: &'t F,
    pub first: u32,
    pub count: u32,
}

impl<F: Formula> Tile<'_, F> {
    #[inline(always)]
    pub fn read(&self) {
        let (cx, passes) = (self.cx, self.groups.passes);
        for warp in cx.phase() {
            if passes.get() > MAX_WARPS {
                // A warp has several turns, of which only the first should wait for DRAM.
                let place = self.place(0, warp * STRETCH, STRETCH);
                place.prefetch(cx, INPUT);
                place.prefetch(cx, GATE);
            }
            for turn in cx.turns(0..self.count * passes.get(), warp) {
                let (member, pass) = passes.split(turn);
                let place = self.place(member, pass * PASS, PASS);
                let (planes, sound) = self.formula.read(cx, place);
                for plane in 0..F::PLANES {
                    self.plane(member, plane).part(pass * PASS, PASS).store(planes[plane]);
                }
                cx.check(place.row, sound);
            }
        }
    }

    #[inline(always)]
    pub fn summarise(&self) {
        let (cx, stretches) = (self.cx, self.groups.stretches);
        for warp in cx.phase() {
            for turn in cx.turns(0..self.count * stretches.get(), warp) {
                let (member, stretch) = stretches.split(turn);
                let place = self.place(member, stretch * STRETCH, STRETCH);
                if place.len == 0 {
                    continue;
                }
                let mut planes = [[Quad::default(); PASSES]; 2];
                for plane in 0..F::PLANES {
                    let kept = self.plane(member, plane).after(stretch * STRETCH);
                    for pass in 0..PASSES {
                        planes[plane][pass] = kept.gather(lane() + pass as u32 * WARP);
                    }
                }
                let (summary, at) = (F::summarise(&planes, place.len), 4 * (place.start / STRETCH));
                if self.groups.role == Role::Whole {
                    self.summaries(member).part(at, 4).store(summary);
                } else {
                    self.scratch(place).part(at, 4).store(summary);
                }
            }
        }
    }

    /// For a tile that is one piece of a wide group.
    #[inline(always)]
    pub fn fetch_summaries(&self) {
        let (from, to) = (self.scratch(self.place(0, 0, 0)), self.summaries(0));
        for warp in self.cx.phase() {
            for pass in self.cx.turns(0..to.len().div_ceil(PASS), warp) {
                to.pass(pass * PASS).store(from.pass(pass * PASS).load());
            }
        }
    }

    #[inline(always)]
    pub fn conclude(&self) {
        for warp in self.cx.phase() {
            for member in self.cx.turns(0..self.count, warp) {
                let summaries = Summaries(self.summaries(member));
                self.conclusion(member).store(self.formula.conclude(summaries, self.groups.len));
            }
        }
    }

    #[inline(always)]
    pub fn write(&self) {
        let (cx, passes) = (self.cx, self.groups.passes);
        for warp in cx.phase() {
            for turn in cx.turns(0..self.count * passes.get(), warp) {
                let (member, pass) = passes.split(turn);
                let mut planes = [Quad::default(); 2];
                for plane in 0..F::PLANES {
                    planes[plane] = self.plane(member, plane).part(pass * PASS, PASS).load();
                }
                let conclusion = self.conclusion(member).gather(U32::splat(0));
                let place = self.place(member, pass * PASS, PASS);
                cx.check(place.row, self.formula.write(cx, place, planes, conclusion));
            }
        }
    }

    #[inline(always)]
    fn place(&self, member: u32, start: u32, len: u32) -> Place {
        self.groups.place(self.first + member, start, len)
    }

    #[inline(always)]
    fn shared(&self, member: u32) -> Shared {
        let len = self.groups.task_shared_len(F::PLANES as u32);
        self.cx.shared.part(member * len, len)
    }

    #[inline(always)]
    fn conclusion(&self, member: u32) -> Shared {
        self.shared(member).part(0, 4)
    }

    #[inline(always)]
    fn summaries(&self, member: u32) -> Shared {
        self.shared(member).part(4, self.groups.summaries_len)
    }

    #[inline(always)]
    fn plane(&self, member: u32, plane: usize) -> Shared {
        let len = self.groups.plane_len();
        self.shared(member).part(4 + self.groups.summaries_len + plane as u32 * len, len)
    }

    /// Where the summaries of a wide group wait between its two ops.
    #[inline(always)]
    fn scratch(&self, place: Place) -> Span<f32> {
        let (scratch, len) = (self.cx.operand(SUMMARIES), self.groups.summaries_len);
        let row = u64::from(place.row) * u64::from(scratch.row_stride);
        scratch.bytes.cast().part(row + u64::from(place.group * len), len)
    }
}
