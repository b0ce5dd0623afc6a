//! The kernels as PTX, which `cargo xtask ptx` regenerates. The driver compiles an image for any
//! GPU of its architecture or a later one.

/// The step's kernels for one architecture.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    /// The oldest architecture that runs it: 87 for `sm_87`.
    pub architecture: u32,
    /// The PTX version that it is written in, as major and minor.
    pub ptx_version: (u32, u32),
    /// Whether its blocks may be launched before the launch ahead of them has ended.
    pub starts_early: bool,
    /// The text, and a NUL for the driver.
    pub text: &'static str,
}

/// Every GPU from this architecture on runs one of the images.
pub const OLDEST_ARCHITECTURE: u32 = 72;

/// Newest first: for Thor, for Orin, for Xavier.
pub static DELTA_STEP: [Image; 3] = [
    Image {
        architecture: 90,
        ptx_version: (7, 8),
        starts_early: true,
        text: concat!(include_str!("../ptx/delta_step.sm_90.ptx"), "\0"),
    },
    Image {
        architecture: 87,
        ptx_version: (7, 4),
        starts_early: false,
        text: concat!(include_str!("../ptx/delta_step.sm_87.ptx"), "\0"),
    },
    Image {
        architecture: OLDEST_ARCHITECTURE,
        ptx_version: (6, 1),
        starts_early: false,
        text: concat!(include_str!("../ptx/delta_step.sm_72.ptx"), "\0"),
    },
];
