//! The kernels of deltastep: one Rust source, run as PTX or on the CPU.
