//! Small images, each as the file `image` in a folder of its own.

use std::fs::{self, File};

use deltastep_image::layer::{Attention, Embedding, Frame, Head, Linear, Port};
use deltastep_image::{About, Float, Label, Layer, Layout, Name, Role, Value, Writer, attachment};
use deltastep_reference::Rng;
use tempfile::TempDir;

pub const TOKENIZER: &str = include_str!("../../../tests/fixtures/text/bytes.json");

/// A few more than the tokenizer has.
pub const VOCABULARY: usize = 320;

const F32: Layout = Layout::Float(Float::F32);

/// A language model with a cache of `context` tokens, or with 0 none, and seeded weights.
pub fn seeded(context: u32, attachments: &[(&str, &[u8])]) -> TempDir {
    let mut rng = Rng::new(1);
    language_model(32, context, attachments, |_, _, len| rng.uniform(len, -0.5, 0.5))
}

/// A language model that follows each of `words` with the next. Its chat template ends in
/// `<|im_start|>`, and `<|im_end|>` stops it.
pub fn reciter(words: &[&str], context: u32) -> TempDir {
    let template = "{% for message in messages %}{{ message.content }}{% endfor %}<|im_start|>";
    let stop = (id("<|im_end|>") as u32).to_le_bytes();
    let attachments = [
        (attachment::TOKENIZER, TOKENIZER.as_bytes()),
        (attachment::CHAT_TEMPLATE, template.as_bytes()),
        (attachment::STOP_TOKENS, &stop),
    ];
    let ids: Vec<_> = words.iter().map(|word| id(word)).collect();
    language_model(VOCABULARY as u32, context, &attachments, |layer, role, len| {
        let mut values = vec![f32::from(role == Role::InputNorm); len];
        match (layer, role) {
            (Layer::Embedding(_), _) => {
                (0..VOCABULARY).for_each(|id| values[id * VOCABULARY + id] = 1.0)
            }
            (_, Role::Weight) => {
                ids.windows(2).for_each(|it| values[it[1] * VOCABULARY + it[0]] = 1.0)
            }
            _ => {}
        }
        values
    })
}

/// A language model whose logits overflow.
pub fn overflowing() -> TempDir {
    language_model(32, 0, &[], |layer, _, len| {
        vec![if matches!(layer, Layer::Head(_)) { 1e30 } else { 1.0 }; len]
    })
}

/// A policy that maps 6 bf16 `joints` to 3 f32 `torques`.
pub fn policy() -> TempDir {
    policy_with_seed(1)
}

/// The same with these weights.
pub fn policy_with_seed(seed: u64) -> TempDir {
    let layers = [
        ("joints", Layer::Input(Port { width: 6, dtype: Float::Bf16 })),
        ("map", Layer::Linear(Linear { inputs: 6, outputs: 3, bias: true })),
        ("torques", Layer::Output(Port { width: 3, dtype: Float::F32 })),
    ];
    let about = About { family: Name::clipped("policy"), ..About::default() };
    chain(about, &layers, &[], |_, _, len| Rng::new(seed).uniform(len, -1.0, 1.0))
}

/// Changes the bytes of a folder's image.
pub fn edit(folder: &TempDir, change: impl FnOnce(&mut Vec<u8>)) {
    let path = folder.path().join("image");
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// The names in a folder, in order.
pub fn listing(folder: impl AsRef<std::path::Path>) -> Vec<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string();
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().flat_map(name).collect();
    names.sort();
    names
}

fn id(word: &str) -> usize {
    let tokenizer: serde_json::Value = serde_json::from_str(TOKENIZER).unwrap();
    tokenizer["model"]["vocab"][word].as_u64().unwrap() as usize
}

fn language_model(
    hidden: u32,
    context: u32,
    attachments: &[(&str, &[u8])],
    weights: impl FnMut(Layer, Role, usize) -> Vec<f32>,
) -> TempDir {
    let vocabulary = VOCABULARY as u32;
    let frame = Frame { hidden, residual: true, ..Frame::default() };
    let attention =
        Attention { frame, heads: 2, kv_heads: 1, head_dim: 16, ..Attention::default() };
    let mut layers = vec![
        ("embed", Layer::Embedding(Embedding { vocabulary, hidden })),
        ("attend", Layer::Attention(attention)),
        ("head", Layer::Head(Head { vocabulary, hidden, norm_eps: 1e-5, ..Head::default() })),
    ];
    layers.retain(|&(name, _)| name != "attend" || context > 0);
    let (label, family) = (Label::clipped("bay 7\x1b[2J"), Name::clipped("llama"));
    chain(About { label, family, context, cache: Float::F32 }, &layers, attachments, weights)
}

/// Each layer takes the value of the one before.
fn chain(
    about: About,
    layers: &[(&str, Layer)],
    attachments: &[(&str, &[u8])],
    mut weights: impl FnMut(Layer, Role, usize) -> Vec<f32>,
) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut writer =
        Writer::new(File::create(folder.path().join("image")).unwrap(), about).unwrap();
    let mut last: Option<Value> = None;
    for &(name, layer) in layers {
        last = Some(writer.layer(name, layer, last.as_slice()).unwrap());
        for need in layer.needs() {
            let values = weights(layer, need.role, need.shape.elements() as usize);
            let bytes: Vec<_> = values.into_iter().flat_map(f32::to_le_bytes).collect();
            writer.tensor(need.role, F32, &bytes).unwrap();
        }
    }
    for (name, bytes) in attachments {
        writer.attach(name, bytes).unwrap();
    }
    writer.finish().unwrap();
    folder
}
