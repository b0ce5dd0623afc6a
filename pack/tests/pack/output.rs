//! The image's file, and the progress towards it.

use std::fs;
use std::panic::catch_unwind;

use deltastep_pack::{Draft, Options, OutputFile, Stage, pack};

use crate::checkpoint::{CONFIG, Tensor, WEIGHTS, fixture, fixture_folder};

#[test]
fn an_older_image_stays_whole_until_the_new_one_is() {
    let folder = tempfile::tempdir().unwrap();
    let (image, options) = (folder.path().join("image"), Options::new());
    fs::write(&image, "older").unwrap();
    let is_untouched = || fs::read(&image).unwrap() == b"older";

    let spoilt =
        fixture("llama").with_tensor("model.norm.weight", Tensor::f32(&[64], &[f32::NAN; 64]));
    assert!(pack(spoilt.save(), &image, &options, |_| ()).is_err());
    let interrupt = || pack(fixture_folder("llama"), &image, &options, |_| panic!("interrupted"));
    assert!(catch_unwind(interrupt).is_err());
    assert!(is_untouched() && fs::read_dir(&folder).unwrap().count() == 1);

    let report = pack(fixture_folder("llama"), &image, &options, |_| assert!(is_untouched()));
    assert_eq!(fs::metadata(&image).unwrap().len(), report.unwrap().size_bytes);
}

#[test]
fn an_image_never_replaces_a_file_of_its_source_or_a_folder() {
    let source = fixture("llama").save();
    for (name, words) in [
        (WEIGHTS, "it is the input"),
        (CONFIG, "it is the input"),
        ("tokenizer.json", "it is the input"),
        (".", "not a regular file"),
        ("new/", "not a regular file"),
        ("absent/image", "its folder does not exist"),
    ] {
        let error = pack(&source, source.path().join(name), &Options::new(), |_| ()).unwrap_err();
        assert!(error.to_string().contains(words), "{name}: {error}");
    }
}

#[test]
fn progress_rises_to_the_size_of_the_weights() {
    let (folder, mut seen) = (tempfile::tempdir().unwrap(), Vec::new());
    let options = Options::new().with_bits(4);
    let report =
        pack(fixture_folder("mamba2"), folder.path().join("image"), &options, |progress| {
            assert_eq!(progress.stage, Stage::Pack);
            seen.push((progress.done_bytes, progress.total_bytes));
        });
    let total_bytes = report.unwrap().weights_bytes;
    assert!(seen.len() > 20 && seen.is_sorted_by(|a, b| a.0 < b.0 && a.1 == b.1));
    assert_eq!(seen.last(), Some(&(total_bytes, total_bytes)));
}

/// The documentation leaves them out, but they have been released.
#[test]
fn output_files_and_drafts_stay_usable_from_outside() {
    let folder = tempfile::tempdir().unwrap();
    let output = OutputFile::new(folder.path().join("out")).unwrap();
    output.spare(folder.path().join("in")).unwrap();
    output.write(b"older").unwrap();
    let draft: Draft = output.draft().unwrap();
    draft.file().set_len(2).unwrap();
    draft.commit().unwrap();
    assert_eq!(fs::read(folder.path().join("out")).unwrap(), [0; 2]);
}
