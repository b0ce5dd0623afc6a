//! The CPU's own bodies for the ops that take its time.
//!
//! The plain body of an op emulates a warp, which tests the GPU's kernel but is far from what a CPU
//! can do. So linear maps, the delta step and attention each have a second body, in a module `native`
//! beside the first. It keeps the op's order of sums, and so its bits. Tests hold the two together.
//!
//! - A native body is written once, on a `vector` of 16 floats.
//! - `isa` has what each instruction set makes of that, and [`Bodies`] picks one at run time.
//! - `rows` moves vectors to and from memory, and `room` cuts up a thread's workspace.
//! - `launch` shares a launch among the threads, and `ops` lists the ops that have a native body.
//! - `tuning` has the constants.

mod bodies;
#[allow(unsafe_code)]
mod isa;
mod launch;
mod ops;
#[allow(unsafe_code)]
mod room;
#[allow(unsafe_code)]
mod rows;
pub(crate) mod sums;
pub(crate) mod tuning;
mod vector;

pub use bodies::Bodies;
pub(crate) use bodies::Body;
pub(crate) use isa::{Register, Spread};
pub use launch::{NativeKernel, NativeLaunch};
pub(crate) use launch::{Piece, Threads};
pub use ops::{step_workspace_bytes, workspace_bytes};
pub(crate) use room::Room;
pub(crate) use rows::{LINE_BYTES, Row, apply, prefetch};
pub(crate) use vector::{Check, Line, Vector, WIDTH};

/// Evaluates an expression in a function of its own, which may use the instructions of `$register`.
/// All that works on vectors is inlined into one of these.
macro_rules! apart {
    ($register:ty, $body:expr) => {
        <$register as $crate::native::Register>::apart(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use apart;

/// A loop of at most eight turns, with a copy of its body for each. Where a vector is several registers,
/// the compiler finds such a loop too long to unroll, and then keeps its vectors in memory.
macro_rules! unrolled {
    (for $turn:ident in 0..$count:tt $body:block) => {
        $crate::native::unrolled!(@each $turn $count $body 0 1 2 3 4 5 6 7)
    };
    (@each $turn:ident $count:tt $body:block $($number:literal)*) => {{$(
        let $turn: usize = $number;
        if $turn < $count $body
    )*}};
}
pub(crate) use unrolled;
