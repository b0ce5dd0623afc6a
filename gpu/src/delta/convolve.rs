//! From the raw q, k and v to their vectors in the stage: convolution, SiLU and L2 norm.
//!
//! These warps need each job's bank before anyone else, so they also look it up for the state's.

use core::ops::Range;

use super::job::{Job, Jobs, Place};
use super::prepare::{Pass, Prepare};
use super::{MAX_TAPS, Strip};
use crate::commit::Ledger;
use crate::math::silu;
use crate::simt::{
    Elements, F32, FloatView, LOADS_MAY_RACE, Loading, Mask, PASS, Quad, Span, each, passes, sqrt,
};

pub(super) const L2_EPS: f32 = 1e-6;

/// A plane for each age of an input, the newest first.
pub(super) type ByAge = [Quad; MAX_TAPS as usize];

/// Warp 0 has q, warp 1 has k and warp 2 has v.
pub(super) struct Convolve;

pub(super) struct Loaded {
    newest: Loading,
    earlier: ByAge,
    weights: ByAge,
    bias: Quad,
    /// Where `earlier` comes from.
    bank: u32,
    second_guess: SecondGuess,
    /// That of the block's next job.
    next_ledger: Ledger,
}

/// In a block's first pass nobody has looked up the bank yet. Reading the window from both saves a
/// trip to memory. In later passes this is all zeros, which names bank 0 and so changes nothing.
#[derive(Default)]
struct SecondGuess {
    in_bank_1: ByAge,
    ledger: Ledger,
}

/// One warp's channels in one job.
struct Channels<'j> {
    jobs: &'j Jobs<'j>,
    job: Job,
    part: u32,
    head: u32,
    strip: Strip,
}

impl<'j> Channels<'j> {
    #[inline(always)]
    fn new(jobs: &'j Jobs, turn: u32, part: u32) -> Self {
        let job = jobs.get(turn);
        let head = if part == 2 { job.head } else { jobs.params.per_key_head.divide(job.head) };
        Self { jobs, job, part, head, strip: jobs.layout.strip(part, head) }
    }

    #[inline(always)]
    fn input(&self) -> Elements {
        self.jobs.head_in(&self.jobs.qkv(self.part), self.job.row, self.head, self.strip.len)
    }

    #[inline(always)]
    fn weights(&self) -> Span<f32> {
        let len = (self.jobs.layout.taps + 1) * self.strip.width;
        self.jobs.params.weights.part(self.strip.weights, len)
    }

    /// The window before this token, if `bank` is the committed one.
    #[inline(always)]
    fn window(&self, bank: u32) -> Span<f32> {
        self.window_in(self.jobs.source(2 * self.job.slot + bank))
    }

    #[inline(always)]
    fn window_in(&self, bank: Span<f32>) -> Span<f32> {
        bank.part(self.strip.window, (self.jobs.layout.taps - 1) * self.strip.width)
    }

    /// Of the jobs that share a key head, the last keeps the windows of q and k. So a block that
    /// has all of them can update a window in place.
    #[inline(always)]
    fn owns_window(&self) -> bool {
        let layout = &self.jobs.layout;
        self.part == 2
            || (self.head + 1) * layout.value_heads == (self.job.head + 1) * layout.key_heads
    }

    #[inline(always)]
    fn plane(&self, planes: Span<f32>, index: u32, start: u32) -> Span<f32> {
        planes.part(index * self.strip.width, self.strip.width).pass(start)
    }

    /// Loads `planes`, which are those of these ages.
    #[inline(always)]
    fn load(&self, planes: Span<f32>, ages: Range<u32>, start: u32) -> ByAge {
        let mut loaded = ByAge::default();
        for age in 0..MAX_TAPS {
            if ages.contains(&age) {
                loaded[age as usize] = self.plane(planes, age - ages.start, start).load();
            }
        }
        loaded
    }

    /// `bank` may be a wrong guess, and then another block may be writing it.
    #[inline(always)]
    fn load_window(&self, bank: u32, start: u32) -> ByAge {
        if !LOADS_MAY_RACE && bank != self.jobs.ledger(self.job).read().bank() {
            return [Quad::splat(F32::splat(f32::NAN)); MAX_TAPS as usize];
        }
        self.load(self.window(bank), 1..self.jobs.layout.taps, start)
    }
}

impl Prepare for Convolve {
    const WARPS: u32 = 3;
    const VERDICT: u32 = 0;

    type Loaded = Loaded;

    #[inline(always)]
    fn width(jobs: &Jobs, part: u32) -> u32 {
        jobs.layout.strip(part, 0).width
    }

    #[inline(always)]
    fn prefetch(jobs: &Jobs, part: u32) {
        let channels = Channels::new(jobs, 0, part);
        channels.input().prefetch();
        channels.weights().prefetch();
        channels.window(0).prefetch();
        channels.window(1).prefetch();
    }

    #[inline(always)]
    fn load(jobs: &Jobs, Pass { warp, turn, start }: Pass, before: Option<&Loaded>) -> Loaded {
        let (channels, taps) = (Channels::new(jobs, turn, warp), jobs.layout.taps);
        let bank = before.map_or(0, |it| if start == 0 { it.next_ledger.bank() } else { it.bank });
        let next_job = jobs.get((turn + 1).min(jobs.count() - 1));
        Loaded {
            newest: channels.input().pass(start).load(),
            earlier: channels.load_window(bank, start),
            weights: channels.load(channels.weights(), 0..taps, start),
            bias: channels.plane(channels.weights(), taps, start).load(),
            bank,
            second_guess: match before {
                Some(_) => SecondGuess::default(),
                None => SecondGuess {
                    in_bank_1: channels.load_window(1, start),
                    ledger: jobs.ledger(channels.job).read(),
                },
            },
            next_ledger: jobs.ledger(next_job).read(),
        }
    }

    #[inline(always)]
    fn work(jobs: &Jobs, Pass { warp: part, turn, start }: Pass, loaded: &mut Loaded) -> Mask {
        let second_guess = core::mem::take(&mut loaded.second_guess);
        let takes_other = Mask::splat(second_guess.ledger.bank() == 1);
        loaded.bank |= second_guess.ledger.bank();
        let (mut inputs, mut sum) = (ByAge::default(), loaded.bias);
        for age in (0..MAX_TAPS as usize).rev() {
            inputs[age] = match age {
                0 => loaded.newest.widen(),
                _ => Quad::select(takes_other, second_guess.in_bank_1[age], loaded.earlier[age]),
            };
            if age < jobs.layout.taps as usize {
                sum = loaded.weights[age].mul_add(inputs[age], sum);
            }
        }
        let (vector, y) = (jobs.stage(turn).qkv(part), each!(silu(sum)));
        let mut sound = sum.is_finite() & inputs[0].is_within(jobs.params.rule.input_limit);
        if part < 2 && start + PASS >= vector.len() {
            let scale = if part == 0 { jobs.params.rule.query_scale } else { 1.0 };
            sound &= store_normalised(vector, start, y, scale);
        } else {
            vector.pass(start).store(y);
        }

        if part == 2 && start == 0 && turn + 1 < jobs.count() {
            jobs.stage(turn).set_next(Place::new(jobs.get(turn + 1), &loaded.next_ledger));
        }

        // Last, because these stores queue behind the state's loads, and the warp with them.
        let channels = Channels::new(jobs, turn, part);
        if jobs.stores_windows() && channels.owns_window() {
            let window = channels.window_in(jobs.spare(2 * channels.job.slot + loaded.bank));
            for age in 1..MAX_TAPS {
                if age < jobs.layout.taps {
                    channels.plane(window, age - 1, start).store(inputs[age as usize - 1]);
                }
            }
        }
        sound
    }
}

/// Stores the L2 norm of a vector whose `last` pass, from `last_start` on, is still in registers.
#[inline(always)]
pub(super) fn store_normalised(
    vector: impl FloatView,
    last_start: u32,
    last: Quad,
    scale: f32,
) -> Mask {
    let mut squares = F32::splat(0.0);
    for start in passes(last_start) {
        let y = vector.pass(start).load();
        squares = y.dot(y, squares);
    }
    let squares = last.dot(last, squares).sum();
    let inverse_norm = 1.0 / sqrt(squares + L2_EPS);
    for start in passes(last_start) {
        vector.pass(start).store(vector.pass(start).load() * inverse_norm * scale);
    }
    vector.pass(last_start).store(last * inverse_norm * scale);
    Mask::splat(squares.is_finite())
}
