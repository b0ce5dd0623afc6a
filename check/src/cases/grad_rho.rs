//! The backward of the rho recurrence.

use deltastep::RhoGradients;
use deltastep_reference::recurrent::rho::backward;

use super::recurrent::{RhoOperands, States};
use crate::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case([2, 128, 16], States::Carried),
        case([3, 5, 11], States::Initial),
        case([1, 261, 9], States::Apart),
        // With this many tiles, a warp sweeps several.
        case([2, 6, 141], States::None),
    ]
}

/// A final state needs the forward op, so then the program has both directions.
fn case(sizes: [usize; 3], states: States) -> Case {
    let [heads, query_dim, value_dim] = sizes;
    let name = format!("rho backward, {heads} heads of {query_dim} by {value_dim}");
    Case::new(name, move |t, rng, dtype| {
        let operands @ RhoOperands { q, v, .. } = RhoOperands::new(t, rng, dtype, sizes, states);
        let d_context = t.input(heads * value_dim, dtype);
        let [d_q, d_v] = [q, v].map(|input| t.output(input.width(), dtype));
        let d_decay = t.slot_output(q.width(), dtype);
        let goes_forward = matches!(states, States::Apart | States::Carried);
        let context = goes_forward.then(|| t.output(d_context.width(), dtype));
        t.launch_op(
            move |b, h| {
                let (rho, q, v) = (operands.rho(h), h.get(q), h.get(v));
                if let Some(context) = h.get(context) {
                    b.rho(rho, q, v, context);
                }
                let gradients = RhoGradients::new(h.get(d_q), h.get(d_v), h.get(d_decay));
                b.rho_backward(rho, q, v, h.get(d_context), gradients);
            },
            move |r| {
                let gradients = backward(&operands.sequence(r), &r.get(d_context));
                r.set(d_q, &gradients.q);
                r.set(d_v, &gradients.v);
                r.set(d_decay, &gradients.decay);
                if let Some(context) = context {
                    operands.advance(r, context);
                }
            },
        );
    })
}
