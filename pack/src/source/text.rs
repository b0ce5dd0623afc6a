//! The tokenizer, the chat template and the stop tokens.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use deltastep_image::attachment;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::is_there;
use crate::error::{Error, Result};
use crate::json::{self, Settings};
use crate::plan::Plan;

const GENERATION: &str = "generation_config.json";
const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const TEMPLATE: &str = "chat_template.jinja";
const PROCESSOR_TEMPLATE: &str = "chat_template.json";

/// The files that this module reads. Any may be absent.
pub(super) const FILES: [&str; 6] =
    [GENERATION, TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, TEMPLATE, PROCESSOR_TEMPLATE];

/// What transformers lets every template name.
const SPECIAL_NAMES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

const STOP_KEY: &str = "eos_token_id";

/// Attaches what a folder has. `configs` are the model's settings, which may name stop tokens too.
pub(crate) fn attach(
    plan: &mut Plan,
    folder: &Path,
    configs: [&Settings<'_>; 2],
    vocabulary: u32,
) -> Result<()> {
    let generation = read_optional(folder, GENERATION)?;
    let generation = Settings::new(folder.join(GENERATION).display(), &generation)?;
    let mut stops = BTreeSet::new();
    for config in configs.into_iter().chain([&generation]) {
        match config.get::<&Value>(STOP_KEY)? {
            Some(Value::Array(_)) => stops.extend(config.need::<Vec<i64>>(STOP_KEY)?),
            _ => stops.extend(config.get::<i64>(STOP_KEY)?),
        }
    }

    if let Err(error) = attach_tokenizer(plan, folder, &mut stops) {
        plan.notes.push(format!("the image takes token ids, but no text: {error}"));
    }

    let (stops, beyond): (Vec<_>, Vec<_>) =
        stops.into_iter().partition(|id| (0..vocabulary.into()).contains(id));
    if !beyond.is_empty() {
        plan.notes.push(format!(
            "stop tokens outside the vocabulary of {vocabulary} are left out: {beyond:?}"
        ));
    }
    if !stops.is_empty() {
        let bytes = stops.into_iter().flat_map(|id| (id as u32).to_le_bytes());
        plan.attachments.push((attachment::STOP_TOKENS, bytes.collect()));
    }
    Ok(())
}

/// Attaches all that text needs or nothing, and adds the tokenizer's stop token if it can.
fn attach_tokenizer(plan: &mut Plan, folder: &Path, stops: &mut BTreeSet<i64>) -> Result<()> {
    let config = read_optional(folder, TOKENIZER_CONFIG)?;
    let specials = special_tokens(&config, &read_optional(folder, SPECIAL_TOKENS)?);
    let end = specials.get("eos_token").and_then(Value::as_str);
    // A tokenizer of another kind lists its ids here too.
    let listed = config["added_tokens_decoder"].as_object().into_iter().flatten();
    let mut listed = listed.filter(|(_, token)| end.is_some() && content(token) == end);
    stops.extend(listed.find_map(|(id, _)| id.parse::<i64>().ok()));

    if !is_there(folder, TOKENIZER) {
        return Err(Error::new(format_args!("there is no {TOKENIZER}")));
    }
    let tokenizer = json::read_text(&folder.join(TOKENIZER))?;
    let end_id = token_id(&tokenizer, end).map_err(|error| Error::new(error).within(TOKENIZER))?;
    stops.extend(end_id);
    let template = chat_template(folder, &config)?.filter(|template| !template.is_empty());

    // Without its spacing it is half the size, and the same however it was saved.
    let compact = json::outside_strings(&tokenizer, |part| part.split_ascii_whitespace().collect());
    plan.attachments.push((attachment::TOKENIZER, compact.into_bytes()));
    plan.attachments.extend(template.map(|text| (attachment::CHAT_TEMPLATE, text.into_bytes())));
    let specials = Value::Object(specials).to_string();
    plan.attachments.push((attachment::SPECIAL_TOKENS, specials.into_bytes()));
    Ok(())
}

fn special_tokens(config: &Value, older: &Value) -> Map<String, Value> {
    let token = |name| content(&config[name]).or_else(|| content(&older[name]));
    SPECIAL_NAMES.into_iter().filter_map(|name| Some((name.into(), token(name)?.into()))).collect()
}

/// A token is given as its text, or as an object that holds it.
fn content(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str())
}

/// Checks the outline of a tokenizer, and looks a token up. A whole [`Value`] would take ten times
/// the file's size.
fn token_id(tokenizer: &str, token: Option<&str>) -> serde_json::Result<Option<i64>> {
    fn member<'j>(object: &'j str, key: &str) -> serde_json::Result<&'j str> {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(object)?;
        Ok(members.get(key).map_or("null", |member| member.get()))
    }
    let vocabulary = member(member(tokenizer, "model")?, "vocab")?;
    let Some(token) = token else { return Ok(None) };
    let added: Option<Vec<Value>> = serde_json::from_str(member(tokenizer, "added_tokens")?)?;
    if let Some(added) = added.iter().flatten().find(|added| content(added) == Some(token)) {
        return Ok(added["id"].as_i64());
    }
    if !vocabulary.starts_with('[') {
        return serde_json::from_str(member(vocabulary, token)?);
    }
    // A unigram model lists its pieces with their scores.
    let pieces: Vec<(String, f64)> = serde_json::from_str(vocabulary)?;
    Ok(pieces.iter().position(|(piece, _)| piece == token).map(|id| id as i64))
}

fn chat_template(folder: &Path, config: &Value) -> Result<Option<String>> {
    if is_there(folder, TEMPLATE) {
        return json::read_text(&folder.join(TEMPLATE)).map(Some);
    }
    let within = |config: &Value| {
        let template = match &config["chat_template"] {
            Value::Array(named) => &named.iter().find(|it| it["name"] == "default")?["template"],
            template => template,
        };
        template.as_str().map(str::to_owned)
    };
    match within(config) {
        None => Ok(within(&read_optional(folder, PROCESSOR_TEMPLATE)?)),
        template => Ok(template),
    }
}

fn read_optional(folder: &Path, name: &str) -> Result<Value> {
    if is_there(folder, name) { json::read(&folder.join(name)) } else { Ok(json!({})) }
}
