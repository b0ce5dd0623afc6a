//! The soak: resident steps with idle exits, drops and NaNs end where launched ones do.

use std::time::{Duration, Instant};
use std::{fs, thread};

use deltastep::{Device, Error, Residence};
use deltastep_reference::Rng;
use deltastep_tests::caller::Caller;
use deltastep_tests::{GpuPath, Level, Reading, Target, allocations, options_for};

use crate::deadlines::steps_of;

const IDLE_US: u64 = 150;

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    /// Of every output.
    digest: u64,
    dropped: u64,
    failed: u64,
    snapshot: Vec<u8>,
}

/// Takes `steps` steps, and pauses after each `period` if resident. Shows `watch` its progress now and
/// then. Gives the pauses that the kernel had left in.
fn soak(
    device: &Device,
    is_resident: bool,
    (steps, period): (u64, u64),
    mut watch: impl FnMut(u64),
) -> (Outcome, u64) {
    let (mut subject, rng) = (Level::Step.on(device), &mut Rng::new(10));
    subject.set_resident(is_resident.then(|| Residence::new().with_idle_us(IDLE_US))).unwrap();
    let readings: Vec<_> = (0..257).map(|seed| Level::Step.reading(&[seed])).collect();
    let bad = Level::Step.reading(&[Reading::BAD]);
    let (mut outcome, mut idle_exits, mut is_waiting) = (Outcome::default(), 0, false);
    for step in 0..steps {
        let (pauses, launches) = (is_resident && step % period == 0, subject.resident_launches());
        if pauses {
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(2 * IDLE_US) {}
        }
        let (fate, reading) = (rng.below(period as usize), &readings[rng.below(readings.len())]);
        let allocations = allocations::during(|| {
            subject.submit(&[0], if fate == 0 { &bad } else { reading }).unwrap();
            match if fate == 1 { subject.discard() } else { subject.finish() } {
                Ok(()) if fate == 1 => outcome.dropped += 1,
                Ok(()) => outcome.digest = subject.digest(outcome.digest),
                Err(Error::NonFinite { .. }) => outcome.failed += 1,
                Err(error) => panic!("step {step}: {error}"),
            }
        });
        assert_eq!(allocations, 0);
        // After a drop the kernel has been asked to leave.
        idle_exits += u64::from(pauses && is_waiting && subject.resident_launches() > launches);
        is_waiting = fate != 1;
        if fate == 1 {
            assert_eq!(steps_of(&mut subject, 0), step + 1 - outcome.dropped - outcome.failed);
        }
        if step % (steps / 10) == steps / 10 - 1 {
            watch(step);
        }
    }
    (Outcome { snapshot: subject.saved(0), ..outcome }, idle_exits)
}

#[test]
fn a_short_soak_on_the_stand_in() {
    let (target, size) = (Target::stand_in(true), (2000, 20));
    let mut held = Vec::new();
    let watch = |_| held.push(target.as_stand_in().unwrap().report().resources);
    let (resident, idle_exits) = soak(&target, true, size, watch);
    assert_eq!(resident, soak(&Device::cpu(), false, size, |_| ()).0);
    assert!(idle_exits > 0 && resident.dropped > 50 && resident.failed > 50);
    assert!(held.iter().all(|&resources| resources == held[0]), "{held:?}");
}

fn resident_set_bytes() -> usize {
    let statm = fs::read_to_string("/proc/self/statm").unwrap();
    4096 * statm.split(' ').nth(1).unwrap().parse::<usize>().unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn ten_million_resident_steps() {
    const SIZE: (u64, u64) = (10_000_000, 900);
    let (target, start) = (Target::gpu_alone(GpuPath::Newest), Instant::now());
    let (driver, mut sizes) = (target.driver(), Vec::with_capacity(10));
    let caller = Caller::new(driver);
    // The launched twin has a device of its own, which stays open so that it frees no memory meanwhile.
    let other = Device::cuda_with(options_for(driver, 0)).unwrap();
    let (launched, (resident, idle_exits)) = thread::scope(|scope| {
        let launched = scope.spawn(|| soak(&other, false, SIZE, |_| ()).0);
        let watch = |_| sizes.push((resident_set_bytes(), caller.free_bytes()));
        let resident = soak(&target, true, SIZE, watch);
        (launched.join().unwrap(), resident)
    });
    let Outcome { digest, dropped, failed, .. } = resident;
    println!(
        "{digest:016x}: {idle_exits} idle exits, {dropped} drops, {failed} NaNs in {:?}",
        start.elapsed()
    );
    assert!(resident == launched, "the launched steps have the digest {:016x}", launched.digest);
    assert!(idle_exits >= 10_000 && dropped > 10_000 && failed > 10_000);
    // A byte in each step would come to 9 MB.
    let (first, last) = (sizes[0], sizes[9]);
    assert!(last.0 < first.0 + (1 << 20) && last.1 >= first.1, "{sizes:?}");
}
