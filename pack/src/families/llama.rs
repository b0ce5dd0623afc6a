//! Llama: attention and a gated MLP in every layer.

use deltastep_image::Layer;
use deltastep_image::layer::{Gating, Mlp};

use super::decoder::Norms;
use super::{Checkpoint, Decoder, names, settings};
use crate::error::Result;
use crate::plan::Plan;

pub(super) fn plan(checkpoint: &Checkpoint<'_>) -> Result<Plan> {
    let config = checkpoint.config;
    let norms = Norms { eps: config.positive_or("rms_norm_eps", 1e-6)?, shift: false };
    let mut decoder = Decoder::new(checkpoint, &["embed_tokens.weight"], norms)?;
    let frame = decoder.frame;

    // transformers turns whole heads whatever these say, and other readers do not.
    config.only("partial_rotary_factor", 1)?;
    config.nested("rope_parameters")?.only("partial_rotary_factor", 1)?;
    settings::layer_flags(config, "layer_types", &decoder, [&["full_attention"], &["attention"]])?;
    let head_dim =
        config.size_or("head_dim", frame.hidden / config.size("num_attention_heads")?)?;
    let attention = Layer::Attention(settings::attention(config, frame, head_dim, 1.0)?);

    let gating = match config.or("hidden_act", "silu")? {
        "silu" | "swish" => Gating::Silu,
        "gelu_pytorch_tanh" | "gelu_new" => Gating::GeluTanh,
        _ => return Err(config.unimplemented("hidden_act", "\"silu\" or \"gelu_pytorch_tanh\"")),
    };
    let (width, biases) = (config.size("intermediate_size")?, config.or("mlp_bias", false)?);
    let mlp = Layer::Mlp(Mlp { frame, width, gating, biases });

    for index in 0..decoder.layers {
        decoder.push((index, "input_layernorm", &["self_attn"]), attention, names::attention)?;
        decoder.push((index, "post_attention_layernorm", &["mlp"]), mlp, names::mlp)?;
    }
    decoder.finish("norm")
}
