//! The driver and the GPU, as the driver itself reports them.

use super::finding::Finding;
use crate::console::size;
use crate::device::Opened;

/// Describes the open GPU, or says why there is none.
pub fn findings(opened: &Opened) -> Vec<Finding> {
    let Some(gpu) = opened.device.gpu() else {
        let reason = match opened.fallback {
            Some(error) => error.to_string(),
            None => "not opened, because of --device cpu".into(),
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
