//! Pinning, real-time priority and locked memory.

/// A setting that cannot be had. The message says what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub(crate) String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Conditions {
    pub cpu: Option<usize>,
    pub priority: Option<u8>,
    pub locks_memory: bool,
}

#[cfg(not(target_os = "linux"))]
impl Conditions {
    pub fn rehearse(self) -> Result<(), Refusal> {
        self.impose()
    }

    pub fn impose(self) -> Result<(), Refusal> {
        let refusal = || Refusal("pinning, real-time priority and locked memory need Linux".into());
        if self == Self::default() { Ok(()) } else { Err(refusal()) }
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{io, mem};

    use libc::{c_int, cpu_set_t, sched_param};

    use super::{Conditions, Refusal};

    /// What the calling thread had, which it gets back when this is dropped.
    pub(crate) struct Before {
        cpus: Option<cpu_set_t>,
        scheduling: Option<(c_int, sched_param)>,
    }

    impl Conditions {
        /// Leaves later allocations unlocked, so that a limit cannot make a set-up fail obscurely.
        pub fn rehearse(self) -> Result<(), Refusal> {
            self.impose_with(libc::MCL_CURRENT).map(drop)
        }

        pub fn impose(self) -> Result<Before, Refusal> {
            self.impose_with(libc::MCL_CURRENT | libc::MCL_FUTURE)
        }

        fn impose_with(self, lock: c_int) -> Result<Before, Refusal> {
            // In steps, so that a later refusal undoes the earlier settings.
            let mut before = Before { cpus: self.cpu.map(pin).transpose()?, scheduling: None };
            before.scheduling = self.priority.map(prioritise).transpose()?;
            if self.locks_memory {
                let remedy = "run as root, or raise the limit `memlock` as `deltastep doctor` says";
                // SAFETY: it touches no memory of ours.
                outcome(unsafe { libc::mlockall(lock) }, "lock the memory", remedy)?;
            }
            Ok(before)
        }
    }

    fn pin(cpu: usize) -> Result<cpu_set_t, Refusal> {
        let what = format!("pin to CPU {cpu}");
        // SAFETY: a set is plain bits, and each call has its size and an index within it.
        unsafe {
            let [mut before, mut only]: [cpu_set_t; 2] = mem::zeroed();
            outcome(libc::sched_getaffinity(0, size_of_val(&before), &mut before), &what, "")?;
            let all = 0..libc::CPU_SETSIZE as usize;
            if all.contains(&cpu) {
                libc::CPU_SET(cpu, &mut only);
            }
            // A core that is isolated is not among these, and yet can be had.
            let own: Vec<_> = all.filter(|&cpu| libc::CPU_ISSET(cpu, &before)).collect();
            let remedy =
                format!("it must be online and within the cpuset; this thread has {own:?}");
            outcome(libc::sched_setaffinity(0, size_of_val(&only), &only), &what, &remedy)?;
            Ok(before)
        }
    }

    fn prioritise(priority: u8) -> Result<(c_int, sched_param), Refusal> {
        let what = format!("take the real-time priority {priority}");
        let remedy = "it must be from 1 to 99; run as root, or raise the limit `rtprio` as \
                      `deltastep doctor` says";
        // SAFETY: the parameters are plain integers, and each call reaches just one set of them.
        unsafe {
            let [mut before, mut wanted]: [sched_param; 2] = mem::zeroed();
            wanted.sched_priority = priority.into();
            outcome(libc::sched_getparam(0, &mut before), &what, remedy)?;
            let policy = libc::sched_getscheduler(0);
            outcome(libc::sched_setscheduler(0, libc::SCHED_FIFO, &wanted), &what, remedy)?;
            Ok((policy, before))
        }
    }

    fn outcome(status: c_int, what: &str, remedy: &str) -> Result<(), Refusal> {
        let error = io::Error::last_os_error();
        if status == 0 { Ok(()) } else { Err(Refusal(format!("cannot {what}: {error}; {remedy}"))) }
    }

    impl Drop for Before {
        fn drop(&mut self) {
            // SAFETY: each call reads just what it is handed. Nothing can be done about a failure here.
            unsafe {
                if let Some((policy, parameters)) = &self.scheduling {
                    libc::sched_setscheduler(0, *policy, parameters);
                }
                if let Some(cpus) = &self.cpus {
                    libc::sched_setaffinity(0, size_of_val(cpus), cpus);
                }
            }
        }
    }
}
