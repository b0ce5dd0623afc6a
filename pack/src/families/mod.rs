//! The model families, each read as transformers 5.17 reads it.
//!
//! A family's file turns its `config.json` into layers on a [`Decoder`], and says where their
//! tensors are. Sizes must be in the file. Other settings have transformers' defaults.

mod decoder;
mod kimi_linear;
mod llama;
pub(crate) mod mamba2;
pub(crate) mod names;
mod qwen;
mod qwen3_5;
mod qwen3_5_moe;
pub(crate) mod qwen3_next;
mod settings;

use decoder::Decoder;
use serde_json::Value;

use crate::error::{Result, refuse};
use crate::json::Settings;
use crate::plan::Plan;
use crate::tensors::{Tensors, foreign};

type Build = fn(&Checkpoint<'_>) -> Result<Plan>;

/// By `model_type`.
const FAMILIES: [(&str, Build); 6] = [
    ("qwen3_5", qwen3_5::plan),
    ("qwen3_5_moe", qwen3_5_moe::plan),
    ("qwen3_next", qwen3_next::plan),
    ("kimi_linear", kimi_linear::plan),
    ("mamba2", mamba2::plan),
    ("llama", llama::plan),
];

/// A `config.json` of a family that we know.
pub(crate) struct Family<'j> {
    name: &'static str,
    build: Build,
    /// The whole file.
    pub outer: Settings<'j>,
    /// The language model's part of it, which may be all.
    pub config: Settings<'j>,
}

/// What a family is built from.
struct Checkpoint<'c> {
    family: &'c Family<'c>,
    config: &'c Settings<'c>,
    tensors: &'c Tensors,
}

impl<'j> Family<'j> {
    /// Finds the family, and refuses weights that another method has quantised.
    pub fn of(file: &str, json: &'j Value) -> Result<Self> {
        let outer = Settings::new(file, json)?;
        let model_type = outer.or("model_type", "")?;
        let is_named = |name: &str| match model_type.strip_prefix(name) {
            Some("_text") => name.starts_with("qwen3_5"),
            rest => rest == Some(""),
        };
        let Some((name, build)) = FAMILIES.into_iter().find(|(name, _)| is_named(name)) else {
            let known = format!("one of {}", FAMILIES.map(|(name, _)| name).join(", "));
            return Err(match outer.has("model_type") {
                true => outer.unimplemented("model_type", known),
                false => outer.invalid("model_type", known),
            });
        };
        let is_nested = name.starts_with("qwen3_5") && outer.has("text_config");
        let config = if is_nested { outer.nested("text_config")? } else { outer.clone() };
        for settings in [&outer, &config] {
            for key in ["quantization_config", "quantization"] {
                let quantization = settings.nested(key)?;
                if let Some(method) = quantization.get::<&str>("quant_method")? {
                    let advice = foreign::quantised(&method.to_uppercase());
                    refuse!("{file}: `{key}.quant_method` is \"{method}\": {advice}");
                }
                quantization.only("mode", "affine")?;
            }
        }
        Ok(Self { name, build, outer, config })
    }

    /// The model's layers, with every tensor found and checked.
    pub fn plan(&self, tensors: &Tensors) -> Result<Plan> {
        if let Some(name) = tensors.names().find(|name| name.ends_with(".qweight")) {
            refuse!("there is a tensor `{name}`: {}", foreign::quantised("GPTQ and AWQ"));
        }
        (self.build)(&Checkpoint { family: self, config: &self.config, tensors })
    }
}

/// Whether a tensor takes no part in decoding text: a vision tower, a head that predicts several
/// tokens, or a table that follows from the settings.
pub(crate) fn is_skipped(name: &str) -> bool {
    name.split('.').any(|part| matches!(part, "visual" | "vision_tower" | "mtp" | "rotary_emb"))
}
