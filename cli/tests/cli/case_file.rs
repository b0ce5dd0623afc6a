//! Case files that tests can edit and replay.

use std::collections::BTreeMap;
use std::fs;

use deltastep::{bf16, f16};
use safetensors::{Dtype, SafeTensors};
use serde_json::json;
use tempfile::TempDir;

use crate::run::{Run, run_in};

pub const KDA: &[u8] = include_bytes!("../../../tests/fixtures/cases/kda.safetensors");
pub const GDN: &[u8] = include_bytes!("../../../tests/fixtures/cases/gdn.safetensors");

/// The tensors that have a row for each token.
const PER_TOKEN: [&str; 7] = ["q", "k", "v", "z", "g", "beta", "expected_output"];

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CaseFile {
    pub metadata: BTreeMap<&'static str, &'static str>,
    pub tensors: BTreeMap<String, Tensor>,
}

impl CaseFile {
    pub fn kda() -> Self {
        Self::parse(KDA).with_metadata("op", "kda")
    }

    pub fn gdn() -> Self {
        Self::parse(GDN).with_metadata("op", "gdn")
    }

    /// Reads the tensors only.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut case = Self::default();
        for (name, view) in SafeTensors::deserialize(bytes).unwrap().tensors() {
            let (dtype, data) = (view.dtype(), view.data());
            let values = match dtype {
                Dtype::F32 => data.as_chunks().0.iter().map(|&x| f32::from_le_bytes(x)).collect(),
                Dtype::BF16 => {
                    data.as_chunks().0.iter().map(|&x| bf16::from_le_bytes(x).into()).collect()
                }
                _ => panic!("no fixture or output holds {dtype}"),
            };
            case.tensors.insert(name, Tensor { dtype, shape: view.shape().to_vec(), values });
        }
        case
    }

    pub fn with_metadata(mut self, key: &'static str, value: &'static str) -> Self {
        self.metadata.insert(key, value);
        self
    }

    /// Adds or replaces an f32 tensor.
    pub fn with(mut self, name: &str, shape: &[usize], values: &[f32]) -> Self {
        let tensor = Tensor { dtype: Dtype::F32, shape: shape.to_vec(), values: values.to_vec() };
        self.tensors.insert(name.into(), tensor);
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.tensors.remove(name).unwrap();
        self
    }

    pub fn edit(mut self, name: &str, change: impl FnOnce(&mut Tensor)) -> Self {
        change(self.tensors.get_mut(name).unwrap());
        self
    }

    /// Keeps these tokens only.
    pub fn tokens(self, tokens: std::ops::Range<usize>) -> Self {
        PER_TOKEN.iter().fold(self, |case, name| {
            case.edit(name, |tensor| {
                let width = tensor.values.len() / tensor.shape[0];
                tensor.values = tensor.values[tokens.start * width..tokens.end * width].to_vec();
                tensor.shape[0] = tokens.len();
            })
        })
    }

    /// Written by hand to start the data at an odd offset, which the library's writer never does.
    pub fn bytes(&self) -> Vec<u8> {
        let mut header = json!({ "__metadata__": self.metadata });
        let mut data = Vec::new();
        for (name, Tensor { dtype, shape, values }) in &self.tensors {
            let start = data.len();
            for &value in values {
                match dtype {
                    Dtype::BF16 => data.extend(bf16::from_f32(value).to_le_bytes()),
                    Dtype::F16 => data.extend(f16::from_f32(value).to_le_bytes()),
                    _ => data.extend(value.to_le_bytes()),
                }
            }
            header[name] =
                json!({ "dtype": dtype, "shape": shape, "data_offsets": [start, data.len()] });
        }
        let mut header = header.to_string();
        if header.len().is_multiple_of(2) {
            header.push(' ');
        }
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
    }

    /// Replays on the CPU.
    pub fn replay(&self) -> Run {
        replay(&self.bytes(), "--device cpu")
    }

    /// What `--out` writes on the CPU, in a run that must succeed.
    pub fn results(&self) -> Self {
        let folder = folder_with(&self.bytes());
        run_in(&folder, "replay case --device cpu --out out").exits(0);
        Self::parse(&fs::read(folder.path().join("out")).unwrap())
    }
}

/// A new folder that holds `bytes` in a file named `case`.
pub fn folder_with(bytes: &[u8]) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("case"), bytes).unwrap();
    folder
}

pub fn replay(bytes: &[u8], options: &str) -> Run {
    run_in(&folder_with(bytes), &format!("replay case {options}"))
}
