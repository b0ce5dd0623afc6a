//! Reading and writing safetensors files, with messages that say what is wrong with one.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use deltastep::Dtype;
use deltastep_check::Values;
use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype as StoredDtype, SafeTensors};

use crate::failure::Failure;
use crate::memory;

/// The contents of a safetensors file. Sorted, so that a file always gets the same message.
pub struct Archive<'a> {
    pub metadata: BTreeMap<String, String>,
    tensors: BTreeMap<String, TensorView<'a>>,
}

/// Reads a whole regular file.
pub fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    let unreadable = |error| Failure::Input(format!("cannot be read: {error}"));
    let metadata = fs::metadata(path).map_err(unreadable)?;
    // A pipe or a device might never end.
    if !metadata.is_file() {
        return Err(Failure::Input("is not a regular file".into()));
    }
    let mut bytes = memory::reserve(usize::try_from(metadata.len()).unwrap_or(usize::MAX))?;
    File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)).map_err(unreadable)?;
    Ok(bytes)
}

/// The bytes of a file that holds these f32 tensors, each a name, a shape and values.
pub fn serialize(tensors: &[(&str, &[usize], &[f32])]) -> Result<Vec<u8>, Failure> {
    let unserializable = |error| Failure::Input(format!("cannot store the results: {error}"));
    let mut data = Vec::new();
    for (_, _, values) in tensors {
        let mut bytes = memory::reserve(size_of_val(*values))?;
        bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        data.push(bytes);
    }
    let mut views = Vec::new();
    for (&(name, shape, _), bytes) in tensors.iter().zip(&data) {
        views.push((
            name,
            TensorView::new(StoredDtype::F32, shape.to_vec(), bytes).map_err(unserializable)?,
        ));
    }
    safetensors::serialize(views, None).map_err(unserializable)
}

impl<'a> Archive<'a> {
    /// Checks that the header is sound and describes exactly the data that follows it.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Failure> {
        let header = header(bytes).map_err(Failure::Input)?;
        let file =
            SafeTensors::deserialize(bytes).map_err(|error| Failure::Input(damaged(error)))?;
        Ok(Self {
            metadata: header.metadata().clone().into_iter().flatten().collect(),
            tensors: file.tensors().into_iter().collect(),
        })
    }

    /// The names of all tensors.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// The shape of a tensor, if it is there.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(name).map(TensorView::shape)
    }

    /// The sizes of a tensor that must be there with N dimensions, which `layout` names.
    pub fn sizes<const N: usize>(&self, name: &str, layout: &str) -> Result<[usize; N], Failure> {
        let shape = self.shape(name).ok_or_else(|| missing(name, layout))?;
        shape.try_into().map_err(|_| {
            Failure::Input(format!("tensor `{name}` has shape {shape:?}, but must be {layout}"))
        })
    }

    /// A tensor that must be there, in this shape.
    pub fn required(&self, name: &str, layout: &str, shape: &[usize]) -> Result<Values, Failure> {
        self.optional(name, layout, shape)?.ok_or_else(|| missing(name, layout))
    }

    /// A tensor that must have this shape if it is there.
    pub fn optional(
        &self,
        name: &str,
        layout: &str,
        shape: &[usize],
    ) -> Result<Option<Values>, Failure> {
        let Some(view) = self.tensors.get(name) else {
            return Ok(None);
        };
        if view.shape() != shape {
            return Err(Failure::Input(format!(
                "tensor `{name}` has shape {:?}, but must be {layout} = {shape:?}",
                view.shape()
            )));
        }
        let dtype = match view.dtype() {
            StoredDtype::F32 => Dtype::F32,
            StoredDtype::BF16 => Dtype::Bf16,
            StoredDtype::F16 => Dtype::F16,
            other => {
                return Err(Failure::Input(format!(
                    "tensor `{name}` has type {other}, but must be F32, BF16 or F16"
                )));
            }
        };
        let mut values = memory::values(dtype, shape.iter().product())?;
        values.extend_from_le_bytes(view.data());
        Ok(Some(values))
    }
}

fn missing(name: &str, layout: &str) -> Failure {
    Failure::Input(format!("tensor `{name}` {layout} is missing"))
}

/// Reads the header and holds the file's length to it. The library's own check does not say what
/// is missing, and overflows on offsets near 2⁶⁴.
fn header(bytes: &[u8]) -> Result<Metadata, String> {
    if bytes.is_empty() {
        return Err("is empty".into());
    }
    let cut_off = || format!("is cut off inside its header, after {} bytes", bytes.len());
    let (length, rest) = bytes.split_first_chunk().ok_or_else(cut_off)?;
    if rest.trim_ascii_start().first().is_some_and(|&first| first != b'{') {
        return Err("is not a safetensors file".into());
    }
    let header_bytes = usize::try_from(u64::from_le_bytes(*length)).unwrap_or(usize::MAX);
    let (json, data) = rest.split_at_checked(header_bytes).ok_or_else(cut_off)?;
    let header: Metadata = serde_json::from_slice(json).map_err(damaged)?;

    let (found, described) = (data.len(), header.data_len());
    match found.cmp(&described) {
        Ordering::Less => {
            Err(format!("is cut off: it has {found} of {described} bytes of tensors"))
        }
        Ordering::Greater => {
            Err(format!("has extra bytes after its last tensor: {}", found - described))
        }
        Ordering::Equal => Ok(header),
    }
}

fn damaged(error: impl Display) -> String {
    format!("has a damaged safetensors header: {error}")
}
