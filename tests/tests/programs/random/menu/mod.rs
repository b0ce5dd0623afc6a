//! The ops that random programs are made of: every one that the program kernel has.
//!
//! An op that takes indices, or values in a range, comes with the ops that make them.

mod experts;
mod linear;
mod recurrent;
mod rows;

use deltastep::Builder;
use deltastep_check::{Handles, Rows, Twin};
use deltastep_reference::Rng;

/// No op reads or writes more columns.
pub const MAX_WIDTH: usize = 288;

/// Each draws an op, which reads about this many columns if it can.
pub const MENU: &[fn(usize, &mut Rng) -> Op] = &[
    linear::plain,
    linear::gated,
    linear::with_residual,
    rows::of_one_element,
    rows::of_two_elements,
    rows::rms_norm,
    rows::other_norm,
    rows::top_k,
    recurrent::step,
    recurrent::convolve,
    recurrent::decay_gate,
    recurrent::delta_update,
    recurrent::mamba2,
    recurrent::rho,
    experts::activate,
    experts::direct,
    experts::sorted,
];

type Add = dyn Fn(&mut Twin, &mut Rng, &[Rows], Rows);

/// An op that has its sizes, but no place in a program yet.
pub struct Op {
    /// The widths of its inputs.
    pub reads: Vec<usize>,
    /// That of its output.
    pub width: usize,
    /// The input whose place the output may take.
    pub in_place: Option<usize>,
    /// Draws its weights, and appends it over these inputs and this output.
    pub add: Box<Add>,
}

impl Op {
    fn new(
        reads: &[usize],
        width: usize,
        add: impl Fn(&mut Twin, &mut Rng, &[Rows], Rows) + 'static,
    ) -> Self {
        Self { reads: reads.to_vec(), width, in_place: None, add: Box::new(add) }
    }

    fn in_place_of(self, input: usize) -> Self {
        Self { in_place: Some(input), ..self }
    }
}

/// Appends an op that needs no reference.
fn append(t: &mut Twin, build: impl Fn(&mut Builder<'_>, &Handles) + 'static) {
    t.op(build, |_| ());
}
