//! What can be wrong with an op.

use core::fmt;

use crate::Error;
use crate::const_text::ConstText;

/// A mistake in a program, which [`Error::Op`] reports with the op's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// An operand has the wrong size.
    #[non_exhaustive]
    Width {
        /// Its name.
        operand: &'static str,
        /// The elements that fit.
        expected: usize,
        /// The elements that it has.
        actual: usize,
    },
    /// A size is outside its limits.
    #[non_exhaustive]
    Range {
        /// Its name.
        what: &'static str,
        /// What was given.
        value: usize,
        /// The least that it may be.
        min: usize,
        /// The most that it may be.
        max: usize,
    },
    /// A setting makes no sense, alone or with the others.
    #[non_exhaustive]
    Setting {
        /// Its name.
        what: &'static str,
        /// What it may be.
        must_be: &'static str,
    },
    /// An output overlaps another operand, other than by taking an input's place where the op allows
    /// that.
    #[non_exhaustive]
    Overlap {
        /// The output's name.
        operand: &'static str,
        /// The other one's name.
        other: &'static str,
    },
    /// A handle comes from another builder.
    #[non_exhaustive]
    Foreign {
        /// The operand's name.
        operand: &'static str,
    },
    /// A slice reaches past the end of what it was cut from.
    #[non_exhaustive]
    Slice {
        /// The operand's name.
        operand: &'static str,
    },
    /// Part of an input has not been written by any op, or part of the program's output never is.
    #[non_exhaustive]
    Unwritten {
        /// The operand's name.
        operand: &'static str,
    },
    /// An output is an input of the program, or weights.
    #[non_exhaustive]
    ReadOnly {
        /// The operand's name.
        operand: &'static str,
    },
    /// A state was made for another shape.
    #[non_exhaustive]
    StateShape,
    /// A state is not stepped by exactly one op.
    #[non_exhaustive]
    StateUse,
    /// The builder has no node left.
    #[non_exhaustive]
    Full {
        /// How many it was given.
        nodes: usize,
    },
}

impl Fault {
    /// The same mistake as the error of a shape.
    pub(crate) const fn of(error: Error) -> Self {
        match error {
            Error::Shape { what, value, min, max } => Self::Range { what, value, min, max },
            Error::Setting { what, must_be, .. } => Self::Setting { what, must_be },
            _ => Self::Setting { what: "the value heads", must_be: "a multiple of the key heads" },
        }
    }

    /// Adds its description to `text`.
    pub(crate) const fn spell(self, text: ConstText) -> ConstText {
        match self {
            Self::Width { operand, expected, actual } => text
                .name(operand)
                .then(" has ")
                .number(actual)
                .then(" elements, but needs ")
                .number(expected),
            Self::Range { what, value, min, max } => {
                let text = text.then(what).then(" is ").number(value);
                text.then(", but must be from ").number(min).then(" to ").number(max)
            }
            Self::Setting { what, must_be } => text.then(what).then(" must be ").then(must_be),
            Self::Overlap { operand, other } => text.name(operand).then(" overlaps ").name(other),
            Self::Foreign { operand } => text.name(operand).then(" belongs to another builder"),
            Self::Slice { operand } => {
                text.name(operand).then(" reaches past the end of its buffer")
            }
            Self::Unwritten { operand } => {
                text.name(operand).then(" has a part that no op has written")
            }
            Self::ReadOnly { operand } => text.name(operand).then(" can only be read"),
            Self::StateShape => text.then("the state was made for another shape"),
            Self::StateUse => text.then("a state must be stepped by exactly one op"),
            Self::Full { nodes } => {
                text.then("all ").number(nodes).then(" nodes are taken; lend more")
            }
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.spell(ConstText::new("")).as_str())
    }
}
