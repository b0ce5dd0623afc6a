//! Listing a layer's tensors.

use crate::{Class, Need, Role, Shape};

/// No layer has more.
pub(crate) const MAX_TENSORS: usize = 16;

/// Sizes saturate, so one that overflows is refused as too large.
#[derive(Default)]
pub(super) struct Needs(heapless::Vec<Need, MAX_TENSORS>);

impl Needs {
    pub fn matrix(&mut self, role: Role, rows: u32, columns: u32) {
        self.stack(role, 1, rows, columns);
    }

    pub fn stack(&mut self, role: Role, stack: u32, rows: u32, columns: u32) {
        self.push(role, Shape { stack, rows, columns }, Class::Matrix);
    }

    pub fn vector(&mut self, role: Role, len: u32) {
        self.floats(role, 1, len);
    }

    pub fn vector_if(&mut self, is_wanted: bool, role: Role, len: u32) {
        if is_wanted {
            self.vector(role, len);
        }
    }

    pub fn floats(&mut self, role: Role, rows: u32, columns: u32) {
        self.push(role, Shape { stack: 1, rows, columns }, Class::Floats);
    }

    pub fn bytes(&mut self, len: u32) {
        self.push(Role::Data, Shape { stack: 1, rows: 1, columns: len }, Class::Bytes);
    }

    pub fn finish(self) -> impl Iterator<Item = Need> {
        self.0.into_iter()
    }

    fn push(&mut self, role: Role, shape: Shape, class: Class) {
        let pushed = self.0.push(Need { role, shape, class });
        debug_assert!(pushed.is_ok(), "raise MAX_TENSORS");
    }
}

/// a·b.
pub(super) const fn times(a: u32, b: u32) -> u32 {
    a.saturating_mul(b)
}

pub(super) fn sum<const N: usize>(terms: [u32; N]) -> u32 {
    terms.into_iter().fold(0, u32::saturating_add)
}
