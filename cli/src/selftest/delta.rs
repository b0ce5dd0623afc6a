//! The fused delta step's rows.

use deltastep::Dtype::{self, Bf16, F16, F32};
use deltastep_reference::delta::{Config, Gate, Rule};

use super::{Outcome, Row};
use crate::delta::{Recipe, Workload};
use crate::device::Processor;
use crate::failure::Failure;
use crate::memory;

/// More than the most taps, so that every convolution window fills and moves on.
const STEPS: usize = 10;

/// A row for each path that the kernels may take: sizes, rules, options, types and batches.
pub fn rows() -> Vec<Row> {
    let (kda, gdn, plain) = (Config::kda, Config::gdn, Recipe::new);
    let biased = |config| Recipe { conv_and_gate_bias: true, ..plain(config) };
    let recipes = [
        // The tuned heads.
        plain(kda(32, 128)).with_activations(Bf16),
        plain(kda(2, 128)),
        plain(kda(2, 128).with_lower_bound(-5.0)).with_activations(F16),
        plain(gdn(4, 128).with_key_heads(2)).with_activations(Bf16),
        plain(kda(4, 64)).with_activations(Bf16),
        plain(gdn(4, 64)).with_activations(F16),
        // Other sizes, from the least to the most.
        plain(kda(3, 1)),
        plain(kda(3, 33).with_value_dim(7)),
        plain(gdn(6, 48).with_key_heads(2).with_value_dim(96)),
        plain(kda(2, 96).with_value_dim(192)).with_activations(Bf16),
        plain(kda(1, 192).with_value_dim(130)),
        plain(gdn(2, 256).with_value_dim(512)).with_activations(Bf16),
        plain(kda(256, 16).with_key_heads(64)),
        // Options.
        plain(kda(2, 64).with_taps(1)),
        biased(gdn(2, 64).with_taps(8)),
        biased(kda(2, 128).with_taps(2).with_gate(Gate::Silu)),
        plain(kda(2, 128).without_convolution().with_negative_eigenvalues()),
        plain(gdn(2, 64).with_gate(Gate::Sigmoid).with_norm_eps(1e-6)),
        Recipe { dt_bias: false, ..plain(gdn(2, 128).with_gate(Gate::None)) },
        // Narrow weights, and types in a mix.
        Recipe { weight_dtype: Bf16, ..biased(kda(2, 128)).with_activations(Bf16) },
        Recipe {
            weight_dtype: F16,
            input_dtypes: [Bf16, F16, F32, F16, F32, Bf16],
            ..biased(kda(3, 40))
        },
        // Batches.
        plain(kda(2, 128)).with_activations(Bf16).with_batch(3),
        plain(kda(8, 128)).with_activations(Bf16).with_batch(17),
        plain(gdn(2, 64).with_key_heads(1)).with_batch(17),
        plain(gdn(1, 24)).with_activations(F16).with_batch(256),
    ];
    let row = |recipe: Recipe| Row {
        name: name(&recipe),
        run: Box::new(move |processor| run(recipe, processor)),
    };
    recipes.into_iter().map(row).collect()
}

fn run(recipe: Recipe, processor: &Processor) -> Result<Outcome, Failure> {
    let workload = Workload::new(recipe)?;
    let mut arena = memory::arena(&processor.device, recipe.footprint(processor)?)?;
    let accuracy = workload.check(&mut workload.start(processor, &mut arena)?, STEPS)?;
    Ok(Outcome {
        error: accuracy.output_error.max(accuracy.state_error),
        digest: Some(accuracy.digest),
    })
}

/// The rule and the sizes, then whatever differs from that rule's plain recipe.
fn name(recipe: &Recipe) -> String {
    let Config { rule, key_heads, value_heads, key_dim, value_dim, taps, gate, norm_eps, .. } =
        recipe.config;
    let (op, usual) = match rule {
        Rule::Gdn => ("gdn", Config::gdn(value_heads, key_dim)),
        _ => ("kda", Config::kda(value_heads, key_dim)),
    };
    let lowercase = |dtype: Dtype| format!("{dtype:?}").to_lowercase();
    let mixed = recipe.input_dtypes != [recipe.output_dtype; 6];
    let dtypes = if mixed { "mixed types".into() } else { lowercase(recipe.output_dtype) };
    let bound = match rule {
        Rule::BoundedKda(bound) => Some(format!("lower bound {bound}")),
        _ => None,
    };
    let parts = [
        Some(format!("{op} {value_heads}x{key_dim}x{value_dim}, {dtypes}")),
        bound,
        (recipe.batch > 1).then(|| format!("batch {}", recipe.batch)),
        (key_heads != value_heads).then(|| format!("key heads {key_heads}")),
        (taps == 0).then(|| "no convolution".into()),
        (taps != 0 && taps != usual.taps).then(|| format!("taps {taps}")),
        (gate != usual.gate).then(|| format!("gate {gate:?}").to_lowercase()),
        (norm_eps != usual.norm_eps).then(|| format!("eps {norm_eps:e}")),
        recipe.config.negative_eigenvalues.then(|| "beta doubled".into()),
        recipe.conv_and_gate_bias.then(|| "all biases".into()),
        (!recipe.dt_bias).then(|| "no dt_bias".into()),
        (recipe.weight_dtype != F32).then(|| format!("{} weights", lowercase(recipe.weight_dtype))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
