//! Spoilt images, also with their checksums put right, are refused or run. Nothing panics, allocates
//! or, which the CPU executor checks, reaches out of bounds.
//!
//! `FUZZ_ROUNDS=100000 cargo test -p deltastep-tests --test models fuzz` searches for longer.

use std::cell::Cell;

use deltastep::{
    Capacity, Device, Error, Feed, Image, Model, ModelOptions, ReadError, Reader, Results,
};
use deltastep_image::layer::Attachment;
use deltastep_image::{Layer, Scalar, Value, attachment};
use deltastep_reference::Rng;
use deltastep_tests::fuzz::{SIZES, pick};
use deltastep_tests::{Values, allocations};

use crate::image::{HEADER_BYTES, directory_start, repair};
use crate::samples;
use crate::sketch::Sketch;

const FLOATS: [f32; 9] = [0.0, -0.0, -1.0, 1.0, 1e-45, 1e-30, f32::MAX, f32::INFINITY, f32::NAN];
const WORDS: [&str; 8] = ["none", "silu", "sigmoid", "softmax", "llama3", "f32", "bf16", "tanh"];

/// The most elements in the weights of a sketch that is written out.
const MAX_ELEMENTS: u64 = 100_000;

/// Lends each round an arena.
fn fuzz(usual_rounds: u64, mut round: impl FnMut(&mut Rng, &mut [u8]) -> bool) {
    let mut memory = vec![0; 4 << 20];
    deltastep_tests::fuzz::fuzz(usual_rounds, |rng| round(rng, &mut memory));
}

/// Does all that a program can do with an image, and says whether its model stepped.
fn exercise(image: Result<Image<impl Reader>, Error>, rng: &mut Rng, memory: &mut [u8]) -> bool {
    let Ok(image) = image else { return false };
    let (_, device) = Device::each_cpu().nth(rng.below(Device::each_cpu().count())).unwrap();
    let tokens = 1 + rng.below(2);
    let mut options = ModelOptions::new(Capacity::ONE.with_tokens(tokens));
    if image.vocabulary().is_some() && rng.below(2) == 0 {
        options = options.with_embeddings().with_hidden().with_logits().with_mask();
    }
    let mut model = None;
    let allocations = allocations::during(|| {
        let _ = (image.stop_tokens().count(), image.attachment_bytes("notes"));
        let _ = (image.read_attachment("notes", 60, &mut [0; 9]), image.verify_identity(memory));
        if image.footprint(options, memory).is_ok() {
            model = Model::new(&device, memory, &image, options).ok();
        }
    });
    assert_eq!(allocations, 0);
    let Some(mut model) = model else { return false };

    if image.vocabulary().is_some() {
        let feed = Feed::tokens(&[1, 0][..tokens]);
        return (0..2).all(|_| model.decode_batch(&[0], tokens, feed, Results::new()).is_ok());
    }
    let _ = model.check_rollout(&image, 0, &mut [0.0; 64]);
    let values = |port: deltastep::Port| {
        Values::new(&vec![0.5; tokens * port.width().min(1 << 20)], port.dtype())
    };
    let inputs: Vec<_> = image.inputs().flatten().map(values).collect();
    let mut outputs: Vec<_> = image.outputs().flatten().map(values).collect();
    let inputs: Vec<_> = inputs.iter().map(Into::into).collect();
    let mut outputs: Vec<_> = outputs.iter_mut().map(Into::into).collect();
    model.step_batch(&[0], tokens, &inputs, &mut outputs).is_ok()
}

/// Changes a few bytes, most often in the directory.
fn spoil(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let start = directory_start(bytes);
    for _ in 0..1 + rng.below(2) {
        let (from, to) = match rng.below(8) {
            0 => (0, HEADER_BYTES),
            1 => (HEADER_BYTES, start),
            _ => (start, bytes.len()),
        };
        let at = from + rng.below(to - from - 4);
        match rng.below(8) {
            0..=2 => bytes[at] ^= 1 << rng.below(8),
            3 => bytes[at] = rng.next_u64() as u8,
            4 => bytes[at..at + 4].copy_from_slice(&pick(rng, &SIZES).to_le_bytes()),
            5 => bytes[at..at + 4].copy_from_slice(&pick(rng, &FLOATS).to_le_bytes()),
            6 if at >= start => drop(bytes.drain(at..at + 1 + rng.below(4))),
            _ => {
                let (source, len) = (start + rng.below(bytes.len() - start - 32), rng.below(32));
                let copy = bytes[source..source + len].to_vec();
                let at = at.max(start);
                bytes.splice(at..at, copy);
            }
        }
    }
}

#[test]
fn spoilt_bytes_with_right_checksums_do_no_harm() {
    let mut checked = samples::policy();
    // The tolerance, a size for each output, and two steps.
    let bytes = 4 * (1 + 2 + 2 * (3 + 5 + 6 + 2));
    checked.add(attachment::ROLLOUT, Layer::Attachment(Attachment { bytes }), &[]);
    let sound = [samples::language().bytes(), samples::policy().bytes(), checked.bytes()];
    fuzz(3000, |rng, memory| {
        let sound = &sound[rng.below(3)];
        let mut bytes = sound.clone();
        spoil(&mut bytes, rng);
        repair(&mut bytes, sound);
        exercise(Image::open(&bytes[..]), rng, memory)
    });
}

/// Gives the first bytes for some reads, and then the second.
struct Fickle<'f>([&'f [u8]; 2], &'f Cell<usize>);

impl Reader for Fickle<'_> {
    fn size_bytes(&self) -> Result<u64, ReadError> {
        self.0[0].size_bytes()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), ReadError> {
        let left = self.1.replace(self.1.get().saturating_sub(1));
        self.0[usize::from(left == 0)].read_at(offset, buffer)
    }
}

#[test]
fn bytes_that_change_after_they_were_verified_do_no_harm() {
    let sound = [samples::language().bytes(), samples::policy().bytes()];
    fuzz(1000, |rng, memory| {
        let (sound, sound_reads) = (&sound[rng.below(2)], Cell::new(usize::MAX));
        let mut spoilt = sound.clone();
        spoil(&mut spoilt, rng);
        let image = Image::open(Fickle([sound, &spoilt], &sound_reads));
        sound_reads.set(rng.below(100));
        exercise(image, rng, memory)
    });
}

/// Changes a setting in one record, or in all that have it.
fn unsettle(sketch: &mut Sketch, rng: &mut Rng) {
    let (number, mut settings) = (rng.below(sketch.records.len()), Vec::new());
    sketch.records[number].1.settings(&mut |name, value| {
        let other = match value {
            Scalar::Integer(size) if rng.below(2) == 0 => Scalar::Integer(size ^ 1 << rng.below(3)),
            Scalar::Integer(_) => Scalar::Integer(pick(rng, &SIZES)),
            Scalar::Float(_) => Scalar::Float(pick(rng, &FLOATS)),
            Scalar::Text(_) => Scalar::Text(pick(rng, &WORDS)),
        };
        settings.push((name, other));
    });
    let Some(&(name, value)) = settings.get(rng.below(settings.len())) else { return };
    let is_everywhere = name == "hidden" || name == "vocabulary" || rng.below(4) == 0;
    for (other, (_, layer, _)) in sketch.records.iter_mut().enumerate() {
        if is_everywhere || other == number {
            // A value that the format refuses leaves the setting as it was.
            let _ = layer.set(name, value);
        }
    }
}

#[test]
fn any_settings_with_tensors_to_match_do_no_harm() {
    fuzz(600, |rng, memory| {
        let layer = pick(rng, &samples::framed_layers());
        let head = deltastep_image::layer::Head { tied: rng.below(2) == 0, ..samples::HEAD };
        let is_policy = rng.below(4) == 0;
        let mut sketch =
            if is_policy { samples::policy() } else { samples::language_model(&[layer], head) };
        for _ in 0..1 + rng.below(4) {
            unsettle(&mut sketch, rng);
        }
        if rng.below(4) == 0 {
            let number = rng.below(sketch.records.len());
            let inputs = &mut sketch.records[number].2;
            inputs.iter_mut().for_each(|input| *input = Value(rng.below(number) as u32));
        }
        if sketch.about.context > 0 && rng.below(4) == 0 {
            sketch.about.context = pick(rng, &SIZES);
        }
        let needs = sketch.records.iter().flat_map(|(_, layer, _)| Layer::needs(layer));
        if needs.map(|need| need.shape.elements()).fold(0, u64::saturating_add) > MAX_ELEMENTS {
            return false;
        }
        let Ok(bytes) = sketch.try_bytes() else { return false };
        let image = Image::open(&bytes[..]);
        assert!(image.is_ok(), "the reader refuses what the writer wrote: {image:?}");
        exercise(image, rng, memory)
    });
}
