//! The tokenizer, the chat template and the stop tokens.

use deltastep_image::attachment::{CHAT_TEMPLATE, SPECIAL_TOKENS, STOP_TOKENS, TOKENIZER};
use serde_json::{Value, json};

use crate::checkpoint::{Checkpoint, Packed, fixture};

const GENERATION: &str = "generation_config.json";
const TOKENIZER_FILE: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const TEMPLATE_FILE: &str = "chat_template.jinja";

fn stops(packed: &Packed) -> Vec<u32> {
    let bytes = packed.attachment(STOP_TOKENS).unwrap_or_default();
    bytes.as_chunks().0.iter().map(|&id| u32::from_le_bytes(id)).collect()
}

fn with_stops(config: Value, generation: Value) -> Checkpoint {
    fixture("llama")
        .configured(json!({"eos_token_id": config}))
        .patched(GENERATION, json!({"eos_token_id": generation}))
}

#[test]
fn the_stop_tokens_of_every_source_count() {
    let tokenizers = [
        json!({"model": {"vocab": {"</s>": 1}}, "added_tokens": [{"id": 7, "content": "</s>"}]}),
        json!({"model": {"vocab": {"a": 1, "</s>": 7}}}),
        json!({"model": {"vocab": "a b c d e f g </s>".split(' ').map(|it| (it, 0)).collect::<Vec<_>>()}}),
    ];
    let source =
        with_stops(json!(5), json!([5, 6])).patched(TOKENIZER_CONFIG, json!({"eos_token": "</s>"}));
    for tokenizer in tokenizers {
        let packed = source.clone().with_file(TOKENIZER_FILE, tokenizer.to_string()).pack();
        assert_eq!(stops(&packed), [5, 6, 7], "{tokenizer}");
    }
    let listed = json!({"added_tokens_decoder": {"7": {"content": "</s>"}, "8": {"content": "a"}}});
    let tiktoken = source.patched(TOKENIZER_CONFIG, listed).without_file(TOKENIZER_FILE);
    assert_eq!(stops(&tiktoken.pack()), [5, 6, 7]);

    let nested = fixture("qwen3_5")
        .configured(json!({"eos_token_id": 1, "text_config": {"eos_token_id": 2}}));
    assert_eq!(stops(&nested.pack()), [1, 2, 256]);
}

#[test]
fn a_stop_token_that_the_model_cannot_give_is_left_out_with_a_note() {
    let packed = with_stops(json!(259), json!([-1, 258])).pack();
    assert_eq!(stops(&packed), [256, 258]);
    packed.notes("[-1, 259]");
    with_stops(json!(5), json!("six")).is_refused(&[GENERATION, "eos_token_id"]);
}

#[test]
fn the_tokenizer_is_attached_with_its_meaning_unchanged() {
    let source = fixture("llama").patched(TOKENIZER_FILE, json!({"spaced": [" a \" b \\", " "]}));
    let packed = source.pack();
    let attached: Value = serde_json::from_slice(packed.attachment(TOKENIZER).unwrap()).unwrap();
    assert_eq!(attached, source.json(TOKENIZER_FILE));
    assert_eq!(packed.attachment(CHAT_TEMPLATE).unwrap(), source.files[TEMPLATE_FILE]);
    assert_eq!(packed.attachment(SPECIAL_TOKENS).unwrap(), br#"{"eos_token":"<|end|>"}"#);
}

#[test]
fn the_template_and_the_special_tokens_may_stand_in_older_places() {
    let llama = fixture("llama");
    let template = str::from_utf8(&llama.files[TEMPLATE_FILE]).unwrap();
    let named =
        json!([{"name": "tool_use", "template": "x"}, {"name": "default", "template": template}]);
    let (bare, plain) =
        (llama.clone().without_file(TEMPLATE_FILE), json!({"chat_template": template}));
    bare.clone().with_file("chat_template.json", plain.to_string()).packs_as(&llama);
    bare.clone().patched(TOKENIZER_CONFIG, plain).packs_as(&llama);
    bare.patched(TOKENIZER_CONFIG, json!({"chat_template": named})).packs_as(&llama);
    llama.clone().patched(TOKENIZER_CONFIG, json!({"chat_template": "stale"})).packs_as(&llama);

    let map = json!({"eos_token": {"content": "<|end|>"}}).to_string();
    let older = llama.clone().without_file(TOKENIZER_CONFIG);
    older.with_file("special_tokens_map.json", map).packs_as(&llama);
}

#[test]
fn a_source_without_a_readable_tokenizer_still_packs() {
    let llama = || fixture("llama");
    for source in [
        llama().without_file(TOKENIZER_FILE).with_file("tokenizer.model", "sentencepiece"),
        llama().with_file(TOKENIZER_FILE, "{\"model\": {"),
        llama().with_file(TOKENIZER_FILE, "{}"),
    ] {
        let packed = source.pack();
        packed.notes("takes token ids, but no text");
        packed.notes(TOKENIZER_FILE);
        assert_eq!((packed.attachment(TOKENIZER), stops(&packed)), (None, vec![256]));
    }
}
