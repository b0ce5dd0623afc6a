//! Softmax and top-k.

use deltastep_gpu::ops::Settings;
use deltastep_gpu::ops::rows::TopK;

use super::grouped::{Formula, Operands};
use crate::{Buffer, Builder, Indices};

impl Builder<'_> {
    /// eˣ/Σeˣ over each row. The output may be `x`.
    ///
    /// Minus infinity is a mask and gives zero, but a row of nothing else fails the step. A row has
    /// the limits of a group of [`rms_norm`](Self::rms_norm).
    pub const fn softmax(&mut self, x: Buffer, output: Buffer) {
        self.grouped("softmax", Formula::Softmax, Operands::new(x, output));
    }

    /// The k largest elements of each row and their indices, largest first. A tie goes to the lower
    /// index. k is the width of `ids`, and at most 1,024.
    ///
    /// Minus infinity is a mask, which fails the step only if it is among the k. A NaN always does,
    /// and even then the ids are distinct and in range. A row of more than 16,384 may be shared by
    /// all SMs, which takes three nodes: two ops and a scratch buffer.
    pub const fn top_k(&mut self, x: Buffer, values: Buffer, ids: Indices) {
        let (mut op, width, k) = (self.begin("top_k"), x.width(), ids.width());
        op.reads("x", x, width);
        op.range(
            "k",
            k,
            1,
            if width < TopK::MAX_K as usize { width } else { TopK::MAX_K as usize },
        );
        if op.has_failed() {
            return;
        }
        let (top_k, mut maxima) = (TopK::new(width as u32, k as u32), None);
        if let Some((survey, segments)) = top_k.survey() {
            let scratch = self.own_scratch("top_k", segments as usize);
            let mut op = self.begin("top_k");
            op.reads("x", x, width);
            op.writes("maxima", scratch, scratch.width());
            op.end(Settings::TopK(survey));
            maxima = Some(scratch);
        }
        let mut op = self.begin("top_k");
        op.reads("x", x, width);
        if let Some(maxima) = maxima {
            op.reads("maxima", maxima, maxima.width())
        } else {
            op.skips()
        }
        op.writes("values", values, k);
        op.writes("ids", ids.0, k);
        op.end(Settings::TopK(top_k));
    }
}
