//! The loop on a Cortex-M with an FPU, and no operating system. It prints through semihosting.
//!
//! An emulator keeps no time, so the periods follow each other at once. On a board, wait for a timer.

#![no_std]
#![no_main]

use cartpole::{ARENA_BYTES, Controller, DEADLINE_US, IMAGE, Outcome, balance};
use cortex_m_semihosting::{debug, hprintln};
use deltastep::{Arena, Deadline, Device, Error};

const STEPS: u32 = 200;

static ARENA: Arena<ARENA_BYTES> = Arena::new();
static RING: Arena<{ 32 << 10 }> = Arena::new();

fn run() -> Result<Outcome, Error> {
    let device = Device::cpu();
    let mut controller = Controller::new(&device, ARENA.take()?, IMAGE)?;
    controller.model.record(0, RING.take()?)?;
    balance(&mut controller, STEPS, |_| Deadline::after_us(DEADLINE_US))
}

fn stop(has_succeeded: bool, message: impl core::fmt::Display) -> ! {
    hprintln!("{}", message);
    loop {
        debug::exit(if has_succeeded { debug::EXIT_SUCCESS } else { debug::EXIT_FAILURE });
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    match run() {
        Ok(outcome) => stop(outcome.steps == STEPS, format_args!("cpu: {outcome}")),
        Err(error) => stop(false, error),
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    stop(false, info)
}
