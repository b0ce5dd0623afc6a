//! What we need from the C library: a loader, a clock, and pages to unpack kernels into.

use core::ffi::{CStr, c_void};
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};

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

/// Zeroed memory from the system, for as long as a driver takes to load a module.
pub struct Pages(*mut [u8]);

impl Pages {
    pub fn new(len: usize) -> Option<Self> {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: a new mapping, at an address of the system's choice.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, kind, -1, 0) };
        (start != libc::MAP_FAILED).then(|| Self(ptr::slice_from_raw_parts_mut(start.cast(), len)))
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: it owns the mapping.
        unsafe { &*self.0 }
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: it owns the mapping.
        unsafe { &mut *self.0 }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: it owns the mapping, and no borrow is left.
        unsafe { libc::munmap(self.0.cast(), self.0.len()) };
    }
}

/// The monotonic clock, which Linux answers without a system call.
pub fn now_ns() -> u64 {
    let mut time = core::mem::MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the call writes one `timespec`, and zeros are a valid one.
    let time = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
