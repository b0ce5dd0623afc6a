//! Finding a checkpoint's files.

mod download;
mod hub;
pub(crate) mod text;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::Progress;
use crate::error::{Error, Result, refuse};
use crate::families::is_skipped;
use crate::json::{self, Settings};
use crate::tensors::{file, foreign};

pub(crate) const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// The folder that holds a checkpoint: `source` itself if there is such a folder, and else the
/// place of the model with this id in Hugging Face's cache.
///
/// Only the files that packing reads are downloaded, and only if the cache lacks them. The variables
/// `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_TOKEN` and `HF_HUB_OFFLINE` mean what they do in
/// Python.
///
/// # Errors
///
/// If there is no such folder or model, or if the model's settings already show that it cannot be
/// packed.
pub fn fetch(source: impl AsRef<Path>, mut watch: impl FnMut(Progress<'_>)) -> Result<PathBuf> {
    let source = source.as_ref();
    match (source.metadata(), source.to_str().filter(|id| is_hub_id(id))) {
        (Ok(metadata), _) if metadata.is_dir() => Ok(source.to_owned()),
        (Ok(_), _) => {
            let advice = foreign::identify(source)
                .unwrap_or("this is a file; name the checkpoint's folder, which holds config.json");
            refuse!("{}: {advice}", source.display())
        }
        (Err(_), Some(id)) => hub::fetch(id, &mut watch),
        (Err(error), None) => refuse!(
            "{}; name a checkpoint's folder, or a Hugging Face id such as owner/model",
            file::unreadable(source, error)
        ),
    }
}

/// Whether `text` has the form of a model's id on Hugging Face: `owner/name`.
pub fn is_hub_id(text: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    text.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

/// The contents of a folder's `config.json`.
pub(crate) fn read_config(folder: &Path) -> Result<Value> {
    if !is_there(folder, CONFIG) {
        return Err(lacks(folder, CONFIG));
    }
    json::read(&folder.join(CONFIG))
}

/// The safetensors files of a folder that hold the language model.
pub(crate) fn weight_files(folder: &Path) -> Result<Vec<PathBuf>> {
    match (is_there(folder, WEIGHTS), is_there(folder, INDEX)) {
        (true, _) => Ok(vec![folder.join(WEIGHTS)]),
        (_, true) => {
            let find = |name: &String| match is_there(folder, name) {
                true => Ok(folder.join(name)),
                false => refuse!(
                    "{}: the shard {name} is missing, which {INDEX} names; get it",
                    folder.display()
                ),
            };
            shard_names(folder)?.iter().map(find).collect()
        }
        _ => Err(lacks(folder, &format!("{WEIGHTS} or {INDEX}"))),
    }
}

/// Each file beside the weights that packing may read.
pub(crate) fn small_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    [CONFIG, INDEX].into_iter().chain(text::FILES).map(|name| folder.join(name))
}

/// The shards that a folder's index names, but for those with only tensors that we skip.
fn shard_names(folder: &Path) -> Result<BTreeSet<String>> {
    let path = folder.join(INDEX);
    let (json, mut names) = (json::read(&path)?, BTreeSet::new());
    let index = Settings::new(path.display(), &json)?;
    let shards = index.nested("weight_map")?;
    for tensor in index.need::<&Map<_, _>>("weight_map")?.keys() {
        let name: &str = shards.need(tensor)?;
        let is_inside =
            !name.contains(['\\', ':']) && name.split('/').all(|part| !matches!(part, "" | ".."));
        if !is_inside {
            refuse!(
                "{}: the shard `{name}` lies outside the checkpoint's folder; move it there, and \
                 correct the index",
                path.display()
            );
        }
        if !is_skipped(tensor) {
            names.insert(name.to_owned());
        }
    }
    Ok(names)
}

/// A broken link counts, so that reading it fails by name.
fn is_there(folder: &Path, name: &str) -> bool {
    folder.join(name).symlink_metadata().is_ok()
}

fn lacks(folder: &Path, wanted: &str) -> Error {
    match fs::read_dir(folder) {
        Ok(entries) => {
            let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
            explain_lack(wanted, names.collect()).within(folder.display())
        }
        Err(error) => file::unreadable(folder, error),
    }
}

/// Says that a file is missing, and what to do about the files that stand in its place.
fn explain_lack(wanted: &str, present: BTreeSet<String>) -> Error {
    let has_safetensors = present.iter().any(|name| name.ends_with(".safetensors"));
    let foreign = present.iter().filter(|name| *name != "training_args.bin");
    let foreign =
        foreign.into_iter().find_map(|name| Some((name, foreign::by_name(name.as_ref())?)));
    match foreign.filter(|_| !has_safetensors) {
        Some((name, advice)) => {
            Error::new(format_args!("there is {name}, but no {wanted}: {advice}"))
        }
        None => Error::new(format_args!(
            "there is no {wanted}; name a whole checkpoint, as `save_pretrained` writes it, or a \
             policy's folder with its policy.json"
        )),
    }
}
