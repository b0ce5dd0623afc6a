//! The two things that we need from the C library: a loader and a clock.

use core::ffi::{CStr, c_void};
use core::ptr::NonNull;

// Before glibc 2.34, as on JetPack 5, the loader is a library of its own.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[link(name = "dl")]
#[link(name = "c")]
unsafe extern "C" {}

/// A shared library. It is never closed, since the driver starts threads that run its code.
pub struct Library(NonNull<c_void>);

impl Library {
    pub fn open(name: &CStr) -> Option<Self> {
        // SAFETY: `name` is a C string.
        NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) })
            .map(Self)
    }

    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the library is open, and `name` is a C string.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }
}

/// The monotonic clock, which Linux answers without a system call.
pub fn now_us() -> u64 {
    let mut time = core::mem::MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the call writes one `timespec`, and zeros are a valid one.
    let time = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1_000
}
