//! All printing. `println!` panics on a closed pipe, and would pass a file's control characters
//! on to the terminal.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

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

fn write_result(text: &str) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
        // A reader such as `head` has seen enough. The work goes on, so that the exit status
        // still tells whether the checks passed.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(unwritten),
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
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        if character.is_control() {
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
