//! The same text and ids as transformers gives.

use std::collections::BTreeMap;

use deltastep_text::Chat;
use serde::Deserialize;

use crate::fixtures::{BYTES, PIECES, RECORDED, TURNS, VALUES, tokenizer};

#[derive(Deserialize)]
struct Recorded {
    texts: Vec<RecordedText>,
    chats: Vec<RecordedChat>,
}

#[derive(Deserialize)]
struct RecordedText {
    text: String,
    ids: Vec<u32>,
}

#[derive(Deserialize)]
struct RecordedChat {
    template: String,
    /// In minijinja's values, which keep the order of keys.
    chat: BTreeMap<String, minijinja::Value>,
    text: String,
    ids: Vec<u32>,
}

fn recorded() -> [(&'static str, Recorded); 2] {
    let mut all: BTreeMap<&str, Recorded> = serde_json::from_str(RECORDED).unwrap();
    [(BYTES, "bytes"), (PIECES, "pieces")].map(|(json, name)| (json, all.remove(name).unwrap()))
}

#[test]
fn raw_text_gets_transformers_ids() {
    for (json, recorded) in recorded() {
        let tokenizer = tokenizer(json, TURNS);
        for RecordedText { text, ids } in recorded.texts {
            assert_eq!(tokenizer.encode_raw(&text).unwrap(), ids, "{text:?}");
        }
    }
}

#[test]
fn chats_get_transformers_text_and_ids_whatever_the_templates_line_ends() {
    for (json, recorded) in recorded() {
        for RecordedChat { template, chat: mut variables, text, ids } in recorded.chats {
            let messages = variables.remove("messages").unwrap().try_iter().unwrap();
            let chat = messages.fold(Chat::new(), Chat::with_structured_message);
            let chat = variables.iter().fold(chat, |chat, it| chat.with_variable(it.0, it.1));
            let source = if template == "turns" { TURNS } else { VALUES };
            for line_end in ["\n", "\r\n"] {
                let tokenizer = tokenizer(json, &source.replace('\n', line_end));
                assert_eq!(tokenizer.render_chat(&chat).unwrap(), text);
                assert_eq!(tokenizer.encode_chat(&chat).unwrap(), ids, "{text}");
            }
        }
    }
}
