//! The shapes of some published models.

use deltastep_image::Layer;
use deltastep_image::layer::{
    Attention, Experts, Frame, Gate, Gdn, Head, Kda, Latent, Mlp, Rope, Scores, Step,
};

/// A model without its weights.
pub(super) struct Shape {
    /// Each layer's mixer and feed-forward part.
    pub layers: Vec<[Layer; 2]>,
    pub head: Head,
}

type Describe = fn() -> Shape;

pub(super) const SHAPES: [(&str, Describe); 4] = [
    ("qwen3.5-0.8b", || SMALLEST_QWEN.shape()),
    ("qwen3.5-2b", || Qwen { hidden: 2048, mlp: 6144, ..SMALLEST_QWEN }.shape()),
    ("qwen3.5-4b", || {
        Qwen { hidden: 2560, layers: 32, value_heads: 32, kv_heads: 4, mlp: 9216 }.shape()
    }),
    ("kimi-linear-48b", kimi_linear),
];

const SMALLEST_QWEN: Qwen =
    Qwen { hidden: 1024, layers: 24, value_heads: 16, kv_heads: 2, mlp: 3584 };

/// What differs between the sizes of Qwen3.5.
pub(super) struct Qwen {
    pub hidden: u32,
    pub layers: usize,
    pub value_heads: u32,
    pub kv_heads: u32,
    pub mlp: u32,
}

impl Qwen {
    pub fn shape(self) -> Shape {
        let (hidden, eps) = (self.hidden, 1e-6);
        let frame = Frame { hidden, norm_eps: Some(eps), norm_shift: true, residual: true };
        let gdn = Layer::Gdn(Gdn { frame, step: step(16, self.value_heads, Gate::Silu, eps) });
        let attention = Layer::Attention(Attention {
            frame,
            heads: 4 * self.kv_heads,
            kv_heads: self.kv_heads,
            head_dim: 256,
            qk_norm_eps: Some(eps),
            qk_norm_shift: true,
            gated: true,
            biases: false,
            rope: Rope { rope_dims: 64, rope_theta: 1e7, ..Rope::default() },
        });
        let mlp = Layer::Mlp(Mlp { frame, width: self.mlp, ..Mlp::default() });
        let layer = |number| [if number % 4 == 0 { attention } else { gdn }, mlp];
        Shape {
            layers: (1..=self.layers).map(layer).collect(),
            head: Head { vocabulary: 248_320, hidden, norm_eps: eps, norm_shift: true, tied: true },
        }
    }
}

fn kimi_linear() -> Shape {
    let (hidden, layers, eps) = (2304, 27, 1e-5);
    let frame = Frame { hidden, norm_eps: Some(eps), norm_shift: false, residual: true };
    let step = step(32, 32, Gate::Sigmoid, eps);
    let kda = Layer::Kda(Kda { frame, step, rank: 128, ..Kda::default() });
    let latent = Layer::Latent(Latent {
        frame,
        heads: 32,
        rank: 512,
        key_dim: 128,
        shared_key_dim: 64,
        value_dim: 128,
        inner_norm_eps: 1e-6,
        ..Latent::default()
    });
    let mlp = Layer::Mlp(Mlp { frame, width: 9216, ..Mlp::default() });
    let experts = Layer::Experts(Experts {
        frame,
        experts: 256,
        routes: 8,
        width: 1024,
        scores: Scores::Sigmoid,
        score_bias: true,
        renormalize: true,
        scale: Some(2.446),
        shared_width: 1024,
        ..Experts::default()
    });
    let layer = |number| {
        let mixer = if number % 4 == 0 || number == layers { latent } else { kda };
        [mixer, if number == 1 { mlp } else { experts }]
    };
    Shape {
        layers: (1..=layers).map(layer).collect(),
        head: Head { vocabulary: 163_840, hidden, norm_eps: eps, norm_shift: false, tied: false },
    }
}

fn step(key_heads: u32, value_heads: u32, gate: Gate, out_norm_eps: f32) -> Step {
    let (key_dim, value_dim, taps) = (128, 128, 4);
    Step { key_heads, value_heads, key_dim, value_dim, taps, gate, out_norm_eps, ..Step::default() }
}
