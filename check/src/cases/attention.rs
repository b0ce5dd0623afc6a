//! The rotary embedding, attention, and linear maps by head.

use deltastep::{
    Attention, AttentionOperands, Cache, CacheShape, Dtype, Linear, Norm, Rope, Vector,
};
use deltastep_reference::Rng;
use deltastep_reference::activation::sigmoid;
use deltastep_reference::attention::{self as exact, Llama3, attend};
use deltastep_reference::linear::Matrix;
use deltastep_reference::rows::RmsNorm;

use crate::{Case, Handles, Id, Reference, Rows, Storage, Twin, rounded};

const QWEN_ROPE: exact::Rope = exact::Rope { rotated_dim: 64, theta: 1e7, llama3: None };

const LLAMA3: Llama3 =
    Llama3 { factor: 8.0, low_freq_factor: 1.0, high_freq_factor: 4.0, original_context: 8192 };

pub fn cases() -> Vec<Case> {
    let odd_rope = exact::Rope { rotated_dim: 10, theta: 100.0, llama3: None };
    let llama_rope = exact::Rope { rotated_dim: 64, theta: 5e5, llama3: Some(LLAMA3) };
    let wide_rope = exact::Rope { rotated_dim: 262, ..odd_rope };
    let plain = AttentionCase::new;
    let attention = [
        ("from an empty cache", AttentionCase { rope: Some(llama_rope), ..plain(3, 1, 64, 0) }),
        (
            "with Qwen's heads, norms and gate",
            AttentionCase {
                rope: Some(QWEN_ROPE),
                has_norms: true,
                gate: Gate::InQuery,
                ..plain(4, 1, 256, 9)
            },
        ),
        (
            "with odd heads, into a second split",
            AttentionCase {
                rope: Some(odd_rope),
                has_norms: true,
                gate: Gate::Own,
                ..plain(2, 2, 13, 124)
            },
        ),
        ("with eleven heads in a group", plain(11, 1, 6, 33)),
        ("with wide heads", AttentionCase { rope: Some(wide_rope), ..plain(1, 1, 300, 2) }),
        (
            "over a latent",
            AttentionCase { shared_dim: Some(5), has_norms: true, ..plain(5, 1, 130, 7) },
        ),
    ];
    let attention = attention.map(|(name, case)| {
        Case::new(format!("attention {name}"), move |t, rng, dtype| {
            case.record(t, rng, dtype);
        })
    });
    let affine = Storage::Affine { bits: 4, group: 32, scale_dtype: Dtype::Bf16 };
    let others = [
        rope("rope on a quarter of each head", QWEN_ROPE, 256),
        rope("rope with Llama 3's scaling", llama_rope, 64),
        rope("rope on wide and odd heads", wide_rope, 271),
        by_head("linear map by head", Storage::Float(Dtype::Bf16), 21, 26),
        by_head("linear map by head, quantised", affine, 32, 32),
    ];
    attention.into_iter().chain(others).collect()
}

/// Where the gate of the output comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Gate {
    None,
    Own,
    InQuery,
}

/// One attention op, with inputs q, k and v, and then any q_shared or gate.
#[derive(Clone, Copy, Debug)]
pub struct AttentionCase {
    heads: usize,
    kv_heads: usize,
    dim: usize,
    /// Makes it latent.
    shared_dim: Option<usize>,
    rope: Option<exact::Rope>,
    has_norms: bool,
    gate: Gate,
    start_len: usize,
    capacity: usize,
}

/// The handles of an [`AttentionCase`].
#[derive(Clone, Copy)]
struct Operands {
    q: Rows,
    k: Rows,
    v: Rows,
    q_shared: Option<Rows>,
    gate: Option<Rows>,
    /// Of the queries, and of the keys.
    norms: [Option<Id<Vector>>; 2],
    cache: Id<Cache>,
    out: Rows,
}

impl AttentionCase {
    /// Of the queries' norm, whose weight is shifted, and of the keys'. They differ, and are large, so
    /// that a mix-up shows.
    const EPS: [f32; 2] = [0.1, 0.3];

    /// What each head's piece of q_shared has before its shared part.
    const UNUSED: usize = 3;

    /// Without any option. The first sequence starts with `start_len` positions in its cache, and each
    /// other with a few more.
    pub fn new(heads: usize, kv_heads: usize, dim: usize, start_len: usize) -> Self {
        let (shared_dim, rope, has_norms, gate) = (None, None, false, Gate::None);
        let capacity = start_len + 64;
        Self { heads, kv_heads, dim, shared_dim, rope, has_norms, gate, start_len, capacity }
    }

    /// Gives the cache room for this many positions.
    #[must_use]
    pub fn with_capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// Draws its norms and gate, and either a rotation or, for one KV head, the latent form.
    #[must_use]
    pub fn with_seeded_options(self, rng: &mut Rng) -> Self {
        let has_norms = rng.below(2) == 0;
        if self.kv_heads == 1 && rng.below(3) == 0 {
            return Self { shared_dim: Some(1 + rng.below(70)), has_norms, ..self };
        }
        let rotated_dim = [0, self.dim, rng.below(self.dim)][rng.below(3)] / 2 * 2;
        let rope = (rotated_dim > 0).then_some(exact::Rope { rotated_dim, ..QWEN_ROPE });
        Self { rope, has_norms, gate: [Gate::None, Gate::Own, Gate::InQuery][rng.below(3)], ..self }
    }

    /// Writes it into a twin, with its activations and its cache in `dtype`.
    pub fn record(self, t: &mut Twin, rng: &mut Rng, dtype: Dtype) -> Id<Cache> {
        let Self { heads, kv_heads, dim, shared_dim, capacity, .. } = self;
        let shape = match shared_dim {
            Some(shared_dim) => CacheShape::latent(dim, shared_dim, capacity, dtype),
            None => CacheShape::new(kv_heads, dim, capacity, dtype),
        };
        let its = Operands {
            q: t.input(heads * self.query_step(), dtype),
            k: t.input(kv_heads * dim, dtype),
            v: t.input(kv_heads * shared_dim.unwrap_or(dim), dtype),
            q_shared: shared_dim.map(|it| t.input(heads * (Self::UNUSED + it), dtype)),
            gate: (self.gate == Gate::Own).then(|| t.input(heads * dim, dtype)),
            norms: [(); 2].map(|()| self.has_norms.then(|| t.vector(rng.uniform(dim, 0.25, 1.5)))),
            cache: t.cache(shape, self.start_len),
            out: t.output(heads * dim, dtype),
        };
        t.op(
            move |b, h| {
                b.attention(
                    self.settings(h, its),
                    h.get(its.cache),
                    self.inputs(h, its),
                    h.get(its.out),
                )
            },
            move |r| self.evaluate(r, its, dtype),
        );
        its.cache
    }

    fn query_step(&self) -> usize {
        if self.gate == Gate::InQuery { 2 * self.dim } else { self.dim }
    }

    fn settings(&self, h: &Handles, its: Operands) -> Attention {
        let mut attention = Attention::new(self.heads);
        if let [Some(query), Some(key)] = its.norms {
            attention = attention
                .with_query_norm(Norm::new(h.get(query), Self::EPS[0]).with_shift())
                .with_key_norm(Norm::new(h.get(key), Self::EPS[1]));
        }
        self.rope.map_or(attention, |rope| attention.with_rope(settings_of(rope)))
    }

    fn inputs(&self, h: &Handles, its: Operands) -> AttentionOperands {
        let [q, k, v] = [its.q, its.k, its.v].map(|rows| h.get(rows));
        let operands = match h.get(its.q_shared) {
            Some(q_shared) => AttentionOperands::latent(q, q_shared, k, v),
            None => AttentionOperands::new(q, k, v),
        };
        match h.get(its.gate) {
            Some(gate) => operands.with_gate(gate),
            None if self.gate == Gate::InQuery => operands.with_gate_in_query(),
            None => operands,
        }
    }

    fn evaluate(&self, r: &mut Reference<'_>, its: Operands, dtype: Dtype) {
        let Self { heads, kv_heads, dim, .. } = *self;
        let second_dim = self.shared_dim.unwrap_or(dim);
        let entry_len = dim + second_dim;
        let position = r.cache(its.cache).len() / (kv_heads * entry_len);
        let weights = its.norms.map(|norm| norm.map(|it| r.weights(it).to_vec()));
        let ready = |mut x: Vec<f64>, norm: usize, shift: f64| {
            if let Some(weight) = weights[norm].clone() {
                let plain = RmsNorm::plain(dim, Self::EPS[norm].into());
                x = RmsNorm { weight, shift, ..plain }.forward(&x, &[]).output;
            }
            self.rope.map_or_else(|| x.clone(), |rope| rope.rotate(&x, position))
        };

        for head in 0..kv_heads {
            let key = ready(r.get(its.k.slice(head * dim, dim)), 1, 0.0);
            let entry = key.into_iter().chain(r.get(its.v.slice(head * second_dim, second_dim)));
            r.cache(its.cache).extend(entry.map(|x| rounded(x, dtype)));
        }

        for head in 0..heads {
            let start = head * self.query_step();
            let mut query = ready(r.get(its.q.slice(start, dim)), 0, 1.0);
            if let Some(q_shared) = its.q_shared {
                let start = head * (Self::UNUSED + second_dim) + Self::UNUSED;
                query.extend(r.get(q_shared.slice(start, second_dim)));
            }
            let entries = r.cache(its.cache).chunks(entry_len).skip(head / (heads / kv_heads));
            let positions: Vec<_> = entries
                .step_by(kv_heads)
                .map(|it| if its.q_shared.is_some() { (it, &it[..dim]) } else { it.split_at(dim) })
                .collect();
            let mut y = attend(&query, &positions, (query.len() as f64).powf(-0.5));

            let in_query = (self.gate == Gate::InQuery).then(|| its.q.slice(start + dim, dim));
            if let Some(gate) = its.gate.map(|gate| gate.slice(head * dim, dim)).or(in_query) {
                y.iter_mut().zip(r.get(gate)).for_each(|(y, gate)| *y *= sigmoid(gate));
            }
            r.set(its.out.slice(head * dim, dim), &y);
        }
    }
}

fn settings_of(rope: exact::Rope) -> Rope {
    let plain = Rope::new(rope.rotated_dim, rope.theta as f32);
    rope.llama3.map_or(plain, |it| {
        let (low, high) = (it.low_freq_factor as f32, it.high_freq_factor as f32);
        plain.with_llama3_scaling(it.factor as f32, low, high, it.original_context)
    })
}

/// At positions of every magnitude that there is.
fn rope(name: &str, rope: exact::Rope, head_dim: usize) -> Case {
    Case::new(name, move |t, _, dtype| {
        let positions = t.index_input(1, |rng| {
            vec![(rng.below(CacheShape::MAX_CAPACITY) >> (4 * rng.below(6))) as u32]
        });
        let (x, y) = (t.input(2 * head_dim, dtype), t.output(2 * head_dim, dtype));
        t.op(
            move |b, h| b.rope(settings_of(rope), head_dim, h.get(positions), h.get(x), h.get(y)),
            move |r| {
                let (x, position) = (r.get(x), r.ids(positions)[0]);
                let heads: Vec<_> = x.chunks(head_dim).map(|x| rope.rotate(x, position)).collect();
                r.set(y, &heads.concat());
            },
        );
    })
}

/// Each head has a piece of `step`, and takes its first `inputs`.
fn by_head(name: &str, storage: Storage, inputs: usize, step: usize) -> Case {
    const HEADS: usize = 3;
    const OUTPUTS: usize = 19;
    Case::new(name, move |t, rng, dtype| {
        let (x, y) = (t.input(HEADS * step, dtype), t.output(HEADS * OUTPUTS, dtype));
        let stack = t.experts(HEADS, OUTPUTS, inputs, storage, rng);
        t.op(
            move |b, h| b.linear(Linear::new(h.get(stack)).by_head(), h.get(x), h.get(y)),
            move |r| {
                let stack = Matrix::new(OUTPUTS, inputs, r.weights(stack).to_vec());
                for head in 0..HEADS {
                    let own = stack.times(head, &r.get(x.slice(head * step, inputs)));
                    r.set(y.slice(head * OUTPUTS, OUTPUTS), &own);
                }
            },
        );
    })
}
