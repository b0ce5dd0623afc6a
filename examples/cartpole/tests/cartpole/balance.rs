//! The policy balances, and needs its memory to.

use cartpole::{ARENA_BYTES, Controller, IMAGE, balance};
use deltastep::{Deadline, Device, Recording, Residence};
use deltastep_tests::{Target, test_on};

use crate::at_leisure;

test_on!([cpu, gpu]: it_balances_for_ten_thousand_steps, it_falls_when_it_forgets_at_each_step);
test_on!([mapped]: it_rides_out_late_steps_and_its_recording_replays);

fn it_balances_for_ten_thousand_steps(device: &Device) {
    let run = |device, residence| {
        let mut arena = vec![0; ARENA_BYTES];
        let mut controller = Controller::new(device, &mut arena[..], IMAGE).unwrap();
        controller.model.set_resident(residence).unwrap();
        balance(&mut controller, 10_000, at_leisure).unwrap()
    };
    let (outcome, cpu) = (run(device, None), Device::cpu());
    assert_eq!((outcome.steps, outcome.misses), (10_000, 0));
    if device.gpu().is_some() {
        assert_eq!([run(device, Some(Residence::new())), run(&cpu, None)], [outcome; 2]);
    }
}

fn it_falls_when_it_forgets_at_each_step(device: &Device) {
    let mut arena = vec![0; ARENA_BYTES];
    let mut controller = Controller::new(device, &mut arena[..], IMAGE).unwrap();
    let outcome = balance(&mut controller, 10_000, |controller| {
        controller.model.reset(0).unwrap();
        at_leisure(controller)
    });
    assert!(outcome.unwrap().steps < 1000, "{outcome:?}");
}

fn it_rides_out_late_steps_and_its_recording_replays(target: &Target) {
    let (stand_in, cpu) = (target.as_stand_in().unwrap(), Device::cpu());
    let [mut arena, mut ring, mut other] = [ARENA_BYTES, 1 << 17, ARENA_BYTES].map(|n| vec![0; n]);
    let mut controller = Controller::new(target, &mut arena[..], IMAGE).unwrap();
    controller.model.record(0, &mut ring[..]).unwrap();
    let mut periods = 0..;
    let outcome = balance(&mut controller, 500, |controller| {
        let is_late = periods.next().unwrap() % 50 == 25;
        stand_in.hold_launches(is_late);
        if is_late { Deadline::after_us(0) } else { at_leisure(controller) }
    });
    assert_eq!(outcome.map(|it| (it.steps, it.misses)), Ok((500, 10)));

    let recording = Recording::open(controller.model.recording().unwrap()).unwrap();
    let mut twin = Controller::new(&cpu, &mut other[..], IMAGE).unwrap();
    let replay = twin.model.replay(&recording, 0, |_| ()).unwrap();
    assert_eq!((replay.steps, replay.first_difference), (500, None));
}
