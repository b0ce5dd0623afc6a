//! The cache as memory: its size, what lies beyond its end, and the host's way to it.

use deltastep::{
    Attention, AttentionOperands, Builder, CacheShape, Capacity, Device, Dtype, Error, Node,
    Program,
};
use deltastep_check::Room;
use deltastep_tests::test_on;

use super::{means, scalar};

test_on!([cpu, stand_in, gpu, op_by_op]:
    what_a_failed_step_or_an_earlier_sequence_left_behind_is_never_read,
    a_written_cache_is_rounded_and_continued,
);

fn what_a_failed_step_or_an_earlier_sequence_left_behind_is_never_read(device: &Device) {
    let ((twin, cache), room) = (scalar(300, Dtype::Bf16), &mut Room::default());
    let mut rig = twin.start(device, Capacity::ONE.with_tokens(3), room).unwrap();
    let cache = rig.handles().get(cache);
    rig.write_cache(0, cache, &[f32::NAN; 600]).unwrap();
    rig.reset(0).unwrap();
    assert_eq!(means(&mut rig, &[0], &[2.0]).unwrap(), [2.0]);
    means(&mut rig, &[0], &[8.0, 8.0, f32::INFINITY]).unwrap_err();
    assert_eq!(means(&mut rig, &[0], &[4.0]).unwrap(), [3.0]);
    assert_eq!(rig.cache_len(0, cache).unwrap(), 2);
}

fn a_written_cache_is_rounded_and_continued(device: &Device) {
    let ((twin, id), room) = (scalar(2, Dtype::Bf16), &mut Room::default());
    let mut rig = twin.start(device, Capacity::new(2, 1), room).unwrap();
    let cache = rig.handles().get(id);
    // Now the other bank is the committed one.
    means(&mut rig, &[1], &[9.0]).unwrap();
    rig.write_cache(1, cache, &[3.0, 1.001]).unwrap();

    assert!(matches!(rig.write_cache(1, cache, &[0.0; 3]), Err(Error::Length { .. })));
    assert!(matches!(rig.write_cache(1, cache, &[0.0; 6]), Err(Error::Shape { max: 2, .. })));
    assert!(matches!(rig.write_cache(2, cache, &[]), Err(Error::SlotOutOfRange { .. })));
    assert!(matches!(rig.read_cache(1, cache, &mut []), Err(Error::Length { expected: 2, .. })));
    let foreign = Builder::new(&mut [Node::EMPTY; 2], Capacity::ONE).cache(cache.shape());
    assert!(matches!(rig.write_cache(1, foreign, &[]), Err(Error::ForeignHandle { .. })));

    assert_eq!(means(&mut rig, &[1], &[5.0]).unwrap(), [3.0]);
    assert_eq!(rig.cache(1, id).unwrap(), [3.0, 1.0, 0.0, 5.0]);
    assert_eq!(rig.cache_len(0, cache).unwrap(), 0);
}

/// Attention of `x` over itself.
const fn self_attention(b: &mut Builder<'_>, heads: usize, dim: usize, capacity: usize) {
    let (x, y) = (b.input("x", heads * dim, Dtype::F32), b.output("y", heads * dim, Dtype::F32));
    let cache = b.cache(CacheShape::new(heads, dim, capacity, Dtype::Bf16));
    b.attention(Attention::new(heads), cache, AttentionOperands::new(x, x, x), y);
}

#[test]
fn a_cache_counts_once_for_each_slot_and_its_scratch_stops_growing() {
    let [short, long] = [20_480, 1 << 20].map(|capacity| {
        let mut nodes = [Node::EMPTY; 4 + Attention::NODES];
        let mut b = Builder::new(&mut nodes, Capacity::new(3, 1));
        self_attention(&mut b, 2, 256, capacity);
        b.footprint()
    });
    assert_eq!(short.cache_bytes, 3 * 20_480 * 2 * (256 + 256) * 2);
    assert_eq!(long.device_bytes - short.device_bytes, long.cache_bytes - short.cache_bytes);
    assert_eq!(short.state_bytes, 3 * 2 * 128);
}

#[test]
fn one_token_needs_one_barrier_and_several_need_two() {
    let ((twin, _), device, room) = (scalar(4, Dtype::F32), Device::cpu(), &mut Room::default());
    for tokens in [1, 2] {
        let rig = twin.start(&device, Capacity::ONE.with_tokens(tokens), room).unwrap();
        assert_eq!(rig.barriers(), tokens);
    }
}

/// Nothing clears a cache, so all but a few pages of this arena are never touched.
#[test]
#[cfg(target_pointer_width = "64")]
fn a_cache_that_starts_past_four_gibibytes_is_its_own() {
    const SLOTS: [usize; 3] = [0, 32, 64];
    let mut nodes = [Node::EMPTY; 4 + Attention::NODES];
    let mut b = Builder::new(&mut nodes, Capacity::new(65, 3));
    self_attention(&mut b, 1, 8, 1 << 21);
    assert_eq!(b.footprint().cache_bytes, 65 << 26);
    let (device, mut memory) = (Device::cpu(), vec![0; b.footprint().host_bytes]);
    let mut program = Program::new(&device, &mut memory[..], &mut b, |_| Ok(())).unwrap();

    let mut y = [[0.0f32; 8]; 3];
    for x in [[[2.0f32; 8], [4.0; 8], [6.0; 8]], [[0.0; 8]; 3]] {
        let outputs = &mut [y.as_flattened_mut().into()];
        program.step_batch(&SLOTS, 1, &[x.as_flattened().into()], outputs).unwrap();
    }
    assert_eq!(y, [[1.0; 8], [2.0; 8], [3.0; 8]]);
}
