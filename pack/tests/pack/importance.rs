//! Which matrices the quantiser weighs by a norm.

use deltastep_image::Role;
use deltastep_pack::Options;

use crate::checkpoint::{Packed, Tensor, fixture};

/// At 4 bits, with the weights of the norm whose name ends so set to `usual`, but for every 16th.
fn with_norm(family: &str, norm: &str, (usual, rare): (f32, f32)) -> Packed {
    let mut checkpoint = fixture(family);
    let (_, tensor) = checkpoint.tensors.iter_mut().find(|it| it.0.ends_with(norm)).unwrap();
    let weight = |i| if i % 16 == 0 { rare } else { usual };
    *tensor = Tensor::f32(&tensor.shape, &(0..tensor.shape[0]).map(weight).collect::<Vec<_>>());
    checkpoint.pack_with(&Options::new().with_bits(4))
}

fn changed_matrices(first: &Packed, second: &Packed) -> Vec<String> {
    let mut changed = Vec::new();
    for record in first.image().records().map(Result::unwrap) {
        for role in record.tensors.iter().map(|tensor| tensor.role) {
            let [first, second] = [first, second].map(|it| it.tensor(&record.name, role));
            if role != Role::InputNorm && first != second {
                changed.push(format!("{} {role}", record.name));
            }
        }
    }
    changed
}

#[test]
fn a_norm_sways_the_matrices_that_read_it_and_no_others() {
    let swayed = |norm| {
        let [even, uneven] = [1.0, 3.0].map(|rare| with_norm("llama", norm, (1.0, rare)));
        changed_matrices(&even, &uneven)
    };
    assert_eq!(
        swayed("layers.0.post_attention_layernorm.weight"),
        ["layers.0.mlp gate", "layers.0.mlp up"]
    );
    assert_eq!(
        swayed("layers.0.input_layernorm.weight"),
        ["q", "k", "v"].map(|role| format!("layers.0.self_attn {role}"))
    );
    assert_eq!(swayed("model.norm.weight"), ["lm_head weight"]);
}

#[test]
fn a_tied_embedding_is_weighed_by_the_final_norm_plus_one() {
    let [even, uneven, negated] = [(0.0, 0.0), (0.0, 2.0), (-2.0, -4.0)]
        .map(|weights| with_norm("qwen3_5", "model.norm.weight", weights));
    assert_eq!(changed_matrices(&even, &uneven), ["embed_tokens weight"]);
    assert_eq!(changed_matrices(&uneven, &negated), [""; 0]);
}
