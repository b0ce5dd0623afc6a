//! What a Linux program without `std` needs: a way to print, and one to stop.

use core::fmt::{self, Write};

/// Standard output.
pub struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the call reads just the bytes of `text`.
        let written = unsafe { libc::write(1, text.as_ptr().cast(), text.len()) };
        if written == text.len() as isize { Ok(()) } else { Err(fmt::Error) }
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    let _ = writeln!(Console, "{info}");
    // SAFETY: it has no preconditions.
    unsafe { libc::abort() }
}

/// The `core` that comes with a Linux target is built to unwind, and names this. Nothing calls it.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

#[link(name = "c")]
unsafe extern "C" {}
