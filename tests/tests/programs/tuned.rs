//! The variants of a linear map that only the program kernel has: for decoding, with buffers of f32.

use deltastep::Device;
use deltastep::Dtype::{Bf16, F16, F32};
use deltastep_check::{Map, MapShape, Room, Schedule, Storage, Twin};
use deltastep_reference::Rng;
use deltastep_reference::experts::Gating;
use deltastep_tests::shapes::pick;
use deltastep_tests::{assert_same_results, test_on};

test_on!([plain, gpu, older_images]: any_shape_has_the_bits_of_the_map_alone, so_has_one_of_many_rounds);

fn twin_of(shape: MapShape, outlier: f32, rng: &mut Rng) -> Twin {
    let mut t = Twin::new();
    let ids = (shape.experts > 1).then(|| t.expert_ids(1 + rng.below(3), shape.experts));
    let routes = ids.map_or(1, |ids| ids.width());
    let width = pick(&[1, routes], rng) * shape.inputs;
    let x = t.input_with(width, F32, move |rng| {
        let mut x = rng.uniform(width, -1.0, 1.0);
        x[rng.below(width)] = outlier;
        x
    });
    let residual = (rng.below(2) == 0).then(|| t.input(routes * shape.outputs, F32));
    let y = t.output(routes * shape.outputs, F32);
    Map { ids, residual, ..shape.seeded(&mut t, rng) }.apply(&mut t, x, y);
    t
}

/// A limit on launches takes even a single op through the program kernel.
#[track_caller]
fn assert_same_in_program(twin: &Twin, device: &Device, schedule: &Schedule, shape: MapShape) {
    let room = &mut Room::default();
    let mut rig = twin.start(device, schedule.capacity(), room).unwrap();
    rig.set_launch_limit(Some(1 << 30)).unwrap();
    let alone = twin.run(&Device::cpu(), schedule).unwrap();
    assert_same_results(&rig.run(schedule).unwrap(), &alone, format!("{shape:?}, {schedule:?}"));
}

fn any_shape_has_the_bits_of_the_map_alone(device: &Device) {
    let rng = &mut Rng::new(501);
    for _ in 0..120 {
        let (group, scale_dtype) = (pick(&[32, 64, 128], rng), pick(&[Bf16, F16], rng));
        let (storage, multiple) = match pick(&[4, 4, 8, 16], rng) {
            16 => (Storage::Float(scale_dtype), 4),
            bits => (Storage::Affine { bits, group, scale_dtype }, group),
        };
        let inputs = (1 + rng.below(2600)).next_multiple_of(multiple);
        let shape = MapShape {
            experts: pick(&[1, 1, 1, 3], rng),
            has_bias: rng.below(2) == 0,
            norm_shift: pick(&[None, Some(false), Some(true)], rng),
            gating: pick(&[None, Some(Gating::SILU)], rng),
            ..MapShape::new(1 + rng.below(200), inputs, storage)
        };
        let twin = twin_of(shape, pick(&[1.0, 1000.0], rng), rng);
        let schedule = Schedule::split(vec![1, 1]).with_batch(pick(&[1, 1, 2, 3, 4], rng));
        assert_same_in_program(&twin, device, &schedule.with_blocks(1 + rng.below(3)), shape);
    }
}

fn so_has_one_of_many_rounds(device: &Device) {
    let storage = Storage::Affine { bits: 4, group: 64, scale_dtype: Bf16 };
    let shape = MapShape::new(9000, 64, storage).with_everything();
    let twin = twin_of(shape, 1.0, &mut Rng::new(502));
    for batch in [1, 4] {
        let schedule = Schedule::new(1).with_batch(batch).with_blocks(1);
        assert_same_in_program(&twin, device, &schedule, shape);
    }
}
