//! From tokens to their rows of a table.

use deltastep_gpu::ops::{Embedding, Settings};

use crate::{Buffer, Builder, Indices, Matrix};

impl Builder<'_> {
    /// Gives each token its row of `table`, which is `[vocabulary, width]` in any format. A
    /// [`linear`](Self::linear) map may use the same matrix, so a tied table is stored once.
    ///
    /// `ids` is one wide. An id that names no row fails its slot's step.
    pub const fn embedding(&mut self, table: Matrix, ids: Indices, output: Buffer) {
        let (mut op, shape) = (self.begin("embedding"), table.shape);
        op.uses("table", table.key);
        op.reads("ids", ids.0, 1);
        op.writes("output", output, shape.inputs());
        op.require(shape.experts() == 1, "the table", "one matrix, and no stack");
        if op.has_failed() {
            return;
        }
        op.end(Settings::Embedding(Embedding::new(shape.layout())));
    }
}
