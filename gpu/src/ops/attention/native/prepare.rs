//! From a token's inputs to its queries, and its entry in the cache.

use super::super::{
    Attention, HeadNorm, KEY, KEY_NORM, Layout, QUERY, QUERY_NORM, SECOND_PART, SECOND_QUERY, TURNS,
};
use super::Job;
use crate::math::{Condition, Floats, sin_cos};
use crate::native::sums::{self, pass_lines};
use crate::native::{Check, Line, Register, Room, Row, Vector, WIDTH, apart};
use crate::op::Context;
use crate::ops::squares::inverse_rms;
use crate::simt::{F32, PASS, WARP, lane};

/// Norms and rotates one vector at a time.
pub struct Preparer<'r, 'c> {
    op: &'r Attention,
    cx: &'r Context<'c>,
    /// The vector, padded as an entry is, and then with zeros to whole passes.
    vector: &'r mut [Line],
    /// For each element in the passes that are rotated: the other of its pair, and the factors on the two.
    partners: &'r mut [Line],
    cos: &'r mut [Line],
    sin: &'r mut [Line],
    /// The position that the factors belong to.
    position: Option<u32>,
}

impl<'r, 'c> Preparer<'r, 'c> {
    pub const fn lines(layout: &Layout) -> u32 {
        Self::vector_lines(layout) + 3 * pass_lines(layout.parts[0])
    }

    /// The second part starts anywhere, and is written in whole lines.
    const fn vector_lines(layout: &Layout) -> u32 {
        pass_lines(layout.entry_len()) + 1
    }

    pub fn new(op: &'r Attention, cx: &'r Context<'c>, mut room: Room<'r>) -> Self {
        let rotated_lines = pass_lines(cx.flat::<u32>(TURNS).len());
        let [partners, cos, sin] = [(); 3].map(|()| room.take(rotated_lines));
        let vector = room.take(Self::vector_lines(&op.layout));
        Self { op, cx, vector, partners, cos, sin, position: None }
    }

    /// Writes the token's entry, and fails the step if that is not finite.
    #[inline(always)]
    pub fn append<R: Register>(&mut self, job: &Job) {
        let (layout, cx) = (&self.op.layout, self.cx);
        let part = |operand, len| cx.row(operand, job.row, job.kv_head * len, len).into();
        let (key, second) = (part(KEY, layout.parts[0]), part(SECOND_PART, layout.parts[1]));
        self.ready::<R>(job, key, Some(second), KEY_NORM, self.op.key_norm);

        let (entry, mut check) = (job.newest(layout, cx), Check::<R>::new());
        for (number, &line) in (0..layout.entry_len().div_ceil(WIDTH)).zip(&*self.vector) {
            check.within(line.into(), entry.overflow());
            entry.store::<R>(number * WIDTH, line.into());
        }
        if !check.has_passed() {
            cx.fail(job.row);
        }
    }

    /// The query of head `member` of the group, times the scale. If it is not finite, its scores are not.
    #[inline(always)]
    pub fn query<R: Register>(&mut self, job: &Job, member: u32) -> &[Line] {
        let (op, cx, layout) = (self.op, self.cx, &self.op.layout);
        let head = job.kv_head * layout.group.get() + member;
        let part = |operand, i: usize| {
            cx.row(operand, job.row, head * op.query_steps[i], layout.parts[i]).into()
        };
        self.ready::<R>(
            job,
            part(QUERY, 0),
            layout.is_latent.then(|| part(SECOND_QUERY, 1)),
            QUERY_NORM,
            op.query_norm,
        );
        for line in &mut *self.vector {
            *line = (Vector::<R>::from(*line) * op.scale).line();
        }
        self.vector
    }

    /// The norm's weight comes first and its factor last, with the rotation between them.
    #[inline(always)]
    fn ready<R: Register>(
        &mut self,
        job: &Job,
        first: Row,
        second: Option<Row>,
        weight: u32,
        norm: HeadNorm,
    ) {
        apart!(R, {
            let (layout, is_normed) = (&self.op.layout, self.cx.has(weight));
            let (dim, mut r) = (layout.parts[0], 1.0);
            self.vector.fill(Line::default());
            for (number, line) in (0..dim.div_ceil(WIDTH)).zip(&mut *self.vector) {
                *line = first.load::<R>(number * WIDTH).line();
            }
            if is_normed {
                let squares = sums::squares::<R>(&self.vector[..pass_lines(dim) as usize], PASS);
                // An overflow must not hide in an r of zero.
                r = inverse_rms(squares, dim, norm.eps) + squares * 0.0;
                for (number, line) in (0..dim.div_ceil(WIDTH)).zip(&mut *self.vector) {
                    let gain = self.cx.flat::<f32>(weight).vector::<R>(number * WIDTH) + norm.shift;
                    *line = (gain * *line).line();
                }
            }
            if let Some(second) = second {
                let lines = self.vector.as_flattened_mut()[layout.second_start() as usize..]
                    .as_chunks_mut()
                    .0;
                for (number, line) in (0..layout.parts[1].div_ceil(WIDTH)).zip(lines) {
                    *line = second.load::<R>(number * WIDTH).line();
                }
            }
            self.rotate::<R>(job.position);
            for (number, line) in (0..dim.div_ceil(WIDTH)).zip(&mut *self.vector) {
                let in_first =
                    Vector::<R>::lanes().less_than((layout.second_start() - number * WIDTH) as f32);
                *line = (in_first.select(r, 1.0) * *line).line();
            }
        });
    }

    /// Past the pairs the angle is zero, up to the end of their pass. That can change the sign of a zero.
    #[inline(always)]
    fn rotate<R: Register>(&mut self, position: u32) {
        let pairs = self.cx.flat::<u32>(TURNS).len() as usize / 2;
        if self.position.replace(position) != Some(position) {
            self.set_angles(position, pairs);
        }
        let (x, (lower, upper)) =
            (self.vector.as_flattened(), self.partners.as_flattened_mut().split_at_mut(pairs));
        lower.copy_from_slice(&x[pairs..2 * pairs]);
        upper.copy_from_slice(&x[..upper.len()]);
        for i in 0..self.partners.len() {
            let across = Vector::<R>::from(self.partners[i]) * self.sin[i];
            self.vector[i] = Vector::from(self.vector[i]).mul_add(self.cos[i], across).line();
        }
    }

    #[inline(always)]
    fn set_angles(&mut self, position: u32, pairs: usize) {
        let (cos, sin) = (self.cos.as_flattened_mut(), self.sin.as_flattened_mut());
        cos.fill(1.0);
        sin.fill(0.0);
        let (frequencies, len) = (self.cx.flat::<u32>(TURNS), pairs as u32);
        for first in (0..pairs).step_by(WARP as usize) {
            let own = lane() + first as u32;
            let whole = frequencies.part(0u32, len).pick(own);
            let rest = F32::from_bits(frequencies.part(len, len).pick(own));
            let (sines, cosines) = sin_cos(whole * position, rest * position as f32);
            for (pair, (sine, cosine)) in
                (first..pairs).zip(sines.into_array().into_iter().zip(cosines.into_array()))
            {
                (cos[pair], cos[pairs + pair], sin[pair], sin[pairs + pair]) =
                    (cosine, cosine, -sine, sine);
            }
        }
    }
}
