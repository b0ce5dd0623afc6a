//! What Linux lets a real-time process do, and what it may do to one.

use super::finding::Finding;
use super::folder::Folder;
use crate::console::size;
use crate::memory::meminfo_bytes;

/// Bits of the capabilities that lift the two limits.
const CAP_IPC_LOCK: u32 = 14;
const CAP_SYS_NICE: u32 = 23;

/// The kernel's release, and whether it is a real-time one.
pub fn kernel(root: &Folder) -> Finding {
    const TOPIC: &str = "kernel";
    let Some(release) = root.text("proc/sys/kernel/osrelease") else {
        return Finding::unknown(TOPIC, "cannot be read from /proc");
    };
    let real_time =
        root.text("proc/sys/kernel/version").is_some_and(|build| build.contains("PREEMPT_RT"));
    let with = if real_time { "with" } else { "without" };
    Finding::ok(TOPIC, format!("Linux {release}, {with} PREEMPT_RT"))
}

/// Swap, where a page of the loop may end up. A Jetson ships with some, in compressed memory.
pub fn swap(root: &Folder) -> Finding {
    const TOPIC: &str = "swap";
    let meminfo = root.text("proc/meminfo").unwrap_or_default();
    match meminfo_bytes(&meminfo, "SwapTotal").zip(meminfo_bytes(&meminfo, "SwapFree")) {
        None => Finding::unknown(TOPIC, "cannot be read from /proc"),
        Some((0, _)) => Finding::ok(TOPIC, "off"),
        Some((total_bytes, free_bytes)) => {
            let used_bytes = total_bytes.saturating_sub(free_bytes);
            Finding::ok(TOPIC, format!("{}, with {} in use", size(total_bytes), size(used_bytes)))
                .change_if(true, "run `sudo swapoff -a`, or lock the loop's memory with mlockall")
        }
    }
}

/// Whether this user may run a thread under SCHED_FIFO.
pub fn realtime_limit(root: &Folder) -> Finding {
    const TOPIC: &str = "realtime_limit";
    match limit(root, "Max realtime priority", CAP_SYS_NICE) {
        None => Finding::unknown(TOPIC, "cannot be read from /proc"),
        Some(Limit::None) => Finding::ok(TOPIC, "any real-time priority is allowed"),
        Some(Limit::AtMost(0)) => Finding::ok(TOPIC, "no real-time priority is allowed")
            .change_if(true, raise("rtprio 99", "LimitRTPRIO=99")),
        Some(Limit::AtMost(priority)) => {
            Finding::ok(TOPIC, format!("real-time priorities up to {priority} are allowed"))
        }
    }
}

/// Whether this user may lock a whole process into memory.
pub fn memlock_limit(root: &Folder) -> Finding {
    const TOPIC: &str = "memlock_limit";
    match limit(root, "Max locked memory", CAP_IPC_LOCK) {
        None => Finding::unknown(TOPIC, "cannot be read from /proc"),
        Some(Limit::None) => Finding::ok(TOPIC, "any amount of memory may be locked"),
        Some(Limit::AtMost(bytes)) => Finding::ok(TOPIC, format!("{} may be locked", size(bytes)))
            .change_if(true, raise("memlock unlimited", "LimitMEMLOCK=infinity")),
    }
}

enum Limit {
    None,
    AtMost(u64),
}

/// This process's soft limit of that `name`, unless it holds the capability that lifts it.
fn limit(root: &Folder, name: &str, capability: u32) -> Option<Limit> {
    let capabilities = first_value(root, "proc/self/status", "CapEff:")
        .and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    if capabilities.is_some_and(|mask| mask & (1 << capability) != 0) {
        return Some(Limit::None);
    }
    match first_value(root, "proc/self/limits", name)?.as_str() {
        "unlimited" => Some(Limit::None),
        number => number.parse().ok().map(Limit::AtMost),
    }
}

/// The word after `label`, on the line of a file that starts with it.
fn first_value(root: &Folder, path: &str, label: &str) -> Option<String> {
    let text = root.text(path)?;
    let values = text.lines().find_map(|line| line.strip_prefix(label))?;
    values.split_whitespace().next().map(str::to_owned)
}

fn raise(for_logins: &str, for_services: &str) -> String {
    format!(
        "add `USER - {for_logins}` to /etc/security/limits.conf, or `{for_services}` to the service"
    )
}
