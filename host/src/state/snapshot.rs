//! The bytes of a snapshot: a header, and a section for each part. `docs/formats.md` describes them.

use super::{Kind, Part, Parts};
use crate::bytes::{self, Fields, Pen};
use crate::executor::Region;
use crate::{Dtype, Error, Flaw, Identity};

const MAGIC: [u8; 8] = *b"DSTPSNAP";
const VERSION: u32 = 1;
const CRC_AT: usize = 12;

/// The checksum covers all from here on.
pub(crate) const CHECKED_FROM: usize = 16;
pub(crate) const HEADER_BYTES: usize = 64;

/// A section starts with its part's kind and sizes, and then a cache's positions.
const SHAPE_WORDS: usize = 7;
pub(crate) const SECTION_BYTES: usize = 4 * (SHAPE_WORDS + 1);

/// Writes all of a header but its checksum.
pub(super) fn write_header(snapshot: &mut [u8], steps: u64, identity: Identity) {
    let len = snapshot.len() as u64;
    Pen(snapshot).bytes(&MAGIC).u32(VERSION).u32(0).u64(len).u64(steps).bytes(&identity.0);
}

pub(crate) fn write_crc(snapshot: &mut [u8], crc: u32) {
    Pen::at(snapshot, CRC_AT).u32(crc);
}

/// Writes the start of the section at `at`, and gives the place of the next.
pub(super) fn write_section(snapshot: &mut [u8], at: usize, part: &Part, positions: u32) -> usize {
    shape_words(part).into_iter().fold(&mut Pen::at(snapshot, at), Pen::u32).u32(positions);
    at + SECTION_BYTES + part.plain_bytes(positions) as usize
}

/// Those of the section at `at`.
pub(super) fn positions(snapshot: &[u8], at: usize) -> u32 {
    Fields::at(snapshot, at + 4 * SHAPE_WORDS).u32().unwrap_or(0)
}

/// Checks all of a snapshot that `bytes` start with against the parts that are to take it, and gives
/// the steps that led to it.
pub(super) fn check(bytes: &[u8], identity: Identity, parts: Parts<'_>) -> Result<u64, Error> {
    let flawed = |flaw| Error::Stored { what: "snapshot", flaw };
    let (damaged, mut header) = (flawed(Flaw::Damaged), Fields(bytes));
    if header.array() != Some(MAGIC) {
        return Err(flawed(Flaw::NotOne));
    }
    match header.u32().ok_or(damaged)? {
        VERSION => {}
        version => return Err(flawed(Flaw::Version(version))),
    }
    let (crc, len) = header.u32().zip(header.u64()).ok_or(damaged)?;
    let checked = Fields(bytes).bytes(len).and_then(|all| all.get(CHECKED_FROM..));
    let mut fields = Fields(checked.filter(|it| bytes::crc(0, it) == crc).ok_or(damaged)?);
    let (_, steps) = fields.u64().zip(fields.u64()).ok_or(damaged)?;
    if fields.array().ok_or(damaged)? != identity.0 {
        return Err(flawed(Flaw::Foreign));
    } else if steps > deltastep_gpu::commit::Ledger::MAX_STEPS {
        return Err(damaged);
    }

    for part in parts.iter() {
        if !shape_words(&part).into_iter().all(|word| fields.u32() == Some(word)) {
            return Err(flawed(Flaw::OtherStates));
        }
        let positions = fields.u32().ok_or(damaged)?;
        let capacity = if let Part::Cache { shape, .. } = part { shape.capacity() } else { 0 };
        Error::check_range(
            "the number of tokens in the snapshot's cache",
            positions as usize,
            0,
            capacity,
        )?;
        fields.bytes(part.plain_bytes(positions)).ok_or(damaged)?;
    }
    if fields.0.is_empty() { Ok(steps) } else { Err(flawed(Flaw::OtherStates)) }
}

fn shape_words(part: &Part) -> [u32; SHAPE_WORDS] {
    let (kind, dtype, sizes) = match *part {
        Part::State { shape, .. } => {
            let (key_heads, taps) = if let Kind::Step { key_heads, taps } = shape.kind {
                (key_heads, taps)
            } else {
                (0, 0)
            };
            (
                shape.kind.code(),
                Dtype::F32,
                [shape.heads, shape.depth, shape.lines, key_heads, taps],
            )
        }
        Part::Cache { shape, .. } => {
            let [first, second] = shape.parts;
            (7 + u32::from(shape.is_latent), shape.dtype(), [shape.kv_heads, first, second, 0, 0])
        }
    };
    let [a, b, c, d, e] = sizes.map(|size| size as u32);
    [kind, dtype.code(), a, b, c, d, e]
}

/// Where one slot's parts lie.
#[derive(Clone, Copy)]
pub(crate) struct Home {
    pub caches: Region,
    pub slot: usize,
    pub bank: Region,
}

/// A place in a walk over a snapshot and a slot, side by side.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    /// For [`Parts::from`].
    position: usize,
    section: usize,
    run: usize,
    done_bytes: u64,
}

/// Device memory that one copy can take, and its place in the snapshot.
pub(crate) struct Piece {
    pub region: Region,
    /// The place after it.
    pub next: Cursor,
    part: Part,
    at: Cursor,
}

impl Cursor {
    pub const START: Self = Self { position: 0, section: HEADER_BYTES, run: 0, done_bytes: 0 };

    /// The next piece of at most `max_bytes`, a multiple of 4. The sections' starts have been written.
    pub fn piece(
        mut self,
        parts: Parts<'_>,
        home: Home,
        snapshot: &[u8],
        max_bytes: u64,
    ) -> Option<Piece> {
        loop {
            let ((part, after), positions) =
                (parts.from(self.position)?, positions(snapshot, self.section));
            let run = part.run(home.caches, home.slot, home.bank, self.run, positions);
            if self.done_bytes < run.bytes {
                let region = run.part(self.done_bytes, max_bytes.min(run.bytes - self.done_bytes));
                let next = Self { done_bytes: self.done_bytes + region.bytes, ..self };
                return Some(Piece { region, next, part, at: self });
            } else if self.run + 1 < part.runs() {
                (self.run, self.done_bytes) = (self.run + 1, 0);
            } else {
                let section = self.section + SECTION_BYTES + part.plain_bytes(positions) as usize;
                self = Self { position: after, section, ..Self::START };
            }
        }
    }
}

impl Piece {
    pub fn save(&self, stored: &[u8], snapshot: &mut [u8]) {
        self.pair(|own, plain| bytes::copy(plain.of_mut(snapshot), own.of(stored)));
    }

    pub fn load(&self, snapshot: &[u8], stored: &mut [u8]) {
        self.pair(|own, plain| bytes::copy(own.of_mut(stored), plain.of(snapshot)));
    }

    /// Calls `visit` with bytes of the piece, and their place in the snapshot.
    fn pair(&self, mut visit: impl FnMut(Region, Region)) {
        let (size, body) =
            (self.part.element_bytes() as u64, (self.at.section + SECTION_BYTES) as u64);
        let [first, end] = [self.at, self.next].map(|it| (it.done_bytes / size) as usize);
        self.part.pair(self.at.run, first..end, |stored, plain, len| {
            let place = |start: u64, index: usize| Region {
                offset: start + index as u64 * size,
                bytes: len as u64 * size,
            };
            visit(place(0, stored - first), place(body, plain));
        });
    }
}
