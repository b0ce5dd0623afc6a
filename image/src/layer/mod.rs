//! The kinds of record, each with its settings and the tensors that they call for.
//!
//! Every setting is 0, false, absent or the first of its words unless a file says otherwise.

mod attention;
mod feed_forward;
mod needs;
mod recurrent;
mod small;
mod tokens;

use core::ops::RangeInclusive;

pub use attention::{Attention, Latent, Rope, RopeScaling};
pub use feed_forward::{Experts, Gating, Mlp, Scores};
pub(crate) use needs::MAX_TENSORS;
use needs::Needs;
pub use recurrent::{Gate, Gdn, Kda, Mamba2, Step};
pub use small::{Activation, Attachment, Clamp, Function, Linear, Norm, Port, Row, Slice};
pub use tokens::{Embedding, Head};

use crate::settings::{Field, settings};
use crate::{MAX_PORTS, Need, Problem, Role, Scalar};

settings! {
    /// What stands around a mixer or a feed-forward layer: x + layer(norm(x)).
    struct Frame {
        /// The width of the input and of the output.
        hidden: u32,
        /// Puts an RMSNorm first, with the weight `input_norm`.
        norm_eps: Option<f32>,
        /// That norm multiplies by 1 + its weight.
        norm_shift: bool,
        /// Adds the input to the output.
        residual: bool,
    }
}

macro_rules! layers {
    ($($(#[$doc:meta])* $kind:literal => $Kind:ident($Settings:ty),)*) => {
        /// A record's kind and settings.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Layer {
            $($(#[$doc])* $Kind($Settings),)*
        }

        impl Layer {
            /// The name of its kind.
            pub const fn kind(&self) -> &'static str {
                match self {
                    $(Self::$Kind(_) => $kind,)*
                }
            }

            /// Shows `visit` each setting that is not at its default.
            pub fn settings(&self, visit: &mut dyn FnMut(&'static str, Scalar<'_>)) {
                match self {
                    $(Self::$Kind(settings) => settings.list("", visit),)*
                }
            }

            pub(crate) fn of_kind(kind: &str) -> Result<Self, Problem> {
                match kind {
                    $($kind => Ok(Self::$Kind(Default::default())),)*
                    _ => Err(Problem::unknown("kind", kind)),
                }
            }

            /// Changes a setting by its name, or gives false if there is no such setting.
            pub fn set(&mut self, name: &str, value: Scalar<'_>) -> Result<bool, Problem> {
                match self {
                    $(Self::$Kind(settings) => settings.set("", name, value),)*
                }
            }
        }
    };
}

layers! {
    /// The start of a language model.
    "embedding" => Embedding(Embedding),
    /// The end of a language model.
    "head" => Head(Head),
    /// Gated DeltaNet.
    "gdn" => Gdn(Gdn),
    /// Kimi Delta Attention.
    "kda" => Kda(Kda),
    /// Mamba-2.
    "mamba2" => Mamba2(Mamba2),
    /// Attention over a cache of keys and values.
    "attention" => Attention(Attention),
    /// Attention over a cache of latent vectors.
    "latent" => Latent(Latent),
    /// A gated MLP.
    "mlp" => Mlp(Mlp),
    /// A mixture of gated MLPs.
    "experts" => Experts(Experts),
    /// A policy's next input, under the record's name.
    "input" => Input(Port),
    /// A policy's next output, under the record's name.
    "output" => Output(Port),
    /// (x + `offset`)·`scale`, element by element.
    "normalize" => Normalize(Row),
    /// x·`scale` + `offset`, element by element.
    "rescale" => Rescale(Row),
    /// Its values side by side. The width is that of all together.
    "join" => Join(Row),
    /// Some neighbouring elements.
    "slice" => Slice(Slice),
    /// `weight`·x + `bias`.
    "linear" => Linear(Linear),
    /// x/√(mean(x²) + eps)·`weight` + `bias`.
    "rms_norm" => RmsNorm(Norm),
    /// The same of x − mean(x).
    "layer_norm" => LayerNorm(Norm),
    /// A function of each element.
    "activation" => Activation(Activation),
    /// The sum of two values.
    "add" => Add(Row),
    /// The product of two values, element by element.
    "multiply" => Multiply(Row),
    /// Each element held between two bounds.
    "clamp" => Clamp(Clamp),
    /// Bytes that take no part in a step, under the record's name.
    "attachment" => Attachment(Attachment),
}

impl Layer {
    /// Exactly the tensors that a record of these settings has.
    pub fn needs(&self) -> impl Iterator<Item = Need> + use<> {
        let mut needs = Needs::default();
        if let Some(Frame { hidden, norm_eps, .. }) = self.frame() {
            needs.vector_if(norm_eps.is_some(), Role::InputNorm, hidden);
        }
        match self {
            Self::Embedding(embedding) => embedding.list_needs(&mut needs),
            Self::Head(head) => head.list_needs(&mut needs),
            Self::Gdn(gdn) => gdn.list_needs(&mut needs),
            Self::Kda(kda) => kda.list_needs(&mut needs),
            Self::Mamba2(mamba2) => mamba2.list_needs(&mut needs),
            Self::Attention(attention) => attention.list_needs(&mut needs),
            Self::Latent(latent) => latent.list_needs(&mut needs),
            Self::Mlp(mlp) => mlp.list_needs(&mut needs),
            Self::Experts(experts) => experts.list_needs(&mut needs),
            Self::Normalize(row) | Self::Rescale(row) => {
                needs.vector(Role::Offset, row.width);
                needs.vector(Role::Scale, row.width);
            }
            Self::Linear(linear) => {
                needs.matrix(Role::Weight, linear.outputs, linear.inputs);
                needs.vector_if(linear.bias, Role::Bias, linear.outputs);
            }
            Self::RmsNorm(norm) | Self::LayerNorm(norm) => {
                needs.vector_if(norm.weight, Role::Weight, norm.width);
                needs.vector_if(norm.bias, Role::Bias, norm.width);
            }
            Self::Attachment(attachment) => needs.bytes(attachment.bytes),
            _ => {}
        }
        needs.finish()
    }

    /// The one of [`Self::needs`] in this role.
    pub fn need(&self, role: Role) -> Option<Need> {
        self.needs().find(|need| need.role == role)
    }

    /// What stands around it, if it is a mixer or a feed-forward layer.
    pub const fn frame(&self) -> Option<Frame> {
        match *self {
            Self::Gdn(Gdn { frame, .. })
            | Self::Kda(Kda { frame, .. })
            | Self::Mamba2(Mamba2 { frame, .. })
            | Self::Attention(Attention { frame, .. })
            | Self::Latent(Latent { frame, .. })
            | Self::Mlp(Mlp { frame, .. })
            | Self::Experts(Experts { frame, .. }) => Some(frame),
            _ => None,
        }
    }

    /// How many values it takes.
    pub const fn arity(&self) -> RangeInclusive<usize> {
        match self {
            Self::Embedding(_) | Self::Input(_) | Self::Attachment(_) => 0..=0,
            Self::Add(_) | Self::Multiply(_) => 2..=2,
            Self::Join(_) => 1..=MAX_PORTS,
            _ => 1..=1,
        }
    }

    /// The width of the value that it gives, if it gives one.
    pub fn gives(&self) -> Option<u32> {
        match *self {
            Self::Head(_) | Self::Output(_) | Self::Attachment(_) => None,
            Self::Linear(Linear { outputs: width, .. }) | Self::Slice(Slice { width, .. }) => {
                Some(width)
            }
            _ => Some(self.width()),
        }
    }

    /// Checks the widths of the values that it is given.
    pub fn check_widths(&self, mut given: impl Iterator<Item = u64>) -> Result<(), Problem> {
        let expected = u64::from(self.width());
        let misfit = match self {
            Self::Join(_) => Some(given.sum()).filter(|&all| all != expected),
            Self::Slice(_) => given.find(|&width| width < expected),
            _ => given.find(|&width| width != expected),
        };
        misfit.map_or(Ok(()), |actual| Err(Problem::Width { expected, actual }))
    }

    /// The elements that it works on.
    fn width(&self) -> u32 {
        match *self {
            Self::Embedding(Embedding { hidden, .. }) | Self::Head(Head { hidden, .. }) => hidden,
            Self::Input(port) | Self::Output(port) => port.width,
            Self::Normalize(row)
            | Self::Rescale(row)
            | Self::Join(row)
            | Self::Add(row)
            | Self::Multiply(row) => row.width,
            Self::Slice(slice) => slice.start.saturating_add(slice.width),
            Self::Linear(linear) => linear.inputs,
            Self::RmsNorm(norm) | Self::LayerNorm(norm) => norm.width,
            Self::Activation(Activation { width, .. }) | Self::Clamp(Clamp { width, .. }) => width,
            _ => self.frame().map_or(0, |frame| frame.hidden),
        }
    }
}
