//! JSON as Python writes it and editors save it, and settings in it by type.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use deltastep_image::MAX_SIZE;
use serde_json::{Map, Value};

use crate::error::{Error, Result, refuse};
use crate::tensors::file::{open, unreadable};
use crate::tensors::foreign;

/// The largest text file. Big tokenizers have about 35 MB.
const MAX_TEXT_BYTES: u64 = 128 << 20;

/// The largest file that becomes a [`Value`]. An index of 100,000 tensors has about 9 MB.
const MAX_JSON_BYTES: usize = 24 << 20;

/// transformers 5 writes a float that JSON lacks as an object with this key.
const FLOAT_TAG: &str = "__float__";

/// A UTF-8 file without its byte-order mark, and with line feeds alone.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let ((file, size_bytes), mut bytes) = (open(path)?, Vec::new());
    if size_bytes > MAX_TEXT_BYTES {
        refuse!("{}: it has {size_bytes} bytes, and the limit is {MAX_TEXT_BYTES}", path.display());
    }
    file.take(size_bytes).read_to_end(&mut bytes).map_err(|error| unreadable(path, error))?;
    if let Some(advice) = foreign::by_contents(&bytes) {
        refuse!("{}: {advice}", path.display());
    }
    let Ok(text) = str::from_utf8(&bytes) else {
        refuse!("{}: the text is not UTF-8; save it in that encoding", path.display());
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// A JSON file, which may have Python's `Infinity` and `NaN`.
pub(crate) fn read(path: &Path) -> Result<Value> {
    let text = read_text(path)?;
    if text.len() > MAX_JSON_BYTES {
        refuse!(
            "{}: it has {} bytes, and the limit is {MAX_JSON_BYTES}",
            path.display(),
            text.len()
        );
    }
    let tag = |word: &str| format!("{{\"{FLOAT_TAG}\":\"{word}\"}}");
    let unsigned =
        |part: &str| part.replace("Infinity", &tag("Infinity")).replace("NaN", &tag("NaN"));
    let strict = outside_strings(&text, |part| {
        part.split("-Infinity").map(unsigned).collect::<Vec<_>>().join(&tag("-Infinity"))
    });
    serde_json::from_str(&strict)
        .map_err(|error| Error::new(error).within("this is not valid JSON").within(path.display()))
}

/// Rewrites each stretch of JSON between two strings.
pub(crate) fn outside_strings(json: &str, rewrite: impl Fn(&str) -> String) -> String {
    let (mut rest, mut result) = (json, String::with_capacity(json.len()));
    while let Some(start) = rest.find('"') {
        let mut is_escaped = true;
        let length = rest[start..].bytes().position(|byte| {
            let ends = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            ends
        });
        let end = length.map_or(rest.len(), |length| start + length + 1);
        result.extend([&rewrite(&rest[..start]), &rest[start..end]]);
        rest = &rest[end..];
    }
    result + &rewrite(rest)
}

/// A type that a setting can have.
pub(crate) trait Setting<'j>: Sized {
    /// What a value must be, for messages.
    fn expected() -> String;

    fn from_json(value: &'j Value) -> Option<Self>;
}

macro_rules! setting_types {
    ($($Type:ty, $expected:expr, $read:expr;)*) => {$(
        impl<'j> Setting<'j> for $Type {
            fn expected() -> String {
                $expected.into()
            }

            fn from_json(value: &'j Value) -> Option<Self> {
                $read(value)
            }
        }
    )*};
}

setting_types! {
    bool, "true or false", Value::as_bool;
    &'j str, "a string", Value::as_str;
    &'j Value, "anything", Some;
    &'j Map<String, Value>, "an object", Value::as_object;
    f64, "a number", number;
    f32, "a finite number", |value| Some(number(value)? as f32).filter(|x| x.is_finite());
    i64, "a whole number", whole_number;
    u32, format!("a whole number from 0 to {MAX_SIZE}"),
        |value| whole_number(value)?.try_into().ok().filter(|&size| size <= MAX_SIZE);
}

impl<'j, T: Setting<'j>> Setting<'j> for Vec<T> {
    fn expected() -> String {
        format!("a list, each item {}", T::expected())
    }

    fn from_json(value: &'j Value) -> Option<Self> {
        value.as_array()?.iter().map(T::from_json).collect()
    }
}

fn number(value: &Value) -> Option<f64> {
    let tagged = || value[FLOAT_TAG].as_str()?.parse().ok();
    value.as_f64().or_else(tagged).filter(|number: &f64| !number.is_nan())
}

/// Some writers spell 64 as 64.0.
fn whole_number(value: &Value) -> Option<i64> {
    value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64)
}

/// A JSON object of settings. A null is the same as an absent key.
#[derive(Clone)]
pub(crate) struct Settings<'j> {
    file: String,
    /// The keys that lead here, each with a dot behind it.
    path: String,
    object: &'j Value,
}

impl<'j> Settings<'j> {
    /// `file` is for messages.
    pub fn new(file: impl Display, object: &'j Value) -> Result<Self> {
        if !object.is_object() {
            refuse!("{file}: it must hold a JSON object");
        }
        Ok(Self { file: file.to_string(), path: String::new(), object })
    }

    /// A setting that may be absent.
    pub fn get<T: Setting<'j>>(&self, key: &str) -> Result<Option<T>> {
        match &self.object[key] {
            Value::Null => Ok(None),
            value => T::from_json(value).map(Some).ok_or_else(|| self.invalid(key, T::expected())),
        }
    }

    /// A setting that has a default.
    pub fn or<T: Setting<'j>>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    /// A setting that must be there.
    pub fn need<T: Setting<'j>>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.invalid(key, T::expected()))
    }

    /// A size that must be there, and above 0.
    pub fn size(&self, key: &str) -> Result<u32> {
        let size = u32::from_json(&self.object[key]).filter(|&size| size > 0);
        size.ok_or_else(|| self.invalid(key, format!("a whole number from 1 to {MAX_SIZE}")))
    }

    /// A size above 0 that has a default.
    pub fn size_or(&self, key: &str, default: u32) -> Result<u32> {
        if self.has(key) { self.size(key) } else { Ok(default) }
    }

    /// A number above 0 that has a default.
    pub fn positive_or(&self, key: &str, default: f32) -> Result<f32> {
        let number = Some(self.or(key, default)?).filter(|&number| number > 0.0);
        number.ok_or_else(|| self.invalid(key, "a number above 0"))
    }

    /// The object under a key. An absent one has no settings.
    pub fn nested(&self, key: &str) -> Result<Self> {
        self.get::<&Map<_, _>>(key)?;
        let path = format!("{}{key}.", self.path);
        Ok(Self { file: self.file.clone(), path, object: &self.object[key] })
    }

    pub fn has(&self, key: &str) -> bool {
        !self.object[key].is_null()
    }

    pub fn is_empty(&self) -> bool {
        self.object.as_object().is_none_or(Map::is_empty)
    }

    /// Which of a setting's two names the file uses. If it uses both, they must agree.
    pub fn either<'k>(&self, key: &'k str, other: &'k str) -> Result<&'k str> {
        if self.has(key) && self.has(other) && self.object[key] != self.object[other] {
            return Err(self.invalid(other, format!("the same as `{key}`, its other name")));
        }
        Ok(if self.has(other) { other } else { key })
    }

    /// Refuses a setting that is there with any other value than the one that we implement.
    pub fn only(&self, key: &str, implemented: impl Into<Value>) -> Result<()> {
        let (actual, implemented) = (&self.object[key], implemented.into());
        let is_same_number = actual.is_number() && actual.as_f64() == implemented.as_f64();
        if actual.is_null() || *actual == implemented || is_same_number {
            return Ok(());
        }
        Err(self.unimplemented(key, implemented))
    }

    /// Says that a setting is wrong or missing.
    pub fn invalid(&self, key: &str, expected: impl Display) -> Error {
        Error::new(format_args!("{}; it must be {expected}", self.quote(key)))
    }

    /// Says that a setting is right, but beyond us.
    pub fn unimplemented(&self, key: &str, implemented: impl Display) -> Error {
        Error::new(format_args!(
            "{}, which deltastep does not implement; use a model that has {implemented} there",
            self.quote(key)
        ))
    }

    fn quote(&self, key: &str) -> String {
        let value = if self.has(key) { self.object[key].to_string() } else { "missing".to_owned() };
        format!("{}: `{}{key}` is {value:.400}", self.file, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewrite_leaves_strings_alone_whatever_they_escape() {
        let shout = |json| outside_strings(json, str::to_uppercase);
        assert_eq!(shout(r#"a"b\"c"d"e\\"f""g"é"#), r#"A"b\"c"D"e\\"F""G"é"#);
    }
}
