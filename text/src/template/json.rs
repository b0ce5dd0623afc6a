//! The filter `tojson`, which in transformers is Python's `json.dumps`. Models were trained on its
//! spaces and on its order of keys.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, Value};

use super::fault;
use super::python::{deeper, number, pairs};

/// The filter.
pub fn dumps(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<u8>>("indent")?.map(|spaces| " ".repeat(spaces.into()));
    let separators = options.get::<Option<Vec<String>>>("separators")?;
    let (comma, colon) = match separators.as_deref() {
        Some([comma, colon]) => (comma.as_str(), colon.as_str()),
        Some(_) => return Err(fault("`separators` must be two strings".into())),
        None => (if indent.is_some() { "," } else { ", " }, ": "),
    };
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let (ensure_ascii, sort_keys) = (flag("ensure_ascii")?, flag("sort_keys")?);
    options.assert_all_used()?;
    Style { indent, comma, colon, ensure_ascii, sort_keys }.value(value, 0)
}

struct Style<'s> {
    indent: Option<String>,
    comma: &'s str,
    colon: &'s str,
    ensure_ascii: bool,
    sort_keys: bool,
}

impl Style<'_> {
    fn value(&self, value: &Value, depth: usize) -> Result<String, Error> {
        let inner = |item: &Value| self.value(item, deeper(depth)?);
        Ok(match value.kind() {
            ValueKind::None => "null".into(),
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::Number => number(value),
            ValueKind::String => self.string(value),
            ValueKind::Seq | ValueKind::Iterable => {
                let items: Result<Vec<_>, _> = value.try_iter()?.map(|item| inner(&item)).collect();
                format!("[{}]", self.list(&items?, depth))
            }
            ValueKind::Map => {
                let mut pairs = pairs(value)?;
                if self.sort_keys {
                    pairs.sort();
                }
                let entry = |(key, item)| Ok(self.string(&key) + self.colon + &inner(&item)?);
                let entries: Result<Vec<_>, Error> = pairs.into_iter().map(entry).collect();
                format!("{{{}}}", self.list(&entries?, depth))
            }
            kind => return Err(fault(format!("JSON has nothing for a value that is {kind}"))),
        })
    }

    fn list(&self, items: &[String], depth: usize) -> String {
        let indent = self.indent.as_ref().filter(|_| !items.is_empty());
        let line = |depth| indent.map_or(String::new(), |it| format!("\n{}", it.repeat(depth)));
        let separator = self.comma.to_owned() + &line(depth + 1);
        line(depth + 1) + &items.join(&separator) + &line(depth)
    }

    fn string(&self, value: &Value) -> String {
        let json = serde_json::Value::from(value.to_string()).to_string();
        if !self.ensure_ascii {
            return json;
        }
        let escape = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        json.encode_utf16().map(escape).collect()
    }
}
