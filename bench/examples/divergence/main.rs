//! How far quantising moves a trained model's predictions, beside plain min/max rounding.
//!
//! ```text
//! cargo run --release --package deltastep-bench --example divergence -- SOURCE [BITS..]
//! ```
//!
//! Every image reads `text.txt`, and its prediction after each token is held against that of the
//! image with 32 bits. It runs on the first GPU, or else on one core; the figures are the same.

mod min_max;

use std::fs::{self, File};
use std::iter::zip;
use std::path::Path;
use std::process::ExitCode;

use deltastep::{Capacity, Device, Feed, Image, Model, ModelOptions, Results};
use deltastep_pack::{Options, pack};
use deltastep_text::Tokenizer;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const TEXT: &str = include_str!("text.txt");
const WIDTHS: [u8; 6] = [8, 6, 5, 4, 3, 2];
const TOKENS_IN_A_CALL: usize = 8;

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(2)
    })
}

/// Prints a table in Markdown, and fails if min/max rounding wins at any width.
fn run() -> Result<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    let source = arguments.next().ok_or("name a checkpoint's folder or id, and then any widths")?;
    let asked: Vec<u8> =
        arguments.map(|bits| bits.parse()).collect::<std::result::Result<_, _>>()?;
    let device = Device::cuda(0).unwrap_or_else(|_| Device::cpu());
    let folder = tempfile::tempdir()?;
    let [exact, ours, plain] = ["exact", "ours", "plain"].map(|name| folder.path().join(name));

    pack(&source, &exact, &Options::new().with_bits(32), |_| ())?;
    let tokens = Tokenizer::from_image(&open(&exact)?)?.encode_raw(TEXT)?;
    let expected = predict(&device, &exact, &tokens)?;
    println!("{source}, {} tokens\n", tokens.len());
    println!("| Bits | MB | Weight error | KL | KL, min/max | Top-1 | Top-1, min/max |");
    println!("|---|---|---|---|---|---|---|");

    let mut status = ExitCode::SUCCESS;
    for &bits in if asked.is_empty() { &WIDTHS } else { &asked[..] } {
        let report = pack(&source, &ours, &Options::new().with_bits(bits), |_| ())?;
        min_max::write(&exact, &ours, &plain)?;
        let (kl, top_1) = compare(&predict(&device, &ours, &tokens)?, &expected);
        let (plain_kl, plain_top_1) = compare(&predict(&device, &plain, &tokens)?, &expected);
        let (size_mb, error) = (fs::metadata(&ours)?.len() as f64 / 1e6, 100.0 * report.error);
        let decimals = (2.0 - kl.log10().floor()).clamp(0.0, 9.0) as usize;
        println!(
            "| {bits} | {size_mb:.0} | {error:.2}% | {kl:.decimals$} | {plain_kl:.decimals$} | \
             {top_1:.1}% | {plain_top_1:.1}% |"
        );
        if kl > plain_kl {
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

fn open(path: &Path) -> Result<Image<File>> {
    Ok(Image::open_with(File::open(path)?, &mut vec![0; 1 << 20])?)
}

/// The logits after each token.
fn predict(device: &Device, path: &Path, tokens: &[u32]) -> Result<Vec<Vec<f32>>> {
    let image = open(path)?;
    let options = ModelOptions::new(Capacity::ONE.with_tokens(TOKENS_IN_A_CALL));
    let footprint = image.footprint(options, &mut vec![0; image.planning_bytes()])?;
    let mut memory = vec![0; footprint.host_bytes];
    let mut model = Model::new(device, &mut memory[..], &image, options)?;
    let vocabulary = image.vocabulary().ok_or("the source is no language model")?;

    let mut rows = Vec::new();
    for ids in tokens.chunks(TOKENS_IN_A_CALL) {
        let mut logits = vec![f32::NAN; ids.len() * vocabulary];
        let results = Results::new().with_logits(&mut logits[..]);
        model.decode_batch(&[0], ids.len(), Feed::tokens(ids), results)?;
        rows.extend(logits.chunks(vocabulary).map(<[f32]>::to_vec));
    }
    Ok(rows)
}

/// The mean of KL(expected ‖ actual) in nats, and how often the likeliest tokens agree, in percent.
fn compare(actual: &[Vec<f32>], expected: &[Vec<f32>]) -> (f64, f64) {
    let likeliest = |row: &[f32]| (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b]));
    let (mut kl, mut agreed) = (0.0, 0.0);
    for (actual, expected) in zip(actual, expected) {
        let pairs = zip(log_probabilities(expected), log_probabilities(actual));
        kl += pairs.map(|(p, q)| p.exp() * (p - q)).sum::<f64>();
        agreed += f64::from(likeliest(actual) == likeliest(expected));
    }
    (kl / expected.len() as f64, 100.0 * agreed / expected.len() as f64)
}

fn log_probabilities(logits: &[f32]) -> impl Iterator<Item = f64> {
    let logits = logits.iter().copied().map(f64::from);
    let greatest = logits.clone().fold(f64::MIN, f64::max);
    let shift = greatest + logits.clone().map(|logit| (logit - greatest).exp()).sum::<f64>().ln();
    logits.map(move |logit| logit - shift)
}
