//! A sentence put together in a constant, where `format_args!` cannot run.

/// What does not fit is left out.
pub(crate) struct ConstText {
    bytes: [u8; 192],
    len: usize,
}

impl ConstText {
    pub const fn new(text: &str) -> Self {
        Self { bytes: [0; 192], len: 0 }.then(text)
    }

    pub const fn then(mut self, text: &str) -> Self {
        let mut i = 0;
        while i < text.len() {
            self = self.byte(text.as_bytes()[i]);
            i += 1;
        }
        self
    }

    /// In backticks.
    pub const fn name(self, name: &str) -> Self {
        self.byte(b'`').then(name).byte(b'`')
    }

    pub const fn number(self, number: usize) -> Self {
        let front = if number >= 10 { self.number(number / 10) } else { self };
        front.byte(b'0' + (number % 10) as u8)
    }

    pub const fn as_str(&self) -> &str {
        match str::from_utf8(self.bytes.split_at(self.len).0) {
            Ok(text) => text,
            Err(_) => "",
        }
    }

    const fn byte(mut self, byte: u8) -> Self {
        if self.len < self.bytes.len() {
            self.bytes[self.len] = byte;
            self.len += 1;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use crate::{Capacity, DeltaShape};

    #[test]
    #[should_panic = "the size of a key head must be from 1 to 256"]
    fn an_impossible_footprint_names_the_limits() {
        DeltaShape::kda(32, 300).footprint(Capacity::ONE);
    }
}
