//! The gradients of q, v and the decay, given the context's gradient e.
//!
//! For one row i of one head, with R and n its `rho` and `rho_norm` before token t, d its decay,
//! r = 1/(n + ε) and Z = Σq + ε:
//!
//! ```text
//! scale      ẽ = e/Z
//! forward    A = r·(R·ẽ)      d_decay += q·r·(R′·ẽ − A·n′)      R′ ← d·R′ + R      n′ ← d·n′ + n
//! back       B = A + G·v + m        dv += q·G        G ← d·G + q·r·ẽ        m ← d·m − q·r·A
//! gather     dq = B − (Σᵢ q·A)/Z
//! ```
//!
//! R′ and n′ are the derivatives by the decay, and G and m the gradients of the states. Carrying
//! R′ forward means that no earlier state has to be kept or worked out again.
//!
//! These are three ops: [`Scale`], [`Sweep`] forward and back, and [`Gather`]. All terms are linear
//! in rho's columns, so warps sweep different columns at once, each into parts of its own. The last
//! op adds the parts in rising order. Their number follows from the shape, and there are no atomics.

mod gather;
mod scale;
mod sweep;

pub use gather::Gather;
pub use scale::Scale;
pub use sweep::Sweep;

use super::{Q, inverse, is_divisor};
use crate::op::{Context, Count};
use crate::ops::recurrent::floats;
use crate::ops::recurrent::tiling::Tiling;
use crate::simt::{F32, PASS, Span, passes};

// The three ops number their operands alike, and each is given those that it uses.
const D_CONTEXT: u32 = 4;
const SCALED: u32 = 5;
const PARTS: u32 = 6;
const DECAY_PARTS: u32 = 7;
const D_Q: u32 = 8;
const D_V: u32 = 9;
const D_DECAY: u32 = 10;

/// Sweeps that fill a Jetson's eight SMs. Each class more costs scratch for every token.
const ENOUGH_SWEEPS: u32 = 128;

/// Beyond this, adding up the parts takes longer than it saves.
const MAX_CLASSES: u32 = 16;

/// How the work is cut: into one sweep for each head, pass of L, and class of tiles. Tile j is in
/// class j mod the number of classes.
///
/// The ops' operands are q, v, the decay, an optional initial state and e; three of scratch, whose
/// widths this gives; and the gradients of q, v and the decay.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sweeps {
    tiling: Tiling,
    passes: Count,
    classes: Count,
    /// Of E, where `passes` are those of L.
    value_passes: Count,
}

/// What a class keeps for each token and row.
#[derive(Clone, Copy)]
enum Plane {
    /// q·r.
    Weight,
    /// Its part of A.
    Read,
    /// Its part of B.
    Sum,
}

impl Sweeps {
    /// For a state of this shape.
    pub const fn new(tiling: Tiling) -> Self {
        let passes = tiling.line_len().div_ceil(PASS);
        let wanted = ENOUGH_SWEEPS.div_ceil(tiling.heads() * passes);
        let most = if tiling.tiles() < MAX_CLASSES { tiling.tiles() } else { MAX_CLASSES };
        let classes = Count::new(if wanted < most { wanted } else { most });
        let value_passes = Count::new(tiling.lines().div_ceil(PASS));
        Self { tiling, passes: Count::new(passes), classes, value_passes }
    }

    /// Floats of ẽ for each token.
    pub const fn scaled_len(&self) -> u32 {
        self.tiling.heads() * self.value_width()
    }

    /// Floats of parts for each token: three planes, and then dv for each head and pass.
    pub const fn parts_len(&self) -> u32 {
        3 * self.plane_len() + self.passes.get() * self.scaled_len()
    }

    /// Floats in a plane, which is also what the decay's gradient takes for each sequence.
    #[inline(always)]
    pub const fn plane_len(&self) -> u32 {
        self.tiling.heads() * self.classes.get() * self.tiling.width()
    }

    /// E with its padding.
    #[inline(always)]
    const fn value_width(&self) -> u32 {
        self.tiling.tiles() * self.tiling.tile_lines()
    }

    /// A head's ẽ.
    #[inline(always)]
    fn scaled(&self, cx: &Context, row: u32, head: u32) -> Span<f32> {
        floats(cx, SCALED, row, head * self.value_width(), self.value_width())
    }

    /// A head's lines in a plane, one for each class.
    #[inline(always)]
    fn parts(&self, cx: &Context, row: u32, plane: Plane, head: u32) -> Span<f32> {
        let len = self.classes.get() * self.tiling.width();
        floats(cx, PARTS, row, plane as u32 * self.plane_len() + head * len, len)
    }

    /// The same for the decay's gradient.
    #[inline(always)]
    fn decay_parts(&self, cx: &Context, sequence: u32, head: u32) -> Span<f32> {
        let len = self.classes.get() * self.tiling.width();
        floats(cx, DECAY_PARTS, sequence, head * len, len)
    }

    /// The parts of dv.
    #[inline(always)]
    fn value_parts(&self, cx: &Context, row: u32) -> Span<f32> {
        floats(cx, PARTS, row, 3 * self.plane_len(), self.passes.get() * self.scaled_len())
    }

    /// 1/Z.
    #[inline(always)]
    fn inverse_total(&self, cx: &Context, row: u32, head: u32) -> F32 {
        let (q, mut sum) = (self.tiling.along(cx, Q, row, head), F32::splat(0.0));
        for start in passes(q.len()) {
            sum = q.pass(start).load().widen().dot(1.0.into(), sum);
        }
        let total = sum.sum();
        cx.check(row, is_divisor(total));
        inverse(total.into())
    }
}
