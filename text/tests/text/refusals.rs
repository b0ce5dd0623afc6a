//! What is missing or broken is named.

use deltastep_image::attachment;
use deltastep_text::{Chat, Error};

use crate::fixtures::{BYTES, TURNS, open, tokenizer};

#[test]
fn a_missing_or_broken_tokenizer_is_an_error() {
    assert_eq!(open(&[]).unwrap_err(), Error::NoTokenizer);
    let panics = r#"{"normalizer": {"type": "Precompiled", "precompiled_charsmap": "?"}}"#;
    for json in [&BYTES.as_bytes()[..100], b"{}", b"\xff", panics.as_bytes()] {
        assert!(matches!(open(&[(attachment::TOKENIZER, json)]), Err(Error::Tokenizer(_))));
    }
}

#[test]
fn a_missing_or_broken_template_stands_in_the_way_of_chats_only() {
    let missing = open(&[(attachment::TOKENIZER, BYTES.as_bytes())]).unwrap();
    assert_eq!(missing.encode_chat(&Chat::new()), Err(Error::NoChatTemplate));
    let broken = tokenizer(BYTES, "{% for %}");
    assert!(matches!(broken.encode_chat(&Chat::new()), Err(Error::Template(_))));
    assert_eq!(broken.encode("the dock").unwrap(), missing.encode("the dock").unwrap());
}

#[test]
fn a_template_that_refuses_or_runs_away_says_why() {
    let message = |template, chat| tokenizer(BYTES, template).encode_chat(chat).unwrap_err();
    let (empty, chat) = (Chat::new(), Chat::new().with_message("system", ""));
    assert!(message(TURNS, &empty).to_string().contains("no messages"));
    for (template, words) in [
        (TURNS, "Nobody asked anything."),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
        ("{% set it = namespace() %}{% set it.it = it %}{{ it | tojson }}", "nested"),
        ("{{ strftime_now('%Q') }}", "%Q"),
    ] {
        let message = message(template, &chat).to_string();
        assert!(message.contains(words), "{message}");
    }
}
