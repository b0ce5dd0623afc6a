//! Streams a language model's reply to one message.
//!
//! ```sh
//! deltastep pack HuggingFaceTB/SmolLM2-135M-Instruct -o smol.dstep --bits 8
//! cargo run --release -p deltastep-text --example reply -- smol.dstep "What is a gripper?"
//! ```

use std::error::Error;
use std::fs::File;
use std::io::{self, Write};

use deltastep::{Capacity, Device, Feed, Image, Model, ModelOptions, Prefill, Results, Sampling};
use deltastep_text::{Chat, Tokenizer};

const SLOT: usize = 0;
const MAX_TOKENS: usize = 100;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [path, message] = &arguments[..] else { return Err("usage: reply IMAGE MESSAGE".into()) };

    let image = Image::open_with(File::open(path)?, &mut vec![0; 1 << 16])?;
    let tokenizer = Tokenizer::from_image(&image)?;
    let prompt = tokenizer.encode_chat(&Chat::new().with_message("user", message))?;

    let device = Device::cuda(0).unwrap_or_else(|_| Device::cpu());
    let options = ModelOptions::new(Capacity::ONE.with_prefill(64)).with_sampling();
    let footprint = image.footprint(options, &mut vec![0; image.planning_bytes()])?;
    let mut memory = vec![0; footprint.host_bytes];
    let mut model = Model::new(&device, &mut memory[..], &image, options)?;

    let (sampling, mut next) = (Sampling::new(0.3, 1).with_top_p(0.9), [0]);
    let (feed, results) =
        (Feed::tokens(&prompt).with_sampling(sampling), Results::new().with_tokens(&mut next));
    model.prefill_prompt(SLOT, &mut Prefill::new(prompt.len()), feed, results)?;

    let (mut stream, mut out) = (tokenizer.stream(), io::stdout());
    for _ in 0..MAX_TOKENS {
        let ids = next;
        if tokenizer.is_stop(ids[0]) {
            break;
        }
        write!(out, "{}", stream.push(ids[0])?)?;
        out.flush()?;
        let feed = Feed::tokens(&ids).with_sampling(sampling);
        model.decode(SLOT, feed, Results::new().with_tokens(&mut next))?;
    }
    Ok(writeln!(out, "{}", stream.finish())?)
}
