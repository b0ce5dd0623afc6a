//! Images that `run` packs for itself.
//!
//! An image's name has two hashes: of what was asked for, and of the state of the source's files.
//! So a change to either misses the cache, and a new image can clear away those it replaces.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use deltastep::Image;
use sha2::{Digest, Sha256};

use crate::device::Choice;
use crate::failure::Failure;
use crate::pack::{Bar, Choices};
use crate::{console, images};

const EXTENSION: &str = "dstep";

/// All that `pack` reads has one of these.
const SOURCE_EXTENSIONS: [&str; 3] = ["safetensors", "json", "jinja"];

/// How far below a source its files are looked for.
const MAX_DEPTH: usize = 3;

/// Opens `model` if it is an image, and else its image in the cache, which is packed if need be.
pub fn image_of(model: &Path, choices: &Choices, choice: Choice) -> Result<Image<File>, Failure> {
    // Any image runs with any context, so that is no reason to pack again.
    let choices = Choices { context: None, ..*choices };
    if is_source(model) {
        return packed(model, &choices, choice);
    }
    let image = images::open(model)?;
    if choices != Choices::default() {
        let message = "is packed already; --bits and --group need its SOURCE";
        return Err(Failure::Input(message.into()).within(model.display()));
    }
    Ok(image)
}

/// A mistyped path such as `models/mine.dstep` also has the form of an id, but must not go to the hub.
fn is_source(model: &Path) -> bool {
    let is_name = model.to_str().is_some_and(deltastep_pack::is_hub_id);
    let is_list =
        model.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) && model.exists();
    let is_local = model.is_dir() || is_list || deltastep_pack::is_seeded(model);
    is_local || is_name && !model.exists() && model.extension() != Some(EXTENSION.as_ref())
}

fn packed(source: &Path, choices: &Choices, choice: Choice) -> Result<Image<File>, Failure> {
    let (options, mut bar) = (choices.options(choice), Bar::new());
    let is_id = source.to_str().is_some_and(deltastep_pack::is_hub_id) && !source.exists();
    let local = if is_id {
        deltastep_pack::fetch(source, |progress| bar.show(progress))?
    } else {
        source.into()
    };
    // An id stays an id, so that the image of a new revision replaces that of the old one.
    let name = fs::canonicalize(source).unwrap_or_else(|_| source.to_owned());
    let request = hash(&format!("{name:?} {choices:?}"));
    let mut stamps = vec![env!("CARGO_PKG_VERSION").to_owned()];
    // A layer list's weights lie beside it.
    stamp(
        if name.is_file() { name.parent().unwrap_or(&name) } else { &local },
        MAX_DEPTH,
        &mut stamps,
    );
    stamps.sort();

    let cache = cache_folder()?;
    let path = cache.join(format!("{request}-{}.{EXTENSION}", hash(&stamps.join("\n"))));
    if path.exists() {
        match images::open(&path) {
            Ok(image) => return Ok(image),
            Err(failure) => console::note(format_args!("packing again: {failure}")),
        }
    }
    let report = deltastep_pack::pack(&local, &path, &options, |progress| bar.show(progress))?;
    drop(bar);
    crate::pack::try_text(&path);
    report.notes.iter().for_each(console::note);
    console::note(format_args!(
        "packed {} into {}",
        console::size(report.size_bytes),
        path.display()
    ));
    for older in entries(&cache).filter(|entry| entry.path() != path) {
        if older.file_name().as_encoded_bytes().starts_with(request.as_bytes()) {
            // One that stays only takes up room.
            let _ = fs::remove_file(older.path());
        }
    }
    images::open(&path)
}

fn cache_folder() -> Result<PathBuf, Failure> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let shared = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let folder = variable("DELTASTEP_CACHE").or_else(|| Some(shared()?.join("deltastep")));
    let advice = "name a folder in DELTASTEP_CACHE";
    let folder =
        folder.ok_or_else(|| Failure::Input(format!("there is no home folder; {advice}")))?;
    let unusable = |error: io::Error| {
        Failure::Input(format!("cannot make the cache {}: {error}; {advice}", folder.display()))
    };
    fs::create_dir_all(&folder).map_err(unusable)?;
    Ok(folder)
}

/// Notes what changes when one of a source's files does. Hashing them would take as long as packing.
fn stamp(folder: &Path, depth: usize, stamps: &mut Vec<String>) {
    for entry in entries(folder) {
        let path = fs::canonicalize(folder).unwrap_or_default().join(entry.file_name());
        let Ok(file) = fs::metadata(&path) else { continue };
        if file.is_dir() && depth > 0 {
            stamp(&path, depth - 1, stamps);
        } else if SOURCE_EXTENSIONS.iter().any(|it| path.extension() == Some(it.as_ref())) {
            // A copy can put the time of modification back, but not the time of change.
            let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
            stamps.push(format!("{path:?} {} {} {times:?}", file.ino(), file.len()));
        }
    }
}

/// What cannot be listed counts as absent: if `pack` needs it, `pack` says so.
fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn hash(text: &str) -> String {
    Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
