//! Where minijinja's values differ from Python's in ways that templates rely on.

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, Value, filters};

/// Gives `environment` Python's methods, its idea of a container, and its way to print values.
pub fn imitate(environment: &mut Environment<'_>) {
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_formatter(|output, _, value| Ok(output.write_str(&to_str(value)?)?));
    environment.add_filter("string", to_str);
    environment.add_filter("length", |value: &Value| {
        if value.is_undefined() { Ok(0) } else { filters::length(value) }
    });
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
}

/// The keys and values of a map, in its order.
pub fn pairs(map: &Value) -> Result<Vec<(Value, Value)>, Error> {
    map.try_iter()?.map(|key| map.get_item(&key).map(|item| (key, item))).collect()
}

/// As Python prints a number, which has an exponent if it is very large or very small.
pub fn number(value: &Value) -> String {
    let Some(float) = f64::try_from(value.clone()).ok().filter(|_| !value.is_integer()) else {
        return value.to_string();
    };
    // Rust turns to an exponent at the same sizes, but gives it no sign and no second digit.
    let text = format!("{float:?}");
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}

/// Python's `str`.
fn to_str(value: &Value) -> Result<String, Error> {
    value.as_str().map_or_else(|| repr(value, 0), |text| Ok(text.to_owned()))
}

/// Python's `repr`.
fn repr(value: &Value, depth: usize) -> Result<String, Error> {
    let inner = |item: &Value| repr(item, deeper(depth)?);
    Ok(match value.kind() {
        ValueKind::Number => number(value),
        ValueKind::String => quoted(&value.to_string()),
        ValueKind::Seq | ValueKind::Iterable => {
            let items: Result<Vec<_>, _> = value.try_iter()?.map(|item| inner(&item)).collect();
            format!("[{}]", items?.join(", "))
        }
        ValueKind::Map => {
            let entry = |(key, item)| Ok(format!("{}: {}", inner(&key)?, inner(&item)?));
            let entries: Result<Vec<_>, Error> = pairs(value)?.into_iter().map(entry).collect();
            format!("{{{}}}", entries?.join(", "))
        }
        _ => value.to_string(),
    })
}

/// One level further into a value. A namespace can hold itself, and would use up the stack.
pub fn deeper(depth: usize) -> Result<usize, Error> {
    const MAX_DEPTH: usize = 100;
    let too_deep = || super::fault(format!("a value is nested more than {MAX_DEPTH} deep"));
    (depth < MAX_DEPTH).then_some(depth + 1).ok_or_else(too_deep)
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut quoted = String::from(quote);
    for character in text.chars() {
        match character {
            '\\' | '\n' | '\r' | '\t' => quoted.extend(character.escape_default()),
            _ if character == quote => quoted.extend(['\\', quote]),
            _ if character.is_control() => quoted += &format!("\\x{:02x}", u32::from(character)),
            _ => quoted.push(character),
        }
    }
    quoted.push(quote);
    quoted
}
