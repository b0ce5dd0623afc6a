//! A mistake in one of these ops is an error that names the op and the cause.

use deltastep::Dtype::F32;
use deltastep::{
    Builder, Capacity, Convolution, DecayGate, DeltaUpdate, Mamba2Operands, Mamba2Step, Node, Rho,
    StateShape, UpdateOperands,
};

const WINDOWS: StateShape = StateShape::convolution(6, 4);
const DELTA: StateShape = StateShape::delta_rule(4, 3, 5);
const MAMBA2: StateShape = StateShape::mamba2(4, 5, 3);
const RHO: StateShape = StateShape::rho(4, 3, 5);

/// The widths that fit those states.
const UPDATE_WIDTHS: [usize; 6] = [6, 6, 20, 12, 4, 20];
const MAMBA2_WIDTHS: [usize; 5] = [20, 6, 6, 4, 20];
const RHO_WIDTHS: [usize; 4] = [12, 12, 5, 20];

/// The message of a program's mistake, if it has one.
fn mistake(build: impl FnOnce(&mut Builder<'_>)) -> Option<String> {
    let mut nodes = [Node::EMPTY; 16];
    let mut b = Builder::new(&mut nodes, Capacity::ONE);
    build(&mut b);
    b.try_footprint().err().map(|error| error.to_string())
}

fn convolve(shape: StateShape, width: usize) -> Option<String> {
    mistake(|b| {
        let (x, y, taps) = (b.input("x", width, F32), b.output("y", 6, F32), b.taps("w", 6, 4));
        let state = b.state(shape);
        b.convolve(Convolution::new(taps), state, x, y);
    })
}

fn gate(width: usize, lower_bound: f32) -> Option<String> {
    mistake(|b| {
        let (g, y, a_log) = (b.input("g", width, F32), b.output("y", width, F32), b.vector("a", 4));
        b.decay_gate(DecayGate::new(a_log).with_lower_bound(lower_bound), g, y);
    })
}

fn update(shape: StateShape, [inputs @ .., output]: [usize; 6], scale: f32) -> Option<String> {
    mistake(|b| {
        let [q, k, v, log_decay, beta] = inputs.map(|width| b.input("x", width, F32));
        let (y, state) = (b.output("y", output, F32), b.state(shape));
        let operands = UpdateOperands::new(q, k, v, log_decay, beta);
        b.delta_update(DeltaUpdate::new(scale), state, operands, y);
    })
}

fn mamba2(shape: StateShape, [inputs @ .., output]: [usize; 5], min: f32) -> Option<String> {
    mistake(|builder| {
        let [x, b, c, dt] = inputs.map(|width| builder.input("x", width, F32));
        let (y, state) = (builder.output("y", output, F32), builder.state(shape));
        let weights = builder.vector("w", 4);
        let step = Mamba2Step::new(weights, weights).with_time_step_limit(min, 1.0);
        builder.mamba2_step(step, state, Mamba2Operands::new(x, b, c, dt), y);
    })
}

fn rho(shape: StateShape, widths: [usize; 4], heads: usize, chunk: usize) -> Option<String> {
    mistake(|b| {
        let (decay, q) = (b.vector("decay", widths[0]), b.input("q", widths[1], F32));
        let (v, y) = (b.input("v", widths[2], F32), b.output("y", widths[3], F32));
        let state = b.state(shape);
        b.rho(Rho::new(heads, decay).with_state(state).with_chunk(chunk), q, v, y);
    })
}

#[track_caller]
fn assert_says(mistake: Option<String>, op: &str, cause: &str) {
    let start = format!("`{op}` (after 0 ops): {cause}");
    assert!(mistake.as_ref().is_some_and(|it| it.starts_with(&start)), "{mistake:?}");
}

#[test]
fn each_op_takes_only_the_state_that_was_made_for_it() {
    let others = [
        StateShape::convolution(6, 3),
        StateShape::convolution(9, 3),
        StateShape::delta_rule(2, 3, 10),
        StateShape::delta_rule(4, 5, 3),
        StateShape::mamba2(2, 10, 3),
        StateShape::mamba2(4, 3, 5),
        StateShape::rho(2, 6, 5),
        StateShape::rho(4, 5, 3),
    ];
    for shape in [WINDOWS, DELTA, MAMBA2, RHO].into_iter().chain(others) {
        for (op, own, mistake) in [
            ("convolve", WINDOWS, convolve(shape, 6)),
            ("delta_update", DELTA, update(shape, UPDATE_WIDTHS, 1.0)),
            ("mamba2_step", MAMBA2, mamba2(shape, MAMBA2_WIDTHS, 0.0)),
            ("rho", RHO, rho(shape, RHO_WIDTHS, 4, 64)),
        ] {
            if shape == own {
                assert_eq!(mistake, None);
            } else {
                assert_says(mistake, op, "the state was made for another shape");
            }
        }
    }
}

#[test]
fn an_operand_of_the_wrong_width() {
    assert_says(convolve(WINDOWS, 7), "convolve", "`x` has 7 elements, but needs 6");
    assert_says(gate(6, -1.0), "decay_gate", "the width of `g` must be a multiple of the number");
    for (widths, cause) in [
        ([6, 3, 20, 12, 4, 20], "`k` has 3 elements, but needs 6"),
        ([6, 6, 21, 12, 4, 21], "the width of `v` must be a multiple"),
        ([6, 6, 20, 6, 4, 20], "`log_decay` has 6 elements, but needs 12"),
        ([6, 6, 20, 4, 4, 5], "`output` has 5 elements, but needs 20"),
        ([2, 2, 20, 4, 4, 20], "the width of `q` must be the state's key"),
        ([9, 9, 20, 4, 4, 20], "the width of `q` must be the state's key"),
    ] {
        assert_says(update(DELTA, widths, 1.0), "delta_update", cause);
    }
    for (widths, cause) in [
        ([20, 6, 3, 4, 20], "`c` has 3 elements, but needs 6"),
        ([20, 6, 6, 2, 20], "`dt` has 2 elements, but needs 4"),
        ([20, 7, 7, 4, 20], "the width of `b` must be"),
    ] {
        assert_says(mamba2(MAMBA2, widths, 0.0), "mamba2_step", cause);
    }
    assert_says(rho(RHO, [12, 3, 5, 20], 4, 64), "rho", "`q` has 3 elements, but needs 12");
    assert_says(rho(RHO, [12, 12, 5, 5], 4, 64), "rho", "`context` has 5 elements, but needs 20");
}

#[test]
fn a_setting_that_makes_no_sense() {
    for bound in [0.0, f32::NEG_INFINITY, f32::NAN] {
        assert_says(gate(8, bound), "decay_gate", "the lower bound must be negative and finite");
    }
    assert_says(update(DELTA, UPDATE_WIDTHS, f32::NAN), "delta_update", "the scale must be finite");
    for min in [-0.1, 2.0, f32::NAN] {
        assert_says(mamba2(MAMBA2, MAMBA2_WIDTHS, min), "mamba2_step", "the time step limit must");
    }
    for heads in [0, 5, usize::MAX] {
        assert_says(rho(RHO, RHO_WIDTHS, heads, 64), "rho", "the width of `decay` must be");
    }
    assert_says(rho(RHO, RHO_WIDTHS, 4, 0), "rho", "the chunk is 0, but must be from 1");
}

#[test]
fn a_state_beyond_the_limits() {
    for (shape, cause) in [
        (StateShape::convolution(6, 9), "the number of taps is 9, but must be from 1 to 8"),
        (StateShape::delta_rule(1, 257, 1), "the size of a key is 257, but must be from 1 to 256"),
        (StateShape::mamba2(1, 1, 257), "the state size is 257, but must be from 1 to 256"),
        (StateShape::mamba2(usize::MAX, 0, 0), "the number of heads is"),
        (StateShape::rho(1, 1, 0), "the size of a value is 0"),
        (StateShape::rho(1, 1 << 16, 1 << 16), "the size of the state is"),
    ] {
        assert_says(mistake(|b| _ = b.state(shape)), "state", cause);
    }
}
