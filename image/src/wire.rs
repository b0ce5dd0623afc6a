//! The numbers, texts and settings that the directory is made of.

use core::ops::Range;

use crate::reader::read;
use crate::{Error, Label, Problem, Reader, Scalar, Text, Word};

const INTEGER: u8 = 0;
const FLOAT: u8 = 1;
const TEXT: u8 = 2;

/// Reads the directory from front to back.
pub(crate) struct Cursor<'r> {
    reader: &'r dyn Reader,
    /// What has not been fetched.
    rest: Range<u64>,
    /// Spares the reader a call for each field.
    window: [u8; 64],
    unread: Range<usize>,
}

impl<'r> Cursor<'r> {
    pub fn new(reader: &'r dyn Reader, rest: Range<u64>) -> Self {
        Self { reader, rest, window: [0; _], unread: 0..0 }
    }

    pub fn position(&self) -> u64 {
        self.rest.start - self.unread.len() as u64
    }

    pub fn byte(&mut self) -> Result<u8, Error> {
        if self.unread.is_empty() {
            let len = (self.rest.end - self.rest.start).min(self.window.len() as u64);
            Problem::unless(len > 0, "the directory ends too soon")?;
            read(self.reader, self.rest.start, &mut self.window[..len as usize])?;
            (self.rest.start, self.unread) = (self.rest.start + len, 0..len as usize);
        }
        self.unread.start += 1;
        Ok(self.window[self.unread.start - 1])
    }

    pub fn word(&mut self) -> Result<u32, Error> {
        Ok(u32::from_le_bytes([self.byte()?, self.byte()?, self.byte()?, self.byte()?]))
    }

    pub fn offset(&mut self) -> Result<u64, Error> {
        Ok(u64::from(self.word()?) | u64::from(self.word()?) << 32)
    }

    pub fn text<const N: usize>(&mut self) -> Result<Text<N>, Error> {
        let mut bytes = [0; N];
        let bytes =
            bytes.get_mut(..self.byte()?.into()).ok_or(Problem::Rule("a name is too long"))?;
        for byte in &mut *bytes {
            *byte = self.byte()?;
        }
        Ok(Text::clipped(str::from_utf8(bytes).map_err(|_| Problem::Rule("a text is not UTF-8"))?))
    }

    /// Reads a list of settings. `set` stores one, or says that it does not know the name.
    pub fn settings(
        &mut self,
        mut set: impl FnMut(&str, Scalar<'_>) -> Result<bool, Problem>,
    ) -> Result<(), Error> {
        for _ in 0..self.byte()? {
            let name: Word = self.text()?;
            let text: Label;
            let value = match self.byte()? {
                INTEGER => Scalar::Integer(self.word()?),
                FLOAT => Scalar::Float(f32::from_bits(self.word()?)),
                TEXT => {
                    text = self.text()?;
                    Scalar::Text(&text)
                }
                _ => return Err(Problem::Setting(name).into()),
            };
            if !set(&name, value)? {
                return Err(Problem::unknown("setting", &name).into());
            }
        }
        Ok(())
    }
}

/// Writes what a [`Cursor`] reads.
#[cfg(feature = "std")]
#[derive(Default)]
pub(crate) struct Encoder(pub std::vec::Vec<u8>);

#[cfg(feature = "std")]
impl Encoder {
    /// The length of a list or a text, none of which can have 256 items.
    pub fn count(&mut self, count: usize) {
        self.0.push(count as u8);
    }

    pub fn word(&mut self, word: u32) {
        self.0.extend(word.to_le_bytes());
    }

    pub fn offset(&mut self, offset: u64) {
        self.0.extend(offset.to_le_bytes());
    }

    pub fn text(&mut self, text: &str) {
        self.count(text.len());
        self.0.extend(text.bytes());
    }

    pub fn settings(&mut self, list: impl FnOnce(crate::settings::Visitor<'_>)) {
        let count_at = self.0.len();
        self.count(0);
        list(&mut |name, value| {
            self.0[count_at] += 1;
            self.text(name);
            let tag = match value {
                Scalar::Integer(_) => INTEGER,
                Scalar::Float(_) => FLOAT,
                Scalar::Text(_) => TEXT,
            };
            self.0.push(tag);
            match value {
                Scalar::Integer(integer) => self.word(integer),
                Scalar::Float(float) => self.word(float.to_bits()),
                Scalar::Text(text) => self.text(text),
            }
        });
    }
}
