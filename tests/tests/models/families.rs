//! A tiny checkpoint of each family, with transformers' logits. `tests/fixtures/models/make.py` writes both.

use std::fs;

use deltastep_pack::{Options, pack};

/// The files are inside the test binary, which may be copied to a board.
pub struct Fixture {
    pub name: &'static str,
    files: &'static [(&'static str, &'static [u8])],
    pub recording: &'static [u8],
}

macro_rules! fixture {
    ($name:literal) => {
        fixture!($name, "model.safetensors")
    };
    ($name:literal, $($file:literal),+) => {
        Fixture {
            name: $name,
            files: &[fixture!(@file $name "config.json"), $(fixture!(@file $name $file)),+],
            recording: include_bytes!(concat!("../../fixtures/models/", $name, ".safetensors")),
        }
    };
    (@file $name:literal $file:literal) => {
        ($file, include_bytes!(concat!("../../fixtures/models/", $name, "/", $file)))
    };
}

pub static FIXTURES: [Fixture; 7] = [
    fixture!("qwen3_5"),
    fixture!("qwen3_5_moe"),
    fixture!(
        "qwen3_next",
        "model.safetensors.index.json",
        "model-00001-of-00003.safetensors",
        "model-00002-of-00003.safetensors",
        "model-00003-of-00003.safetensors"
    ),
    fixture!("kimi_linear"),
    fixture!("mamba2"),
    fixture!("llama"),
    fixture!("mlx"),
];

impl Fixture {
    /// Its image, with so many bits or as stored.
    pub fn packed(&self, bits: Option<u8>) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        for (name, bytes) in self.files {
            fs::write(folder.path().join(name), bytes).unwrap();
        }
        let options = bits.into_iter().fold(Options::new(), Options::with_bits);
        let image = folder.path().join("image");
        pack(folder.path(), &image, &options, |_| ())
            .unwrap_or_else(|error| panic!("{}: {error}", self.name));
        fs::read(image).unwrap()
    }
}
