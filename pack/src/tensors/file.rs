//! One safetensors file, read in pieces. Mapping it would count towards the process's memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use deltastep_image::Float;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::foreign;
use crate::error::{Error, Result, refuse};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

const LENGTH_BYTES: u64 = 8;

struct Shard {
    path: PathBuf,
    file: Mutex<File>,
}

/// A tensor in a file.
#[derive(Clone)]
pub(crate) struct Stored {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    shard: Arc<Shard>,
    offset: u64,
}

impl Stored {
    /// Its type, if that is one of ours.
    pub fn float(&self) -> Result<Float> {
        let (name, dtype) = (&self.name, self.dtype);
        match dtype {
            Dtype::F32 => Ok(Float::F32),
            Dtype::BF16 => Ok(Float::Bf16),
            Dtype::F16 => Ok(Float::F16),
            _ if dtype.to_string().starts_with("F8") => {
                refuse!("the tensor `{name}` is {dtype}: {}", foreign::quantised("FP8"))
            }
            _ => refuse!("the tensor `{name}` is {dtype}; save it as f32, bf16 or f16"),
        }
    }

    /// Fills `bytes` from byte `start` of its data.
    pub fn read(&self, start: u64, bytes: &mut [u8]) -> Result<()> {
        let mut file = self.shard.file.lock().unwrap_or_else(PoisonError::into_inner);
        let read =
            file.seek(SeekFrom::Start(self.offset + start)).and_then(|_| file.read_exact(bytes));
        read.map_err(|error| unreadable(&self.shard.path, error))
    }

    pub fn path(&self) -> &Path {
        &self.shard.path
    }
}

/// The tensors of a file, whose extents have been checked.
pub(super) fn list(path: &Path) -> Result<Vec<Stored>> {
    let (mut file, size_bytes) = open(path)?;
    let (metadata, data_start) =
        read_header(&mut file, size_bytes).map_err(|error| error.within(path.display()))?;
    let shard = Arc::new(Shard { path: path.to_owned(), file: Mutex::new(file) });
    let tensors = metadata.tensors().into_iter().map(|(name, info)| Stored {
        name,
        dtype: info.dtype,
        shape: info.shape.clone(),
        shard: shard.clone(),
        offset: data_start + info.data_offsets.0 as u64,
    });
    Ok(tensors.collect())
}

/// Opens a regular file, and gives its size. Opening a pipe could wait for ever.
pub(crate) fn open(path: &Path) -> Result<(File, u64)> {
    let metadata = path.metadata().map_err(|error| unreadable(path, error))?;
    if !metadata.is_file() {
        refuse!("cannot read {}: it is not a regular file", path.display());
    }
    Ok((File::open(path).map_err(|error| unreadable(path, error))?, metadata.len()))
}

pub(crate) fn unreadable(path: &Path, error: io::Error) -> Error {
    Error::new(format_args!("cannot read {}: {error}", path.display()))
}

/// The header, and where the data start.
fn read_header(file: &mut File, size_bytes: u64) -> Result<(Metadata, u64)> {
    let mut start = Vec::new();
    file.take(foreign::SIGNATURE_BYTES).read_to_end(&mut start).map_err(Error::new)?;
    let header_bytes = match start.split_first_chunk() {
        Some((&length, [b'{', ..])) if u64::from_le_bytes(length) <= MAX_HEADER_BYTES => {
            u64::from_le_bytes(length)
        }
        _ => refuse!(
            "{}",
            foreign::by_contents(&start).unwrap_or("this is not a safetensors file; get it again")
        ),
    };
    let data_start = LENGTH_BYTES + header_bytes;
    if data_start > size_bytes {
        refuse!("the file is cut off inside its header; get it again");
    }
    let mut header = vec![0; header_bytes as usize];
    let read = file.seek(SeekFrom::Start(LENGTH_BYTES)).and_then(|_| file.read_exact(&mut header));
    read.map_err(Error::new)?;
    let metadata: Metadata = match serde_json::from_slice(&header) {
        Ok(metadata) => metadata,
        Err(error) => refuse!("its safetensors header is damaged ({error}); get the file again"),
    };
    let expected_bytes = data_start.saturating_add(metadata.data_len() as u64);
    if size_bytes != expected_bytes {
        let fault = if size_bytes < expected_bytes { "cut off" } else { "too long" };
        refuse!(
            "the file is {fault}: it has {size_bytes} bytes, not {expected_bytes}; get it again"
        );
    }
    Ok((metadata, data_start))
}
