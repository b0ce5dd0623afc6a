//! Where an image's bytes come from.

use core::ops::Range;

use crate::Error;

/// Storage that an image is read from in pieces: a byte slice, a file, or a flash chip.
///
/// Its bytes must not change while an image reads from it. If they do, nothing is accessed out of
/// bounds, but a model may get weights that were never verified.
pub trait Reader {
    /// The size of the image, exactly.
    fn size_bytes(&self) -> Result<u64, ReadError>;

    /// Fills all of `buffer` from `offset` on. Nothing past [`Self::size_bytes`] is asked for.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), ReadError>;
}

/// A [`Reader`]'s failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the reader failed with code {code}")]
pub struct ReadError {
    code: i32,
}

impl ReadError {
    /// `code` is the reader's own, such as an `errno`.
    pub const fn new(code: i32) -> Self {
        Self { code }
    }

    /// The code that it was made with.
    pub const fn code(self) -> i32 {
        self.code
    }
}

impl Reader for [u8] {
    fn size_bytes(&self) -> Result<u64, ReadError> {
        Ok(self.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), ReadError> {
        let piece = usize::try_from(offset).ok().and_then(|at| self.get(at..)?.get(..buffer.len()));
        buffer.copy_from_slice(piece.ok_or(ReadError::new(0))?);
        Ok(())
    }
}

impl<const N: usize> Reader for [u8; N] {
    fn size_bytes(&self) -> Result<u64, ReadError> {
        self.as_slice().size_bytes()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), ReadError> {
        self.as_slice().read_at(offset, buffer)
    }
}

impl<R: Reader + ?Sized> Reader for &R {
    fn size_bytes(&self) -> Result<u64, ReadError> {
        R::size_bytes(self)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), ReadError> {
        R::read_at(self, offset, buffer)
    }
}

#[cfg(all(feature = "std", unix))]
impl Reader for std::fs::File {
    fn size_bytes(&self) -> Result<u64, ReadError> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), ReadError> {
        Ok(std::os::unix::fs::FileExt::read_exact_at(self, buffer, offset)?)
    }
}

#[cfg(feature = "std")]
impl From<std::io::Error> for ReadError {
    fn from(error: std::io::Error) -> Self {
        Self::new(error.raw_os_error().unwrap_or(0))
    }
}

pub(crate) fn read(reader: &dyn Reader, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
    reader.read_at(offset, buffer).map_err(|cause| Error::Read { offset, cause })
}

/// Shows `take` all of `range`, in pieces of the size of `buffer`, which is not empty.
pub(crate) fn scan(
    reader: &dyn Reader,
    range: Range<u64>,
    buffer: &mut [u8],
    mut take: impl FnMut(&[u8]),
) -> Result<(), Error> {
    for offset in range.clone().step_by(buffer.len()) {
        let len = (range.end - offset).min(buffer.len() as u64) as usize;
        read(reader, offset, &mut buffer[..len])?;
        take(&buffer[..len]);
    }
    Ok(())
}
