//! A resident kernel gives the same bits, leaves by itself, and loses no step.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use deltastep::{Device, Error, Residence};
use deltastep_stand_in::Board;
use deltastep_tests::caller::Caller;
use deltastep_tests::{Level, Reading, StandIn, Subject, Target, options_for, test_on};

use crate::assert_matches;

test_on!([cpu, mapped, gpu, older_images]: every_call_works_as_it_does_with_launches);
test_on!([mapped, gpu]:
    it_leaves_when_idle_and_comes_back,
    it_leaves_at_the_end_of_its_life_though_busy,
    a_step_that_meets_it_as_it_leaves_runs_once,
    another_thread_can_free_load_and_synchronise,
);

const PATIENT: Residence =
    Residence::new().with_idle_us(Residence::MAX_US).with_lifetime_us(Residence::MAX_US);

fn resident(level: Level, device: &Device, residence: Residence) -> Subject<'_> {
    let mut subject = level.on(device);
    subject.set_resident(Some(residence)).unwrap();
    subject
}

fn every_call_works_as_it_does_with_launches(device: &Device) {
    for level in Level::ALL {
        let script = |subject: &mut Subject<'_>| {
            let mut outputs = [subject.run(0, 0..3), subject.run(2, 3..5)].concat();
            assert_matches!(
                subject.attempt(&[2, 0], &[5, Reading::BAD]),
                Err(Error::NonFinite { slot: 0, failed: 1, .. })
            );
            outputs.extend([subject.output(0), subject.output(1)]);
            subject.undo(2).unwrap();
            subject.fork(0, 1).unwrap();
            subject.set_sm_limit(Some(1)).unwrap();
            subject.attempt(&[2, 1], &[6, 7]).unwrap();
            subject.reset(0).unwrap();
            outputs.extend(subject.run(0, [8]));
            subject.set_resident(None).unwrap();
            outputs.extend(subject.run(1, [9]));
            (outputs, [0, 1, 2].map(|slot| subject.saved(slot)))
        };
        let mut subject = resident(level, device, Residence::new());
        assert!(script(&mut subject) == script(&mut level.on_cpu()), "{level:?}");
        assert_eq!(subject.resident_launches() > 0, device.gpu().is_some());
    }
}

fn it_leaves_when_idle_and_comes_back(device: &Device) {
    for level in Level::ALL {
        let mut subject = resident(level, device, PATIENT.with_idle_us(100));
        for seed in 0..4 {
            subject.run(0, [seed]);
            // However late the kernel is let run, it is gone before this many pauses have passed.
            let has_come_back = (0..1000).any(|_| {
                let launches = subject.resident_launches();
                thread::sleep(Duration::from_millis(5));
                let outcome = subject.attempt(&[1], &[Reading::BAD]);
                assert_matches!(outcome, Err(Error::NonFinite { .. }));
                subject.resident_launches() > launches
            });
            assert!(has_come_back);
        }
        subject.assert_state(0, 0..4);
    }
}

fn it_leaves_at_the_end_of_its_life_though_busy(device: &Device) {
    for level in Level::ALL {
        let mut subject = resident(level, device, PATIENT.with_lifetime_us(200));
        assert_eq!(subject.run(0, 0..200), level.expected(0..200));
        assert!(subject.resident_launches() > 2, "{level:?}");
    }
}

/// The pauses sweep across the idle time, so some calls come just as the kernel decides to leave.
fn a_step_that_meets_it_as_it_leaves_runs_once(device: &Device) {
    for level in Level::ALL {
        let mut subject = resident(level, device, PATIENT.with_idle_us(40));
        for seed in 0..250 {
            subject.run(0, [seed]);
            let start = Instant::now();
            while start.elapsed() < Duration::from_nanos(400 * seed) {}
        }
        assert!(subject.resident_launches() > 1, "{level:?}");
        subject.assert_state(0, 0..250);
    }
}

fn another_thread_can_free_load_and_synchronise(target: &Target) {
    const ROUNDS: usize = 3;
    let residence = PATIENT.with_lifetime_us(20_000);
    let (mut subject, mut cpu) = (resident(Level::Step, target, residence), Level::Step.on_cpu());
    let (driver, rounds) = (target.driver(), AtomicUsize::new(0));
    let mut steps = 0;
    thread::scope(|scope| {
        let neighbour = scope.spawn(|| {
            let caller = Caller::new(driver);
            while rounds.load(Ordering::Relaxed) < ROUNDS {
                drop(caller.allocate(1 << 20));
                // A device of its own loads a module, and unloads it.
                Level::Step.on(&Device::cuda_with(options_for(driver, 0)).unwrap()).run(0, [0]);
                caller.synchronize_context();
                rounds.fetch_add(1, Ordering::Relaxed);
            }
        });
        let start = Instant::now();
        while !neighbour.is_finished() || steps < 100 {
            assert!(start.elapsed().as_secs() < 120, "the other thread never gets its turn");
            subject.run(0, [steps]);
            steps += 1;
        }
    });
    cpu.run(0, 0..steps);
    assert!(subject.saved(0) == cpu.saved(0));
}

#[test]
fn a_step_needs_no_launch_and_the_kernel_leaves_when_asked_and_on_drop() {
    let stand_in = StandIn::new(Board::ORIN);
    let device = stand_in.open().unwrap();
    for level in Level::ALL {
        let mut subject = resident(level, &device, PATIENT);
        subject.run(0, [0]);
        let calls = stand_in.calls_during(|| drop(subject.run(1, 1..4)));
        // The stand-in is so slow that the host asks whether it has faulted.
        let is_a_question = |call: &&str| call.starts_with("cuEvent") || call.starts_with("cuCtx");
        assert!(calls.keys().all(is_a_question), "{calls:?}");
        assert_eq!(stand_in.report().resident_kernels, 1);
        subject.set_resident(None).unwrap();
        assert_eq!(stand_in.report().resident_kernels, 0);

        subject.set_resident(Some(PATIENT)).unwrap();
        subject.run(0, [4]);
        assert_eq!((stand_in.report().resident_kernels, subject.resident_launches()), (1, 2));
        drop(subject);
        assert_eq!(stand_in.report().resident_kernels, 0);
    }
}

#[test]
fn a_limit_out_of_range_or_a_board_without_the_means_is_refused() {
    for residence in [PATIENT.with_idle_us(0), PATIENT.with_lifetime_us(Residence::MAX_US + 1)] {
        assert_matches!(
            Level::Step.on_cpu().set_resident(Some(residence)),
            Err(Error::Shape { .. })
        );
    }
    for target in [Target::stand_in(false), Target::stand_in_op_by_op()] {
        let mut subject = Level::Program.on(&target);
        assert_matches!(subject.set_resident(Some(PATIENT)), Err(Error::Unsupported { .. }));
        assert_eq!(subject.run(0, [1]), Level::Program.expected([1]));
    }
}
