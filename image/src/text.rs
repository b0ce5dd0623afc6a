//! Short strings that need no heap.

use core::fmt;
use core::ops::Deref;

/// Up to `N` bytes of UTF-8, for an `N` below 256.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Text<const N: usize> {
    len: u8,
    bytes: [u8; N],
}

/// The name of a kind, a setting, a role or a layout.
pub type Word = Text<31>;

/// The name of a record.
pub type Name = Text<63>;

/// The user's own words about an image.
pub type Label = Text<255>;

impl<const N: usize> Text<N> {
    /// `None` if it is too long.
    pub fn new(text: &str) -> Option<Self> {
        (text.len() <= N).then(|| Self::clipped(text))
    }

    /// As much of `text` as fits.
    pub fn clipped(text: &str) -> Self {
        let (len, mut bytes) = (text.floor_char_boundary(N), [0; N]);
        bytes[..len].copy_from_slice(&text.as_bytes()[..len]);
        Self { len: len as u8, bytes }
    }
}

impl<const N: usize> Default for Text<N> {
    fn default() -> Self {
        Self::clipped("")
    }
}

impl<const N: usize> Deref for Text<N> {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len.into()]).unwrap_or_default()
    }
}

impl<const N: usize> fmt::Debug for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

/// Escapes control characters, since the text comes from a file and goes to a terminal.
impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.contains(char::is_control) { self.escape_debug().fmt(f) } else { f.pad(self) }
    }
}
