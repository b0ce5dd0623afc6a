//! Any thread may step, and its current context stays as it was.

use std::thread;

use deltastep::{Capacity, Device};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_tests::caller::{Caller, Driver};
use deltastep_tests::shapes::EACH_KERNEL;
use deltastep_tests::{Layer, Rig, Run, Target, assert_same_bits, options_for, test_on};

test_on!([cpu, stand_in, gpu, unmapped]:
    a_step_moves_from_thread_to_thread,
    threads_share_a_device,
);
test_on!([stand_in, gpu]: the_current_context_is_left_as_it_was);

fn a_step_moves_from_thread_to_thread(device: &Device) {
    let rng = &mut Rng::new(61);
    let layer = Layer::seeded(Config::kda(2, 64), rng);
    let (mut rig, mut twin) = (layer.on(device, 1), layer.on_cpu(1));
    for _ in 0..3 {
        let token = layer.token(1, rng);
        let output = thread::scope(|scope| scope.spawn(|| rig.advance(&[0], &token)).join());
        assert_same_bits(&output.unwrap(), &twin.advance(&[0], &token), "on another thread");
    }
    thread::scope(|scope| {
        scope.spawn(move || rig.assert_same_state(&mut twin, &[0]));
    });
}

fn threads_share_a_device(device: &Device) {
    thread::scope(|scope| {
        for config in EACH_KERNEL {
            scope.spawn(move || {
                let run = Run::seeded(config, 2, 20, &mut Rng::new(62));
                run.on(device).assert_same_bits(&run.on(&Device::cpu()), &run);
            });
        }
    });
}

fn the_current_context_is_left_as_it_was(target: &Target) {
    let rng = &mut Rng::new(63);
    let layer = Layer::seeded(Config::kda(2, 64), rng);
    let token = layer.token(1, rng);
    let expected = layer.on_cpu(1).advance(&[0], &token);

    let driver = Driver::open(target.driver());
    let assert_is_kept = || {
        let before = driver.current_context();
        let after = |call| assert_eq!(driver.current_context(), before, "after {call}");
        let second = Device::cuda_with(options_for(target.driver(), 0)).unwrap();
        after("opening a device");
        drop(second);
        after("dropping a device");
        let mut rig = layer.on(target, 1);
        after("set-up");
        assert_same_bits(&rig.advance(&[0], &token), &expected, before);
        after("a step");
        let snapshot = rig.snapshot(0);
        rig.restore(0, &snapshot);
        rig.reset(0).unwrap();
        after("work on the state");
        drop(rig);
        after("dropping a step");
        before
    };

    let none = assert_is_kept();
    let caller = Caller::new(target.driver());
    let primary = assert_is_kept();
    driver.in_another_context(|| assert!(![none, primary].contains(&assert_is_kept())));
    drop(caller);
    assert!(none == 0 && primary != 0);
}

#[test]
fn a_step_on_the_cpu_fits_the_stack_that_the_manual_names() {
    let rng = &mut Rng::new(64);
    let layer = Layer::seeded(Config::gdn(2, 256).with_value_dim(512), rng);
    let token = layer.token(1, rng);
    for (bodies, device) in Device::each_cpu() {
        let step =
            || Rig::new(&layer, &device, Capacity::ONE).as_mut().unwrap().advance(&[0], &token);
        let output = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(96 << 10);
            thread.spawn_scoped(scope, step).unwrap().join().unwrap()
        });
        assert_same_bits(&output, &step(), bodies);
    }
}
