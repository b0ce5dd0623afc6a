//! The rho recurrence.

use deltastep::{Builder, Dtype, Rho, State, StateShape, Vector};
use deltastep_reference::Rng;
use deltastep_reference::recurrent::rho::Sequence;

use super::input_in;
use crate::{Case, Handles, Id, Reference, Rows, Twin};

pub fn cases() -> Vec<Case> {
    vec![
        case([2, 128, 16], States::Carried, None),
        case([3, 5, 11], States::Carried, None),
        case([2, 261, 9], States::Carried, Some(2)),
        case([1, 256, 3], States::Carried, None),
        case([2, 130, 6], States::None, Some(3)),
        case([2, 67, 10], States::Initial, None),
        case([1, 132, 12], States::Final, Some(1)),
        case([2, 12, 4], States::Apart, None),
    ]
}

/// Which states a recurrence has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum States {
    None,
    Initial,
    Final,
    /// An initial state, and another that is the final one.
    Apart,
    /// One that is both.
    Carried,
}

/// What both directions read.
#[derive(Clone, Copy)]
pub struct Operands {
    pub q: Rows,
    pub v: Rows,
    heads: usize,
    decay: Id<Vector>,
    initial_state: Option<Id<State>>,
    final_state: Option<Id<State>>,
}

impl Operands {
    /// Declares them, for H, L and E.
    pub fn new(t: &mut Twin, rng: &mut Rng, dtype: Dtype, sizes: [usize; 3], has: States) -> Self {
        let [heads, query_dim, value_dim] = sizes;
        let (q, v) = (input_in(t, heads * query_dim, dtype, 0.1, 2.0), t.input(value_dim, dtype));
        let decay = t.vector(rng.uniform(heads * query_dim, 0.5, 1.0));
        // `rho_norm` is a sum of queries, so it is positive.
        let mut state = || Some(t.state(StateShape::rho(heads, query_dim, value_dim), 0.2..1.5));
        let [initial_state, final_state] = match has {
            States::None => [None; 2],
            States::Initial => [state(), None],
            States::Final => [None, state()],
            States::Apart => [state(), state()],
            States::Carried => [state(); 2],
        };
        Self { q, v, heads, decay, initial_state, final_state }
    }

    /// The op's settings.
    pub fn rho(&self, h: &Handles) -> Rho {
        let rho = Rho::new(self.heads, h.get(self.decay));
        let rho = h.get(self.initial_state).map_or(rho, |state| rho.with_initial_state(state));
        h.get(self.final_state).map_or(rho, |state| rho.with_final_state(state))
    }

    /// The tokens that the reference is asked for, and the state before them.
    pub fn sequence(&self, r: &mut Reference<'_>) -> Sequence {
        let zeros = || vec![0.0; self.q.width() * (self.v.width() + 1)];
        Sequence {
            heads: self.heads,
            decay: r.weights(self.decay).to_vec(),
            state: self.initial_state.map_or_else(zeros, |state| r.state(state).to_vec()),
            q: r.get(self.q),
            v: r.get(self.v),
        }
    }

    /// Runs that sequence, writes its context and leaves its final state.
    pub fn advance(&self, r: &mut Reference<'_>, context: Rows) {
        let (values, after) = self.sequence(r).run();
        r.set(context, &values);
        if let Some(state) = self.final_state {
            r.state(state).copy_from_slice(&after);
        }
    }
}

fn case(sizes: [usize; 3], states: States, chunk: Option<usize>) -> Case {
    let [heads, query_dim, value_dim] = sizes;
    let name = format!("rho, {heads} heads of {query_dim} by {value_dim}, states: {states:?}");
    Case::new(name.to_lowercase(), move |t, rng, dtype| {
        let operands = Operands::new(t, rng, dtype, sizes, states);
        let context = t.output(heads * value_dim, dtype);
        // Only a state that is carried makes launches continue each other.
        let append = if states == States::Carried { Twin::op } else { Twin::launch_op };
        append(
            t,
            move |b: &mut Builder<'_>, h: &Handles| {
                let rho = operands.rho(h);
                let rho = chunk.map_or(rho, |tokens| rho.with_chunk(tokens));
                b.rho(rho, h.get(operands.q), h.get(operands.v), h.get(context));
            },
            move |r: &mut Reference<'_>| operands.advance(r, context),
        );
    })
}
