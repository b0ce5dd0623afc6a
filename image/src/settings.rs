//! Structs of settings, as lists of names and values.
//!
//! A setting at its default is left out of the list. So an image that does not use a newer setting
//! stays readable where that setting is unknown.

use core::fmt;

use crate::{MAX_SIZE, Problem, Text, Word};

/// The value of a setting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'t> {
    /// A size, or 1 for yes.
    Integer(u32),
    /// A real number.
    Float(f32),
    /// One of a few words, or free text.
    Text(&'t str),
}

impl fmt::Display for Scalar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Float(float) => fmt::Debug::fmt(float, f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

pub(crate) type Visitor<'v> = &'v mut dyn FnMut(&'static str, Scalar<'_>);

/// A field of a struct of settings: one value under the field's name, or a struct of more settings.
pub(crate) trait Field {
    fn list(&self, own_name: &'static str, visit: Visitor<'_>);

    /// Stores the value, if `name` is its own.
    fn set(&mut self, own_name: &str, name: &str, value: Scalar<'_>) -> Result<bool, Problem>;
}

/// A field that is one value.
pub(crate) trait Single: Sized {
    /// `None` for the default.
    fn to_scalar(&self) -> Option<Scalar<'_>>;

    fn from_scalar(name: &str, value: Scalar<'_>) -> Result<Self, Problem>;
}

impl<T: Single> Field for T {
    fn list(&self, own_name: &'static str, visit: Visitor<'_>) {
        if let Some(value) = self.to_scalar() {
            visit(own_name, value);
        }
    }

    fn set(&mut self, own_name: &str, name: &str, value: Scalar<'_>) -> Result<bool, Problem> {
        if name == own_name {
            *self = T::from_scalar(name, value)?;
        }
        Ok(name == own_name)
    }
}

pub(crate) fn misfit(name: &str) -> Problem {
    Problem::Setting(Word::clipped(name))
}

impl Single for u32 {
    fn to_scalar(&self) -> Option<Scalar<'_>> {
        (*self != 0).then_some(Scalar::Integer(*self))
    }

    fn from_scalar(name: &str, value: Scalar<'_>) -> Result<Self, Problem> {
        if let Scalar::Integer(size @ ..=MAX_SIZE) = value { Ok(size) } else { Err(misfit(name)) }
    }
}

impl Single for bool {
    fn to_scalar(&self) -> Option<Scalar<'_>> {
        self.then_some(Scalar::Integer(1))
    }

    fn from_scalar(name: &str, value: Scalar<'_>) -> Result<Self, Problem> {
        if let Scalar::Integer(flag @ ..=1) = value { Ok(flag == 1) } else { Err(misfit(name)) }
    }
}

impl Single for f32 {
    fn to_scalar(&self) -> Option<Scalar<'_>> {
        (self.to_bits() != 0).then_some(Scalar::Float(*self))
    }

    fn from_scalar(name: &str, value: Scalar<'_>) -> Result<Self, Problem> {
        if let Scalar::Float(float) = value { Ok(float) } else { Err(misfit(name)) }
    }
}

impl Single for Option<f32> {
    fn to_scalar(&self) -> Option<Scalar<'_>> {
        self.map(Scalar::Float)
    }

    fn from_scalar(name: &str, value: Scalar<'_>) -> Result<Self, Problem> {
        f32::from_scalar(name, value).map(Some)
    }
}

impl<const N: usize> Single for Text<N> {
    fn to_scalar(&self) -> Option<Scalar<'_>> {
        (!self.is_empty()).then_some(Scalar::Text(self))
    }

    fn from_scalar(name: &str, value: Scalar<'_>) -> Result<Self, Problem> {
        if let Scalar::Text(text) = value { Self::new(text) } else { None }.ok_or(misfit(name))
    }
}

/// Declares structs whose fields are settings. A field's name is its name in the file.
macro_rules! settings {
    ($($(#[$doc:meta])* struct $Struct:ident {
        $($(#[$field_doc:meta])* $field:ident: $Type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct $Struct {
            $($(#[$field_doc])* pub $field: $Type,)*
        }

        impl $crate::settings::Field for $Struct {
            fn list(&self, _: &'static str, visit: $crate::settings::Visitor<'_>) {
                $($crate::settings::Field::list(&self.$field, stringify!($field), visit);)*
            }

            fn set(
                &mut self,
                _: &str,
                name: &str,
                value: $crate::Scalar<'_>,
            ) -> Result<bool, $crate::Problem> {
                use $crate::settings::Field;
                let is_known = $(Field::set(&mut self.$field, stringify!($field), name, value)?)||*;
                Ok(is_known)
            }
        }
    )*};
}
pub(crate) use settings;

/// Declares enums that a file spells as words. The first word is the default.
macro_rules! words {
    ($($(#[$doc:meta])* enum $Enum:ident as $what:literal {
        $($(#[$word_doc:meta])* $Word:ident = $word:literal,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $Enum {
            $(#[doc = concat!("`", $word, "`.")] $(#[$word_doc])* $Word,)*
        }

        impl $Enum {
            /// Its word in the file.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$Word => $word,)*
                }
            }

            /// What a word stands for.
            pub fn named(name: &str) -> Result<Self, $crate::Problem> {
                match name {
                    $($word => Ok(Self::$Word),)*
                    _ => Err($crate::Problem::unknown($what, name)),
                }
            }
        }

        impl Default for $Enum {
            fn default() -> Self {
                [$(Self::$Word),*][0]
            }
        }

        impl core::fmt::Display for $Enum {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.pad(self.name())
            }
        }

        impl $crate::settings::Single for $Enum {
            fn to_scalar(&self) -> Option<$crate::Scalar<'_>> {
                (*self != Self::default()).then_some($crate::Scalar::Text(self.name()))
            }

            fn from_scalar(name: &str, value: $crate::Scalar<'_>) -> Result<Self, $crate::Problem> {
                match value {
                    $crate::Scalar::Text(word) => Self::named(word),
                    _ => Err($crate::settings::misfit(name)),
                }
            }
        }
    )*};
}
pub(crate) use words;
