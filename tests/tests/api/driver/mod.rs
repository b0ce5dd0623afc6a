//! The host's dealings with the driver, against the stand-in. None of these needs a GPU.

mod boards;
mod failures;
#[allow(unsafe_code)]
mod launches;
mod opening;

use deltastep::Device;
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_tests::{Layer, Run};

/// A small layer, always the same.
fn layer() -> Layer {
    Layer::seeded(Config::kda(2, 64), &mut Rng::new(111))
}

/// Panics unless a short run on `device` matches the reference.
#[track_caller]
fn assert_works(device: &Device) {
    let run = Run::seeded(Config::kda(2, 64), 2, 3, &mut Rng::new(112));
    run.assert_accurate(&run.on(device));
}
