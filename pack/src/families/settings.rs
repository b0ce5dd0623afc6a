//! Settings that several families spell alike.

use deltastep_image::layer::{Attention, Frame, Rope, RopeScaling};

use super::decoder::Decoder;
use crate::error::Result;
use crate::json::Settings;

/// Refuses any activation but SiLU, which the convolutions of recurrent layers have built in.
pub(super) fn require_silu(config: &Settings<'_>) -> Result<()> {
    config
        .only("hidden_act", "silu")
        .or_else(|error| config.only("hidden_act", "swish").or(Err(error)))
}

/// Says that the size under `key` must divide the one under `whole`.
pub(super) fn require_divisor(
    config: &Settings<'_>,
    key: (&str, u32),
    whole: (&str, u32),
) -> Result<()> {
    if whole.1.is_multiple_of(key.1) {
        return Ok(());
    }
    Err(config.invalid(key.0, format!("a divisor of `{}`, which is {}", whole.0, whole.1)))
}

/// The experts that a token uses, under `key`.
pub(super) fn routes(config: &Settings<'_>, key: &str, experts: u32) -> Result<u32> {
    let routes = Some(config.size(key)?).filter(|&routes| routes <= experts);
    routes.ok_or_else(|| config.invalid(key, format!("at most the number of experts, {experts}")))
}

/// For each layer, whether the list under `key` has one of the words `yes` and not one of `no`.
pub(super) fn layer_flags(
    config: &Settings<'_>,
    key: &str,
    decoder: &Decoder<'_>,
    [yes, no]: [&[&str]; 2],
) -> Result<Option<Vec<bool>>> {
    let Some(words) = config.get::<Vec<&str>>(key)? else { return Ok(None) };
    if let Some(word) = words.iter().find(|word| !yes.contains(word) && !no.contains(word)) {
        let known = format!("{} or {}, and no {word},", yes[0], no[0]);
        return Err(config.unimplemented(key, known));
    }
    if words.len() != decoder.layers as usize {
        let layers = decoder.layers;
        return Err(config.invalid(key, format!("as long as `num_hidden_layers`, {layers}")));
    }
    Ok(Some(words.iter().map(|word| yes.contains(word)).collect()))
}

/// For each layer, whether `layer_types` gives it attention and not a recurrence.
pub(super) fn attends(config: &Settings<'_>, decoder: &Decoder<'_>) -> Result<Option<Vec<bool>>> {
    let words: [&[_]; 2] = [&["full_attention", "attention"], &["linear_attention", "mamba"]];
    layer_flags(config, "layer_types", decoder, words)
}

/// Plain attention with grouped heads. By default, RoPE turns the share `rotated` of a head.
pub(super) fn attention(
    config: &Settings<'_>,
    frame: Frame,
    head_dim: u32,
    rotated: f64,
) -> Result<Attention> {
    if config.or("use_sliding_window", true)? {
        config.only("sliding_window", ())?;
    }
    config.only("is_causal", true)?;
    let heads = config.size("num_attention_heads")?;
    if head_dim == 0 {
        return Err(config.invalid("num_attention_heads", "at most `hidden_size`"));
    }
    let kv_heads = config.size_or("num_key_value_heads", heads)?;
    require_divisor(config, ("num_key_value_heads", kv_heads), ("num_attention_heads", heads))?;
    let (biases, rope) = (config.or("attention_bias", false)?, rope(config, head_dim, rotated)?);
    Ok(Attention { frame, heads, kv_heads, head_dim, biases, rope, ..Attention::default() })
}

/// transformers 5 has all of it in `rope_parameters`. Before, the scaling stood in `rope_scaling` and
/// the rest beside it.
fn rope(config: &Settings<'_>, head_dim: u32, rotated: f64) -> Result<Rope> {
    let (older, newer) = (config.nested("rope_scaling")?, config.nested("rope_parameters")?);
    let own = if older.is_empty() { &newer } else { &older };
    let holder = |key| [own, config].into_iter().find(|it| it.has(key)).unwrap_or(own);
    // Beside the older form, transformers drops the newer, and silently takes defaults for what it held.
    let is_dropped = |&key: &&'static str| newer.has(key) && !holder(key).has(key);
    if ["rope_theta", "partial_rotary_factor"].iter().any(is_dropped) {
        return Err(config
            .invalid("rope_scaling", "left out beside `rope_parameters`; move its keys there"));
    }
    own.only("full_attention", ())?;
    config.only("rope_interleaved", false)?;
    config.only("rope_traditional", false)?;

    let key = "partial_rotary_factor";
    let rope_dims = (f64::from(head_dim) * holder(key).or(key, rotated)?) as u32;
    if !(2..=head_dim).contains(&rope_dims) || !rope_dims.is_multiple_of(2) {
        let expected = format!("a share of the head's {head_dim} elements that gives whole pairs");
        return Err(holder(key).invalid(key, expected));
    }
    let rope_theta = holder("rope_theta").or("rope_theta", 10_000.0)?;
    if rope_theta <= 1.0 {
        return Err(holder("rope_theta").invalid("rope_theta", "above 1"));
    }
    let plain = Rope { rope_dims, rope_theta, ..Rope::default() };

    let key = if own.has("type") && !own.has("rope_type") { "type" } else { "rope_type" };
    match own.or(key, "default")? {
        "default" => Ok(plain),
        "llama3" => {
            let key = "original_max_position_embeddings";
            let rope_context = match [config, own].into_iter().find(|it| it.has(key)) {
                Some(holder) => holder.size(key)?,
                None => config.size("max_position_embeddings")?,
            };
            Ok(Rope {
                rope_scaling: RopeScaling::Llama3,
                rope_factor: own.need("factor")?,
                rope_low_factor: own.need("low_freq_factor")?,
                rope_high_factor: own.need("high_freq_factor")?,
                rope_context,
                ..plain
            })
        }
        _ => Err(own.unimplemented(key, "\"default\" or \"llama3\"")),
    }
}
