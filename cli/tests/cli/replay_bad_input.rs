//! `replay` on files that are no valid case: one message, and exit status 2.

use deltastep_reference::Rng;
use safetensors::Dtype;
use serde_json::json;

use crate::case_file::{CaseFile, GDN, folder_with, replay};
use crate::run::run_in;

#[test]
fn a_path_that_is_no_file_is_named() {
    let folder = folder_with(GDN);
    run_in(&folder, "replay absent").refuses("absent: cannot be read");
    run_in(&folder, "replay .").refuses("not a regular file");
}

#[test]
fn a_file_cut_off_anywhere_says_so() {
    replay(&[], "").refuses("is empty");
    for len in [1, 7, 8, 9, 500, 5000, GDN.len() - 1] {
        replay(&GDN[..len], "").refuses("cut off");
    }
    replay(&[GDN, b"\n"].concat(), "").refuses("extra bytes");
}

#[test]
fn offsets_that_end_just_below_two_to_the_64_do_not_overflow() {
    const LEN: u64 = u64::MAX / 8;
    let mut header = json!({});
    for index in 0..8 {
        let offsets = [index * LEN, (index + 1) * LEN];
        header[index.to_string()] =
            json!({ "dtype": "U8", "shape": [LEN], "data_offsets": offsets });
    }
    let header = header.to_string();
    replay(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat(), "")
        .refuses("cut off");
}

#[test]
fn a_file_of_another_format_says_so() {
    replay(b"q,k,v\n1,2,3\n4,5,6\n", "").refuses("not a safetensors file");
}

#[test]
fn a_damaged_header_never_panics() {
    let header_len = u64::from_le_bytes(*GDN.first_chunk().unwrap()) as usize;
    let mut rng = Rng::new(3);
    for _ in 0..100 {
        let mut bytes = GDN.to_vec();
        bytes[rng.below(8 + header_len)] = b"0189-,:\"[]{}\xff\0"[rng.below(14)];
        let run = replay(&bytes, "--device cpu");
        assert!(matches!(run.status, Some(0..=2)), "{run:#?}");
    }
}

#[test]
fn each_required_tensor_is_named_when_it_is_missing() {
    for name in ["q", "k", "v", "z", "g", "beta", "conv_weight", "a_log", "norm_weight"] {
        CaseFile::gdn().without(name).replay().refuses(&format!("`{name}`")).says("missing");
    }
}

#[test]
fn each_tensor_is_named_when_its_rank_or_type_is_wrong() {
    for case in [CaseFile::kda(), CaseFile::gdn()] {
        for name in case.tensors.keys() {
            let words = format!("tensor `{name}` has");
            case.clone().edit(name, |tensor| tensor.shape.push(1)).replay().refuses(&words);
            case.clone()
                .edit(name, |tensor| tensor.dtype = Dtype::I32)
                .replay()
                .refuses(&words)
                .says("I32");
        }
    }
}

#[test]
fn a_transposed_tensor_is_refused_with_the_shape_that_it_needs() {
    let case = CaseFile::gdn().edit("state", |tensor| tensor.shape.swap(1, 2));
    case.replay().refuses("has shape [4, 64, 32], but must be [H, K, V] = [4, 32, 64]");
}

#[test]
fn the_decay_of_one_op_is_refused_by_the_other() {
    CaseFile::gdn().with_metadata("op", "kda").replay().refuses("`g`");
    CaseFile::kda().with_metadata("op", "gdn").replay().refuses("`g`");
}

#[test]
fn a_tensor_that_would_be_ignored_is_refused_and_its_name_stays_text() {
    CaseFile::gdn()
        .with("expected\n\x1b[2J", &[1], &[0.0])
        .replay()
        .refuses(r"`expected\n\u{1b}[2J`");
}

#[test]
fn bad_metadata_is_named() {
    CaseFile::parse(GDN).replay().refuses("`op` is missing");
    CaseFile::gdn().with_metadata("op", "mamba").replay().refuses("`mamba`");
    CaseFile::gdn().with_metadata("lower_bound", "-5").replay().refuses("`lower_bound`");
    for text in ["", "1,5", "nan", "inf", "1e99"] {
        CaseFile::gdn().with_metadata("norm_eps", text).replay().refuses("`norm_eps`");
    }
    CaseFile::gdn().with_metadata("norm_eps", "-1").replay().refuses("eps");
    CaseFile::kda().with_metadata("lower_bound", "5").replay().refuses("bound");
}

#[test]
fn a_weight_or_a_state_that_is_not_finite_is_bad_input() {
    for name in ["conv_weight", "a_log", "dt_bias", "norm_weight", "state", "conv_state"] {
        CaseFile::gdn().edit(name, |tensor| tensor.values[1] = f32::NAN).replay().refuses(name);
    }
}

#[test]
fn sizes_that_an_empty_tensor_claims_are_held_to_the_limits() {
    for shape in
        [[0, usize::MAX, usize::MAX], [0, 2, 257], [0, 3, 32], [usize::MAX, 0, 32], [12, 2, 0]]
    {
        CaseFile::gdn().tokens(0..0).with("q", &shape, &[]).replay().refuses("case: ");
    }
    CaseFile::gdn().with("conv_weight", &[384, 0], &[]).replay().refuses("no taps");
}

#[test]
fn a_tolerance_that_nothing_or_everything_passes_is_refused() {
    for tolerance in ["nan", "inf", "-1e-4"] {
        replay(GDN, &format!("--tolerance {tolerance}")).exits(2).says("finite number");
    }
}
