//! `replay --out`: what is written, and what is never lost.

use std::fs;

use deltastep_reference::check;
use safetensors::Dtype;

use crate::case_file::{CaseFile, GDN, folder_with};
use crate::run::run_in;

#[test]
fn it_holds_three_f32_tensors_in_the_layouts_of_a_case() {
    let case = CaseFile::gdn();
    let results = case.results().tensors;
    assert!(results.keys().eq(["conv_state", "output", "state"]));
    assert!(results.values().all(|tensor| tensor.dtype == Dtype::F32));
    assert_eq!(results["conv_state"].shape, [384, 3]);
    for name in ["output", "state"] {
        let expected = &case.tensors[&format!("expected_{name}")];
        assert_eq!(results[name].shape, expected.shape);
        check(&results[name].values, &expected.values, 1e-5).unwrap();
    }
}

#[test]
fn its_states_continue_the_sequence_with_the_same_bits() {
    let whole = CaseFile::kda().results();
    let mut first =
        CaseFile::kda().tokens(0..5).without("expected_state").results().without("output");
    let mut rest = CaseFile::kda().tokens(5..12);
    rest.tensors.append(&mut first.tensors);
    assert!(rest.results().without("output") == whole.without("output"));
}

#[test]
fn it_replaces_an_older_file_and_leaves_nothing_else_even_above_the_tolerance() {
    let folder = folder_with(GDN);
    let out = folder.path().join("out");
    fs::write(&out, "older").unwrap();
    run_in(&folder, "replay case --device cpu --out out --tolerance 0").exits(1);
    assert_eq!(CaseFile::parse(&fs::read(out).unwrap()).tensors.len(), 3);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn a_run_that_stops_early_leaves_an_older_file_whole() {
    let bad_token = CaseFile::gdn().edit("v", |tensor| tensor.values[300] = f32::NAN);
    for (case, status) in [(bad_token, 1), (CaseFile::gdn().without("k"), 2)] {
        let folder = folder_with(&case.bytes());
        let out = folder.path().join("out");
        fs::write(&out, "older").unwrap();
        run_in(&folder, "replay case --device cpu --out out").exits(status);
        assert_eq!(fs::read_to_string(out).unwrap(), "older");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }
}

#[test]
fn it_never_replaces_the_input() {
    let folder = folder_with(GDN);
    run_in(&folder, "replay case --out ./case").refuses("it is the input");
    assert!(fs::read(folder.path().join("case")).unwrap() == GDN);
}

#[test]
fn a_place_that_cannot_hold_a_file_is_refused_before_the_run() {
    let folder = folder_with(GDN);
    for (out, words) in [("absent/out", "folder does not exist"), (".", "not a regular file")] {
        assert_eq!(run_in(&folder, &format!("replay case --out {out}")).refuses(words).stdout, "");
    }
}

#[test]
#[cfg(unix)]
fn a_link_is_followed_and_kept() {
    let folder = folder_with(GDN);
    let path = |name| folder.path().join(name);
    fs::write(path("older"), "older").unwrap();
    std::os::unix::fs::symlink("case", path("to-case")).unwrap();
    std::os::unix::fs::symlink("older", path("to-older")).unwrap();

    run_in(&folder, "replay case --out to-case").refuses("it is the input");
    run_in(&folder, "replay case --device cpu --out to-older").exits(0);
    assert!(path("to-older").is_symlink());
    assert_eq!(CaseFile::parse(&fs::read(path("older")).unwrap()).tensors.len(), 3);
}
