//! `run SOURCE`, and its cache.

use std::fs::{self, File};

use tempfile::TempDir;

use crate::images::listing;
use crate::run::{Run, command};

const CONFIG: &[u8] = include_bytes!("../../../tests/fixtures/models/llama/config.json");
const WEIGHTS: &[u8] = include_bytes!("../../../tests/fixtures/models/llama/model.safetensors");

fn checkpoint() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("source")).unwrap();
    fs::write(folder.path().join("source/config.json"), CONFIG).unwrap();
    fs::write(folder.path().join("source/model.safetensors"), WEIGHTS).unwrap();
    folder
}

fn run(folder: &TempDir, args: &str) -> Run {
    let mut command = command(&format!("{args} --device cpu"));
    Run::of(command.current_dir(folder).env("DELTASTEP_CACHE", "cache").env("HF_HUB_OFFLINE", "1"))
}

/// The digest of some logits, and whether it took packing.
fn outcome(folder: &TempDir, model: &str) -> (String, bool) {
    let run = run(folder, &format!("run {model} --tokens 1,2")).exits(0);
    (run.field("digest").to_owned(), run.stderr.contains("packed "))
}

#[test]
fn a_source_is_packed_once_for_each_choice_and_as_pack_would() {
    let folder = checkpoint();
    let (plain, quantised) = (outcome(&folder, "source"), outcome(&folder, "source --bits 4"));
    assert!(plain.1 && quantised.1 && plain.0 != quantised.0);
    assert_eq!(outcome(&folder, "./source/"), (plain.0, false));
    run(&folder, "pack source -o image --bits 4").exits(0);
    assert_eq!(outcome(&folder, "image"), outcome(&folder, "source --bits 4"));
}

#[test]
fn a_changed_source_replaces_its_image_even_with_the_same_size_and_date() {
    let folder = checkpoint();
    let before = outcome(&folder, "source");
    let path = folder.path().join("source/model.safetensors");
    let (date, mut weights) = (fs::metadata(&path).unwrap().modified().unwrap(), WEIGHTS.to_vec());
    weights[WEIGHTS.len() - 2] ^= 0x40;
    fs::write(&path, weights).unwrap();
    File::options().write(true).open(path).unwrap().set_modified(date).unwrap();

    let after = outcome(&folder, "source");
    assert!(after.1 && after.0 != before.0);
    assert_eq!(listing(folder.path().join("cache")).len(), 1);
}

#[test]
fn a_damaged_image_in_the_cache_is_packed_again() {
    let folder = checkpoint();
    let (before, cache) = (outcome(&folder, "source"), folder.path().join("cache"));
    fs::write(cache.join(&listing(&cache)[0]), "damaged").unwrap();
    assert_eq!(outcome(&folder, "source"), before);
}

#[test]
fn a_bad_source_leaves_nothing_and_a_mistyped_image_is_no_hub_id() {
    let folder = checkpoint();
    fs::remove_file(folder.path().join("source/config.json")).unwrap();
    run(&folder, "run source --tokens 1").refuses("config.json");
    assert!(listing(folder.path().join("cache")).is_empty());
    run(&folder, "run models/mine.dstep --tokens 1").refuses("cannot be read");
}
