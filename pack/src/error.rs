//! Why packing stopped.

use std::fmt::{self, Display};

use deltastep_image::WriteError;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why packing stopped: a message that names the cause and says what to do.
///
/// It may quote a checkpoint's own text, control characters included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: String,
}

impl Error {
    pub(crate) fn new(message: impl Display) -> Self {
        Self { message: message.to_string() }
    }

    /// The same error, with the file or layer that it concerns in front.
    pub(crate) fn within(self, context: impl Display) -> Self {
        Self::new(format_args!("{context}: {self}"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<WriteError> for Error {
    fn from(error: WriteError) -> Self {
        Self::new(error)
    }
}

/// Returns an [`Error`] with this message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Error::new(format_args!($($message)*)))
    };
}
pub(crate) use refuse;
