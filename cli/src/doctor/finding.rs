//! One line of the doctor's report.

use serde::Serialize;

/// What was found about one topic. Its fields are the keys of the JSON.
#[derive(Serialize)]
pub struct Finding {
    /// A fixed name that scripts can look for.
    pub topic: &'static str,
    pub status: Status,
    /// What was found, in words.
    pub value: String,
    /// What to do about it, if anything.
    pub advice: Option<String>,
}

/// Whether a finding calls for action.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// A plain fact, or a setting that suits a control loop.
    Ok,
    /// A setting that costs latency.
    Change,
    /// It could not be read.
    Unknown,
}

impl Finding {
    /// A plain fact, or a setting that is as it should be.
    pub fn ok(topic: &'static str, value: impl Into<String>) -> Self {
        Self { topic, status: Status::Ok, value: value.into(), advice: None }
    }

    /// Something that could not be read, and why.
    pub fn unknown(topic: &'static str, reason: impl Into<String>) -> Self {
        Self { status: Status::Unknown, ..Self::ok(topic, reason) }
    }

    /// Asks for a change if `needed`.
    pub fn change_if(self, needed: bool, advice: impl Into<String>) -> Self {
        if needed {
            Self { status: Status::Change, advice: Some(advice.into()), ..self }
        } else {
            self
        }
    }
}
