//! The CPU's body of the step.
//!
//! A thread takes the heads that share a key head together, through all tokens, so that their state
//! stays in its cache. For each head it readies the small vectors (`vectors`), and then goes through
//! the state tile by tile (`state`).

mod state;
mod vectors;

use core::ops::Range;

use super::{Layout, Params, Split, Step, Variant};
use crate::commit::LedgerView;
use crate::native::{Body, NativeKernel, Register, Room, Threads, apart};
use crate::op::Context;
use crate::simt::Span;
use vectors::Vectors;

/// The workspace that a step needs.
pub const fn room_lines(layout: &Layout) -> u32 {
    Vectors::lines(layout)
}

/// Neighbouring value heads of one row that share their key head.
struct Group {
    row: u32,
    key_head: u32,
    heads: Range<u32>,
    /// Whether the key head's last value head is among them, which keeps the windows of q and k.
    is_last: bool,
}

/// Cuts a run of jobs into groups.
fn groups(layout: Layout, mut jobs: Range<u32>) -> impl Iterator<Item = Group> {
    let size = layout.value_heads / layout.key_heads;
    core::iter::from_fn(move || {
        let (row, first) = (jobs.start / layout.value_heads, jobs.start % layout.value_heads);
        let (key_head, left) = (first / size, size - first % size);
        let count = left.min(jobs.len() as u32);
        jobs.start += count;
        (count > 0).then_some(Group {
            row,
            key_head,
            heads: first..first + count,
            is_last: count == left,
        })
    })
}

/// One token of one row.
struct Token<'p> {
    params: &'p Params,
    row: u32,
    /// The banks with the state before and after it, which may be the same.
    before: Span<f32>,
    after: Span<f32>,
}

impl<'p> Token<'p> {
    /// The first token of a launch moves the state to the spare bank, and the others update it there.
    fn new(params: &'p Params, row: u32, slot: u16, is_first: bool) -> Self {
        let committed =
            2 * u32::from(slot) + LedgerView::of(params.ledgers, slot.into()).read().bank();
        let bank = |bank: u32| {
            params
                .banks
                .part(u64::from(bank) * u64::from(params.bank_len), params.layout.bank_len())
        };
        Self {
            params,
            row,
            before: bank(committed ^ u32::from(!is_first)),
            after: bank(committed ^ 1),
        }
    }
}

/// Takes a group through a token. Says whether all was finite.
#[inline(always)]
fn step<R: Register>(token: &Token, group: &Group, vectors: &mut Vectors) -> bool {
    apart!(R, {
        let mut is_sound = vectors.ready_keys::<R>(token, group.key_head, group.is_last);
        for head in group.heads.clone() {
            is_sound &= vectors.ready_head::<R>(token, head);
            state::update::<R>(token, head, vectors);
            is_sound &= vectors.finish::<R>(token, head);
        }
        is_sound
    })
}

/// As an op of a program.
impl Body<Context<'_>> for Step {
    #[inline(always)]
    fn run<R: Register>(&self, cx: &Context, room: Room<'_>) {
        let vectors = &mut Vectors::new(&self.layout, room);
        for group in groups(self.layout, self.jobs(cx).0) {
            for token in 0..cx.tokens() {
                let params = self.params_of(cx, token, Split::in_turn(1, 1));
                let token = Token::new(&params, group.row, cx.slots.get(group.row), token == 0);
                if !step::<R>(&token, &group, vectors) {
                    cx.fail(group.row * cx.tokens());
                }
            }
        }
    }
}

/// As a launch of its own, for a run of jobs.
impl Body<Range<u32>> for Params {
    #[inline(always)]
    fn run<R: Register>(&self, jobs: &Range<u32>, room: Room<'_>) {
        let vectors = &mut Vectors::new(&self.layout, room);
        for group in groups(self.layout, jobs.clone()) {
            let slot = self.slots[group.row as usize];
            let is_sound = step::<R>(&Token::new(self, group.row, slot, true), &group, vectors);
            if !is_sound {
                self.report.fail(group.row);
            }
            for head in group.heads {
                LedgerView::of(self.ledgers, slot.into()).arrive(
                    head,
                    self.layout.value_heads,
                    is_sound,
                );
            }
        }
    }
}

impl NativeKernel for Variant {
    fn run_natively(params: &Params, threads: &mut Threads<'_>) {
        let jobs = params.rows * params.layout.value_heads;
        threads.share(jobs, &|piece| piece.perform(params, &piece.share().of(jobs)));
    }
}
