//! Why an image is refused.

use crate::{Layout, ReadError, Role, Shape, VERSION, Word};

/// Why an image cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message explains its variant")]
pub enum Error {
    #[error("the image cannot be read at byte {offset}: {cause}")]
    Read { offset: u64, cause: ReadError },
    #[error("this is not a deltastep image; `deltastep pack` makes one from a checkpoint")]
    NotAnImage,
    #[error(
        "the image has format version {0}, but this deltastep reads only {VERSION}; update deltastep"
    )]
    Version(u32),
    #[error("the image is cut off: it has {actual} bytes of at least {expected}; copy it again")]
    CutOff { actual: u64, expected: u64 },
    #[error("the image ends after {expected} bytes, but there are {actual}")]
    TooLong { actual: u64, expected: u64 },
    #[error("the image is damaged: its {0} is wrong; copy it again")]
    Damaged(&'static str),
    #[error(
        "the image is damaged: tensor `{role}` of record {record} fails its checksum; copy it again"
    )]
    DamagedTensor { record: u32, role: Role },
    #[error("the image is not valid: {0}")]
    Invalid(Problem),
    #[error("record {record} of the image: {problem}")]
    Record { record: u32, problem: Problem },
}

/// What is wrong with an image whose checksums are right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message explains its variant")]
pub enum Problem {
    #[error("the {what} `{name}` is unknown; a newer deltastep may know it")]
    Unknown { what: &'static str, name: Word },
    #[error("the setting `{0}` has a value of the wrong type, or too large")]
    Setting(Word),
    #[error("the tensor `{0}` is missing")]
    MissingTensor(Role),
    #[error("the tensor `{0}` is repeated, or the settings do not call for it")]
    SurplusTensor(Role),
    #[error("the tensor `{role}` is {actual}, but must be {expected}")]
    Shape { role: Role, expected: Shape, actual: Shape },
    #[error("the tensor `{role}` would be {shape}, which is empty or too large")]
    Size { role: Role, shape: Shape },
    #[error("the tensor `{role}`, which is {shape}, cannot be stored as {layout}")]
    Layout { role: Role, shape: Shape, layout: Layout },
    #[error("it takes {expected} elements, but is given {actual}")]
    Width { expected: u64, actual: u64 },
    #[error("{0}")]
    Rule(&'static str),
}

impl Problem {
    pub(crate) fn unknown(what: &'static str, name: &str) -> Self {
        Self::Unknown { what, name: Word::clipped(name) }
    }

    pub(crate) fn unless(holds: bool, rule: &'static str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::Rule(rule)) }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Invalid(problem)
    }
}

impl Error {
    /// Says which record a problem lies in.
    pub(crate) fn in_record(self, record: u32) -> Self {
        if let Self::Invalid(problem) = self { Self::Record { record, problem } } else { self }
    }
}
