//! A prompt by prefill, in pieces of several sizes, beside the same prompt token by token.
//!
//! ```text
//! deltastep pack seeded:qwen3.5-0.8b --bits 4 -o model.dstep
//! cargo run --release -p deltastep-bench --example prefill -- model.dstep DEVICE TOKENS PIECE..
//! ```
//!
//! `DEVICE` is `cpu`, with a thread for each core; `cuda`; or a number of SMs, with the kernels of an Orin.

#[path = "../../cli/src/pool.rs"]
mod pool;

use std::fs::File;
use std::time::Instant;
use std::{env, thread};

use deltastep::{
    Capacity, CudaOptions, Device, Error, Feed, Image, Model, ModelOptions, Prefill, Results,
};
use deltastep_reference::Rng;
use pool::Pool;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PREFILL_RUNS: usize = 3;

/// In a snapshot, what follows the count of steps.
const SECTIONS: usize = 32;

struct Setting {
    image: Image<File>,
    device: Device,
    sms: Option<usize>,
    pool: Pool,
    prompt: Vec<u32>,
}

/// A prompt's time, and what it gave.
struct Outcome {
    seconds: f64,
    scratch_bytes: u64,
    /// The last hidden state and token, and all that the slot remembers.
    bits: (Vec<u32>, u32, Vec<u8>),
}

impl Setting {
    /// The median of so many runs of `read`, each from an empty slot.
    fn time(
        &self,
        piece_tokens: usize,
        runs: usize,
        read: impl Fn(&mut Model, Results) -> std::result::Result<(), Error>,
    ) -> Result<Outcome> {
        let Self { image, device, .. } = self;
        let capacity = Capacity::ONE.with_threads(self.pool.count()).with_prefill(piece_tokens);
        let options = ModelOptions::new(capacity).with_context(self.prompt.len());
        let options = options.with_hidden().with_sampling();
        let sizes = image.footprint(options, &mut vec![0; image.planning_bytes()])?;
        let mut arena = vec![0; device.gpu().map_or(sizes.host_bytes, |_| sizes.cuda_host_bytes)];
        let mut model = Model::new(device, &mut arena[..], image, options)?;
        model.set_threads(Some(&self.pool));
        model.set_sm_limit(self.sms)?;

        let width = image.outputs().next().ok_or("the image has no output")??.width();
        let (mut hidden, mut next, mut times) = (vec![f32::NAN; width], [0], Vec::new());
        for _ in 0..runs {
            model.reset(0)?;
            let start = Instant::now();
            read(&mut model, Results::new().with_hidden(&mut hidden[..]).with_tokens(&mut next))?;
            times.push(start.elapsed().as_secs_f64());
        }
        times.sort_by(f64::total_cmp);
        let mut snapshot = vec![0; sizes.snapshot_bytes];
        let len = model.snapshot(0, &mut snapshot)?;
        let hidden = hidden.into_iter().map(f32::to_bits).collect();
        let bits = (hidden, next[0], snapshot[SECTIONS..len].to_vec());
        Ok(Outcome { seconds: times[runs / 2], scratch_bytes: sizes.scratch_bytes, bits })
    }

    fn step(&self) -> Result<Outcome> {
        let (first, last) = self.prompt.split_at(self.prompt.len() - 1);
        self.time(0, 1, |model, results| {
            first.chunks(1).try_for_each(|id| model.decode(0, Feed::tokens(id), Results::new()))?;
            model.decode(0, Feed::tokens(last), results)
        })
    }

    fn prefill(&self, piece_tokens: usize) -> Result<Outcome> {
        self.time(piece_tokens, PREFILL_RUNS, |model, results| {
            let mut prefill = Prefill::new(self.prompt.len());
            model.prefill_prompt(0, &mut prefill, Feed::tokens(&self.prompt), results)
        })
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [path, device, tokens, pieces @ ..] = &arguments[..] else {
        return Err("give IMAGE DEVICE TOKENS PIECE..".into());
    };
    let image = Image::open_with(File::open(path)?, &mut vec![0; 1 << 20])?;
    let (vocabulary, mut rng) =
        (image.vocabulary().ok_or("that is no language model")?, Rng::new(0));
    let tokens = tokens.parse::<std::num::NonZeroUsize>()?.get();
    let prompt = (0..tokens).map(|_| rng.below(vocabulary) as u32).collect();
    let (device, sms, threads) = match device.as_str() {
        "cpu" => (Device::cpu(), None, thread::available_parallelism()?.get()),
        "cuda" => (Device::cuda(0)?, None, 1),
        sms => (
            Device::cuda_with(CudaOptions::new(0).with_max_architecture(87))?,
            Some(sms.parse()?),
            1,
        ),
    };
    println!("{device}, {tokens} tokens\n");
    let setting = Setting { image, device, sms, pool: Pool::new(threads), prompt };

    println!("| Tokens in a piece | First token, ms | Tokens/s | Times stepping | Scratch, MB |");
    println!("|---|---|---|---|---|");
    let stepped = setting.step()?;
    let print = |name: &str, Outcome { seconds, scratch_bytes, .. }: &Outcome| {
        let (ms, rate, gain) = (1e3 * seconds, tokens as f64 / seconds, stepped.seconds / seconds);
        println!(
            "| {name} | {ms:.0} | {rate:.0} | {gain:.1} | {:.0} |",
            *scratch_bytes as f64 / 1e6
        );
    };
    print("Stepping", &stepped);
    for piece in pieces {
        let prefilled = setting.prefill(piece.parse()?)?;
        if prefilled.bits != stepped.bits {
            return Err(format!("pieces of {piece} do not give the bits of stepping").into());
        }
        print(piece, &prefilled);
    }
    Ok(())
}
