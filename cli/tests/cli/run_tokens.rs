//! `run --tokens`.

use std::fs;

use deltastep::{Capacity, Device, Feed, Image, Model, ModelOptions, Results};
use safetensors::{Dtype, SafeTensors};
use tempfile::TempDir;

use crate::images::{self, VOCABULARY, listing};
use crate::run::{Run, run_in};

fn run(folder: &TempDir, flags: &str) -> Run {
    run_in(folder, &format!("run image --device cpu {flags}"))
}

/// The logits of `ids`, from the library.
fn logits(folder: &TempDir, ids: &[u32]) -> Vec<f32> {
    let bytes = fs::read(folder.path().join("image")).unwrap();
    let (image, device) = (Image::open(&bytes[..]).unwrap(), Device::cpu());
    let options = ModelOptions::new(Capacity::ONE.with_tokens(ids.len()));
    let (mut memory, mut logits) = (vec![0; 1 << 24], vec![f32::NAN; ids.len() * VOCABULARY]);
    let mut model = Model::new(&device, &mut memory[..], &image, options).unwrap();
    let results = Results::new().with_logits(&mut logits[..]);
    model.decode_batch(&[0], ids.len(), Feed::tokens(ids), results).unwrap();
    logits
}

#[test]
fn the_file_has_the_librarys_logits_and_the_next_token_is_their_best() {
    let folder = images::seeded(4, &[]);
    let run = run(&folder, "--tokens 7,0,319,7 --logits out").exits(0);
    let expected = logits(&folder, &[7, 0, 319, 7]);

    let bytes = fs::read(folder.path().join("out")).unwrap();
    let tensor = SafeTensors::deserialize(&bytes).unwrap().tensor("logits").unwrap();
    assert_eq!((tensor.dtype(), tensor.shape()), (Dtype::F32, &[4, VOCABULARY][..]));
    assert!(expected.iter().flat_map(|logit| logit.to_le_bytes()).eq(tensor.data().to_vec()));
    let last = &expected[3 * VOCABULARY..];
    let best = (0..VOCABULARY).max_by(|&a, &b| last[a].total_cmp(&last[b])).unwrap();
    assert_eq!([run.field("device"), run.field("next")], ["cpu", &best.to_string()]);
}

#[test]
fn a_seed_repeats_its_tokens_and_each_limit_can_make_sampling_greedy() {
    let folder = images::seeded(32, &[]);
    let next = |flags: &str| {
        run(&folder, &format!("--tokens 1,2 --max-tokens 12 {flags}"))
            .exits(0)
            .field("next")
            .to_owned()
    };
    let (greedy, sampled) = (next(""), next("--temperature 2 --seed 5"));
    assert_eq!(greedy.split(',').count(), 12);
    assert_ne!(sampled, greedy);
    assert_eq!(sampled, next("--temperature 2 --seed 5 --threads 3"));
    assert_ne!(sampled, next("--temperature 2 --seed 6"));
    assert_eq!(greedy, next("--temperature 2 --top-k 1"));
    assert_eq!(greedy, next("--temperature 2 --top-p 1e-6"));
}

#[test]
fn the_tokenizer_is_not_loaded() {
    let folder = images::seeded(4, &[("tokenizer", b"not JSON")]);
    run(&folder, "--tokens 1").exits(0);
    run(&folder, "--prompt a").refuses("tokenizer fails");
}

#[test]
fn bad_input_is_named_and_leaves_no_file() {
    let folder = images::seeded(4, &[]);
    for (flags, words) in [
        ("--tokens 1,320", "token id 320 is out of range: this model's ids are 0 to 319"),
        ("--tokens -1", "\"-1\" is not a token id"),
        ("--tokens 4294967296", "\"4294967296\" is not a token id"),
        ("--tokens=", "\"\" is not a token id"),
        ("--tokens 1,2,3,4,5", "5 tokens do not fit the cache, which is full at 4"),
        ("--tokens 1,2,3,4 --max-tokens 2", "the cache is full at 4 tokens"),
        ("--tokens 1 --temperature -1", "temperature"),
        ("--tokens 1 --temperature nan", "temperature"),
        ("--tokens 1 --top-p 1.5", "top-p"),
        ("--tokens 1 --bits 4", "is packed already"),
        ("--tokens 1 --raw", "--raw"),
        ("--prompt a", "--prompt"),
        ("", "--tokens"),
    ] {
        run(&folder, &format!("{flags} --logits out")).exits(2).says(words);
        assert_eq!(listing(&folder), ["image"]);
    }
    run(&folder, "--tokens 1 --logits image").refuses("it is the input");
    run(&images::policy(), "--tokens 1").refuses("is a policy");
}

#[test]
fn a_larger_context_makes_room() {
    run(&images::seeded(4, &[]), "--tokens 1,2,3,4,5 --context 5").exits(0);
}

#[test]
fn logits_that_are_not_finite_fail_and_leave_an_older_file_whole() {
    let folder = images::overflowing();
    fs::write(folder.path().join("out"), "older").unwrap();
    run(&folder, "--tokens 1 --logits out").exits(1).says("token 0");
    assert_eq!(fs::read(folder.path().join("out")).unwrap(), b"older");
    assert_eq!(listing(&folder), ["image", "out"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_gives_the_digest_and_the_tokens_of_the_cpu() {
    let folder = images::seeded(32, &[]);
    let [cpu, gpu] = ["cpu", "cuda"].map(|device| {
        let flags = "--tokens 1,2,3 --max-tokens 12 --temperature 1";
        run_in(&folder, &format!("run image --device {device} {flags}")).exits(0)
    });
    assert_eq!([gpu.field("digest"), gpu.field("next")], [cpu.field("digest"), cpu.field("next")]);
}
