//! A program's memory is its weights, its states and its live scratch, and its footprint is exact.

use deltastep::{
    Arena, Builder, Capacity, Device, Dtype, Error, Footprint, Format, Linear, Matrix, MatrixData,
    MatrixShape, Memory, Node, Program,
};
use deltastep_check::Room;
use deltastep_stand_in::Board;
use deltastep_tests::sample::Sample;
use deltastep_tests::{StandIn, allocations, test_on};

test_on!([cpu, stand_in, gpu]:
    the_exact_arena_works_at_any_alignment_and_one_byte_less_is_refused,
    a_static_arena_that_the_builder_sized_needs_no_heap,
);

const WIDTH: usize = 32;
const NODES: usize = 64;
const LINKS: usize = 5;

/// Passes the input through one matrix `links` times, with new scratch after each but the last.
const fn chain(b: &mut Builder<'_>, links: usize) -> Matrix {
    let w = b.matrix("w", MatrixShape::new(WIDTH, WIDTH, Format::Float(Dtype::Bf16)));
    let (mut x, mut link) = (b.input("x", WIDTH, Dtype::F32), 1);
    while link < links {
        let next = b.scratch(WIDTH, Dtype::F32);
        b.linear(Linear::new(w), x, next);
        (x, link) = (next, link + 1);
    }
    let y = b.output("y", WIDTH, Dtype::F32);
    b.linear(Linear::new(w), x, y);
    w
}

const fn footprint(capacity: Capacity, links: usize) -> Footprint {
    let mut nodes = [Node::EMPTY; NODES];
    let mut b = Builder::new(&mut nodes, capacity);
    chain(&mut b, links);
    b.footprint()
}

/// Sets up a chain of maps that each double, and checks one step of it.
fn double<'a>(device: &'a Device, memory: impl Into<Memory<'a>>) -> Result<(), Error> {
    let mut nodes = [Node::EMPTY; NODES];
    let mut b = Builder::new(&mut nodes, Capacity::ONE);
    let w = chain(&mut b, LINKS);
    let twice: [f32; WIDTH * WIDTH] =
        std::array::from_fn(|i| 2.0 * f32::from(i % (WIDTH + 1) == 0));
    let mut program =
        Program::new(device, memory, &mut b, |load| load.matrix(w, MatrixData::float(&twice)))?;
    program.set_timeout_us(deltastep_check::TIMEOUT_US);
    let (x, mut y): ([f32; WIDTH], _) = (std::array::from_fn(|i| i as f32), [f32::NAN; WIDTH]);
    program.step(0, &[(&x).into()], &mut [(&mut y).into()])?;
    assert_eq!(y, x.map(|x| x * (1 << LINKS) as f32));
    Ok(())
}

fn a_static_arena_that_the_builder_sized_needs_no_heap(device: &Device) {
    const BYTES: usize = footprint(Capacity::ONE, LINKS).host_bytes;
    static ARENA: Arena<BYTES> = Arena::new();
    // The same test on another device may hold it.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock();
    let count = allocations::during(|| double(device, ARENA.take().unwrap()).unwrap());
    assert_eq!(count, 0);
}

fn the_exact_arena_works_at_any_alignment_and_one_byte_less_is_refused(device: &Device) {
    let Footprint { host_bytes, cuda_host_bytes, .. } = footprint(Capacity::ONE, LINKS);
    // Past the alignment of anything in the arena. A GPU keeps only the nodes there.
    let (bytes, shifts) =
        if device.gpu().is_some() { (cuda_host_bytes, 8) } else { (host_bytes, 128) };
    for shift in 0..shifts {
        let mut memory = vec![0xff; shifts + bytes];
        double(device, &mut memory[shift..][..bytes]).unwrap();
        let mut outside = memory[..shift].iter().chain(&memory[shift + bytes..]);
        assert!(outside.all(|&byte| byte == 0xff), "written outside the arena");
    }
    let outcome = double(device, &mut vec![0; bytes - 1][..]);
    assert!(
        matches!(outcome, Err(Error::ArenaTooSmall { needed_bytes, .. }) if needed_bytes == bytes as u64)
    );
}

#[test]
fn the_driver_is_asked_for_exactly_the_footprint() {
    let (stand_in, sample) = (StandIn::new(Board::ORIN), Sample::new(Dtype::Bf16));
    let (device, room) = (stand_in.open().unwrap(), &mut Room::default());
    let _rig = sample.on(&device, room);
    let (footprint, taken) = (sample.0.try_footprint(Sample::CAPACITY).unwrap(), stand_in.report());
    assert_eq!(taken.device_bytes, footprint.device_bytes);
    assert_eq!(taken.pinned_bytes, footprint.pinned_bytes as u64);
}

#[test]
fn a_chain_of_any_length_keeps_two_buffers_and_one_copy_of_its_weights() {
    let capacity = Capacity::new(5, 3).with_tokens(7);
    let buffer_bytes = (3 * 7 * WIDTH * 4) as u64;
    for (links, buffers) in [(1, 0), (2, 1), (3, 2), (4, 2), (30, 2)] {
        let Footprint { scratch_bytes, weights_bytes, state_bytes, .. } =
            footprint(capacity, links);
        assert_eq!(scratch_bytes, buffers * buffer_bytes, "{links} links");
        assert_eq!((weights_bytes, state_bytes), ((WIDTH * WIDTH * 2) as u64, 0));
    }
}

#[test]
fn each_slot_adds_two_banks_of_its_states() {
    let twin = Sample::new(Dtype::F32).0;
    let state_bytes = |slots| twin.try_footprint(Capacity::new(slots, 1)).unwrap().state_bytes;
    // The sample's sizes need no padding.
    let bank_bytes = 4 * twin.seeded_states(0).concat().len() as u64;
    assert_eq!([1, 1000].map(state_bytes), [2 * bank_bytes, 2000 * bank_bytes]);
}
