//! The cart-pole's policy at 200 Hz beside a language model that decodes without a pause, both on the same
//! 8 SMs.
//!
//! ```text
//! deltastep pack seeded:qwen3.5-0.8b --bits 4 -o planner.dstep
//! cargo run --release -p deltastep-bench --example planner -- planner.dstep [SECONDS]
//! ```

#![allow(unsafe_code, reason = "`fence` calls the driver")]

#[path = "../../src/bind.rs"]
mod bind;
mod fence;

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, slice, thread};

use deltastep::{
    Capacity, Device, Error, Feed, Image, Model, ModelOptions, Reader, Residence, Results,
};
use deltastep_latency::{Measurement, Test};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const POLICY: &[u8] = include_bytes!("../../../examples/cartpole/cartpole.dstep");
const SMS: usize = 8;
const HZ: f64 = 200.0;
const DEADLINE: Duration = Duration::from_millis(1);

/// How the two share the SMs.
#[derive(Clone, Copy, Debug)]
enum Sharing {
    /// The policy has them to itself.
    Alone,
    /// A token is one launch.
    Whole,
    /// A token is cut into launches of so many MiB.
    Cut(u64),
    /// The policy is resident on one SM, and the planner has the others.
    Apart,
}

fn load<'a>(
    device: &'a Device,
    arena: &'a mut Vec<u8>,
    image: &Image<impl Reader>,
    options: ModelOptions,
) -> Result<Model<'a>> {
    *arena =
        vec![0; image.footprint(options, &mut vec![0; image.planning_bytes()])?.cuda_host_bytes];
    Ok(Model::new(device, &mut arena[..], image, options)?)
}

/// Gives the tokens of the first steps, and how many it took in all.
fn decode(
    planner: &mut Model<'_>,
    mut goes_on: impl FnMut(u64) -> bool,
) -> std::result::Result<(Vec<u32>, u64), Error> {
    let (mut token, mut first, mut count) = (1, Vec::new(), 0);
    planner.reset(0)?;
    while goes_on(count) {
        match planner.decode(
            0,
            Feed::tokens(&[token]),
            Results::new().with_tokens(slice::from_mut(&mut token)),
        ) {
            Err(Error::CacheFull { .. }) => planner.reset(0)?,
            decoded => decoded.map(|()| count += 1)?,
        }
        first.extend((count <= 16).then_some(token));
    }
    Ok((first, count))
}

/// Gives the policy's times, and the planner's tokens a second.
fn measure(
    policy: &mut Model<'_>,
    planner: &mut Model<'_>,
    sharing: Sharing,
    test: &Test,
) -> Result<(Measurement, f64)> {
    let is_apart = matches!(sharing, Sharing::Apart);
    planner.set_launch_limit(None)?;
    let expected = decode(planner, |count| count < 16)?.0;
    planner.set_sm_limit(Some(SMS - usize::from(is_apart)))?;
    planner.set_launch_limit(if let Sharing::Cut(mib) = sharing {
        Some(mib << 20)
    } else {
        None
    })?;
    policy.set_sm_limit(Some(if is_apart { 1 } else { SMS }))?;
    policy.set_resident(is_apart.then(Residence::new))?;

    let (is_over, start) = (AtomicBool::new(matches!(sharing, Sharing::Alone)), Instant::now());
    thread::scope(|scope| {
        let planning = scope.spawn(|| decode(planner, |_| !is_over.load(Ordering::Relaxed)));
        let measurement =
            test.run(|| policy.step(0, &[(&[0.1f32, 0.01]).into()], &mut [(&mut [0.0f32]).into()]));
        is_over.store(true, Ordering::Relaxed);
        let (first, count) = planning.join().map_err(|_| "the planner panicked")??;
        if count > 0 && first != expected {
            return Err("the planner's tokens have changed".into());
        }
        policy.set_resident(None)?;
        Ok((measurement?, count as f64 / start.elapsed().as_secs_f64()))
    })
}

fn main() -> Result<()> {
    let path = env::args().nth(1).ok_or("usage: planner IMAGE [SECONDS]")?;
    let seconds = env::args().nth(2).map_or(Ok(10), |text| text.parse())?;
    let test = Test::new().with_hz(HZ).with_spinning().with_deadline(DEADLINE);
    let test = test.with_duration(Duration::from_secs(seconds));

    let (device, [mut own, mut other]) = (Device::cuda(0)?, [Vec::new(), Vec::new()]);
    let (image, options) = (Image::open(POLICY)?, ModelOptions::new(Capacity::ONE));
    let mut policy = load(&device, &mut own, &image, options)?;
    policy.check_rollout(&image, 0, &mut [0.0; 3])?;
    policy.set_priority(1)?;
    let image = Image::open_with(File::open(path)?, &mut vec![0; 1 << 16])?;
    let mut planner = load(&device, &mut other, &image, options.with_sampling())?;
    planner.set_sm_limit(Some(SMS))?;

    println!("{device}, {SMS} SMs, {HZ} Hz for {seconds} s, deadline {DEADLINE:?}");
    let spare_sms =
        device.gpu().and_then(|gpu| gpu.sm_count.checked_sub(SMS)).ok_or("too few SMs")?;
    fence::with_held_sms(spare_sms as u32, || {
        for sharing in
            [Sharing::Alone, Sharing::Whole, Sharing::Cut(32), Sharing::Cut(4), Sharing::Apart]
        {
            let (Measurement { percentiles, misses, steps, .. }, rate) =
                measure(&mut policy, &mut planner, sharing, &test)?;
            println!(
                "{:8} {percentiles}; {misses} of {steps} missed; {rate:.0} tokens/s",
                format!("{sharing:?}")
            );
        }
        Ok(())
    })
}
