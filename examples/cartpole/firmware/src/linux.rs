//! The loop on Linux, in real time: on the GPU if there is one, with a flight recorder in a file.
//!
//! Usage: `linux RECORDING [STEPS]`. It exits with 1 if the pole falls, and with 2 on an error.

#![no_std]
#![no_main]

mod runtime;

use core::ffi::{CStr, c_char, c_int};
use core::fmt::Write;
use core::{ptr, slice};

use cartpole::{ARENA_BYTES, Controller, DEADLINE_US, IMAGE, OPTIONS, Outcome, PERIOD_US, balance};
use deltastep::{Arena, Deadline, Device, Error, Image, Residence};
use runtime::Console;

static ARENA: Arena<ARENA_BYTES> = Arena::new();

/// Five seconds, and as many are always on record.
const USUAL_STEPS: u32 = 500;

fn run(device: &Device, ring: &mut [u8], steps: u32) -> Result<Outcome, Error> {
    let mut controller = Controller::new(device, ARENA.take()?, IMAGE)?;
    controller.model.record(0, ring)?;
    match controller.model.set_resident(Some(Residence::new())) {
        Ok(()) | Err(Error::Unsupported { .. }) => {}
        Err(error) => return Err(error),
    }
    let mut start = Deadline::after_us(0);
    balance(&mut controller, steps, |_| {
        start = start.later_by_us(PERIOD_US);
        sleep_until(start);
        start.later_by_us(DEADLINE_US)
    })
}

fn ring_bytes() -> Result<usize, Error> {
    let footprint = Image::open(IMAGE)?.footprint(OPTIONS, &mut ARENA.take()?)?;
    Ok(footprint.recording_bytes(USUAL_STEPS as usize))
}

fn sleep_until(moment: Deadline) {
    let us = moment.reading_us();
    let time =
        libc::timespec { tv_sec: (us / 1_000_000) as _, tv_nsec: (us % 1_000_000 * 1000) as _ };
    while !moment.has_passed() {
        // SAFETY: the call reads just `time`.
        unsafe {
            libc::clock_nanosleep(
                libc::CLOCK_MONOTONIC,
                libc::TIMER_ABSTIME,
                &time,
                ptr::null_mut(),
            )
        };
    }
}

/// The bytes of a new file, which keeps what was written to them if the process is killed. It must not
/// exist: an older one may explain why the last run ended.
fn map_new_file(path: &CStr, len: usize) -> Option<&'static mut [u8]> {
    // SAFETY: nothing else has the new file, and it is never unmapped.
    unsafe {
        let file = libc::open(path.as_ptr(), libc::O_RDWR | libc::O_CREAT | libc::O_EXCL, 0o644);
        // With its blocks taken now, a full disk cannot end the process later.
        if file < 0 || libc::posix_fallocate(file, 0, len as _) != 0 {
            return None;
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let start = libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, file, 0);
        (start != libc::MAP_FAILED).then(|| slice::from_raw_parts_mut(start.cast(), len))
    }
}

fn stop(status: c_int, message: impl core::fmt::Display) -> c_int {
    let _ = writeln!(Console, "{message}");
    status
}

/// # Safety
///
/// The arguments are those of a C program.
#[unsafe(no_mangle)]
unsafe extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
    // SAFETY: the caller's contract.
    let word = |i| (i < count as usize).then(|| unsafe { CStr::from_ptr(*words.add(i)) });
    let steps = word(2).map_or(Some(USUAL_STEPS), |word| word.to_str().ok()?.parse().ok());
    let (Some(path), Some(steps), None) = (word(1), steps, word(3)) else {
        return stop(2, "usage: linux RECORDING [STEPS]");
    };
    let ring = match ring_bytes().map(|len| map_new_file(path, len)) {
        Ok(Some(ring)) => ring,
        Ok(None) => return stop(2, format_args!("cannot create {path:?}, which must be new")),
        Err(error) => return stop(2, error),
    };
    let device = Device::cuda(0).unwrap_or(Device::cpu());
    match run(&device, ring, steps) {
        Ok(outcome) => {
            stop(c_int::from(outcome.steps < steps), format_args!("{device}: {outcome}"))
        }
        Err(error) => stop(2, format_args!("{device}: {error}")),
    }
}
