//! From a token's inputs to its queries in shared memory, and its entry in the cache.
//!
//! The norm's weight comes first and its factor r last, so that one trip to memory fetches all.

use super::job::Job;
use super::layout::{BAND, OCTET, TEAM};
use super::room::Room;
use super::rope::Turns;
use super::{Attention, KEY, KEY_NORM, QUERY, QUERY_NORM, SECOND_PART, SECOND_QUERY, TURNS};
use crate::op::Context;
use crate::ops::squares;
use crate::simt::{Elements, F32, PASS, Quad, Span, Tensor, lane};

/// Loads each pass of each vector into shared memory.
#[inline(always)]
pub(super) fn stage(op: &Attention, cx: &Context, job: &Job, room: &Room) {
    let layout = &op.layout;
    let first_passes = layout.parts[0].div_ceil(PASS);
    let passes = first_passes + layout.parts[1].div_ceil(PASS);
    let all = Passes::new(job, passes, if layout.is_latent { passes } else { first_passes });
    for warp in cx.phase() {
        for number in cx.turns(0..all.count, warp) {
            let (vector, pass) = all.get(number);
            let (is_entry, is_first) = (vector == 0, pass < first_passes);
            let start = if is_first { pass } else { pass - first_passes } * PASS;
            let source = input(op, cx, job, vector, is_first);
            let loading = source.pass(start.min(source.len())).load();
            let (weight, shift) = (norm_weight(cx, is_entry), op.norm(is_entry).shift);
            let is_normed = is_first && weight.len() != 0;
            let gain = if is_normed { weight.pass(start).load() + shift } else { Quad::splat(1.0) };

            let x = loading.widen();
            if is_normed {
                room.squares(vector).set(pass, x.dot(x, F32::splat(0.0)).sum());
            }
            let (part_start, part_len) = if is_first {
                (0, layout.parts[0])
            } else {
                (layout.second_start(), layout.parts[1])
            };
            let part = room.staged(vector).part(part_start, part_len.next_multiple_of(OCTET));
            part.pass(start).store(x * gain);
        }
    }
}

/// Norms and rotates each pass of each vector, and puts it in its place. What is not finite fails here
/// if it is in the entry, and in the scores if it is in a query.
#[inline(always)]
pub(super) fn finish(op: &Attention, cx: &Context, job: &Job, room: &Room) {
    let (layout, turns) = (&op.layout, Turns::new(cx.flat(TURNS), job.position));
    let all = Passes::new(job, layout.entry_len().div_ceil(PASS), layout.depth.div_ceil(PASS));
    for warp in cx.phase() {
        for number in cx.turns(0..all.count, warp) {
            let (vector, pass) = all.get(number);
            let (is_entry, start, staged) = (vector == 0, pass * PASS, room.staged(vector));
            let quad = if is_entry { lane() } else { (lane() & 15) << 1 | lane() >> 4 } + start / 4;
            let mut x = staged.gather(quad);
            if start < turns.rotated_len() {
                let mut partners = Quad::default();
                for i in 0..4 {
                    partners.0[i] = staged.pick(turns.partner(quad * 4 + i as u32));
                }
                x = turns.rotate(quad * 4, x, partners);
            }
            if norm_weight(cx, is_entry).len() != 0 {
                let (dim, eps) = (layout.parts[0], op.norm(is_entry).eps);
                let squares = squares::total(room.squares(vector).part(0, dim.div_ceil(PASS)));
                // An overflow must not hide in an r of zero.
                let r = squares::inverse_rms(squares, dim, eps) + squares * 0.0;
                x = x * quad.less_than(layout.second_start() / 4).select(r, 1.0);
            }
            if is_entry {
                cx.check(
                    job.row,
                    new_entry(op, cx, job).pass(start).aligned_if(true).store_checked(x),
                );
            } else {
                room.query(vector - 1, pass).store(x * op.scale);
            }
        }
    }
}

/// Numbers the passes of a job's vectors: the entry's if it appends, and then the queries'.
#[derive(Clone, Copy)]
struct Passes {
    count: u32,
    of_entry: u32,
    /// There are 2 to this power queries, if any.
    query_bits: u32,
}

impl Passes {
    #[inline(always)]
    fn new(job: &Job, of_entry: u32, of_query: u32) -> Self {
        let (of_entry, queries) = (if job.appends { of_entry } else { 0 }, job.teams() * TEAM);
        let query_bits = if queries > TEAM { BAND.ilog2() } else { TEAM.ilog2() };
        Self { count: of_entry + queries * of_query, of_entry, query_bits }
    }

    /// The vector, and the pass in it.
    #[inline(always)]
    fn get(self, number: u32) -> (u32, u32) {
        match number.checked_sub(self.of_entry) {
            None => (0, number),
            Some(rest) => (1 + (rest & ((1 << self.query_bits) - 1)), rest >> self.query_bits),
        }
    }
}

/// One part of a vector. The queries that only fill a team have no elements.
#[inline(always)]
fn input(op: &Attention, cx: &Context, job: &Job, vector: u32, is_first: bool) -> Elements {
    let (layout, row) = (&op.layout, job.row);
    let len = if is_first { layout.parts[0] } else { layout.parts[1] };
    let Some(member) = vector.checked_sub(1) else {
        let start = job.kv_head * len;
        return if is_first {
            cx.row(KEY, row, start, len)
        } else {
            cx.row(SECOND_PART, row, start, len)
        };
    };
    let head = job.kv_head * layout.group.get() + job.first_member + member;
    let (head, len) = if member < job.members { (head, len) } else { (0, 0) };
    if is_first {
        cx.row(QUERY, row, head * op.query_steps[0], len)
    } else {
        cx.row(SECOND_QUERY, row, head * op.query_steps[1], len)
    }
}

/// Empty if there is no norm.
#[inline(always)]
fn norm_weight(cx: &Context, is_entry: bool) -> Span<f32> {
    if is_entry { cx.flat(KEY_NORM) } else { cx.flat(QUERY_NORM) }
}

#[inline(always)]
fn new_entry(op: &Attention, cx: &Context, job: &Job) -> Elements {
    let (len, dtype) = (op.layout.entry_len(), op.layout.dtype);
    let size = op.layout.entry_bytes();
    let bytes = job.entries(&op.layout, cx).part(u64::from(job.position) * u64::from(size), size);
    Tensor { bytes, row_stride: len, dtype }.part(0, 0, len)
}

impl Attention {
    #[inline(always)]
    fn norm(&self, is_entry: bool) -> super::HeadNorm {
        if is_entry { self.key_norm } else { self.query_norm }
    }
}
