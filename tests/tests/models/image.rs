//! Opening an image: what it tells, and what is refused.

use std::cell::Cell;
use std::io::Write;

use deltastep::{Device, Dtype, Error, Image, ImageErrorKind, Port, ReadError, Reader};
use deltastep_image::{Role, Value};
use deltastep_tests::assert_same_bits;
use sha2::{Digest, Sha256};

use crate::samples::{self, CONTEXT, HIDDEN, VOCABULARY};
use crate::sketch::{tensor, trace};

// The places of the header's fields are those of docs/image-format.md.
pub const HEADER_BYTES: usize = 128;

pub fn directory_start(bytes: &[u8]) -> usize {
    u64::from_le_bytes(bytes[16..24].try_into().unwrap()) as usize
}

fn find(bytes: &[u8], pattern: &[u8]) -> Option<usize> {
    bytes.windows(pattern.len()).position(|window| window == pattern)
}

/// Puts the size and all checksums right in `bytes`, which were `sound` before they were changed.
pub fn repair(bytes: &mut [u8], sound: &[u8]) {
    let start = directory_start(sound);
    let (data, directory) = bytes.split_at_mut(start);
    if data[HEADER_BYTES..] != sound[HEADER_BYTES..start] {
        let image = deltastep_image::Image::open(sound, &mut [0; 4096]).unwrap();
        for tensor in image.records().flat_map(|record| record.unwrap().tensors) {
            let entry = [&tensor.offset.to_le_bytes()[..], &tensor.checksum.to_le_bytes()].concat();
            let checksum =
                crc32fast::hash(&data[tensor.offset as usize..tensor.extent().end as usize]);
            if let Some(at) = find(directory, &entry).filter(|_| checksum != tensor.checksum) {
                directory[at + 8..at + 12].copy_from_slice(&checksum.to_le_bytes());
            }
        }
    }
    data[24..32].copy_from_slice(&((start + directory.len()) as u64).to_le_bytes());
    data[64..68].copy_from_slice(&crc32fast::hash(directory).to_le_bytes());
    let checksum = crc32fast::hash(&data[..124]);
    data[124..128].copy_from_slice(&checksum.to_le_bytes());
}

fn refusal(reader: impl Reader) -> (ImageErrorKind, String) {
    match Image::open(reader) {
        Err(Error::Image(error)) => (error.kind(), error.to_string()),
        other => panic!("it was not refused: {other:?}"),
    }
}

/// The language sample, with the first `old` in its directory replaced.
fn edited(old: &[u8], new: &[u8]) -> Vec<u8> {
    let sound = samples::language().bytes();
    let (mut bytes, start) = (sound.clone(), directory_start(&sound));
    let at = start + find(&sound[start..], old).unwrap();
    bytes.splice(at..at + old.len(), new.iter().copied());
    repair(&mut bytes, &sound);
    bytes
}

fn listed(ports: impl Iterator<Item = Result<Port, Error>>) -> Vec<(String, usize, Dtype)> {
    ports.map(Result::unwrap).map(|port| (port.name().into(), port.width(), port.dtype())).collect()
}

#[test]
fn a_language_model_tells_its_sizes_label_and_stop_tokens() {
    let sketch = samples::language();
    let bytes = sketch.bytes();
    let image = Image::open(&bytes[..]).unwrap();
    assert_eq!((image.label(), image.family()), ("a sample, déjà vu", "sample"));
    let (vocabulary, hidden) = (VOCABULARY as usize, HIDDEN as usize);
    assert_eq!((image.vocabulary(), image.context()), (Some(vocabulary), Some(CONTEXT as usize)));
    assert_eq!(listed(image.inputs()), [("tokens".into(), 1, Dtype::U32)]);
    let outputs =
        [("hidden".into(), hidden, Dtype::F32), ("logits".into(), vocabulary, Dtype::F32)];
    assert_eq!(listed(image.outputs()), outputs);
    let ids: Vec<_> = image.stop_tokens().flat_map(|id| id.unwrap().to_le_bytes()).collect();
    assert_eq!(ids, tensor(&bytes, Value(sketch.records.len() as u32 - 1), Role::Data).0);
}

#[test]
fn a_policy_tells_its_inputs_outputs_and_attachments() {
    let sketch = samples::policy();
    let bytes = sketch.bytes();
    let image = Image::open(&bytes[..]).unwrap();
    assert_eq!((image.vocabulary(), image.context(), image.stop_tokens().count()), (None, None, 0));
    let inputs = [("joints".into(), 3, Dtype::F32), ("camera".into(), 5, Dtype::F16)];
    assert_eq!(listed(image.inputs()), inputs);
    let outputs = [("torques".into(), 6, Dtype::F32), ("value".into(), 2, Dtype::Bf16)];
    assert_eq!(listed(image.outputs()), outputs);

    assert_eq!(image.attachment_bytes("notes"), Ok(Some(70)));
    assert_eq!(image.attachment_bytes("joints"), Ok(None));
    let mut end = [0; 10];
    image.read_attachment("notes", 60, &mut end).unwrap();
    assert_eq!(end, tensor(&bytes, Value(sketch.records.len() as u32 - 1), Role::Data).0[60..]);
    assert!(matches!(image.read_attachment("notes", 61, &mut end), Err(Error::Shape { .. })));
    assert!(matches!(image.read_attachment("other", 0, &mut end), Err(Error::NotInModel { .. })));
}

#[test]
fn the_identity_is_the_hash_of_all_behind_the_header_and_exposes_a_forgery() {
    let sound = samples::policy().bytes();
    let image = Image::open(&sound[..]).unwrap();
    assert_eq!(image.identity().0[..], Sha256::digest(&sound[HEADER_BYTES..])[..]);
    assert_eq!(image.verify_identity(&mut [0; 100]), Ok(()));

    let mut forged = sound.clone();
    forged[HEADER_BYTES] ^= 1;
    repair(&mut forged, &sound);
    let error = Image::open(&forged[..]).unwrap().verify_identity(&mut []).unwrap_err();
    assert!(error.to_string().contains("its identity is wrong"), "{error}");
}

#[test]
fn an_image_that_is_cut_off_anywhere_or_goes_on_is_refused() {
    let mut bytes = samples::policy().bytes();
    for len in 0..bytes.len() {
        let (kind, message) = refusal(&bytes[..len]);
        assert_eq!(kind, ImageErrorKind::Damaged);
        assert!(message.contains(&format!("cut off: it has {len} bytes")), "{message}");
    }
    bytes.push(0);
    assert_eq!(refusal(&bytes[..]).0, ImageErrorKind::Damaged);
}

#[test]
fn an_image_with_any_byte_flipped_is_refused() {
    for (sketch, stride) in [(samples::policy(), 1), (samples::language(), 13)] {
        let mut bytes = sketch.bytes();
        for at in (0..bytes.len()).step_by(stride) {
            let flip = 1 << (at % 8);
            bytes[at] ^= flip;
            let expected =
                if at < 8 { ImageErrorKind::NotAnImage } else { ImageErrorKind::Damaged };
            assert_eq!(refusal(&bytes[..]).0, expected, "byte {at}");
            bytes[at] ^= flip;
        }
    }
}

#[test]
fn what_a_later_version_may_add_is_refused_by_name() {
    for (old, new, named) in [
        (&b"\x03gdn"[..], &b"\x04rwkv"[..], "record 1 of the image: the kind `rwkv`"),
        (b"\x04taps", b"\x04tips", "the setting `tips`"),
        (b"\x07context", b"\x06window", "the setting `window`"),
        (b"\x06llama3", b"\x04yarn", "the RoPE scaling `yarn`"),
        (b"\x03qkv", b"\x03qvk", "the role `qvk`"),
        (b"affine-4-32", b"affine-7-32", "the layout `affine-7-32-bf16`"),
        (b"\x03f32", b"\x03fp8", "the layout `fp8`"),
        (b"\x03gdn", b"\x03\x1b[m", r"the kind `\u{1b}[m`"),
    ] {
        let (kind, message) = refusal(&edited(old, new)[..]);
        assert_eq!(kind, ImageErrorKind::Unsupported, "{message}");
        assert!(message.contains(named), "{message}");
    }

    let sound = samples::policy().bytes();
    let mut newer = sound.clone();
    newer[8] = 2;
    repair(&mut newer, &sound);
    let (kind, message) = refusal(&newer[..]);
    assert!(kind == ImageErrorKind::Unsupported && message.contains("version 2"), "{message}");
}

#[test]
fn records_that_make_no_sense_are_refused_with_the_reason() {
    for (old, new, reason) in [
        (&b"taps\0\x03"[..], &b"taps\0\x04"[..], "`conv` is [16, 3], but must be [16, 4]"),
        (b"taps\0\x03\0\0\0", b"taps\0\0\0\0\x80", "the setting `taps` has a value"),
        (b"taps\0", b"taps\x01", "the setting `taps` has a value"),
        (b"conv_bias\0\x01", b"conv_bias\0\0", "`conv_bias` is repeated, or the settings do not"),
        (b"tied\0\x01", b"tied\0\0", "the tensor `weight` is missing"),
        (b"affine-4-32", b"affine-4-64", "cannot be stored as affine-4-64-bf16"),
        (b"affine-4-32", b"affine-8-32", "fails its checksum"),
        (b"\x80\0\0\0\0\0\0\0", b"\xc0\0\0\0\0\0\0\0", "tensors must fill the file"),
        (b"gdn\x01\0", b"gdn\x01\x01", "a value that no earlier record gives"),
        (b"context\0\x06", b"context\0\0", "a context if it has attention"),
    ] {
        let (_, message) = refusal(&edited(old, new)[..]);
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn a_slice_of_any_alignment_and_a_file_give_the_same_model() {
    let (bytes, cpu) = (samples::language().bytes(), Device::cpu());
    let expected = trace(&cpu, &bytes[..]);
    for shift in 1..4 {
        let shifted = [&vec![0; shift][..], &bytes].concat();
        assert_same_bits(&trace(&cpu, &shifted[shift..]), &expected, shift);
    }
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&bytes).unwrap();
    assert_same_bits(&trace(&cpu, &file), &expected, "logits");
}

/// Fails after some reads.
pub struct Failing<'f> {
    pub bytes: &'f [u8],
    pub reads_left: &'f Cell<usize>,
}

impl Reader for Failing<'_> {
    fn size_bytes(&self) -> Result<u64, ReadError> {
        self.bytes.size_bytes()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), ReadError> {
        self.reads_left.set(self.reads_left.get().checked_sub(1).ok_or(ReadError::new(5))?);
        buffer.copy_from_slice(&self.bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

#[test]
fn a_reader_that_fails_at_any_call_is_reported_with_its_code() {
    let (bytes, reads_left) = (&samples::policy().bytes()[..], &Cell::new(usize::MAX));
    Image::open(Failing { bytes, reads_left }).unwrap();
    for reads in 0..usize::MAX - reads_left.get() {
        reads_left.set(reads);
        let (kind, _) = refusal(Failing { bytes, reads_left });
        assert_eq!(kind, ImageErrorKind::Read(ReadError::new(5)));
    }
}
