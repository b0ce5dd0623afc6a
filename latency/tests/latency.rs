//! A busy machine may delay any step, so these tests bound times from below only.

use std::convert::Infallible;
use std::time::{Duration, Instant};
use std::{fs, thread};

use deltastep_latency::{Error, Subject, Test, Unit};

const WARM_UP_STEPS: u64 = 1000;

fn nothing() -> Result<(), Infallible> {
    Ok(())
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Its timed step 5 takes 30 ms, in the step itself or in the work before it.
fn stalling(test: Test, in_step: bool) -> deltastep_latency::Measurement {
    struct Stalling(u64, bool);
    impl Stalling {
        fn stalls_if(&self, is_here: bool) -> bool {
            let stalls = is_here && self.0 == WARM_UP_STEPS + 5;
            stalls.then(|| thread::sleep(ms(if self.1 { 30 } else { 1000 }))).is_some()
        }
    }
    impl Subject for Stalling {
        type Error = Infallible;

        fn step(&mut self) -> Result<(), Infallible> {
            self.stalls_if(self.1);
            self.0 += 1;
            Ok(())
        }

        fn prepare(&mut self) -> Result<bool, Infallible> {
            Ok(self.stalls_if(!self.1))
        }
    }
    test.with_steps(50).run(Stalling(0, in_step)).unwrap()
}

#[test]
fn at_a_fixed_rate_a_stall_counts_against_every_step_that_it_delays() {
    let start = Instant::now();
    let paced = stalling(Test::new().with_hz(1000.0).with_deadline(ms(10)), true);
    assert!(start.elapsed() >= ms(49));
    assert!(paced.steps == 50 && paced.longest_miss_run >= 20 && paced.misses >= 20, "{paced:?}");
    assert!(paced.percentiles.max_us >= 30e3);

    let back_to_back = stalling(Test::new().with_deadline(ms(10)), true);
    assert!((1..20).contains(&back_to_back.misses));
}

#[test]
fn work_between_steps_puts_the_schedule_back() {
    let test = Test::new().with_hz(1000.0).with_duration(ms(900)).with_deadline(ms(900));
    let measurement = stalling(test, false);
    assert_eq!((measurement.steps, measurement.misses), (50, 0));
    assert!(measurement.timeline.last().unwrap().start >= ms(1000));
}

#[test]
fn a_duration_ends_the_test_also_if_it_cannot_keep_its_rate() {
    let slow = || nothing().inspect(|()| thread::sleep(ms(2)));
    let steps = Test::new().with_hz(1e6).with_duration(ms(100)).run(slow).unwrap().steps;
    assert!((1..=51).contains(&steps), "{steps}");
    assert_eq!(Test::new().with_hz(0.01).with_duration(ms(50)).run(nothing).unwrap().steps, 1);
}

#[test]
fn a_step_that_is_slow_after_a_pause_shows() {
    let mut last = Instant::now();
    let drowsy = || {
        if last.elapsed() >= ms(600) {
            thread::sleep(ms(400));
        }
        last = Instant::now();
        nothing()
    };
    let test = Test::new().with_steps(3).with_deadline(ms(300));
    let measurement = test.with_idle_gap(ms(1)).with_idle_gap(ms(600)).run(drowsy).unwrap();
    let wakes: Vec<_> =
        measurement.wakes.iter().map(|it| (it.gap, it.latency >= ms(400))).collect();
    assert_eq!(wakes, [(ms(1), false), (ms(600), true)]);
    assert_eq!((measurement.steps, measurement.misses), (3, 1));
}

#[test]
fn sensors_are_read_before_and_after_and_one_that_is_off_is_left_out() {
    let root = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    };
    write("sys/class/thermal/thermal_zone0/type", "gpu-thermal\n");
    write("sys/class/thermal/thermal_zone0/temp", "41500\n");
    write("sys/class/thermal/thermal_zone1/temp", "-256000\n");
    write("sys/class/devfreq/17000000.gpu/cur_freq", "624750000\n");
    let warm = |progress: deltastep_latency::Progress| {
        if progress.share > 0.0 {
            write("sys/class/thermal/thermal_zone0/temp", "70000\n");
        }
    };
    let test = Test::new().with_hz(100.0).with_duration(ms(900)).with_root(root.path());
    let sensors = test.run_watched(&mut nothing, warm).unwrap().sensors;
    let found: Vec<_> = sensors.iter().map(|it| (&*it.name, it.unit, it.min, it.max)).collect();
    let gpu = ("17000000.gpu", Unit::Megahertz, 624.75, 624.75);
    assert_eq!(found, [("gpu-thermal", Unit::Celsius, 41.5, 70.0), gpu]);
}

#[test]
fn a_failing_step_ends_the_test_with_its_error() {
    assert!(matches!(Test::new().run(|| Err("broken")), Err(Error::Step("broken"))));
}

#[test]
fn what_cannot_be_had_is_refused_before_any_step() {
    for (test, cause) in [
        (Test::new().with_hz(f64::NAN), "the rate is NaN"),
        (Test::new().with_cpu(1 << 20), "cannot pin to CPU 1048576"),
        (Test::new().with_realtime_priority(200), "from 1 to 99"),
    ] {
        let refusal = test.check().unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
        assert!(matches!(test.run(|| Err(())), Err(Error::Refused(it)) if it == refusal));
    }
}

#[test]
fn a_pinned_thread_gets_its_cores_back() {
    let cores = || {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        status
            .lines()
            .find_map(|it| it.strip_prefix("Cpus_allowed_list:"))
            .unwrap()
            .trim()
            .to_owned()
    };
    let before = cores();
    let first = before.split([',', '-']).next().unwrap();
    let test = Test::new().with_steps(1).with_cpu(first.parse().unwrap());
    test.run(|| if cores() == first { Ok(()) } else { Err(cores()) }).unwrap();
    assert_eq!(cores(), before);
}
