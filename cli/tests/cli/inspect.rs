//! `inspect`, and what every command makes of a bad image.

use std::fs;

use deltastep::{Capacity, Image, ModelOptions};
use serde_json::json;

use crate::images::{self, edit, listing};
use crate::run::run_in;

#[test]
fn the_json_describes_a_language_model() {
    let folder = images::seeded(16, &[("notes", b"abc"), ("stop_tokens", &[5, 0, 0, 0])]);
    let report = run_in(&folder, "inspect image --device cpu --json").json();
    assert_eq!([&report["label"], &report["family"]], ["bay 7\x1b[2J", "llama"]);
    assert_eq!([&report["vocabulary"], &report["context"]], [320, 16]);
    assert_eq!(report["runs_for_ever"], false);
    assert_eq!(report["weights"], 2 * 320 * 32 + 32 + 3 * 32 * 32);
    assert_eq!(report["stop_tokens"], json!([5]));
    assert_eq!(report["attachments"], json!({ "notes": 3, "stop_tokens": 4 }));
    let head = json!({
        "number": 2, "name": "head", "kind": "head", "inputs": [1],
        "settings": { "vocabulary": 320, "hidden": 32, "norm_eps": 1e-5 },
        "tensors": [
            { "role": "input_norm", "shape": [1, 1, 32], "layout": "f32", "bytes": 128 },
            { "role": "weight", "shape": [1, 320, 32], "layout": "f32", "bytes": 40960 },
        ],
    });
    assert_eq!(report["layers"].as_array().unwrap()[2..], [head]);
}

#[test]
fn the_memory_is_what_the_library_asks_for() {
    let folder = images::seeded(16, &[]);
    let bytes = fs::read(folder.path().join("image")).unwrap();
    let image = Image::open(&bytes[..]).unwrap();
    for (flags, options) in [
        ("", ModelOptions::new(Capacity::ONE)),
        ("--batch 3 --context 500", ModelOptions::new(Capacity::new(3, 3)).with_context(500)),
    ] {
        let footprint = image.footprint(options, &mut vec![0; image.planning_bytes()]).unwrap();
        let report = run_in(&folder, &format!("inspect image --device cpu --json {flags}")).json();
        assert_eq!(report["identity"], image.identity().to_string());
        assert_eq!(report["memory"]["host_bytes"], footprint.host_bytes);
        assert_eq!(report["memory"]["device_bytes"], footprint.device_bytes);
        assert_eq!(report["memory"]["cache_bytes"], footprint.cache_bytes);
    }
}

#[test]
fn the_text_says_whether_it_runs_for_ever_and_passes_on_no_control_character() {
    let cached = run_in(&images::seeded(16, &[]), "inspect image --device cpu").exits(0);
    assert_eq!(cached.field("sequence"), "fills a cache after 16 tokens");
    assert_eq!(cached.field("label"), r"bay 7\u{1b}[2J");
    assert!(cached.stdout.lines().nth(1).unwrap().contains("attend  attention"));

    let policy = run_in(&images::policy(), "inspect image --device cpu").exits(0);
    assert!(policy.field("sequence").starts_with("can run for ever"));
    assert_eq!(policy.field("inputs"), "joints bf16 [6]");
    assert_eq!(policy.field("outputs"), "torques f32 [3]");
}

#[test]
fn every_command_refuses_a_bad_image_and_writes_nothing() {
    type Change = fn(&mut Vec<u8>);
    let changes: [(Change, &str); 4] = [
        (|bytes| bytes[5000] ^= 1, "image: the image is damaged"),
        (|bytes| bytes.truncate(bytes.len() - 1), "cut off"),
        (|bytes| *bytes = b"GGUF, and a good deal more".repeat(9), "not a deltastep image"),
        (Vec::clear, "image: "),
    ];
    for command in ["inspect", "latency", "run --tokens 1 --logits out", "run --prompt a"] {
        for (change, words) in changes {
            let folder = images::seeded(16, &[]);
            edit(&folder, change);
            let run = run_in(&folder, &format!("{command} image --device cpu")).refuses(words);
            assert_eq!((run.stdout.as_str(), listing(&folder)), ("", vec!["image".into()]));
        }
        let folder = images::policy();
        run_in(&folder, &format!("{command} absent --device cpu"))
            .refuses("absent: cannot be read");
        run_in(&folder, &format!("{command} /dev/zero --device cpu")).refuses("not a regular file");
        run_in(&folder, &format!("{command} image --device cuda:4294967296")).refuses("cannot use");
    }
}
