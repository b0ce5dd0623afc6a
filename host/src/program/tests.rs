//! What only a test with access to the instructions can show.

extern crate std;

use std::vec::Vec;

use super::node::Content;
use crate::*;

const WIDTH: usize = 256;

/// Two linear maps in a row, with the plain bodies. Gives the outputs of a few steps, each with new inputs.
fn outputs(removes_barrier: bool) -> Vec<[f32; WIDTH]> {
    let mut nodes = [Node::EMPTY; 8];
    let mut b = Builder::new(&mut nodes, Capacity::ONE);
    let (x, y) = (b.input("x", WIDTH, Dtype::F32), b.output("y", WIDTH, Dtype::F32));
    let (w, between) = (
        b.matrix("w", MatrixShape::new(WIDTH, WIDTH, Format::Float(Dtype::Bf16))),
        b.scratch(WIDTH, Dtype::F32),
    );
    b.linear(Linear::new(w), x, between);
    b.linear(Linear::new(w), between, y);

    // It reverses a row and doubles it.
    let is_set = |index| index / WIDTH + index % WIDTH == WIDTH - 1;
    let matrix: Vec<f32> =
        (0..WIDTH * WIDTH).map(|index| if is_set(index) { 2.0 } else { 0.0 }).collect();
    let (_, device) = Device::each_cpu().next().unwrap();
    let mut memory = std::vec![0; b.footprint().host_bytes];
    let load = |load: &mut Loader| load.matrix(w, MatrixData::float(&matrix[..]));
    let mut program = Program::new(&device, &mut memory[..], &mut b, load).unwrap();
    if removes_barrier {
        for node in program.nodes.iter_mut() {
            if let Content::Op(op) = &mut node.content {
                op.stage = 0;
            }
        }
        program.write_instructions().unwrap();
    }
    assert_eq!(program.barriers(), usize::from(!removes_barrier));

    let step = |step| {
        let mut output = [f32::NAN; WIDTH];
        program.step(0, &[(&input(step)).into()], &mut [(&mut output).into()]).unwrap();
        output
    };
    (1..=8).map(step).collect()
}

fn input(step: usize) -> [f32; WIDTH] {
    core::array::from_fn(|index| (step * 1000 + index) as f32)
}

#[test]
fn the_cpu_executor_catches_a_removed_barrier() {
    let expected: Vec<_> = (1..=8).map(|step| input(step).map(|x| 4.0 * x)).collect();
    assert_eq!(outputs(false), expected);
    assert_ne!(outputs(true), expected);
}
