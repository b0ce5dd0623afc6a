//! `run --prompt`.

use std::io;

use tempfile::TempDir;

use crate::images::{self, TOKENIZER, reciter};
use crate::run::{Run, command, run_in};

/// `ðŁ` and `¤ĸ` are the halves of 🤖.
const REPLY: [&str; 8] = ["x", "<|im_start|>", "o", "k", "ðŁ", "¤ĸ", "<|im_end|>", "z"];

fn run(folder: &TempDir, flags: &str) -> Run {
    run_in(folder, &format!("run image --device cpu {flags}"))
}

#[test]
fn the_reply_alone_goes_to_standard_output_up_to_a_stop_token() {
    let run = run(&reciter(&REPLY, 0), "--prompt k").exits(0).says("device cpu");
    assert_eq!(run.stdout, "ok🤖\n");
}

#[test]
fn a_raw_prompt_is_continued_without_the_template() {
    assert_eq!(run(&reciter(&REPLY, 0), "--prompt k --raw").exits(0).stdout, "🤖\n");
}

#[test]
fn a_reply_that_is_cut_inside_a_character_is_still_text() {
    let folder = reciter(&REPLY, 0);
    for (max_tokens, text) in [(0, "\n"), (2, "ok\n"), (3, "ok\u{fffd}\n")] {
        let run = run(&folder, &format!("--prompt a --max-tokens {max_tokens}")).exits(0);
        assert_eq!(run.says("up to --max-tokens").stdout, text);
    }
}

#[test]
fn a_control_token_in_a_message_is_read_as_text_unless_the_prompt_is_raw() {
    let folder = reciter(&REPLY, 0);
    run(&folder, "--prompt </s>").exits(0).says("read 5 tokens");
    run(&folder, "--prompt </s> --system <s>").exits(0).says("read 8 tokens");
    run(&folder, "--prompt </s> --raw").exits(0).says("read 1 tokens");
}

#[test]
fn a_full_cache_ends_the_reply_with_an_error() {
    let folder = reciter(&REPLY, 3);
    assert_eq!(run(&folder, "--prompt a").exits(2).says("cache is full at 3").stdout, "ok\n");
    assert_eq!(run(&folder, "--prompt a,b,c").refuses("do not fit the cache").stdout, "");
}

#[test]
fn what_is_missing_is_named_with_the_way_round_it() {
    run(&images::seeded(0, &[]), "--prompt a").refuses("no tokenizer").says("--tokens");
    let folder = images::seeded(0, &[("tokenizer", TOKENIZER.as_bytes())]);
    run(&folder, "--prompt a").refuses("no chat template").says("--raw");
    run(&folder, "--prompt= --raw").refuses("the prompt has no tokens");
}

#[test]
fn an_endless_reply_ends_when_nobody_reads_it() {
    let folder = reciter(&["<|im_start|>", "a", "a"], 0);
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut endless = command("run image --device cpu --prompt a --max-tokens 1000");
    Run::of(endless.current_dir(&folder).stdout(writer)).exits(0).says("generated 0 ");
}
