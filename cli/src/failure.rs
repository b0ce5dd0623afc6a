//! Why a command stopped, and the exit status that says so.

use std::fmt;
use std::process::ExitCode;

use deltastep::Error;

/// The end of a command that did not succeed, with a message for the user.
#[derive(Debug)]
pub enum Failure {
    /// The work ran, and a check or a deadline failed: exit status 1.
    Check(String),
    /// The input is bad or the device cannot be used: exit status 2.
    Input(String),
}

impl Failure {
    /// The status that scripts see.
    pub fn exit_code(&self) -> ExitCode {
        match self {
            Self::Check(_) => ExitCode::from(1),
            Self::Input(_) => ExitCode::from(2),
        }
    }

    /// The same failure, with the file or stage that it concerns in front of its message.
    pub fn within(self, context: impl fmt::Display) -> Self {
        match self {
            Self::Check(message) => Self::Check(format!("{context}: {message}")),
            Self::Input(message) => Self::Input(format!("{context}: {message}")),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Check(message) | Self::Input(message)) = self;
        f.write_str(message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NonFinite { .. }
            | Error::Timeout { .. }
            | Error::Stalled { .. }
            | Error::RolloutMismatch { .. } => Self::Check(error.to_string()),
            _ => Self::Input(error.to_string()),
        }
    }
}

impl From<deltastep_pack::Error> for Failure {
    fn from(error: deltastep_pack::Error) -> Self {
        Self::Input(error.to_string())
    }
}
