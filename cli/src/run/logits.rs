//! The file of `--logits`. It is written row by row, since it can be larger than the model.

use std::io::Write;

use deltastep_pack::{Draft, OutputFile};
use serde_json::json;

use crate::failure::Failure;

/// A safetensors file of one tensor, which does not have its name yet.
pub struct LogitsFile(Draft);

impl LogitsFile {
    /// Writes the header for so many rows.
    pub fn new(out: &OutputFile, rows: usize, vocabulary: usize) -> Result<Self, Failure> {
        let bytes = rows as u64 * vocabulary as u64 * size_of::<f32>() as u64;
        let tensor =
            json!({ "dtype": "F32", "shape": [rows, vocabulary], "data_offsets": [0, bytes] });
        let mut header = json!({ "logits": tensor }).to_string().into_bytes();
        // Readers that map the file want its data aligned.
        header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');

        let mut file = Self(out.draft()?);
        file.write(&[&(header.len() as u64).to_le_bytes(), &header[..]].concat())?;
        Ok(file)
    }

    /// Writes the next row.
    pub fn append(&mut self, row: &[f32]) -> Result<(), Failure> {
        self.write(row.iter().map(|logit| logit.to_le_bytes()).collect::<Vec<_>>().as_flattened())
    }

    /// Gives the file its name.
    pub fn finish(self) -> Result<(), Failure> {
        Ok(self.0.commit()?)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let unwritten = |error| Failure::Input(format!("cannot write the logits: {error}"));
        self.0.file().write_all(bytes).map_err(unwritten)
    }
}
