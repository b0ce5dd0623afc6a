//! The counter, which with the seed is all that the draws depend on.

use deltastep::Device;
use deltastep::Dtype::{F32, U32};
use deltastep_check::Room;
use deltastep_reference::sampling::Sampling;
use deltastep_tests::caller::{Caller, DeviceRows, Placement};
use deltastep_tests::{Target, Values, test_on};

use super::{DRAWN, GREEDY, Row, Subject, step, widened};

test_on!([cpu, gpu]:
    each_row_has_its_own_settings_and_each_slot_its_own_position,
    the_position_carries_into_its_upper_digit,
);
test_on!([stand_in, gpu_alone]: each_replay_of_a_graph_draws_anew);

const LOGITS: [f32; 100] = [0.0; 100];

fn expected(sampling: Sampling, position: u64) -> usize {
    sampling.sample(&widened(&LOGITS), position)
}

fn each_row_has_its_own_settings_and_each_slot_its_own_position(device: &Device) {
    let (subject, room) = (Subject::new(LOGITS.len()), &mut Room::default());
    let mut rig = subject.on(device, room);
    let other = Sampling { seed: DRAWN.seed ^ 1 << 63, ..DRAWN };
    let [drawn, reseeded, mut zeros] = [DRAWN, other, GREEDY].map(|it| Row::new(&LOGITS, it));
    zeros.words.fill(0);

    assert_eq!(step(&mut rig, &[1], &[&zeros; 3]), Ok(vec![0; 3]));
    let tokens = step(&mut rig, &[1, 0], &[&drawn, &reseeded, &reseeded, &drawn]).unwrap();
    assert_eq!(
        tokens,
        [(DRAWN, 3), (other, 4), (other, 0), (DRAWN, 1)].map(|it| expected(it.0, it.1))
    );
    assert_eq!(rig.state(1, subject.state).unwrap(), [5.0, 0.0]);

    rig.reset(1).unwrap();
    let tokens = step(&mut rig, &[0, 1], &[&drawn; 2]).unwrap();
    assert_eq!(tokens, [2, 0].map(|position| expected(DRAWN, position)));
}

fn the_position_carries_into_its_upper_digit(device: &Device) {
    let (subject, room) = (Subject::new(LOGITS.len()), &mut Room::default());
    let mut rig = subject.on(device, room);
    rig.set_state(0, subject.state, &[16_777_214.0, 255.0]).unwrap();
    let tokens = step(&mut rig, &[0], &[&Row::new(&LOGITS, DRAWN); 4]).unwrap();
    assert_eq!(tokens, [0, 1, 2, 3].map(|token| expected(DRAWN, (1 << 32) - 2 + token)));
    assert_eq!(rig.state(0, subject.state).unwrap(), [2.0, 256.0]);
}

fn each_replay_of_a_graph_draws_anew(target: &Target) {
    let (subject, room) = (Subject::new(LOGITS.len()), &mut Room::default());
    let (caller, mut rig) = (Caller::new(target.driver()), subject.on(target, room));
    // These rows are uploaded by way of f32, which holds a small seed exactly.
    let sampling = Sampling { seed: 7, ..DRAWN };
    let Row { logits, words, mask } = Row::new(&LOGITS, sampling);
    let [logits, words, mask, token] = [
        Values::new(&logits, F32),
        Values::U32(words),
        Values::U32(mask),
        Values::poisoned(1, U32),
    ]
    .map(|values| DeviceRows::new(&caller, &values, 1, Placement::DENSE));
    let graph = caller.capture(|| {
        let inputs = [&logits, &words, &mask].map(DeviceRows::input);
        // SAFETY: the graph goes before all that it uses, and reading the output waits for it.
        unsafe { rig.enqueue(caller.stream(), &[1], 1, &inputs, &mut [token.output()]) }.unwrap();
    });
    for position in 0..5 {
        // SAFETY: as for the capture.
        unsafe { graph.replay() };
        assert_eq!(token.read(), [expected(sampling, position) as f32]);
    }
}
