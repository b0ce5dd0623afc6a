//! `replay` of a flight recorder's dump.

use std::fs;

use deltastep::{Capacity, Device, Image, Model, ModelOptions, bf16};
use safetensors::SafeTensors;
use tempfile::TempDir;

use crate::images;
use crate::run::run_in;

macro_rules! fixture {
    ($path:literal) => {
        include_bytes!(concat!("../../../tests/fixtures/", $path)).as_slice()
    };
}

const STEP: &[u8] = fixture!("state/step-v1.recording");

fn folder_of(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

/// Adds `dump` beside a policy's `image`: four steps, of which the second has a NaN. Gives their outputs.
fn record_policy(folder: &TempDir) -> Vec<f32> {
    let (bytes, device) = (fs::read(folder.path().join("image")).unwrap(), Device::cpu());
    let [mut arena, mut ring] = [1 << 20, 1 << 12].map(|len| vec![0; len]);
    let (image, options) =
        (Image::open(&bytes[..]).unwrap(), ModelOptions::new(Capacity::ONE.with_recorder()));
    let mut model = Model::new(&device, &mut arena[..], &image, options).unwrap();
    model.record(0, &mut ring[..]).unwrap();
    let outputs = [0.5, f32::NAN, -1.0, 2.0].map(|reading| {
        let mut torques = [f32::NAN; 3];
        let _ =
            model.step(0, &[(&[bf16::from_f32(reading); 6]).into()], &mut [(&mut torques).into()]);
        torques
    });
    fs::write(folder.path().join("dump"), model.recording().unwrap()).unwrap();
    outputs.concat()
}

#[test]
fn a_steps_dump_replays_by_itself_and_a_models_with_its_image() {
    let folder = folder_of(&[
        ("step", STEP),
        ("model", fixture!("state/model-v1.recording")),
        ("image", fixture!("images/language-v1.dstep")),
    ]);
    for args in ["step", "model --image image --out out"] {
        let run = run_in(&folder, &format!("replay {args} --device cpu")).exits(0);
        assert!(run.field("replayed").ends_with(" steps") && run.field("steps").ends_with("to 31"));
        assert!(run.field("events").starts_with("1 dropped, 1 failed"), "{run:?}");
    }
    let listing = run_in(&folder, "replay model --events").exits(0).stdout;
    assert!(listing.contains("step 23\n  dropped\n"), "{listing}");
}

#[test]
fn a_prompt_replays_in_its_pieces_and_only_its_last_token_has_results() {
    let folder = folder_of(&[
        ("step", fixture!("state/step-v2.recording")),
        ("model", fixture!("state/model-v2.recording")),
        ("image", fixture!("images/language-v1.dstep")),
    ]);
    for args in ["step", "model --image image --out out"] {
        run_in(&folder, &format!("replay {args} --device cpu")).exits(0);
    }
    let bytes = fs::read(folder.path().join("out")).unwrap();
    let shape =
        |name| SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap().shape().to_vec();
    assert_eq!([shape("input.0"), shape("output.0")], [vec![11], vec![1, 37]]);
    let listing = run_in(&folder, "replay model --events").exits(0).stdout;
    assert!(listing.contains("step 2, 2 tokens of a prefill\n"), "{listing}");
}

#[test]
fn a_policys_inputs_and_outputs_are_written_under_their_names() {
    let folder = images::policy();
    let expected = record_policy(&folder);
    let run = run_in(&folder, "replay dump --image image --device cpu --out out").exits(0);
    assert!(run.field("result").starts_with("ok: 4 of 4 steps"));

    let bytes = fs::read(folder.path().join("out")).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let floats = |name| {
        let tensor = file.tensor(name).unwrap();
        let values = tensor.data().as_chunks().0.iter().map(|&it| f32::from_le_bytes(it));
        (tensor.shape().to_vec(), format!("{:?}", Vec::from_iter(values)))
    };
    assert_eq!(floats("torques"), (vec![4, 3], format!("{expected:?}")));
    let readings = [0.5, f32::NAN, -1.0, 2.0].map(|reading| [reading; 6]).concat();
    assert_eq!(floats("joints"), (vec![4, 6], format!("{readings:?}")));
    assert_eq!(file.tensor("replay.steps").unwrap().shape(), [4]);
}

/// Changes the header, and puts its checksum right.
fn edited(dump: &[u8], edit: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let mut dump = dump.to_vec();
    edit(&mut dump);
    let end = 88 + usize::from_le_bytes(dump[64..72].try_into().unwrap());
    let crc = crc32fast::hash(&dump[16..end]);
    dump[12..16].copy_from_slice(&crc.to_le_bytes());
    dump
}

/// The dump is made to name an image whose other weights give other outputs.
#[test]
fn the_first_step_that_differs_is_named_unless_the_arithmetic_is_older() {
    let (folder, other) = (images::policy(), images::policy_with_seed(99));
    record_policy(&folder);
    let identity =
        Image::open(&fs::read(other.path().join("image")).unwrap()[..]).unwrap().identity();
    let dump = fs::read(folder.path().join("dump")).unwrap();
    let forged = edited(&dump, |dump| {
        let own: [u8; 32] = dump[24..56].try_into().unwrap();
        let snapshot = 56 + dump[56..].windows(32).position(|bytes| bytes == own).unwrap() - 32;
        for at in [24, snapshot + 32] {
            dump[at..at + 32].copy_from_slice(&identity.0);
        }
        let crc = crc32fast::hash(&dump[snapshot + 16..snapshot + 64]);
        dump[snapshot + 12..][..4].copy_from_slice(&crc.to_le_bytes());
    });
    fs::write(other.path().join("dump"), &forged).unwrap();
    let run = run_in(&other, "replay dump --image image --device cpu").exits(1).says("step 0");
    assert_eq!(run.field("result"), "FAIL: step 0 is the first that differs");

    fs::write(other.path().join("dump"), edited(&forged, |dump| dump[16..20].fill(0))).unwrap();
    let run = run_in(&other, "replay dump --image image --device cpu").exits(0);
    assert!(run.field("result").ends_with("digests cannot be compared"));
    assert_eq!(run.field("replayed"), "4 steps");
}

#[test]
fn what_cannot_be_replayed_is_refused_with_the_remedy() {
    let folder = folder_of(&[
        ("step", STEP),
        ("short", &STEP[..STEP.len() - 1]),
        ("newer", &edited(STEP, |dump| dump[8] = 3)),
        ("program", fixture!("state/program-v1.recording")),
        ("model", fixture!("state/model-v1.recording")),
        ("other", fixture!("images/policy-v1.dstep")),
        ("case", fixture!("cases/gdn.safetensors")),
    ]);
    for (args, cause) in [
        ("short", "cut off"),
        ("newer", "later release"),
        ("program", "Program::replay"),
        ("model", "8bece1a1"),
        ("model --image other", "6273dcfe"),
        ("step --image other", "leave out --image"),
        ("step --tolerance 1", "--tolerance"),
        ("step --out step", "step"),
        ("case --events", "case file"),
    ] {
        assert_eq!(
            run_in(&folder, &format!("replay {args} --device cpu")).refuses(cause).stdout,
            ""
        );
    }
    run_in(&folder, "replay program --events").exits(0);
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_replays_what_the_cpu_recorded() {
    let folder = images::policy();
    record_policy(&folder);
    let run = run_in(&folder, "replay dump --image image --device cuda").exits(0);
    assert!(run.field("result").starts_with("ok"));
}
