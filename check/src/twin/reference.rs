//! One sequence of a twin, worked out in f64.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;

use deltastep::{Cache, Dtype, State};

use super::{Id, Ids, Kind, Role, Rows, Twin, unit, widened};
use crate::rounded;

/// What the reference of an op works on: one sequence's buffers and states, and the weights.
pub struct Reference<'t> {
    twin: &'t Twin,
    /// For each item: a buffer's rows in this launch before they are rounded, or a state.
    memory: Vec<Vec<f64>>,
    /// The tokens of the launch that the running op is asked for.
    tokens: Range<usize>,
    reads: RefCell<BTreeSet<Rows>>,
}

impl<'t> Reference<'t> {
    /// The tokens that [`Self::get`] and [`Self::set`] cover: one, but for a [`Twin::launch_op`].
    pub fn tokens(&self) -> usize {
        self.tokens.len()
    }

    /// `[tokens, width]`, as the buffer's type holds it.
    ///
    /// # Panics
    ///
    /// If no op has written it.
    pub fn get(&self, rows: Rows) -> Vec<f64> {
        self.reads.borrow_mut().insert(rows);
        let (dtype, places) = self.places(rows);
        let values: Vec<_> = places.map(|at| rounded(self.memory[rows.item][at], dtype)).collect();
        assert!(!values.iter().any(|x| x.is_nan()), "the reference read unwritten {rows:?}");
        values
    }

    /// Writes `[tokens, width]`, or the one row of a slot's output.
    ///
    /// # Panics
    ///
    /// If `values` has another length.
    pub fn set(&mut self, rows: Rows, values: &[f64]) {
        let places: Vec<_> = self.places(rows).1.collect();
        assert_eq!(values.len(), places.len(), "the length of what the reference wrote");
        places.iter().zip(values).for_each(|(&at, &value)| self.memory[rows.item][at] = value);
    }

    /// [`Self::get`] for indices.
    pub fn ids(&self, ids: Ids) -> Vec<usize> {
        self.get(ids.0).into_iter().map(|id| id as usize).collect()
    }

    /// [`Self::set`] for indices.
    pub fn set_ids(&mut self, ids: Ids, values: &[usize]) {
        self.set(ids.0, &values.iter().map(|&id| id as f64).collect::<Vec<_>>());
    }

    /// The values that a weight stands for.
    ///
    /// # Panics
    ///
    /// If `weight` is a state.
    pub fn weights<T>(&self, weight: Id<T>) -> &'t [f64] {
        match &self.twin.items[weight.item].kind {
            Kind::Weight { values, .. } => values,
            _ => panic!("the reference asked for the weights of what is no weight"),
        }
    }

    /// A state, in the layout in which a program reads and writes it.
    pub fn state(&mut self, state: Id<State>) -> &mut [f64] {
        &mut self.memory[state.item]
    }

    /// A cache, likewise, to append to.
    pub fn cache(&mut self, cache: Id<Cache>) -> &mut Vec<f64> {
        &mut self.memory[cache.item]
    }

    /// A sequence that starts from these states.
    pub(crate) fn new(twin: &'t Twin, states: &[Vec<f32>]) -> Self {
        let mut memory = vec![Vec::new(); twin.items.len()];
        for (item, values) in twin.carried().into_iter().zip(states) {
            memory[item] = widened(values);
        }
        Self { twin, memory, tokens: 0..0, reads: RefCell::default() }
    }

    /// Runs every op over `tokens` rows of each input, and returns the outputs unrounded.
    pub(crate) fn launch(&mut self, tokens: usize, inputs: &[&[f32]]) -> Vec<&[f64]> {
        let twin = self.twin;
        for port in twin.ports(|_| true) {
            self.memory[port.item] = vec![f64::NAN; port.len(tokens)];
        }
        for (port, values) in twin.inputs().iter().zip(inputs) {
            self.memory[port.item] = widened(values);
        }
        for op in &twin.ops {
            let at_once = if op.sees_whole_launch { tokens } else { 1 };
            for first in (0..tokens).step_by(at_once) {
                self.tokens = first..first + at_once;
                (op.evaluate)(self);
            }
        }
        twin.outputs().iter().map(|port| &self.memory[port.item][..]).collect()
    }

    /// The columns of `item` that ops have read so far, in rising order.
    pub(crate) fn columns_read(&self, item: usize) -> Vec<usize> {
        let reads = self.reads.borrow();
        let of_item = reads.iter().filter(|rows| rows.item == item);
        let columns = of_item.flat_map(|rows| rows.start..rows.start + rows.width);
        columns.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The twin's tolerance, or more if one op has passed 16-bit values to another: there the
    /// slightest difference can tip a rounding, which moves the value by a whole unit.
    pub(crate) fn tolerance(&self) -> f64 {
        let unit = |rows: &Rows| match self.twin.items[rows.item].kind {
            Kind::Buffer { role: Role::Input(_), .. } => 0.0,
            Kind::Buffer { dtype, .. } => unit(dtype),
            _ => 0.0,
        };
        self.reads.borrow().iter().map(unit).fold(self.twin.tolerance, f64::max)
    }

    /// The type of `rows`, and where the running op's elements of it lie in its memory.
    fn places(&self, rows: Rows) -> (Dtype, impl Iterator<Item = usize> + use<>) {
        let Kind::Buffer { width, dtype, ref role } = self.twin.items[rows.item].kind else {
            panic!("a handle of another twin");
        };
        assert!(rows.start + rows.width <= width, "a slice reaches past its buffer");
        let tokens = if matches!(role, Role::SlotOutput) { 0..1 } else { self.tokens.clone() };
        (dtype, tokens.flat_map(move |token| (token * width + rows.start..).take(rows.width)))
    }
}
