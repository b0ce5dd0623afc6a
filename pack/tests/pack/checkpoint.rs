//! A checkpoint in memory, to change and then pack.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use deltastep_image::{Image, Layer, Layout, Record, Role};
use deltastep_pack::{Error, Options, Report};
use half::bf16;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tempfile::TempDir;

pub const CONFIG: &str = "config.json";
pub const WEIGHTS: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";
pub const FIXTURES: [&str; 7] =
    ["qwen3_5", "qwen3_5_moe", "qwen3_next", "kimi_linear", "mamba2", "llama", "mlx"];

#[derive(Clone)]
pub struct Tensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn f32(shape: &[usize], values: &[f32]) -> Self {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self { dtype: Dtype::F32, shape: shape.to_vec(), bytes }
    }

    /// Of one in bf16.
    pub fn values(&self) -> Vec<f32> {
        assert_eq!(self.dtype, Dtype::BF16);
        self.bytes.as_chunks().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).to_f32()).collect()
    }

    pub fn widened(&self) -> Self {
        Self::f32(&self.shape, &self.values())
    }

    /// The bytes of `parts` in turn.
    pub fn joined(shape: &[usize], parts: impl IntoIterator<Item = Self>) -> Self {
        let bytes = parts.into_iter().flat_map(|part| part.bytes).collect();
        Self { dtype: Dtype::BF16, shape: shape.to_vec(), bytes }
    }
}

pub fn safetensors<'t>(tensors: impl IntoIterator<Item = (&'t String, &'t Tensor)>) -> Vec<u8> {
    let view = |it: &'t Tensor| TensorView::new(it.dtype, it.shape.clone(), &it.bytes).unwrap();
    safetensors::serialize(tensors.into_iter().map(|(name, it)| (name, view(it))), None).unwrap()
}

#[derive(Clone, Default)]
pub struct Checkpoint {
    pub files: BTreeMap<String, Vec<u8>>,
    /// If there are any, they are saved as one more file.
    pub tensors: BTreeMap<String, Tensor>,
}

pub fn fixture_folder(name: &str) -> impl AsRef<Path> + use<> {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/models").join(name)
}

pub fn fixture(name: &str) -> Checkpoint {
    let mut checkpoint = Checkpoint::default();
    for entry in fs::read_dir(fixture_folder(name)).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let bytes = fs::read(entry.path()).unwrap();
        if name.ends_with(".safetensors") {
            for (name, view) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
                let (dtype, shape, bytes) = (view.dtype(), view.shape().into(), view.data().into());
                checkpoint.tensors.insert(name, Tensor { dtype, shape, bytes });
            }
        } else if name != INDEX {
            checkpoint.files.insert(name, bytes);
        }
    }
    checkpoint
}

impl Checkpoint {
    pub fn with_file(mut self, name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        self.files.insert(name.to_owned(), bytes.into());
        self
    }

    pub fn without_file(mut self, name: &str) -> Self {
        self.files.remove(name).unwrap();
        self
    }

    pub fn with_tensor(mut self, name: &str, tensor: Tensor) -> Self {
        self.tensors.insert(name.to_owned(), tensor);
        self
    }

    pub fn without_tensor(mut self, name: &str) -> Self {
        self.take(name);
        self
    }

    pub fn without_tensors(self) -> Self {
        Self { tensors: BTreeMap::new(), ..self }
    }

    pub fn take(&mut self, name: &str) -> Tensor {
        self.tensors.remove(name).unwrap_or_else(|| panic!("no {name}"))
    }

    pub fn renamed(self, from: &str, to: &str) -> Self {
        assert!(self.tensors.keys().any(|name| name.contains(from)), "no {from}");
        let tensors = self.tensors.into_iter().map(|(name, it)| (name.replace(from, to), it));
        Self { tensors: tensors.collect(), ..self }
    }

    pub fn json(&self, file: &str) -> Value {
        serde_json::from_slice(&self.files[file]).unwrap()
    }

    /// Applies a JSON merge patch, in which a null removes a key.
    pub fn patched(self, file: &str, patch: Value) -> Self {
        fn merge(target: &mut Value, patch: Value) {
            let (Value::Object(object), Value::Object(changes)) = (&mut *target, &patch) else {
                return *target = patch;
            };
            for (key, change) in changes.clone() {
                match change {
                    Value::Null => drop(object.remove(&key)),
                    _ => merge(object.entry(key).or_insert(Value::Null), change),
                }
            }
        }
        let mut json = self.json(file);
        merge(&mut json, patch);
        self.with_file(file, json.to_string())
    }

    pub fn configured(self, patch: Value) -> Self {
        self.patched(CONFIG, patch)
    }

    pub fn save(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, bytes) in &self.files {
            fs::write(folder.path().join(name), bytes).unwrap();
        }
        if !self.tensors.is_empty() {
            fs::write(folder.path().join(WEIGHTS), safetensors(&self.tensors)).unwrap();
        }
        folder
    }

    #[track_caller]
    pub fn pack_with(&self, options: &Options) -> Packed {
        pack(self.save(), options).unwrap()
    }

    #[track_caller]
    pub fn pack(&self) -> Packed {
        self.pack_with(&Options::new())
    }

    #[track_caller]
    pub fn packs_as(&self, other: &Self) {
        assert_eq!(self.pack().report.identity, other.pack().report.identity);
    }

    #[track_caller]
    pub fn is_refused(&self, words: &[&str]) {
        assert_refused(pack(self.save(), &Options::new()), words);
    }
}

/// Also asserts that nothing but a finished image is left behind.
pub fn pack(source: impl AsRef<Path>, options: &Options) -> Result<Packed, Error> {
    let folder = tempfile::tempdir().unwrap();
    let image = folder.path().join("image");
    let result = deltastep_pack::pack(source, &image, options, |_| ());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), usize::from(result.is_ok()));
    Ok(Packed { report: result?, bytes: fs::read(image).unwrap() })
}

#[track_caller]
pub fn assert_refused(result: Result<Packed, Error>, words: &[&str]) {
    let Err(error) = result else { panic!("it was packed, and not refused with {words:?}") };
    assert!(words.iter().all(|word| error.to_string().contains(word)), "no {words:?} in: {error}");
}

pub struct Packed {
    pub report: Report,
    pub bytes: Vec<u8>,
}

impl Packed {
    pub fn image(&self) -> Image<&[u8]> {
        Image::open(&self.bytes[..], &mut [0; 4096]).unwrap()
    }

    pub fn layer(&self, name: &str) -> Layer {
        self.record(name).layer
    }

    pub fn tensor(&self, record: &str, role: Role) -> (Layout, &[u8]) {
        let record = self.record(record);
        let tensor = record.tensor(role).unwrap();
        (tensor.layout, &self.bytes[tensor.offset as usize..][..tensor.bytes() as usize])
    }

    pub fn floats(&self, record: &str, role: Role) -> Vec<f32> {
        let (layout, bytes) = self.tensor(record, role);
        assert_eq!(layout.to_string(), "f32");
        bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
    }

    pub fn layout(&self, record: &str, role: Role) -> String {
        self.tensor(record, role).0.to_string()
    }

    pub fn attachment(&self, name: &str) -> Option<&[u8]> {
        self.image().attachment(name).unwrap().map(|_| self.tensor(name, Role::Data).1)
    }

    #[track_caller]
    pub fn notes(&self, words: &str) {
        let notes = &self.report.notes;
        assert!(notes.iter().any(|note| note.contains(words)), "no {words:?} in {notes:?}");
    }

    fn record(&self, name: &str) -> Record {
        let image = self.image();
        let found = image.records().map(Result::unwrap).find(|record| &*record.name == name);
        found.unwrap_or_else(|| panic!("no record {name}"))
    }
}
