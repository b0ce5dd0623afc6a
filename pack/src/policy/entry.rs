//! One object of a layer list. Unlike a checkpoint's config it is typed by hand, so a key that
//! nothing reads is a mistake.

use std::cell::RefCell;

use serde_json::{Map, Value as Json};

use super::MAX_SIZE;
use crate::error::{Error, Result, refuse};

/// The most characters of a value that a message shows.
const SHOWN_CHARACTERS: usize = 40;

/// A key that is absent or `null` reads as `None`.
pub(super) struct Entry<'j> {
    object: &'j Map<String, Json>,
    known: RefCell<Vec<&'static str>>,
}

impl<'j> Entry<'j> {
    pub fn new(json: &'j Json) -> Result<Self> {
        let Some(object) = json.as_object() else {
            refuse!("it is {}, but must be an object, in braces", shown(json));
        };
        Ok(Self { object, known: RefCell::default() })
    }

    /// A value that `convert` accepts, which `must_be` puts in words.
    pub fn get<T>(
        &self,
        key: &'static str,
        must_be: &str,
        convert: impl FnOnce(&'j Json) -> Option<T>,
    ) -> Result<Option<T>> {
        self.allow(&[key]);
        let Some(json) = self.object.get(key).filter(|json| !json.is_null()) else {
            return Ok(None);
        };
        match convert(json) {
            None => refuse!("`{key}` is {}, but must be {must_be}", shown(json)),
            value => Ok(value),
        }
    }

    pub fn size(&self, key: &'static str) -> Result<Option<u32>> {
        self.whole(key, 1)
    }

    pub fn whole(&self, key: &'static str, min: u32) -> Result<Option<u32>> {
        let fits = |&it: &f64| it.fract() == 0.0 && (min.into()..=MAX_SIZE.into()).contains(&it);
        let must_be = format!("a whole number from {min} to {MAX_SIZE}");
        self.get(key, &must_be, |json| json.as_f64().filter(fits).map(|it| it as u32))
    }

    pub fn number(&self, key: &'static str) -> Result<Option<f32>> {
        self.get(key, "a finite number", finite)
    }

    pub fn positive(&self, key: &'static str) -> Result<Option<f32>> {
        self.get(key, "a number above 0", |json| finite(json).filter(|&it| it > 0.0))
    }

    pub fn flag(&self, key: &'static str) -> Result<Option<bool>> {
        self.get(key, "true or false", Json::as_bool)
    }

    pub fn text(&self, key: &'static str) -> Result<Option<&'j str>> {
        self.get(key, "a string", Json::as_str)
    }

    /// What one of these words stands for.
    pub fn word<T: Copy>(&self, key: &'static str, words: &[(&str, T)]) -> Result<Option<T>> {
        let choices: Vec<_> = words.iter().map(|(word, _)| format!("{word:?}")).collect();
        let meaning = |json: &Json| words.iter().find(|(word, _)| json == word).map(|it| it.1);
        self.get(key, &choices.join(" or "), meaning)
    }

    pub fn list(&self, key: &'static str) -> Result<Option<&'j [Json]>> {
        let list = |json: &'j Json| json.as_array().filter(|it| !it.is_empty()).map(Vec::as_slice);
        self.get(key, "a list that is not empty", list)
    }

    pub fn texts(&self, key: &'static str) -> Result<Option<Vec<&'j str>>> {
        self.get(key, "a list of strings", |json| {
            json.as_array()?.iter().map(Json::as_str).collect()
        })
    }

    /// Accepts these keys, whatever their values.
    pub fn allow(&self, keys: &[&'static str]) {
        let mut known = self.known.borrow_mut();
        for key in keys {
            if !known.contains(key) {
                known.push(key);
            }
        }
    }

    /// Refuses a key that has not been asked for.
    pub fn finish(&self) -> Result<()> {
        let known = self.known.borrow();
        if let Some(key) = self.object.keys().find(|key| !known.contains(&key.as_str())) {
            refuse!("the key `{key}` is unknown; there are `{}`", known.join("`, `"));
        }
        Ok(())
    }
}

/// The error for a key that has no default.
pub(super) fn lacks(key: &str) -> Error {
    Error::new(format_args!("it needs `{key}`"))
}

pub(super) fn finite(json: &Json) -> Option<f32> {
    json.as_f64().map(|number| number as f32).filter(|number| number.is_finite())
}

fn shown(json: &Json) -> String {
    let text = json.to_string();
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
