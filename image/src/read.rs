//! Opening and verifying an image.

use core::ops::Range;

use sha2::{Digest, Sha256};

use crate::header::Header;
use crate::layer::Embedding;
use crate::order::Order;
use crate::reader::{read, scan};
use crate::settings::Field;
use crate::wire::Cursor;
use crate::{About, Error, Identity, Layer, Problem, Reader, Record, Tensor, Value};

/// An image whose every byte has passed its checksum, and whose records make sense.
#[derive(Clone, Debug)]
pub struct Image<R> {
    reader: R,
    contents: Contents,
}

/// The part of an image that is compiled once, whatever the reader.
#[derive(Clone, Debug)]
struct Contents {
    header: Header,
    about: About,
    embedding: Option<Embedding>,
    /// Where the first record starts.
    records_offset: u64,
}

impl<R: Reader> Image<R> {
    /// Reads all of the image once, in pieces of the size of `buffer`.
    pub fn open(reader: R, buffer: &mut [u8]) -> Result<Self, Error> {
        let contents = Contents::open(&reader, at_least_one(buffer, &mut [0]))?;
        Ok(Self { reader, contents })
    }

    /// Its records, which are read from the directory as they are asked for.
    pub fn records(&self) -> Records<'_> {
        self.contents.records(&self.reader)
    }

    /// The bytes of the first attachment of this name, as a tensor.
    pub fn attachment(&self, name: &str) -> Result<Option<Tensor>, Error> {
        for record in self.records() {
            let record = record?;
            if matches!(record.layer, Layer::Attachment(_)) && *record.name == *name {
                return Ok(record.tensors.first().copied());
            }
        }
        Ok(None)
    }

    /// Fills `buffer` with a tensor's bytes from `start` on.
    pub fn read(&self, tensor: &Tensor, start: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let end = start.saturating_add(buffer.len() as u64);
        let is_inside = end <= tensor.bytes() && tensor.extent().end <= self.size_bytes();
        Problem::unless(is_inside, "a read reaches past the end of its tensor")?;
        read(&self.reader, tensor.offset + start, buffer)
    }

    /// Reads all of the image again, and checks that its identity is the hash of its bytes.
    pub fn verify_identity(&self, buffer: &mut [u8]) -> Result<(), Error> {
        let (mut hash, all) = (Sha256::new(), Header::BYTES as u64..self.size_bytes());
        scan(&self.reader, all, at_least_one(buffer, &mut [0]), |piece| hash.update(piece))?;
        let is_right = Identity(hash.finalize().into()) == self.identity();
        if is_right { Ok(()) } else { Err(Error::Damaged("identity")) }
    }
}

impl<R> Image<R> {
    /// The same image, over a borrowed reader of any type.
    pub fn erased(&self) -> Image<&dyn Reader>
    where
        R: Reader,
    {
        Image { reader: &self.reader, contents: self.contents.clone() }
    }

    /// Its settings.
    pub fn about(&self) -> &About {
        &self.contents.about
    }

    /// The identity that its header states.
    pub fn identity(&self) -> Identity {
        self.contents.header.identity
    }

    /// The sizes of a language model. A policy has none.
    pub fn embedding(&self) -> Option<Embedding> {
        self.contents.embedding
    }

    /// The size of the file.
    pub fn size_bytes(&self) -> u64 {
        self.contents.header.directory.end
    }
}

impl Contents {
    fn open(reader: &dyn Reader, buffer: &mut [u8]) -> Result<Self, Error> {
        let header = Header::read(reader)?;
        let directory = header.directory.clone();
        if checksum(reader, directory.clone(), buffer)? != header.directory_checksum {
            return Err(Error::Damaged("directory's checksum"));
        }
        let (mut about, mut cursor) = (About::default(), Cursor::new(reader, directory.clone()));
        cursor.settings(|name, value| about.set("", name, value))?;
        let contents = Self { header, about, embedding: None, records_offset: cursor.position() };

        // Tensors that follow each other leave no byte unchecked, and none that two of them share.
        const IN_A_ROW: &str = "tensors must fill the file from the header to the directory";
        let (mut order, mut offset) = (Order::default(), Header::BYTES as u64);
        let mut records = contents.records(reader);
        for record in records.by_ref() {
            let record = record?;
            let number = record.value.0;
            let blame = |problem| Error::Record { record: number, problem };
            order.accept(&record).map_err(blame)?;
            for tensor in &record.tensors {
                let extent = tensor.extent();
                let is_next = extent.start == offset && extent.end <= directory.start;
                Problem::unless(is_next, IN_A_ROW).map_err(blame)?;
                offset = extent.end;
                if checksum(reader, extent, buffer)? != tensor.checksum {
                    return Err(Error::DamagedTensor { record: number, role: tensor.role });
                }
            }
        }
        Problem::unless(offset == directory.start, IN_A_ROW)?;
        let is_all_read = records.cursor.position() == directory.end;
        Problem::unless(is_all_read, "the directory goes on after its last record")?;
        order.finish(&contents.about)?;
        Ok(Self { embedding: order.embedding(), ..contents })
    }

    fn records<'r>(&self, reader: &'r dyn Reader) -> Records<'r> {
        let cursor = Cursor::new(reader, self.records_offset..self.header.directory.end);
        Records { cursor, numbers: 0..self.header.records }
    }
}

/// An image's records. An error ends the list.
pub struct Records<'r> {
    cursor: Cursor<'r>,
    numbers: Range<u32>,
}

impl Iterator for Records<'_> {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let number = self.numbers.next()?;
        let record = Record::decode(&mut self.cursor, Value(number));
        if record.is_err() {
            self.numbers = 0..0;
        }
        Some(record.map_err(|error| error.in_record(number)))
    }
}

fn checksum(reader: &dyn Reader, range: Range<u64>, buffer: &mut [u8]) -> Result<u32, Error> {
    let mut checksum = crc32fast::Hasher::new();
    scan(reader, range, buffer, |piece| checksum.update(piece))?;
    Ok(checksum.finalize())
}

fn at_least_one<'b>(buffer: &'b mut [u8], spare: &'b mut [u8; 1]) -> &'b mut [u8] {
    if buffer.is_empty() { spare } else { buffer }
}
