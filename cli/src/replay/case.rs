//! Case files: a layer, its recorded inputs, and optionally what they should give.

use std::path::Path;

use deltastep::{Capacity, DeltaShape};

use super::archive::{self, Archive};
use crate::console;
use crate::delta::{Layer, Tokens};
use crate::failure::Failure;
use crate::memory;

/// Any other tensor is refused: a misspelt `expected_output` would pass without a comparison.
const TENSORS: [&str; 15] = [
    "q",
    "k",
    "v",
    "z",
    "g",
    "beta",
    "conv_weight",
    "conv_bias",
    "a_log",
    "dt_bias",
    "norm_weight",
    "state",
    "conv_state",
    "expected_output",
    "expected_state",
];

/// Other keys only get a notice, since tools add their own. PyTorch's is `format`.
const METADATA: [&str; 4] = ["op", "norm_eps", "lower_bound", "format"];

/// A case whose tensors all fit one another and the step's limits.
pub struct Case {
    pub op: Op,
    pub layer: Layer,
    pub token_count: usize,
    pub tokens: Tokens,
    /// Before the first token.
    pub state: Vec<f32>,
    /// Before the first token.
    pub conv_state: Vec<f32>,
    pub expected_output: Option<Vec<f32>>,
    pub expected_state: Option<Vec<f32>>,
}

/// The `op` of the metadata.
#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    Kda,
    Gdn,
}

impl Case {
    /// Reads and checks the file at `path`.
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let bytes = archive::read(path)?;
        let archive = Archive::parse(&bytes)?;
        let case = Self::from_archive(&archive)?;
        for key in archive.metadata.keys().filter(|key| !METADATA.contains(&key.as_str())) {
            console::note(format_args!(
                "metadata `{key}` has no effect; op, norm_eps and lower_bound do"
            ));
        }
        Ok(case)
    }

    fn from_archive(archive: &Archive<'_>) -> Result<Self, Failure> {
        let op = op(archive)?;
        if let Some(name) = archive.names().find(|name| !TENSORS.contains(name)) {
            return Err(Failure::Input(format!(
                "tensor `{name}` is none of a case's: {}",
                TENSORS.join(", ")
            )));
        }
        let (token_count, shape) = sizes(archive, op)?;

        // The letters of the layouts.
        let (t, hk, h) = (token_count, shape.key_heads(), shape.value_heads());
        let (k, v, c, w) = (shape.key_dim(), shape.value_dim(), shape.channels(), shape.taps());
        let (g, dt_bias) = match op {
            Op::Kda => (
                archive.required("g", "[T, H, K]", &[t, h, k])?,
                archive.optional("dt_bias", "[H, K]", &[h, k])?,
            ),
            Op::Gdn => (
                archive.required("g", "[T, H]", &[t, h])?,
                archive.optional("dt_bias", "[H]", &[h])?,
            ),
        };
        let widened = |name, layout, shape: &[usize]| {
            archive
                .optional(name, layout, shape)
                .map(|values| values.map(|values| values.widened()))
        };
        let initial = |name, layout, shape: &[usize]| match widened(name, layout, shape)? {
            Some(values) => finite(name, values),
            None => memory::filled(0.0, shape.iter().product()),
        };
        Ok(Self {
            op,
            token_count,
            tokens: Tokens {
                shape,
                q: archive.required("q", "[T, Hk, K]", &[t, hk, k])?,
                k: archive.required("k", "[T, Hk, K]", &[t, hk, k])?,
                v: archive.required("v", "[T, H, V]", &[t, h, v])?,
                g,
                beta: archive.required("beta", "[T, H]", &[t, h])?,
                z: Some(archive.required("z", "[T, H, V]", &[t, h, v])?),
            },
            layer: Layer {
                shape,
                conv_weight: Some(archive.required("conv_weight", "[C, W]", &[c, w])?),
                conv_bias: archive.optional("conv_bias", "[C]", &[c])?,
                a_log: archive.required("a_log", "[H]", &[h])?,
                dt_bias,
                norm_weight: archive.required("norm_weight", "[V]", &[v])?,
                gate_bias: None,
            },
            state: initial("state", "[H, K, V]", &[h, k, v])?,
            conv_state: initial("conv_state", "[C, W-1]", &[c, w - 1])?,
            expected_output: widened("expected_output", "[T, H, V]", &[t, h, v])?,
            expected_state: widened("expected_state", "[H, K, V]", &[h, k, v])?,
        })
    }
}

fn op(archive: &Archive<'_>) -> Result<Op, Failure> {
    match archive.metadata.get("op").map(String::as_str) {
        Some("kda") => Ok(Op::Kda),
        Some("gdn") => Ok(Op::Gdn),
        Some(other) => {
            Err(Failure::Input(format!("metadata `op` is `{other}`, but must be `kda` or `gdn`")))
        }
        None => Err(Failure::Input("metadata `op` is missing; it must be `kda` or `gdn`".into())),
    }
}

/// The number of tokens and the layer's shape, as `q`, `v`, `conv_weight` and the metadata say.
fn sizes(archive: &Archive<'_>, op: Op) -> Result<(usize, DeltaShape), Failure> {
    let [token_count, key_heads, key_dim] = archive.sizes("q", "[T, Hk, K]")?;
    let [_, value_heads, value_dim] = archive.sizes("v", "[T, H, V]")?;
    let [_, taps] = archive.sizes("conv_weight", "[C, W]")?;
    if taps == 0 {
        return Err(Failure::Input("tensor `conv_weight` has no taps; W must be 1 or more".into()));
    }
    let mut shape = match (op, number(archive, "lower_bound")?) {
        (Op::Kda, None) => DeltaShape::kda(value_heads, key_dim),
        (Op::Kda, Some(bound)) => DeltaShape::kda(value_heads, key_dim).with_lower_bound(bound),
        (Op::Gdn, None) => DeltaShape::gdn(value_heads, key_dim),
        (Op::Gdn, Some(_)) => {
            return Err(Failure::Input(
                "metadata `lower_bound` is for `kda` only, and `op` is `gdn`".into(),
            ));
        }
    };
    shape = shape.with_key_heads(key_heads).with_value_dim(value_dim).with_taps(taps);
    if let Some(norm_eps) = number(archive, "norm_eps")? {
        shape = shape.with_norm_eps(norm_eps);
    }
    // An empty tensor can claim any sizes, so they are bounded here, before any are multiplied.
    shape.try_footprint(Capacity::ONE)?;
    Ok((token_count, shape))
}

fn number(archive: &Archive<'_>, key: &str) -> Result<Option<f32>, Failure> {
    let Some(text) = archive.metadata.get(key) else {
        return Ok(None);
    };
    match text.trim().parse::<f32>() {
        Ok(number) if number.is_finite() => Ok(Some(number)),
        _ => Err(Failure::Input(format!(
            "metadata `{key}` is `{text}`, which is not a finite number"
        ))),
    }
}

fn finite(name: &str, values: Vec<f32>) -> Result<Vec<f32>, Failure> {
    match values.iter().position(|value| !value.is_finite()) {
        Some(index) => Err(Failure::Input(format!(
            "tensor `{name}` holds {} at element {index}",
            values[index]
        ))),
        None => Ok(values),
    }
}
