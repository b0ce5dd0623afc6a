//! A call with bad arguments says what is wrong, and runs nothing.

use deltastep::{
    Builder, Capacity, Device, Dtype, Error, Format, Linear, Loader, Matrix, MatrixData,
    MatrixShape, Node, Program, StateShape, Vector,
};
use deltastep_check::Room;
use deltastep_tests::sample::{Sample, record};
use deltastep_tests::{Values, assert_poisoned, test_on};

test_on!([cpu, stand_in]:
    a_step_with_bad_arguments_is_refused_and_runs_nothing,
    a_step_of_no_slots_or_no_tokens_does_nothing,
    a_state_of_another_program_or_length_is_refused,
    weights_that_are_missing_or_unfit_are_refused_by_name,
);

/// Of the sample's inputs and output.
const WIDTH: usize = 64;

#[track_caller]
fn assert_says(outcome: Result<(), Error>, words: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(words), "no {words:?} in {message:?}");
}

fn a_step_with_bad_arguments_is_refused_and_runs_nothing(device: &Device) {
    let (sample, room) = (Sample::new(Dtype::F32), &mut Room::default());
    let mut rig = sample.on(device, room);
    let zeros = |len, dtype| Values::new(&vec![0.0; len], dtype);
    let [fit, short] = [2 * WIDTH, 2 * WIDTH - 1].map(|len| zeros(len, Dtype::F32));
    let narrow = zeros(2 * WIDTH, Dtype::Bf16);
    let mut refusal = |slots: &[usize], tokens, inputs: &[&Values], output_len| {
        let inputs: Vec<_> = inputs.iter().map(|&input| input.into()).collect();
        let mut output = Values::poisoned(output_len, Dtype::F32);
        let outcome = rig.step_batch(slots, tokens, &inputs, &mut [(&mut output).into()]);
        assert_poisoned(&output.widened(), outcome);
        outcome.unwrap_err()
    };

    let (both, len) = ([&fit, &fit], 2 * WIDTH);
    assert!(matches!(refusal(&[0, 3], 1, &both, len), Error::SlotOutOfRange { slot: 3, .. }));
    assert!(matches!(refusal(&[1, 1], 1, &both, len), Error::SlotRepeated { slot: 1, .. }));
    assert!(matches!(refusal(&[0, 1, 2, 0], 1, &both, len), Error::BatchTooLarge { .. }));
    for tokens in [4, usize::MAX] {
        assert!(matches!(refusal(&[0], tokens, &both, len), Error::Shape { max: 3, .. }));
    }
    assert!(matches!(refusal(&[0], 2, &[&fit], len), Error::Length { tensor: "inputs", .. }));
    assert!(matches!(refusal(&[0], 2, &[&fit, &short], len), Error::Length { actual: 127, .. }));
    assert!(matches!(refusal(&[0], 2, &both, len + 1), Error::Length { actual: 129, .. }));
    let wrong_type = refusal(&[0], 2, &[&narrow, &fit], len);
    assert!(matches!(wrong_type, Error::Dtype { expected: Dtype::F32, actual: Dtype::Bf16, .. }));
    assert_eq!([0, 1, 2].map(|slot| record(&mut rig, slot)), [(0, 0, false); 3]);
}

fn a_step_of_no_slots_or_no_tokens_does_nothing(device: &Device) {
    let (sample, room) = (Sample::new(Dtype::F32), &mut Room::default());
    let mut rig = sample.on(device, room);
    sample.feed(0..0, 0..2).advance(&mut rig, &[]);
    sample.feed(0..1, 0..0).advance(&mut rig, &[0]);
    assert_eq!(record(&mut rig, 0), (0, 0, false));
}

fn a_state_of_another_program_or_length_is_refused(device: &Device) {
    let (sample, room) = (Sample::new(Dtype::F32), &mut Room::default());
    let mut rig = sample.on(device, room);
    let own = rig.handles().get(sample.0.states()[0]);
    let foreign = Builder::new(&mut [Node::EMPTY; 1], Capacity::ONE).state(own.shape());
    let values = &mut vec![0.0; StateShape::len(&own.shape())];

    assert!(matches!(rig.read_state(0, foreign, values), Err(Error::ForeignHandle { .. })));
    assert!(matches!(rig.write_state(0, foreign, values), Err(Error::ForeignHandle { .. })));
    assert!(matches!(rig.read_state(0, own, &mut values[1..]), Err(Error::Length { .. })));
    assert!(matches!(rig.write_state(0, own, &values[1..]), Err(Error::Length { .. })));
    assert!(matches!(rig.read_state(3, own, values), Err(Error::SlotOutOfRange { .. })));
    assert!(matches!(rig.write_state(3, own, values), Err(Error::SlotOutOfRange { .. })));
}

fn weights_that_are_missing_or_unfit_are_refused_by_name(device: &Device) {
    type Load<'l> = &'l dyn Fn(&mut Loader<'_, '_>, Matrix, Vector) -> Result<(), Error>;
    let set_up = |load: Load<'_>| {
        let mut nodes = [Node::EMPTY; 5];
        let mut b = Builder::new(&mut nodes, Capacity::ONE);
        let (x, y) = (b.input("x", 4, Dtype::F32), b.output("y", 2, Dtype::F32));
        let w = b.matrix("w", MatrixShape::new(2, 4, Format::Float(Dtype::F16)));
        let bias = b.vector("bias", 2);
        b.linear(Linear::new(w).with_bias(bias), x, y);
        let mut arena = vec![0; b.footprint().host_bytes];
        Program::new(device, &mut arena[..], &mut b, |loader| load(loader, w, bias)).map(drop)
    };
    let with = |weights: &[f32], biases: &[f32]| {
        set_up(&|load, w, bias| {
            load.matrix(w, MatrixData::float(weights))?;
            load.vector(bias, biases)
        })
    };

    assert_eq!(with(&[1.0; 8], &[1.0; 2]), Ok(()));
    assert_says(with(&[1.0; 7], &[1.0; 2]), "`w`");
    assert_says(with(&[1.0; 8], &[1.0, f32::NAN]), "`bias`");
    // Finite as given, but not in the matrix's f16.
    assert_says(with(&[1e5; 8], &[1.0; 2]), "`w`");
    assert_says(
        set_up(&|load, _, bias| load.vector(bias, &[1.0f32; 2])),
        "`w` has not been loaded",
    );
}
