//! The first bytes of an image.

use core::fmt;
use core::ops::Range;

use crate::reader::read;
use crate::{Error, MAX_RECORDS, Problem, Reader};

/// The version of the format that this crate reads and writes.
pub const VERSION: u32 = 1;

/// The high first byte and the line feed show a transfer that took the file for text.
const MAGIC: [u8; 8] = *b"\x89DSTEP\r\n";

/// The SHA-256 of all that follows an image's header. It prints as 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity(pub [u8; 32]);

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Header {
    pub records: u32,
    /// It lies behind the tensors, and ends the file.
    pub directory: Range<u64>,
    pub directory_checksum: u32,
    pub identity: Identity,
}

impl Header {
    pub const BYTES: usize = 128;

    const VERSION_AT: usize = 8;
    const RECORDS_AT: usize = 12;
    const START_AT: usize = 16;
    const END_AT: usize = 24;
    const IDENTITY_AT: usize = 32;
    const DIRECTORY_CHECKSUM_AT: usize = 64;
    const RESERVED_AT: usize = 68;
    const CHECKSUM_AT: usize = Self::BYTES - 4;

    /// Reads it, and checks it against the size of the file.
    pub fn read(reader: &dyn Reader) -> Result<Self, Error> {
        let actual = reader.size_bytes().map_err(|cause| Error::Read { offset: 0, cause })?;
        let (mut bytes, len) = ([0; Self::BYTES], actual.min(Self::BYTES as u64) as usize);
        read(reader, 0, &mut bytes[..len])?;
        if !bytes[..len].iter().zip(MAGIC).all(|(&byte, magic)| byte == magic) {
            return Err(Error::NotAnImage);
        } else if len < Self::BYTES {
            return Err(Error::CutOff { actual, expected: Self::BYTES as u64 });
        }
        let header = Self::decode(&bytes)?;
        match header.directory.end {
            expected if actual < expected => Err(Error::CutOff { actual, expected }),
            expected if actual > expected => Err(Error::TooLong { actual, expected }),
            _ => Ok(header),
        }
    }

    fn decode(bytes: &[u8; Self::BYTES]) -> Result<Self, Error> {
        let word = |at| u32::from_le_bytes(field(bytes, at));
        let offset = |at| u64::from_le_bytes(field(bytes, at));
        // Every version keeps this checksum, so damage is not mistaken for a newer format.
        if word(Self::CHECKSUM_AT) != crc32fast::hash(&bytes[..Self::CHECKSUM_AT]) {
            return Err(Error::Damaged("header's checksum"));
        } else if word(Self::VERSION_AT) != VERSION {
            return Err(Error::Version(word(Self::VERSION_AT)));
        }
        let (records, start, end) =
            (word(Self::RECORDS_AT), offset(Self::START_AT), offset(Self::END_AT));
        let reserved = &bytes[Self::RESERVED_AT..Self::CHECKSUM_AT];
        Problem::unless(reserved.iter().all(|&byte| byte == 0), "reserved bytes must be zero")?;
        Problem::unless(records as usize <= MAX_RECORDS, crate::order::TOO_MANY_RECORDS)?;
        let is_inside = Self::BYTES as u64 <= start && start <= end;
        Problem::unless(is_inside, "the directory must lie between the header and the end")?;
        Ok(Self {
            records,
            directory: start..end,
            directory_checksum: word(Self::DIRECTORY_CHECKSUM_AT),
            identity: Identity(field(bytes, Self::IDENTITY_AT)),
        })
    }

    #[cfg(feature = "std")]
    pub fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        put(0, &MAGIC);
        put(Self::VERSION_AT, &VERSION.to_le_bytes());
        put(Self::RECORDS_AT, &self.records.to_le_bytes());
        put(Self::START_AT, &self.directory.start.to_le_bytes());
        put(Self::END_AT, &self.directory.end.to_le_bytes());
        put(Self::IDENTITY_AT, &self.identity.0);
        put(Self::DIRECTORY_CHECKSUM_AT, &self.directory_checksum.to_le_bytes());
        let (covered, checksum) = bytes.split_at_mut(Self::CHECKSUM_AT);
        checksum.copy_from_slice(&crc32fast::hash(covered).to_le_bytes());
        bytes
    }
}

fn field<const N: usize>(bytes: &[u8; Header::BYTES], at: usize) -> [u8; N] {
    core::array::from_fn(|index| bytes[at + index])
}
