//! A delta step as the reference describes it, in the library's terms.

use deltastep::{DeltaShape, DeltaWeights, Gate};
use deltastep_reference::delta::{self as reference, Config, Rule};

use crate::Values;

/// The shape that computes what `config` describes.
///
/// # Panics
///
/// If the reference has a rule or a gate that is unknown here.
pub fn delta_shape(config: &Config) -> DeltaShape {
    let (heads, dim) = (config.value_heads, config.key_dim);
    let shape = match config.rule {
        Rule::Kda => DeltaShape::kda(heads, dim),
        Rule::BoundedKda(bound) => DeltaShape::kda(heads, dim).with_lower_bound(bound),
        Rule::Gdn => DeltaShape::gdn(heads, dim),
        rule => panic!("no shape has the rule {rule:?}"),
    };
    let gate = match config.gate {
        reference::Gate::None => Gate::None,
        reference::Gate::Sigmoid => Gate::Sigmoid,
        reference::Gate::Silu => Gate::Silu,
        gate => panic!("no shape has the gate {gate:?}"),
    };
    let shape = shape
        .with_key_heads(config.key_heads)
        .with_value_dim(config.value_dim)
        .with_gate(gate)
        .with_norm_eps(config.norm_eps);
    let shape = match config.taps {
        0 => shape.without_convolution(),
        taps => shape.with_taps(taps),
    };
    if config.negative_eigenvalues { shape.with_negative_eigenvalues() } else { shape }
}

/// Lends a step its weights. `optional` has the taps, then the biases of the convolution, of g and
/// of z.
pub fn delta_weights<'a>(
    a_log: &'a Values,
    norm_weight: &'a Values,
    optional: [&'a Option<Values>; 4],
) -> DeltaWeights<'a> {
    let setters = [
        DeltaWeights::with_conv_weight,
        DeltaWeights::with_conv_bias,
        DeltaWeights::with_dt_bias,
        DeltaWeights::with_gate_bias,
    ];
    let mut weights = DeltaWeights::new(a_log, norm_weight);
    for (set, tensor) in setters.iter().zip(optional) {
        weights = tensor.as_ref().map_or(weights, |tensor| set(weights, tensor));
    }
    weights
}
