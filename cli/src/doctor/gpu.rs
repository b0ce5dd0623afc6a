//! The driver and the GPU, as the driver itself reports them.

use deltastep::{Device, Error};

use super::finding::Finding;
use crate::console::size;

/// Describes the open GPU, or says why there is none.
pub fn findings(device: &Device, fallback: Option<Error>) -> Vec<Finding> {
    let Some(gpu) = device.gpu() else {
        let reason = match fallback {
            Some(error) => error.to_string(),
            None => "not opened, since the work is on the CPU".into(),
        };
        return vec![Finding::unknown("driver", reason), Finding::unknown("gpu", "none in use")];
    };
    let description = format!(
        "{}, sm_{}, {} SMs, {} of {} memory, {} of L2",
        gpu.name(),
        gpu.architecture,
        gpu.sm_count,
        size(gpu.memory_bytes),
        if gpu.integrated { "shared" } else { "its own" },
        size(gpu.l2_bytes),
    );
    let yes_or_no = |present| if present { "yes" } else { "no" };
    let features = format!(
        "mapped memory {}, cooperative launch {}, time limit on kernels {}",
        yes_or_no(gpu.mapped_memory),
        yes_or_no(gpu.cooperative_launch),
        yes_or_no(gpu.watchdog),
    );
    vec![
        Finding::ok("driver", format!("CUDA {}", gpu.driver_version)),
        Finding::ok("gpu", description),
        Finding::ok("gpu_features", features),
    ]
}
