//! Steps and pieces over the caller's device buffers: on its stream, and replayed from a graph.

use deltastep::{
    Capacity, DeviceTensor, Dtype, Error, Image, Model, ModelOptions, Prefill, PrefillMode, Results,
};
use deltastep_check::{Rig, Room, TIMEOUT_US};
use deltastep_stand_in::Board;
use deltastep_tests::caller::{Caller, DeviceRows, Placement};
use deltastep_tests::sample::{Feed, Sample, assert_same_states, record};
use deltastep_tests::{
    LANGUAGE_IMAGE, Level, StandIn, Target, Values, assert_near, assert_same_bits, test_on,
};

test_on!([stand_in, gpu, op_by_op]: enqueued_steps_give_the_bits_of_host_steps_wherever_rows_lie);
test_on!([stand_in, gpu_alone]: each_replay_is_a_step_and_one_that_fails_is_skipped);
test_on!([mapped, gpu_alone]: each_replay_is_a_piece_that_commits_whole_or_not_at_all);
test_on!([mapped, gpu]: a_language_models_piece_takes_its_ids_and_gives_nothing);

const DTYPE: Dtype = Dtype::Bf16;
const SLOTS: [usize; 2] = [2, 0];

/// The sample's two inputs and its output on the device.
struct Ports<'c> {
    inputs: [DeviceRows<'c>; 2],
    output: DeviceRows<'c>,
    tokens: usize,
}

impl<'c> Ports<'c> {
    fn new(caller: &'c Caller, feed: &Feed, placement: Placement) -> Self {
        let rows = feed.inputs[0].len() / Level::Program.output_len();
        let upload = |values| DeviceRows::new(caller, &values, rows, placement);
        Self {
            inputs: [0, 1].map(|input| upload(Values::new(&feed.inputs[input], DTYPE))),
            output: upload(Values::poisoned(feed.inputs[0].len(), DTYPE)),
            tokens: feed.tokens,
        }
    }

    /// # Safety
    ///
    /// As for `Program::enqueue`.
    unsafe fn enqueue(&self, rig: &mut Rig<'_>, caller: &Caller) -> Result<(), Error> {
        let (inputs, output) =
            (self.inputs.each_ref().map(DeviceRows::input), self.output.output());
        // SAFETY: the caller's contract.
        unsafe { rig.enqueue(caller.stream(), &SLOTS, self.tokens, &inputs, &mut [output]) }
    }

    /// # Safety
    ///
    /// As for `Program::enqueue_prefill`.
    unsafe fn enqueue_prefill(&self, rig: &mut Rig<'_>, caller: &Caller) -> Result<(), Error> {
        let (inputs, output) =
            (self.inputs.each_ref().map(DeviceRows::input), self.output.output());
        // SAFETY: the caller's contract.
        unsafe { rig.enqueue_prefill(caller.stream(), 1, self.tokens, &inputs, &mut [output]) }
    }
}

fn enqueued_steps_give_the_bits_of_host_steps_wherever_rows_lie(target: &Target) {
    let (sample, [room, twin_room]) = (Sample::new(DTYPE), &mut <[Room; 2]>::default());
    let caller = Caller::new(target.driver());
    let (mut rig, mut twin) = (sample.on(target, room), sample.on_cpu(twin_room));
    let steps =
        [(0..1, 0, 0), (1..4, 0, 8), (4..6, 1, 0), (6..7, 3, 5)].map(|(tokens, offset, gap)| {
            let feed = sample.feed(0..2, tokens);
            (Ports::new(&caller, &feed, Placement { offset, gap }), feed)
        });
    for (ports, _) in &steps {
        // SAFETY: all steps are on one stream, and reading an output waits for them.
        unsafe { ports.enqueue(&mut rig, &caller) }.unwrap();
    }
    for (turn, (ports, feed)) in steps.iter().enumerate() {
        assert_same_bits(&ports.output.read(), &feed.advance(&mut twin, &SLOTS), turn);
    }
    assert_same_states(&mut rig, &mut twin);
}

fn each_replay_is_a_step_and_one_that_fails_is_skipped(target: &Target) {
    let (sample, [room, twin_room]) = (Sample::new(DTYPE), &mut <[Room; 2]>::default());
    let caller = Caller::new(target.driver());
    let (mut rig, mut twin) = (sample.on(target, room), sample.on_cpu(twin_room));
    let feeds = [
        sample.feed(0..2, 0..1),
        sample.feed(0..2, 1..2).with_late(f32::NAN),
        sample.feed(0..2, 2..4),
    ];
    let ports = feeds.each_ref().map(|feed| Ports::new(&caller, feed, Placement::DENSE));
    let graph = caller.capture(|| {
        // SAFETY: the graph goes before all that it uses, and reading an output waits for it.
        ports.iter().for_each(|ports| unsafe { ports.enqueue(&mut rig, &caller) }.unwrap());
    });
    assert_eq!(record(&mut rig, 0), (0, 0, false), "the capture ran a step");

    let mut expected = Vec::new();
    for _ in 0..3 {
        // SAFETY: as for the capture.
        unsafe { graph.replay() };
        feeds.iter().for_each(|feed| expected = feed.attempt(&mut twin, &SLOTS).1);
    }
    assert_same_bits(&ports[2].output.read(), &expected, "the last output");
    assert_eq!(SLOTS.map(|slot| record(&mut rig, slot)), [(9, 0, false), (6, 3, false)]);
    assert_same_states(&mut rig, &mut twin);
}

fn each_replay_is_a_piece_that_commits_whole_or_not_at_all(target: &Target) {
    let (sample, [room, twin_room]) = (Sample::new(DTYPE), &mut <[Room; 2]>::default());
    let caller = Caller::new(target.driver());
    for mode in [PrefillMode::Exact, PrefillMode::Fast] {
        let capacity = Sample::CAPACITY.with_prefill(4).with_prefill_mode(mode);
        let (mut rig, mut twin) =
            (sample.0.start(target, capacity, room).unwrap(), sample.on_cpu(twin_room));
        let pieces = [
            (sample.feed(0..1, 0..3), 0, 0),
            (sample.feed(0..1, 3..5).with_late(f32::NAN), 0, 8),
            (sample.feed(0..1, 5..8), 3, 5),
        ];
        let ports = pieces
            .each_ref()
            .map(|&(ref feed, offset, gap)| Ports::new(&caller, feed, Placement { offset, gap }));
        let long = Ports::new(&caller, &sample.feed(0..1, 0..5), Placement::DENSE);
        let graph = caller.capture(|| {
            // SAFETY: the graph goes before all that it uses, and reading an output waits for it.
            let mut enqueue =
                |ports: &Ports<'_>| unsafe { ports.enqueue_prefill(&mut rig, &caller) };
            assert!(matches!(enqueue(&long), Err(Error::Shape { .. })));
            ports.iter().for_each(|ports| enqueue(ports).unwrap());
        });

        let mut expected = Vec::new();
        for _ in 0..2 {
            // SAFETY: as for the capture.
            unsafe { graph.replay() };
            pieces.iter().for_each(|(feed, ..)| expected = feed.attempt(&mut twin, &[1]).1);
        }
        assert_near(&ports[2].output.read(), &expected, mode);
        assert_eq!(record(&mut rig, 1), (4, 2, false));
        if rig.prefill_mode() == PrefillMode::Exact {
            assert_same_bits(&ports[2].output.read(), &expected, "the last output");
            assert_same_states(&mut rig, &mut twin);
        }
    }
}

fn a_language_models_piece_takes_its_ids_and_gives_nothing(target: &Target) {
    const IDS: [u32; 5] = [3, 30, 0, 3, 7];
    let (image, caller) = (Image::open(LANGUAGE_IMAGE).unwrap(), Caller::new(target.driver()));
    let options = ModelOptions::new(Capacity::new(2, 1).with_prefill(8)).with_sampling();
    let footprint = image.footprint(options, &mut vec![0; image.planning_bytes()]).unwrap();
    let mut arena = vec![0; footprint.cuda_host_bytes];
    let mut model = Model::new(target, &mut arena[..], &image, options).unwrap();
    model.set_timeout_us(TIMEOUT_US);
    model
        .prefill_prompt(0, &mut Prefill::new(5), deltastep::Feed::tokens(&IDS), Results::new())
        .unwrap();

    let buffer = caller.allocate(size_of_val(&IDS));
    buffer.write(0, IDS.map(u32::to_ne_bytes).as_flattened());
    let ids = DeviceTensor::from_raw(buffer.address(), 5, Dtype::U32);
    // SAFETY: the next line waits for it.
    unsafe { model.enqueue_prefill(caller.stream(), 1, 5, &[ids], &mut []) }.unwrap();
    caller.synchronize();
    let [from_host, enqueued] = [0, 1].map(|slot| {
        let mut bytes = vec![0; footprint.snapshot_bytes];
        model.snapshot(slot, &mut bytes).unwrap();
        bytes
    });
    assert!(from_host == enqueued);
}

#[test]
fn after_a_step_that_the_driver_cut_short_the_status_must_be_read() {
    let stand_in = StandIn::new(Board { cooperative_launch: false, ..Board::ORIN });
    let (sample, [room, twin_room]) = (Sample::new(DTYPE), &mut <[Room; 2]>::default());
    let (device, caller) = (stand_in.open().unwrap(), Caller::new(stand_in.path()));
    let (mut rig, mut twin) = (sample.on(&device, room), sample.on_cpu(twin_room));
    let feed = sample.feed(0..2, 0..2);
    let [sound, spoilt] = [&feed, &feed.clone().with_early(f32::NAN)]
        .map(|feed| Ports::new(&caller, feed, Placement::DENSE));
    // SAFETY: the stand-in runs each launch at once.
    let enqueue = |ports: &Ports<'_>, rig: &mut Rig<'_>| unsafe { ports.enqueue(rig, &caller) };

    stand_in.fail("cuLaunchKernel", 3, StandIn::OUT_OF_RESOURCES);
    let refusal = enqueue(&spoilt, &mut rig);
    assert!(matches!(refusal, Err(Error::Driver { .. })), "{refusal:?}");
    assert_eq!(enqueue(&sound, &mut rig), refusal);
    assert_eq!(SLOTS.map(|slot| record(&mut rig, slot)), [(0, 0, false), (0, 1, true)]);

    enqueue(&sound, &mut rig).unwrap();
    assert_same_bits(&sound.output.read(), &feed.advance(&mut twin, &SLOTS), "the output");
    assert_same_states(&mut rig, &mut twin);
}
