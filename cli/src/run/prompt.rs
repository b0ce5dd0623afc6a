//! `run --prompt`. The reply is all that goes to standard output.

use std::time::Instant;

use deltastep_text::{Chat, Error, TextStream, Tokenizer};

use super::Args;
use super::sequence::{Sequence, Setting};
use crate::console;
use crate::failure::Failure;

const DEFAULT_MAX_TOKENS: usize = 256;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Input(match error {
            Error::NoTokenizer => format!("{error}; give --tokens in the place of --prompt"),
            Error::NoChatTemplate => format!("{error}; add --raw to continue the prompt as it is"),
            _ => error.to_string(),
        })
    }
}

/// Streams the reply.
pub fn run(setting: &Setting<'_>, args: &Args) -> Result<(), Failure> {
    let tokenizer = Tokenizer::from_image(setting.image)?;
    let prompt = encode(&tokenizer, args)?;
    let mut arena = Vec::new();
    let mut sequence = setting.start(&prompt, false, &mut arena)?;
    console::note(format_args!("device {}", setting.processor.device));

    let start = Instant::now();
    sequence.read_prompt(&prompt)?;
    let prompt_s = start.elapsed().as_secs_f64();

    let (mut stream, max_tokens) =
        (tokenizer.stream(), args.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS));
    let replied = reply(&mut sequence, &tokenizer, &mut stream, max_tokens);
    // After a failure too, so that its message starts on a line of its own.
    console::stream(&(stream.finish() + "\n"))?;
    let (read, generated, reply_s) =
        (prompt.len(), replied?, start.elapsed().as_secs_f64() - prompt_s);
    let end = if generated == max_tokens { ", up to --max-tokens" } else { "" };
    console::note(format_args!(
        "read {read} tokens in {prompt_s:.2} s, and generated {generated} in {reply_s:.2} s{end}"
    ));
    Ok(())
}

fn encode(tokenizer: &Tokenizer, args: &Args) -> Result<Vec<u32>, Error> {
    let text = args.prompt.as_deref().unwrap_or_default();
    if args.raw {
        return tokenizer.encode_raw(text);
    }
    let chat = args.system.iter().fold(Chat::new(), |chat, it| chat.with_message("system", it));
    tokenizer.encode_chat(&chat.with_message("user", text))
}

/// Prints tokens until one stops the reply or nobody reads on, and gives their number.
fn reply(
    sequence: &mut Sequence<'_>,
    tokenizer: &Tokenizer,
    stream: &mut TextStream<'_>,
    max_tokens: usize,
) -> Result<usize, Failure> {
    for (count, id) in sequence.generate().take(max_tokens).enumerate() {
        let id = id?;
        if tokenizer.is_stop(id) || !console::stream(&stream.push(id)?)? {
            return Ok(count);
        }
    }
    Ok(max_tokens)
}
