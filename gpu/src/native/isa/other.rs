//! Any other processor has no native bodies.

use crate::native::{Body, Room};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Set {}

impl Set {
    pub fn name(self) -> &'static str {
        match self {}
    }

    pub fn perform<A>(self, _body: &impl Body<A>, _argument: &A, _room: Room<'_>) {
        match self {}
    }
}

pub(crate) fn available() -> impl Iterator<Item = Set> {
    core::iter::empty()
}

pub(crate) fn prefetch(_address: u64) {}
