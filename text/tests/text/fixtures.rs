//! The files that `tests/fixtures/text/make.py` writes, and images that hold them.

use std::io::Cursor;

use deltastep::Image;
use deltastep_image::layer::{Embedding, Head};
use deltastep_image::{About, Float, Layer, Layout, Role, Writer, attachment};
use deltastep_text::{Error, Tokenizer};

pub const BYTES: &str = include_str!("../../../tests/fixtures/text/bytes.json");
pub const PIECES: &str = include_str!("../../../tests/fixtures/text/pieces.json");
pub const RECORDED: &str = include_str!("../../../tests/fixtures/text/recorded.json");
pub const TURNS: &str = include_str!("../../../tests/fixtures/text/turns.jinja");
pub const VALUES: &str = include_str!("../../../tests/fixtures/text/values.jinja");

/// The tokenizer of the smallest language model that has these attachments.
pub fn open(attachments: &[(&str, &[u8])]) -> Result<Tokenizer, Error> {
    let mut file = Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut file, About::default()).unwrap();
    let (layout, one) = (Layout::Float(Float::F32), 1f32.to_le_bytes());
    let embedding = Layer::Embedding(Embedding { vocabulary: 1, hidden: 1 });
    let row = writer.layer("embedding", embedding, &[]).unwrap();
    writer.tensor(Role::Weight, layout, &one).unwrap();
    let head = Head { vocabulary: 1, hidden: 1, tied: true, ..Head::default() };
    writer.layer("head", Layer::Head(head), &[row]).unwrap();
    writer.tensor(Role::InputNorm, layout, &one).unwrap();
    for (name, bytes) in attachments {
        writer.attach(name, bytes).unwrap();
    }
    writer.finish().unwrap();
    Tokenizer::from_image(&Image::open(&file.get_ref()[..]).unwrap())
}

pub fn tokenizer(json: &str, template: &str) -> Tokenizer {
    let attachments = [
        (attachment::TOKENIZER, json),
        (attachment::CHAT_TEMPLATE, template),
        (attachment::SPECIAL_TOKENS, r#"{"bos_token": "<s>", "eos_token": "</s>"}"#),
    ];
    open(&attachments.map(|(name, text)| (name, text.as_bytes()))).unwrap()
}

/// The id of one of the words of a tokenizer's model.
pub fn id(json: &str, word: &str) -> u32 {
    let vocabulary = &serde_json::from_str::<serde_json::Value>(json).unwrap()["model"]["vocab"];
    let id = match vocabulary.as_array() {
        Some(words) => words.iter().position(|entry| entry[0] == word).unwrap() as u64,
        None => vocabulary[word].as_u64().unwrap(),
    };
    id as u32
}
