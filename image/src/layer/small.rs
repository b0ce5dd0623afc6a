//! The small records that policies are made of, and attachments.

use crate::Float;
use crate::settings::{settings, words};

words! {
    /// The function of an [`Activation`].
    enum Function as "function" {
        Relu = "relu",
        Silu = "silu",
        Sigmoid = "sigmoid",
        Tanh = "tanh",
        Elu = "elu",
        /// With the error function.
        Gelu = "gelu",
        GeluTanh = "gelu_tanh",
    }
}

settings! {
    /// An input or an output of a policy.
    struct Port {
        /// Its elements.
        width: u32,
        /// Their type in the caller's memory. Between records every value is f32.
        dtype: Float,
    }

    /// The settings of a record that has only a width.
    struct Row {
        /// The elements of its value.
        width: u32,
    }

    /// A part of a value.
    struct Slice {
        /// The first element, from 0.
        start: u32,
        /// How many.
        width: u32,
    }

    /// A linear map.
    struct Linear {
        /// The columns of `weight`.
        inputs: u32,
        /// Its rows.
        outputs: u32,
        /// It has a `bias`.
        bias: bool,
    }

    /// A norm over a whole value.
    struct Norm {
        /// The value's elements.
        width: u32,
        /// The epsilon.
        eps: f32,
        /// It has a `weight`.
        weight: bool,
        /// It has a `bias`.
        bias: bool,
    }

    /// A function of each element.
    struct Activation {
        /// The value's elements.
        width: u32,
        /// The function.
        function: Function,
        /// ELU's alpha.
        alpha: f32,
    }

    /// Bounds on each element.
    struct Clamp {
        /// The value's elements.
        width: u32,
        /// The lower bound, if there is one.
        min: Option<f32>,
        /// The upper bound, if there is one.
        max: Option<f32>,
    }

    /// Bytes, in the tensor `data`.
    struct Attachment {
        /// How many.
        bytes: u32,
    }
}
