//! RMSNorm in every variant.

use std::fmt;

use deltastep::{Dtype, Gate, RmsNorm, Vector};
use deltastep_reference::{Rng, delta, rows};

use super::elementwise::copy;
use crate::{Case, Handles, Id, Reference, Rows, Twin};

/// Large enough to show if it were misplaced.
const EPS: f32 = 1e-2;

/// Where the gate stands.
#[derive(Clone, Copy)]
pub enum Gating {
    After(Gate),
    Before,
}

/// The sizes and options of a norm.
#[derive(Clone, Copy)]
pub struct Variant {
    pub groups: usize,
    pub group: usize,
    /// The weight's width, or zero for none.
    pub weights: usize,
    pub is_shifted: bool,
    pub gating: Gating,
}

/// A variant with its operands in a twin.
#[derive(Clone, Copy)]
pub struct Declared {
    variant: Variant,
    pub weight: Option<Id<Vector>>,
    pub z: Option<Rows>,
}

impl Variant {
    pub const fn new(groups: usize, group: usize, weights: usize, gate: Gate) -> Self {
        Self { groups, group, weights, is_shifted: false, gating: Gating::After(gate) }
    }

    pub const fn shifted(self) -> Self {
        Self { is_shifted: true, ..self }
    }

    const fn gated_before(self) -> Self {
        Self { gating: Gating::Before, ..self }
    }

    pub const fn width(self) -> usize {
        self.groups * self.group
    }

    pub fn declare(self, t: &mut Twin, rng: &mut Rng, dtype: Dtype) -> Declared {
        let has_gate = !matches!(self.gating, Gating::After(Gate::None));
        if self.width() > 2048 {
            t.set_tokens(2);
        }
        Declared {
            variant: self,
            weight: (self.weights > 0).then(|| t.vector(rng.uniform(self.weights, -1.5, 1.5))),
            z: has_gate.then(|| t.input(self.width(), dtype)),
        }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shift = if self.is_shifted { " shifted" } else { "" };
        let gate = match self.gating {
            Gating::After(Gate::Sigmoid) => "sigmoid after",
            Gating::After(Gate::Silu) => "silu after",
            Gating::After(_) => "no gate",
            Gating::Before => "silu before",
        };
        write!(f, "{} by {}, {}{shift} weights, {gate}", self.groups, self.group, self.weights)
    }
}

impl Declared {
    pub fn norm(self, h: &Handles) -> RmsNorm {
        let Variant { groups, group, is_shifted, gating, .. } = self.variant;
        let norm = RmsNorm::new(EPS);
        let norm = if groups > 1 { norm.with_group(group) } else { norm };
        let norm = h.get(self.weight).map_or(norm, |weight| norm.with_weight(weight));
        let norm = if is_shifted { norm.with_shift() } else { norm };
        h.get(self.z).map_or(norm, |z| match gating {
            Gating::After(gate) => norm.with_gate(gate, z),
            Gating::Before => norm.with_gate_before(z),
        })
    }

    /// The reference, and its z.
    pub fn exact(self, r: &Reference<'_>) -> (rows::RmsNorm, Vec<f64>) {
        let Variant { group, is_shifted, gating, .. } = self.variant;
        let norm = rows::RmsNorm {
            group,
            eps: EPS.into(),
            weight: self.weight.map_or(Vec::new(), |weight| r.weights(weight).to_vec()),
            shift: is_shifted.into(),
            gate: match gating {
                Gating::After(Gate::Sigmoid) => delta::Gate::Sigmoid,
                Gating::After(Gate::Silu) | Gating::Before => delta::Gate::Silu,
                Gating::After(_) => delta::Gate::None,
            },
            gates_first: matches!(gating, Gating::Before),
        };
        (norm, self.z.map_or(Vec::new(), |z| r.get(z)))
    }

    fn apply(self, t: &mut Twin, x: Rows, y: Rows, inverse_rms: Option<Rows>) {
        t.op(
            move |b, h| {
                let norm = self.norm(h);
                let norm = h.get(inverse_rms).map_or(norm, |it| norm.with_inverse_rms(it));
                b.rms_norm(norm, h.get(x), h.get(y));
            },
            move |r| {
                let (norm, z) = self.exact(r);
                let normed = norm.forward(&r.get(x), &z);
                r.set(y, &normed.output);
                inverse_rms.inspect(|&it| r.set(it, &normed.inverse_rms));
            },
        );
    }
}

/// Between them: less than a pass, several groups in a tile, several stretches, several turns of a
/// warp, the widest group that one block takes, and groups that take two ops.
const VARIANTS: [Variant; 9] = [
    Variant::new(1, 1, 0, Gate::None),
    Variant::new(1, 1024, 1024, Gate::None).shifted(),
    Variant::new(19, 7, 133, Gate::Sigmoid),
    Variant::new(6, 128, 128, Gate::Silu),
    Variant::new(3, 641, 641, Gate::Sigmoid).shifted(),
    Variant::new(4, 96, 384, Gate::None).gated_before(),
    Variant::new(1, 2561, 0, Gate::Silu),
    Variant::new(1, 8192, 8192, Gate::None),
    Variant::new(2, 8195, 8195, Gate::None).gated_before(),
];

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for variant in VARIANTS {
        cases.push(Case::new(format!("rms norm, {variant}"), move |t, rng, dtype| {
            let (x, y) = (t.input(variant.width(), dtype), t.output(variant.width(), dtype));
            let inverse_rms = t.output(variant.groups, dtype);
            variant.declare(t, rng, dtype).apply(t, x, y, Some(inverse_rms));
        }));
    }
    for width in [700, 8200] {
        cases.push(Case::new(format!("rms norm in place, {width} wide"), move |t, rng, dtype| {
            let (x, y) = (t.input(width, dtype), t.output(width, Dtype::F32));
            copy(t, x, y);
            Variant::new(1, width, width, Gate::None).declare(t, rng, dtype).apply(t, y, y, None);
        }));
    }
    cases
}
