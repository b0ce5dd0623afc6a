//! The kernels as PTX, which `cargo xtask ptx` regenerates. The driver compiles an image for any
//! GPU of its architecture or a later one.
//!
//! This crate is a part of `deltastep` and is released with it. Its interface changes from release
//! to release: depend on `deltastep`.

#![no_std]

use miniz_oxide::inflate::decompress_slice_iter_to_slice;

/// Bytes that are kept deflated.
#[derive(Clone, Copy, Debug)]
pub struct Packed {
    /// Their true length.
    pub len: usize,
    deflated: &'static [u8],
}

impl Packed {
    /// Writes them to `to`, and says whether it has just that length.
    pub fn unpack(&self, to: &mut [u8]) -> bool {
        let pieces = core::iter::once(self.deflated);
        decompress_slice_iter_to_slice(to, pieces, false, true) == Ok(to.len())
    }
}

/// What a driver can load.
#[derive(Clone, Copy, Debug)]
pub struct Code {
    /// The PTX, and a NUL.
    pub text: Packed,
    /// What `ptxas` made of it, each with the one architecture that runs it. See `build.rs`.
    pub compiled: &'static [(u32, Packed)],
}

/// One module's kernels for one architecture.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    /// The oldest architecture that runs it: 87 for `sm_87`.
    pub architecture: u32,
    /// The PTX version that it is written in, as major and minor.
    pub ptx_version: (u32, u32),
    /// Whether its blocks may be launched before the launch ahead of them has ended.
    pub starts_early: bool,
    /// The kernels.
    pub code: Code,
}

/// Every GPU from this architecture on runs one of the images.
pub const OLDEST_ARCHITECTURE: u32 = 72;

/// Kernels that are linked and loaded together, and only if they are used.
#[derive(Debug)]
pub struct Module {
    /// What its files are named after.
    pub name: &'static str,
    /// Below [`Self::COUNT`].
    pub number: usize,
    /// Newest first.
    pub images: &'static [Image],
}

impl Module {
    /// How many modules there are.
    pub const COUNT: usize = 6;

    /// The most images of one.
    pub const MAX_IMAGES: usize = 3;
}

macro_rules! module {
    ($name:literal, $number:literal, $($architecture:literal),+) => {
        Module {
            name: $name,
            number: $number,
            images: &[$(Image {
                architecture: $architecture,
                ptx_version: ptx_version($architecture),
                starts_early: $architecture >= 90,
                code: include!(concat!(env!("OUT_DIR"), "/", $name, ".sm_", $architecture, ".ptx.rs")),
            }),+],
        }
    };
}

/// The oldest that knows the architecture.
const fn ptx_version(architecture: u32) -> (u32, u32) {
    match architecture {
        90.. => (7, 8),
        87.. => (7, 4),
        _ => (6, 1),
    }
}

/// The step's own entry points: for Thor, for Orin, for Xavier.
pub static DELTA_STEP: Module = module!("delta_step", 0, 90, 87, 72);

/// The program kernel. Its launch is cooperative, so it cannot start early.
pub static PROGRAM: Module = module!("program", 1, 87, 72);

/// The ops' own entry points. They use nothing that Orin has and Xavier lacks.
pub static OPS: Module = module!("ops", 2, 90, 72);

/// The backward ops.
pub static GRAD: Module = module!("grad", 3, 72);

/// The ops that only a prefill runs.
pub static PREFILL: Module = module!("prefill", 4, 87, 72);

/// Those that only its fast mode runs.
pub static FAST: Module = module!("fast", 5, 87);
