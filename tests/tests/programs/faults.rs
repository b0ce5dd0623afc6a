//! Every mistake in a program is an error that names the op and the cause.

use deltastep::Dtype::F32;
use deltastep::{
    Buffer, Builder, Capacity, DeltaOperands, DeltaShape, Device, Dtype, Error, Fault, Format,
    Gate, Linear, MatrixShape, Node, Norm, Program, State, StateShape,
};

const STEP: DeltaShape = DeltaShape::kda(8, 1).with_gate(Gate::None);

/// A program that already has one sound op, from `x` to `h`, and that lacks the op that writes `y`.
/// All three are 8 wide.
#[derive(Clone, Copy)]
struct Start {
    x: Buffer,
    h: Buffer,
    y: Buffer,
    map: Linear,
}

impl Start {
    const NODES: usize = 5;

    fn new(b: &mut Builder<'_>) -> Self {
        let (x, h, y) = (b.input("x", 8, F32), b.scratch(8, F32), b.output("y", 8, F32));
        let map = Linear::new(b.matrix("w", MatrixShape::new(8, 8, Format::Float(F32))));
        b.linear(map, x, h);
        Self { x, h, y, map }
    }

    fn step(self, b: &mut Builder<'_>, state: State, output: Buffer) {
        let (weights, x) = (b.step_weights("mixer", STEP), self.x);
        b.delta_step(weights, state, DeltaOperands::new(x, x, x, x, x), output);
    }
}

/// What both ways to finish a program say of it.
fn error_of(nodes: usize, rest: impl FnOnce(&mut Builder<'_>, Start)) -> Error {
    let mut nodes = vec![Node::EMPTY; nodes];
    let mut b = Builder::new(&mut nodes, Capacity::ONE);
    let start = Start::new(&mut b);
    rest(&mut b, start);
    let error = b.try_footprint().unwrap_err();
    let set_up =
        Program::new(&Device::cpu(), &mut [], &mut b, |_| panic!("it loads weights")).err();
    assert_eq!(set_up, Some(error));
    error
}

/// Asserts the kind of fault that the rest of a program has, and the whole message.
macro_rules! assert_fault {
    ($fault:ident, $message:literal, $rest:expr) => {{
        let error = error_of(64, $rest);
        assert!(matches!(error, Error::Op { fault: Fault::$fault { .. }, .. }), "{error:?}");
        assert_eq!(error.to_string(), $message);
    }};
}

#[test]
fn an_operand_of_the_wrong_width() {
    assert_fault!(Width, "`linear` (after 1 ops): `x` has 7 elements, but needs 8", |b, s| {
        b.linear(s.map, s.h.slice(0, 7), s.y);
    });
    assert_fault!(Width, "`linear` (after 1 ops): `bias` has 9 elements, but needs 8", |b, s| {
        let bias = b.vector("b", 9);
        b.linear(s.map.with_bias(bias), s.h, s.y);
    });
}

#[test]
fn a_size_out_of_range() {
    assert_fault!(
        Range,
        "`v` (after 1 ops): the width is 0, but must be from 1 to 16777216",
        |b, _| _ = b.vector("v", 0)
    );
    assert_fault!(
        Range,
        "`more` (after 1 ops): the number of inputs and outputs is 33, but must be from 1 to 32",
        |b, _| (2..=Builder::MAX_PORTS).for_each(|_| _ = b.input("more", 1, F32))
    );
}

#[test]
fn sizes_that_would_overflow() {
    const HUGE: usize = usize::MAX;
    let declarations: [fn(&mut Builder<'_>); 7] = [
        |b| _ = b.scratch(HUGE, F32),
        |b| _ = b.indices(HUGE),
        |b| _ = b.vector("v", HUGE),
        |b| _ = b.taps("t", HUGE, HUGE),
        |b| _ = b.matrix("m", MatrixShape::new(HUGE, HUGE, Format::Float(F32)).with_experts(HUGE)),
        |b| _ = b.step_weights("s", DeltaShape::kda(HUGE, HUGE)),
        |b| _ = b.state(StateShape::rho(HUGE, HUGE, HUGE)),
    ];
    for declare in declarations {
        let error = error_of(64, |b, _| declare(b));
        assert!(
            matches!(error, Error::Op { fault: Fault::Range { value: HUGE, .. }, .. }),
            "{error}"
        );
    }
}

#[test]
fn a_setting_that_makes_no_sense() {
    assert_fault!(
        Setting,
        "`linear` (after 1 ops): the norm's epsilon must be positive and finite",
        |b, s| {
            let weight = b.vector("norm", 8);
            b.linear(s.map.with_norm(Norm::new(weight, f32::NAN)), s.h, s.y);
        }
    );
    assert_fault!(Setting, "`ids` (after 1 ops): the type must be F32, Bf16 or F16", |b, _| {
        b.input("ids", 8, Dtype::U32);
    });
}

#[test]
fn an_output_that_overlaps_an_input() {
    assert_fault!(Overlap, "`linear` (after 1 ops): `output` overlaps `x`", |b, s| {
        b.linear(s.map, s.h, s.h);
    });
    // A residual may be the very same columns as the output, but not shifted ones.
    assert_fault!(Overlap, "`linear` (after 3 ops): `output` overlaps `residual`", |b, s| {
        let wide = b.scratch(16, F32);
        (0..2).for_each(|half| b.linear(s.map, s.x, wide.slice(8 * half, 8)));
        b.linear(s.map.with_residual(wide.slice(0, 8)), s.x, wide.slice(7, 8));
    });
}

#[test]
fn a_handle_of_another_builder() {
    // It has the same names and sizes in the same order.
    let other = Start::new(&mut Builder::new(&mut [Node::EMPTY; Start::NODES], Capacity::ONE));
    assert_fault!(Foreign, "`linear` (after 1 ops): `x` belongs to another builder", |b, s| {
        b.linear(s.map, other.h, s.y);
    });
    assert_fault!(
        Foreign,
        "`linear` (after 1 ops): `matrix` belongs to another builder",
        |b, s| {
            b.linear(other.map, s.h, s.y);
        }
    );
}

#[test]
fn a_slice_past_the_end() {
    for start in [1, usize::MAX] {
        assert_fault!(
            Slice,
            "`linear` (after 1 ops): `x` reaches past the end of its buffer",
            |b, s| b.linear(s.map, s.h.slice(start, 8).slice(0, 8), s.y)
        );
    }
}

#[test]
fn columns_that_no_op_has_written() {
    assert_fault!(
        Unwritten,
        "`linear` (after 2 ops): `x` has a part that no op has written",
        |b, s| {
            let wide = b.scratch(9, F32);
            b.linear(s.map, s.x, wide.slice(0, 8));
            b.linear(s.map, wide.slice(1, 8), s.y);
        }
    );
    assert_fault!(
        Unwritten,
        "`output` (after 1 ops): `y` has a part that no op has written",
        |_, _| ()
    );
}

#[test]
fn a_write_to_an_input_or_to_weights() {
    assert_fault!(ReadOnly, "`linear` (after 1 ops): `output` can only be read", |b, s| {
        b.linear(s.map, s.h, s.x);
    });
    assert_fault!(ReadOnly, "`linear` (after 1 ops): `output` can only be read", |b, s| {
        let weights = b.vector("v", 8);
        b.linear(s.map, s.h, weights.as_buffer());
    });
}

#[test]
fn a_state_of_another_shape() {
    assert_fault!(
        StateShape,
        "`delta_step` (after 1 ops): the state was made for another shape",
        |b, s| {
            let state = b.state(StateShape::step(STEP.with_taps(3)));
            s.step(b, state, s.y);
        }
    );
}

#[test]
fn a_state_that_is_stepped_twice_or_never() {
    assert_fault!(
        StateUse,
        "`delta_step` (after 2 ops): a state must be stepped by exactly one op",
        |b, s| {
            let state = b.state(StateShape::step(STEP));
            [s.h, s.y].into_iter().for_each(|output| s.step(b, state, output));
        }
    );
    assert_fault!(
        StateUse,
        "`state` (after 2 ops): a state must be stepped by exactly one op",
        |b, s| {
            b.state(StateShape::step(STEP));
            b.linear(s.map, s.h, s.y);
        }
    );
}

#[test]
fn a_full_program() {
    let error = error_of(Start::NODES, |b, s| b.linear(s.map, s.h, s.y));
    assert!(matches!(error, Error::Op { fault: Fault::Full { .. }, .. }));
    assert_eq!(error.to_string(), "`linear` (after 1 ops): all 5 nodes are taken; lend more");
}

#[test]
fn the_first_mistake_is_the_one_that_is_kept() {
    assert_fault!(Overlap, "`linear` (after 1 ops): `output` overlaps `x`", |b, s| {
        b.linear(s.map, s.h, s.h);
        let nothing = b.scratch(0, F32);
        b.linear(s.map, nothing, s.y);
    });
}

#[test]
fn a_program_without_ops_or_room() {
    let message =
        |capacity| Builder::new(&mut [], capacity).try_footprint().unwrap_err().to_string();
    assert!(message(Capacity::ONE).contains("the number of ops is 0"));
    assert!(message(Capacity::ONE.with_tokens(0)).contains("the number of tokens is 0"));
}
