//! Moving a slot's parts: to and from the caller's bytes or floats, and to another slot.

use super::snapshot::{self, CHECKED_FROM, Cursor, HEADER_BYTES, Home, SECTION_BYTES};
use super::{Part, Parts};
use crate::Error;
use crate::bytes::{self, Fields, Pen};
use crate::executor::{Executor, Region, STAGING_BYTES};

impl Executor<'_> {
    pub fn snapshot(
        &mut self,
        parts: Parts<'_>,
        slot: usize,
        to: &mut [u8],
    ) -> Result<usize, Error> {
        let (home, steps) = self.committed(slot)?;
        let snapshot = self.begin_snapshot(parts, home, steps, to)?;
        let mut cursor = Cursor::START;
        while let Some(piece) = cursor.piece(parts, home, snapshot, STAGING_BYTES) {
            piece.save(self.fetch(piece.region)?, snapshot);
            cursor = piece.next;
        }
        let crc = bytes::crc(0, Fields::at(snapshot, CHECKED_FROM).0);
        snapshot::write_crc(snapshot, crc);
        Ok(snapshot.len())
    }

    pub fn restore(&mut self, parts: Parts<'_>, slot: usize, snapshot: &[u8]) -> Result<(), Error> {
        self.check_slot(slot)?;
        let steps = snapshot::check(snapshot, self.identity, parts)?;
        self.replace(slot, steps, |executor, bank| {
            let (home, mut cursor) = (executor.home(slot, bank), Cursor::START);
            while let Some(piece) = cursor.piece(parts, home, snapshot, STAGING_BYTES) {
                executor.put(piece.region, |stored| piece.load(snapshot, stored))?;
                cursor = piece.next;
            }
            let mut section = HEADER_BYTES;
            for part in parts.iter() {
                let positions = snapshot::positions(snapshot, section);
                executor.set_positions(&part, bank, positions)?;
                section += SECTION_BYTES + part.plain_bytes(positions) as usize;
            }
            Ok(())
        })
    }

    pub fn fork(&mut self, parts: Parts<'_>, from: usize, to: usize) -> Result<(), Error> {
        self.check_slot(to)?;
        if from == to {
            return Err(Error::SlotRepeated { slot: to });
        }
        let (source, steps) = self.committed(from)?;
        self.replace(to, steps, |executor, bank| {
            executor.copy_slot(parts, source, executor.home(to, bank))
        })
    }

    /// Where a slot's committed parts lie, and the steps that led to them.
    pub fn committed(&mut self, slot: usize) -> Result<(Home, u64), Error> {
        let ledger = self.ledger(slot)?;
        Ok((self.home(slot, self.plan.bank(slot, ledger.bank())), ledger.steps()))
    }

    pub fn home(&self, slot: usize, bank: Region) -> Home {
        Home { caches: self.plan.caches, slot, bank }
    }

    pub fn copy_slot(&mut self, parts: Parts<'_>, from: Home, to: Home) -> Result<(), Error> {
        self.duplicate(from.bank, to.bank.offset)?;
        for cache in parts.iter().filter(|part| matches!(part, Part::Cache { .. })) {
            let positions = self.positions(&cache, from.bank)?;
            for run in 0..cache.runs() {
                let [from, to] =
                    [from, to].map(|it| cache.run(it.caches, it.slot, it.bank, run, positions));
                self.duplicate(from, to.offset)?;
            }
        }
        Ok(())
    }

    /// Writes the header and the starts of the sections, and gives all of the snapshot's bytes.
    pub fn begin_snapshot<'t>(
        &mut self,
        parts: Parts<'_>,
        home: Home,
        steps: u64,
        to: &'t mut [u8],
    ) -> Result<&'t mut [u8], Error> {
        let (available_bytes, mut needed_bytes) = (to.len() as u64, HEADER_BYTES as u64);
        for part in parts.iter() {
            let (positions, section) = (self.positions(&part, home.bank)?, needed_bytes as usize);
            needed_bytes += SECTION_BYTES as u64 + part.plain_bytes(positions);
            if needed_bytes <= available_bytes {
                snapshot::write_section(to, section, &part, positions);
            }
        }
        Error::check_room("the snapshot", needed_bytes, available_bytes)?;
        let snapshot = Region::first(needed_bytes).of_mut(to);
        snapshot::write_header(snapshot, steps, self.identity);
        Ok(snapshot)
    }

    /// The tokens that a cache has, or zero for a state.
    pub fn positions(&mut self, part: &Part, bank: Region) -> Result<u32, Error> {
        let &Part::Cache { shape, in_bank, .. } = part else { return Ok(0) };
        let word = Fields(self.fetch(bank.part(in_bank.offset, in_bank.bytes))?).u32();
        Ok(word.unwrap_or(0).min(shape.capacity() as u32))
    }

    pub fn set_positions(
        &mut self,
        part: &Part,
        bank: Region,
        positions: u32,
    ) -> Result<(), Error> {
        let &Part::Cache { in_bank, .. } = part else { return Ok(()) };
        self.put(bank.part(in_bank.offset, in_bank.bytes), |word| {
            Pen(word).u32(positions);
        })
    }

    /// Shows `take` the plain index and the bytes of each element of a part.
    pub fn read_part(
        &mut self,
        part: &Part,
        home: Home,
        positions: u32,
        mut take: impl FnMut(usize, &[u8]),
    ) -> Result<(), Error> {
        for (run, region, first) in pieces(part, home, positions) {
            let stored = self.fetch(region)?;
            each_element(part, run, first, region, |own, plain| take(plain, own.of(stored)));
        }
        Ok(())
    }

    /// Has `fill` write the bytes of each element of a part, given its plain index.
    pub fn write_part(
        &mut self,
        part: &Part,
        home: Home,
        positions: u32,
        mut fill: impl FnMut(usize, &mut [u8]),
    ) -> Result<(), Error> {
        for (run, region, first) in pieces(part, home, positions) {
            self.put(region, |stored| {
                each_element(part, run, first, region, |own, plain| {
                    fill(plain, own.of_mut(stored))
                });
            })?;
        }
        self.set_positions(part, home.bank, positions)
    }
}

/// A part's memory in pieces that fit the staging area, each with its run and its first element there.
fn pieces(part: &Part, home: Home, positions: u32) -> impl Iterator<Item = (usize, Region, usize)> {
    (0..part.runs()).flat_map(move |run| {
        let all = part.run(home.caches, home.slot, home.bank, run, positions);
        (0..all.bytes.div_ceil(STAGING_BYTES)).map(move |number| {
            let start = number * STAGING_BYTES;
            (
                run,
                all.part(start, STAGING_BYTES.min(all.bytes - start)),
                start as usize / part.element_bytes(),
            )
        })
    })
}

/// Calls `visit` with each element's place in such a piece, and its plain index.
fn each_element(
    part: &Part,
    run: usize,
    first: usize,
    piece: Region,
    mut visit: impl FnMut(Region, usize),
) {
    let size = part.element_bytes();
    part.pair(run, first..first + piece.bytes as usize / size, |stored, plain, len| {
        (0..len)
            .for_each(|i| visit(Region::first(0).nth(stored - first + i, size as u64), plain + i));
    });
}
