//! `run --tokens`. It never reads the tokenizer.

use deltastep_pack::OutputFile;
use deltastep_reference::Digest;

use super::logits::LogitsFile;
use super::sequence::Setting;
use crate::failure::Failure;
use crate::{console, memory};

/// Token ids. clap would take a bare `Vec` for an option that may be repeated.
#[derive(Clone)]
pub struct Ids(Vec<u32>);

/// Parses ids that commas separate.
pub fn parse(text: &str) -> Result<Ids, String> {
    let id = |word: &str| {
        let expected = "expected whole numbers from 0, such as 1,2,3";
        word.parse().map_err(|_| format!("{word:?} is not a token id; {expected}"))
    };
    text.split(',').map(str::trim).map(id).collect::<Result<_, _>>().map(Ids)
}

/// Steps `ids`, and prints the digest of their logits and the ids that follow.
pub fn run(
    setting: &Setting<'_>,
    Ids(ids): &Ids,
    out: Option<OutputFile>,
    max_tokens: Option<usize>,
) -> Result<(), Failure> {
    let mut arena = Vec::new();
    let mut sequence = setting.start(ids, true, &mut arena)?;
    let mut file =
        out.map(|out| LogitsFile::new(&out, ids.len(), setting.vocabulary)).transpose()?;
    console::field("device", &setting.processor.device)?;
    console::field("tokens", ids.len())?;

    let (mut logits, mut digest) = (memory::filled(0.0, setting.vocabulary)?, Digest::new());
    for &id in ids {
        sequence.read(id, Some(&mut logits))?;
        digest.update(&logits);
        file.as_mut().map_or(Ok(()), |file| file.append(&logits))?;
    }
    console::field("digest", digest)?;
    let next = sequence.generate().take(max_tokens.unwrap_or(1));
    console::field("next", console::list(next.collect::<Result<Vec<_>, _>>()?))?;
    file.map_or(Ok(()), LogitsFile::finish)
}
