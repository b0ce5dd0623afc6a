//! Streamed text never breaks a character.

use crate::fixtures::{BYTES, PIECES, TURNS, id, tokenizer};

/// What each of `words` lets out, and then the end.
fn pieces(json: &str, words: &[&str]) -> Vec<String> {
    let tokenizer = tokenizer(json, TURNS);
    let mut stream = tokenizer.stream();
    let mut pieces: Vec<_> =
        words.iter().map(|word| stream.push(id(json, word)).unwrap()).collect();
    pieces.push(stream.finish());
    pieces
}

// A byte-level vocabulary spells the bytes F0 9F A4 96 as ð Ł ¤ ĸ.

#[test]
fn a_character_that_spans_tokens_comes_out_with_the_last() {
    assert_eq!(pieces(BYTES, &["ðŁ", "¤ĸ"]), ["", "🤖", ""]);
    assert_eq!(pieces(PIECES, &["<0xF0>", "<0x9F>", "<0xA4>", "<0x96>"]), ["", "", "", "🤖", ""]);
}

#[test]
fn a_whole_character_does_not_wait_for_the_next() {
    assert_eq!(pieces(BYTES, &["ðŁ", "¤ĸðŁ", "¤ĸðŁ", "¤ĸ"]), ["", "🤖", "🤖", "🤖", ""]);
}

#[test]
fn bytes_that_never_become_a_character_are_replaced_and_spoil_no_other() {
    assert_eq!(pieces(BYTES, &["ðŁ", "a", "ðŁ"]), ["", "\u{fffd}a", "", "\u{fffd}"]);
    assert_eq!(
        pieces(PIECES, &["<0xC3>", "<0xA9>", "<0xFF>", "a"]),
        ["", "é", "", "\u{fffd}a", ""]
    );
}

#[test]
fn only_the_first_word_loses_its_space_and_control_tokens_have_no_text() {
    assert_eq!(pieces(PIECES, &["▁the", "<s>", "▁dock", "▁the"]), ["the", "", " dock", " the", ""]);
}

#[test]
fn any_text_comes_through_whole() {
    let text = "  the dock é🤖🤖 日本語 \u{fffd} a\n\n ";
    for json in [BYTES, PIECES] {
        let tokenizer = tokenizer(json, TURNS);
        for (start, _) in text.char_indices() {
            let (ids, mut stream) = (tokenizer.encode(&text[start..]).unwrap(), tokenizer.stream());
            let streamed: String = ids.iter().map(|&id| stream.push(id).unwrap()).collect();
            assert_eq!(streamed + &stream.finish(), tokenizer.decode(&ids).unwrap());
        }
    }
}

#[test]
fn any_ids_stream_as_they_decode_even_those_that_pad_the_vocabulary() {
    let tokenizer = tokenizer(BYTES, TURNS);
    let ids: Vec<u32> = (0..4000u32).map(|index| index.wrapping_mul(index ^ 77) % 331).collect();
    let mut stream = tokenizer.stream();
    let streamed: String = ids.iter().map(|&id| stream.push(id).unwrap()).collect();
    assert_eq!(streamed + &stream.finish(), tokenizer.decode(&ids).unwrap());
}
