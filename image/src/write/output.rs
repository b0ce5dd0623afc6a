//! The file, with the sums of what has gone into it.

use std::io::{self, BufWriter, Seek, Write};

use sha2::{Digest, Sha256};

use crate::Identity;
use crate::header::Header;
use crate::tensor::ALIGN;

pub(super) struct Output<W: Write> {
    file: BufWriter<W>,
    position: u64,
    checksum: crc32fast::Hasher,
    hash: Sha256,
}

impl<W: Write + Seek> Output<W> {
    /// Leaves zeros where the header will be.
    pub fn new(file: W) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(1 << 16, file);
        file.write_all(&[0; Header::BYTES])?;
        let (checksum, hash) = Default::default();
        Ok(Self { file, position: Header::BYTES as u64, checksum, hash })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.position += bytes.len() as u64;
        self.checksum.update(bytes);
        self.hash.update(bytes);
        self.file.write_all(bytes)
    }

    /// Writes zeros up to the start of the next tensor.
    pub fn pad_to(&mut self, end: u64) -> io::Result<()> {
        self.write(&[0; ALIGN as usize][..(end - self.position) as usize])
    }

    /// The checksum of what has been written since the last call.
    pub fn take_checksum(&mut self) -> u32 {
        core::mem::take(&mut self.checksum).finalize()
    }

    pub fn identity(&self) -> Identity {
        Identity(self.hash.clone().finalize().into())
    }

    pub fn finish(mut self, header: &Header) -> io::Result<()> {
        self.file.rewind()?;
        self.file.write_all(&header.encode())?;
        self.file.flush()
    }
}
