//! Mistakes in a layer list. Each is named, and leaves no image.

use super::{Desk, FLA, Fixture, SMALL, TRANSFORMERS};

/// Each case is some words of the list, others in their place, and words of the message.
#[track_caller]
fn assert_refused(fixture: &Fixture, cases: &[[&str; 3]]) {
    for [old, new, message] in cases {
        let desk = Desk::edited(fixture, old, new);
        desk.run("pack list.json -o image").refuses(message).says("list.json");
        assert_eq!(desk.read("image"), None);
    }
}

#[test]
fn an_unknown_key_or_type_is_named_with_the_known_ones() {
    assert_refused(
        &SMALL,
        &[
            [r#""outputs""#, r#""output""#, "`output` is unknown; there are `weights`, `inputs`"],
            [r#""width""#, r#""size""#, "inputs[0]: the key `size` is unknown"],
            [r#""var":"#, r#""variance":"#, "layers[0] (Normalize): the key `variance` is unknown"],
            [
                r#""bias""#,
                r#""has_bias""#,
                "layers[7] (Residual): layers[1] (Linear): the key `has_bias`",
            ],
            ["ReLU", "LSTM", "(LSTM): this type is unknown; there are Normalize,"],
        ],
    );
    assert_refused(&FLA, &[[r#""num_heads""#, r#""heads""#, "the key `heads` is unknown"]]);
}

#[test]
fn a_setting_that_makes_no_sense_is_named_with_its_value() {
    assert_refused(
        &SMALL,
        &[
            [r#""width": 5"#, r#""width": "5""#, r#"`width` is "5", but must be a whole number"#],
            [r#""width": 5"#, r#""width": 1e9"#, "from 1 to 1048576"],
            [
                "[1, 2, 4]",
                "[1, 2]",
                "`std` is [1,2], but must be the name of a tensor, a number, or 3",
            ],
            [r#"[1, 2, 4], "eps": 0.25"#, "[1, 0, 4]", "element 1 of `std` is 0"],
            [r#""var": "var""#, r#""var": "var", "std": 1"#, "either `std` or `var`"],
            [r#""max": 1,"#, r#""max": -1,"#, "`min` is -0.5, above"],
            [r#""stop": 8"#, r#""stop": 9"#, "`stop` 9 is no part of 8"],
            [r#""block.3", "eps": 0.05"#, r#""block.3""#, "(RMSNorm): it needs `eps`"],
            [r#""tanh""#, r#""fast""#, r#"must be "none" or "tanh""#],
            ["small.safetensors", "../small.safetensors", "inside the list's own folder"],
            ["small.safetensors", "absent.safetensors", "save_file"],
        ],
    );
    assert_refused(
        &FLA,
        &[
            [r#""num_v_heads": 6"#, r#""num_v_heads": 3"#, "must be a multiple of `num_heads`"],
            ["1.5", "1.1", "`expand_v` is 17.6"],
            ["-2.5", "2.5", "`lower_bound` is 2.5, but must be a number below 0"],
        ],
    );
    let relu = [r#""n_groups": 1"#, r#""n_groups": 1, "hidden_act": "relu""#, "`hidden_act`"];
    assert_refused(&TRANSFORMERS, &[relu, ["[0.3, 1.5]", "[1.5, 0.3]", "`time_step_limit`"]]);
}

#[test]
fn a_tensor_that_is_missing_left_over_or_misshapen_is_named() {
    assert_refused(
        &SMALL,
        &[
            [r#""encoder""#, r#""trunk""#, "no module `trunk`"],
            [r#""mean": "mean""#, r#""mean": "average""#, "`average` is missing"],
            [
                r#", "bias": false"#,
                "",
                "`block.1.bias` is missing; if the module has none, set `bias`",
            ],
            [r#""block.4""#, r#""block.4", "bias": false"#, "no layer uses `block.4.bias`"],
            [r#""width": 1}"#, r#""width": 2}"#, "`in_features` is 9, but the layer is given 10"],
            [
                r#""out_features": 32"#,
                r#""out_features": 8"#,
                "`encoder.weight` has the shape [32, 9]",
            ],
            [r#""scale": "scale""#, r#""scale": "var""#, "`var` has the shape [5]"],
        ],
    );
    assert_refused(
        &FLA,
        &[
            [r#""conv_bias": true, "#, "", "no layer uses `gdn_grouped.k_conv1d.bias`"],
            [r#""use_gate": false, "#, "", "set `use_gate` to false"],
            [
                r#""conv_size": 3"#,
                r#""conv_size": 4"#,
                "`gdn_grouped.q_conv1d.weight` has the shape",
            ],
        ],
    );
}

#[test]
fn ignore_covers_whole_modules_and_no_more() {
    let desk = Desk::new(&SMALL);
    let without_critic = SMALL.list.replace(r#""Linear", "module": "critic""#, r#""Tanh""#);
    let pack = |ignored: &str| {
        let keys = format!(r#""ignore": [{ignored}], "outputs""#);
        desk.write("list.json", without_critic.replace(r#""outputs""#, &keys));
        desk.run("pack list.json -o image")
    };
    pack(r#""crit""#).refuses("no layer uses `critic.bias`, `critic.weight`;");
    pack(r#""critic.bias""#).refuses("no layer uses `critic.weight`;");
    pack(r#""critic""#).exits(0);
}

#[test]
fn values_must_connect() {
    assert_refused(
        &SMALL,
        &[
            [r#""input": "pose", "#, "", "it needs `input`, because the policy has several"],
            [
                r#""input": "both""#,
                r#""input": "torque""#,
                "no input or earlier layer has the name `torque`",
            ],
            [r#""name": "gate""#, r#""name": "both""#, "the name `both` is taken"],
            [r#"["drive", "gate"]"#, r#"["drive", "both"]"#, "given 4 and 8 elements"],
            [r#"["drive", "gate"]"#, r#"["drive"]"#, "it takes two `inputs`"],
            [r#"["drive", "gate"]"#, r#"["gate", "gate"]"#, "takes the value of `drive`"],
            [r#"["torque", "value"]"#, r#"["torque", "pose"]"#, "`pose` is an input"],
            [r#"["torque", "value"]"#, r#"["value", "value"]"#, "`value` twice"],
            [r#"["torque", "value"]"#, "[]", "needs an output"],
        ],
    );
}

#[test]
fn a_pickled_state_dict_is_refused_by_name() {
    let desk = Desk::new(&SMALL);
    desk.write("small.safetensors", b"PK\x03\x04 and the rest of what torch.save writes");
    desk.run("pack list.json -o image").refuses("pickle");
}

#[test]
fn the_image_never_replaces_what_it_is_made_from() {
    let desk = Desk::new(&SMALL);
    for file in ["list.json", "small.safetensors", "rollout"] {
        desk.run(&format!("pack list.json --check rollout -o {file}")).refuses("it is the input");
    }
}
