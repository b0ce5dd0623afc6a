//! All printing. `println!` panics on a closed pipe, and would pass a file's control characters
//! on to the terminal.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use serde::Serialize;

use crate::failure::Failure;

/// Wide enough for the longest label of any command.
const LABEL_WIDTH: usize = 17;

/// Prints one line of results.
pub fn line(text: impl Display) -> Result<(), Failure> {
    write_result(&escaped(text))
}

/// Prints one line of results as a label and its value, in columns.
pub fn field(label: &str, value: impl Display) -> Result<(), Failure> {
    line(format_args!("{label:LABEL_WIDTH$}{value}"))
}

/// Prints results as one line of JSON.
pub fn json(value: &impl Serialize) -> Result<(), Failure> {
    write_result(&serde_json::to_string(value).map_err(unwritten)?)
}

/// Prints a piece of a model's text at once, and says whether anybody still reads. A pipe or a
/// file gets it exactly.
pub fn stream(text: &str) -> Result<bool, Failure> {
    let mut stdout = io::stdout();
    let is_terminal = stdout.is_terminal();
    let text = escaped_but(text, |control| !is_terminal || matches!(control, '\n' | '\t'));
    is_read(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
}

/// Tells the user something that is not a result.
pub fn note(text: impl Display) {
    write_message("note", text);
}

/// Tells the user why the command stopped.
pub fn error(text: impl Display) {
    write_message("error", text);
}

/// A size in the largest binary unit that keeps it at 1 or more.
pub fn size(bytes: u64) -> String {
    let units = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|&(_, unit_bytes)| bytes >= unit_bytes) {
        Some((unit, unit_bytes)) => format!("{:.1} {unit}", bytes as f64 / unit_bytes as f64),
        None => format!("{bytes} B"),
    }
}

/// Items with commas between them, or `none`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

fn write_result(text: &str) -> Result<(), Failure> {
    // The work goes on without a reader, so that the exit status still tells whether the checks passed.
    is_read(writeln!(io::stdout(), "{text}")).map(drop)
}

fn is_read(written: io::Result<()>) -> Result<bool, Failure> {
    match written {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).map_err(unwritten),
    }
}

fn write_message(kind: &str, text: impl Display) {
    // If standard error fails, there is nowhere left to say so.
    let _ = writeln!(io::stderr(), "{kind}: {}", escaped(text));
}

fn unwritten(error: impl Display) -> Failure {
    Failure::Input(format!("cannot write the results: {error}"))
}

fn escaped(text: impl Display) -> String {
    escaped_but(&text.to_string(), |_| false)
}

fn escaped_but(text: &str, keeps: impl Fn(char) -> bool) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() && !keeps(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_text_and_the_rest_stays() {
        assert_eq!(escaped("5 µs\n\x1b[2J"), r"5 µs\n\u{1b}[2J");
    }

    #[test]
    fn a_size_takes_the_largest_unit_that_it_fills() {
        assert_eq!([0, 1023, 1536, 1 << 30].map(size), ["0 B", "1023 B", "1.5 KiB", "1.0 GiB"]);
    }
}
