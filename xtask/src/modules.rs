//! The kernel modules: which entry points each holds, and their limits.

use std::ffi::CStr;

use deltastep_gpu::delta::Variant;
use deltastep_gpu::op::MAX_WARPS;
use deltastep_gpu::ops::{ENTRIES, Entry, Image};
use deltastep_gpu::program::Program;
use deltastep_gpu::simt::WARP;
use deltastep_ptx::{DELTA_STEP, FAST, GRAD, Module, OPS, PREFILL, PROGRAM};

/// The step's general kernel, sized for the largest head, sits at its limit on registers.
const MAX_GENERAL_SPILL_BYTES: u32 = 32;

/// The largest ops miss their registers by a few.
const MAX_LARGE_OP_SPILL_BYTES: u32 = 128;
const LARGE_OPS: [&CStr; 7] = [
    c"op_linear",
    c"op_rho",
    c"op_attention",
    c"prefill_product",
    c"prefill_ready",
    c"prefill_scan",
    c"fast_multiply",
];

/// The program kernel holds all of that code, and gives the step a quarter fewer registers.
const MAX_PROGRAM_SPILL_BYTES: u32 = 512;

/// A module, with what it may take.
pub struct Contents {
    pub module: &'static Module,
    pub kernels: Vec<Kernel>,
    /// Whatever links a module carries all of its images.
    pub max_image_bytes: usize,
    /// Of spills on sm_90, over all its functions. A branch on which `ptxas` cannot tell that the lanes agree may
    /// make all ops of the program kernel spill, which costs a model a sixth of its speed and shows here.
    pub max_reloaded_bytes: u32,
    /// Whether `ptxas` may unroll loops. Those of ops mostly take one turn, and copies fill the caches.
    pub may_unroll: bool,
}

impl Contents {
    /// Whether its results have the same bits on every device.
    pub fn is_exact(&self) -> bool {
        self.module.number != FAST.number
    }
}

/// An entry point.
pub struct Kernel {
    pub name: String,
    pub max_threads: u32,
    /// Blocks that must fit on an SM, which caps the registers of a thread.
    pub blocks_per_sm: u32,
    pub max_spill_bytes: u32,
}

pub fn all() -> [Contents; Module::COUNT] {
    let steps = Variant::ALL.map(|variant| Kernel {
        name: text(variant.name),
        max_threads: variant.max_threads(),
        blocks_per_sm: variant.blocks_per_sm,
        max_spill_bytes: if variant.is_tuned() { 0 } else { MAX_GENERAL_SPILL_BYTES },
    });
    let program = Kernel { max_spill_bytes: MAX_PROGRAM_SPILL_BYTES, ..kernel(&Program::ENTRY) };
    let ops = |image| ENTRIES.iter().filter(move |entry| entry.image == image).map(kernel);
    [
        Contents {
            module: &DELTA_STEP,
            kernels: steps.into(),
            max_image_bytes: 400_000,
            max_reloaded_bytes: 128,
            may_unroll: true,
        },
        Contents {
            module: &PROGRAM,
            kernels: vec![program],
            max_image_bytes: 2_100_000,
            max_reloaded_bytes: 1600,
            may_unroll: false,
        },
        Contents {
            module: &OPS,
            kernels: ops(Image::Forward).collect(),
            max_image_bytes: 1_400_000,
            max_reloaded_bytes: 1024,
            may_unroll: false,
        },
        Contents {
            module: &GRAD,
            kernels: ops(Image::Backward).collect(),
            max_image_bytes: 400_000,
            max_reloaded_bytes: 0,
            may_unroll: false,
        },
        Contents {
            module: &PREFILL,
            kernels: ops(Image::Prefill).collect(),
            max_image_bytes: 700_000,
            max_reloaded_bytes: 256,
            may_unroll: false,
        },
        Contents {
            module: &FAST,
            kernels: ops(Image::Fast).collect(),
            max_image_bytes: 1_100_000,
            max_reloaded_bytes: 0,
            may_unroll: false,
        },
    ]
}

/// An op has as many registers in its own entry point as in the program kernel. The sweep of rho's
/// backward never runs there, and holds two tiles of state, so it gets twice as many. An op of a
/// prefill has an SM to itself.
fn kernel(entry: &Entry) -> Kernel {
    let (name, max_threads) = (text(entry.name), entry.warps * WARP);
    let warps_per_sm = match entry.image {
        Image::Prefill | Image::Fast if entry.warps >= MAX_WARPS / 2 => entry.warps,
        _ if entry.name == c"op_rho_sweep" => MAX_WARPS / 2,
        _ => MAX_WARPS,
    };
    let max_spill_bytes =
        if LARGE_OPS.contains(&entry.name) { MAX_LARGE_OP_SPILL_BYTES } else { 0 };
    Kernel { name, max_threads, blocks_per_sm: warps_per_sm / entry.warps, max_spill_bytes }
}

fn text(name: &CStr) -> String {
    name.to_string_lossy().into_owned()
}
