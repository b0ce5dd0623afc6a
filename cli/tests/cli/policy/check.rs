//! Every type of layer against its own library, and what `--check` and `selftest` notice.

use deltastep_image::{About, Float, Layer, Role, Writer, attachment, layer};
use tempfile::TempDir;

use super::{Desk, FLA, SMALL, TRANSFORMERS, marked};
use crate::run::run_in;

/// Well below the default, since both sides work in f32.
const STRICT: &str = "--tolerance 2e-5";

#[test]
fn layers_without_state_match_pytorch() {
    assert_eq!(marked(&Desk::new(&SMALL).check(STRICT).exits(0), "ok "), ["torque", "value"]);
}

#[test]
fn flas_layers_match_flas_own_output() {
    assert_eq!(marked(&Desk::new(&FLA).check(STRICT).exits(0), "ok ").len(), 7);
}

#[test]
fn transformers_layers_match_its_output() {
    assert_eq!(marked(&Desk::new(&TRANSFORMERS).check(STRICT).exits(0), "ok ").len(), 5);
}

#[test]
#[ignore = "needs a GPU"]
fn every_type_of_layer_passes_the_self_test_on_a_gpu() {
    for fixture in [SMALL, FLA, TRANSFORMERS] {
        let desk = Desk::new(&fixture);
        desk.check(STRICT).exits(0);
        run_in(&desk.0, "selftest image --device cuda").exits(0);
    }
}

#[test]
fn a_wrong_setting_that_no_shape_betrays_fails_its_own_output() {
    for (fixture, old, new, output) in [
        (&FLA, r#""allow_neg_eigval": true, "o"#, r#""o"#, "gdn_grouped"),
        (&FLA, r#""allow_neg_eigval": true, "n"#, r#""n"#, "kda_grouped"),
        (&FLA, r#""sigmoid""#, r#""swish""#, "gdn_grouped"),
        (&FLA, "0.002", "1e-5", "gdn_grouped"),
        (&FLA, "-2.5", "null", "kda_bounded"),
        (&TRANSFORMERS, "[0.3, 1.5]", "[0.3, Infinity]", "mamba_limited"),
        (&SMALL, r#""approximate": "tanh""#, r#""approximate": "none""#, "torque"),
    ] {
        let desk = Desk::edited(fixture, old, new);
        let run = desk.check(STRICT).exits(1).says(&format!("`{output}` is above"));
        assert_eq!(marked(&run, "FAIL"), [output]);
        assert_eq!(desk.read("image"), None);
    }
}

#[test]
fn one_wrong_element_late_in_a_rollout_is_found_and_the_older_image_stays() {
    let desk = Desk::new(&SMALL);
    desk.write("image", "older");
    desk.change_rollout(|it| it.get_mut("torque").unwrap().1[(20 + 17) * 4 + 2] += 0.01);
    let run = desk.check("").exits(1);
    assert!(run.field("FAIL").contains("(sequence 1, step 17, element 2)"), "{run:#?}");
    assert_eq!(marked(&run, "ok "), ["value"]);
    assert_eq!(desk.read("image").unwrap(), b"older");
}

#[test]
fn quantised_weights_need_a_wider_tolerance_which_the_image_keeps() {
    let desk = Desk::new(&SMALL);
    desk.check("--bits 8").exits(1).says("raise --tolerance");
    desk.check("--bits 8 --tolerance 0.1").exits(0);
    assert!(desk.run("selftest image").exits(0).field("error").ends_with("of at most 1e-1"));
}

#[test]
fn one_sequence_needs_no_axis_of_its_own_and_neither_does_one_number() {
    let desk = Desk::new(&SMALL);
    desk.change_rollout(|tensors| {
        for (shape, values) in tensors.values_mut() {
            values.truncate(values.len() / 2);
            *shape = shape[1..].iter().copied().filter(|&size| size != 1).collect();
        }
    });
    assert!(desk.check(STRICT).exits(0).field("rollout").starts_with("1 sequence of 20 steps"));
    desk.run("run image --inputs rollout --outputs out").exits(0);
    assert_eq!(desk.floats("out")["value"].0, [20, 1]);
}

#[test]
fn a_list_gives_the_same_image_however_an_editor_saves_it() {
    let images = [SMALL.list.to_owned(), format!("\u{feff}{}", SMALL.list.replace('\n', "\r\n"))];
    let images = images.map(|list| {
        let desk = Desk::new(&SMALL);
        desk.write("list.json", list);
        desk.check("").exits(0);
        desk.read("image").unwrap()
    });
    assert!(images[0] == images[1]);
}

#[test]
fn the_library_packs_the_same_image_as_the_command() {
    let desk = Desk::new(&SMALL);
    desk.run("pack list.json -o image").exits(0).says("--check");
    let [list, image] = ["list.json", "other"].map(|name| desk.0.path().join(name));
    deltastep_pack::pack(list, image, &Default::default(), |_| ()).unwrap();
    assert!(desk.read("image") == desk.read("other"));
    desk.run("selftest image").refuses("has no rollout");
}

#[test]
fn an_image_that_contradicts_its_rollout_fails_the_self_test() {
    let mut file = std::io::Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut file, About::default()).unwrap();
    let port = layer::Port { width: 1, dtype: Float::F32 };
    let x = writer.layer("x", Layer::Input(port), &[]).unwrap();
    let gain = Layer::Linear(layer::Linear { inputs: 1, outputs: 1, bias: false });
    let y = writer.layer("gain", gain, &[x]).unwrap();
    let f32s = deltastep_image::Layout::Float(Float::F32);
    writer.tensor(Role::Weight, f32s, &2f32.to_le_bytes()).unwrap();
    writer.layer("torque", Layer::Output(port), &[y]).unwrap();
    let rollout = [0.01, 4.0, 1.0, 2.0, 3.0, 7.0].map(f32::to_le_bytes);
    writer.attach(attachment::ROLLOUT, rollout.as_flattened()).unwrap();
    writer.finish().unwrap();

    let desk = Desk(TempDir::new().unwrap());
    desk.write("image", file.into_inner());
    desk.run("selftest image").exits(1).says("torque: output 0 is off by 2.5e-1 at step 1");
}
