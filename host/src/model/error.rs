//! Why an image is refused.

use deltastep_image::{Error as Cause, Problem};

use crate::{Error, ReadError};

/// What is wrong with an image. Its message says what to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ImageError(Cause);

/// The kinds of [`ImageError`] that call for different remedies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ImageErrorKind {
    /// The reader failed.
    Read(ReadError),
    /// The bytes do not start as an image does.
    NotAnImage,
    /// It is cut off or too long, or fails a checksum.
    Damaged,
    /// It has a version, kind, setting or layout that this release does not know.
    Unsupported,
    /// Its checksums are right, but what it says makes no sense.
    Invalid,
}

impl ImageError {
    /// Its kind.
    pub fn kind(&self) -> ImageErrorKind {
        match self.0 {
            Cause::Read { cause, .. } => ImageErrorKind::Read(cause),
            Cause::NotAnImage => ImageErrorKind::NotAnImage,
            Cause::CutOff { .. }
            | Cause::TooLong { .. }
            | Cause::Damaged(_)
            | Cause::DamagedTensor { .. } => ImageErrorKind::Damaged,
            Cause::Version(_)
            | Cause::Invalid(Problem::Unknown { .. })
            | Cause::Record { problem: Problem::Unknown { .. }, .. } => ImageErrorKind::Unsupported,
            Cause::Invalid(_) | Cause::Record { .. } => ImageErrorKind::Invalid,
        }
    }
}

/// Not a `From`, which would make the format's error a part of the public interface.
pub(super) fn refusal(cause: Cause) -> Error {
    Error::Image(ImageError(cause))
}

/// For what an image that has been verified can say only if its bytes have changed since.
pub(super) fn changed() -> Error {
    refusal(Cause::Invalid(Problem::Rule("it has changed since it was opened")))
}
