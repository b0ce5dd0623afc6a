//! The host's way to device memory: in pieces that fit the staging area.

use super::cpu::CpuArena;
use super::{Executor, Region, plan};
use crate::Error;

impl Executor<'_> {
    /// Zeroes device memory.
    pub fn clear(&mut self, region: Region) -> Result<(), Error> {
        if region.bytes == 0 {
            return Ok(());
        }
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            return session.clear(region);
        }
        CpuArena::new(&mut self.arena, &self.plan).device_memory(region).fill(0);
        Ok(())
    }

    /// Copies device memory to other device memory, from offset `to` on.
    pub fn duplicate(&mut self, from: Region, to: u64) -> Result<(), Error> {
        #[cfg(feature = "cuda")]
        if let Some(session) = self.session.as_mut().filter(|_| from.bytes > 0) {
            return session.duplicate(from, to);
        }
        if !self.is_gpu() {
            CpuArena::new(&mut self.arena, &self.plan).duplicate(from, to);
        }
        Ok(())
    }

    /// Writes `pieces` of device memory. `fill` gets the number of each, and zeros to write over.
    pub fn write(
        &mut self,
        pieces: Pieces,
        mut fill: impl FnMut(usize, &mut [f32]),
    ) -> Result<(), Error> {
        for (first, region) in pieces.batches() {
            self.put(region, |bytes| {
                let batch = bytemuck::cast_slice_mut(bytes).chunks_exact_mut(pieces.len);
                (first..).zip(batch).for_each(|(index, piece)| fill(index, piece));
            })?;
        }
        Ok(())
    }

    /// Writes a run of pieces from `offset` on. Each has a label for `fill`, and a size in bytes.
    pub fn write_run<Label>(
        &mut self,
        mut offset: u64,
        mut pieces: impl Iterator<Item = (Label, usize)> + Clone,
        mut fill: impl FnMut(Label, &mut [u8]),
    ) -> Result<(), Error> {
        loop {
            let ends = pieces.clone().scan(0, |end, (_, bytes)| {
                *end += bytes as u64;
                Some(*end)
            });
            let fitting = (1..).zip(ends.take_while(|&end| end <= plan::STAGING_BYTES));
            let Some((count, bytes)) = fitting.last() else { return Ok(()) };
            self.put(Region { offset, bytes }, |mut rest| {
                for (label, bytes) in pieces.by_ref().take(count) {
                    let piece;
                    (piece, rest) = rest.split_at_mut(bytes);
                    fill(label, piece);
                }
            })?;
            offset += bytes;
        }
    }

    /// Writes each float of a region, which `value` gives from its index.
    pub fn write_floats(
        &mut self,
        region: Region,
        value: impl Fn(usize) -> f32,
    ) -> Result<(), Error> {
        self.write(Pieces::floats(region), |index, float| float[0] = value(index))
    }

    /// Has `fill` write over zeros, in device memory that fits the staging area.
    pub fn put(&mut self, region: Region, fill: impl FnOnce(&mut [u8])) -> Result<(), Error> {
        let fill = |bytes: &mut [u8]| {
            bytes.fill(0);
            fill(bytes);
        };
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            return session.upload(region, fill);
        }
        fill(CpuArena::new(&mut self.arena, &self.plan).device_memory(region));
        Ok(())
    }

    /// Device memory that fits the staging area.
    pub fn fetch(&mut self, region: Region) -> Result<&[u8], Error> {
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            return session.download(region);
        }
        Ok(CpuArena::new(&mut self.arena, &self.plan).device_memory(region))
    }

    /// The same without a wait, of memory that no step writes. A GPU gives nothing until it is asked
    /// again after the copy has ended.
    pub fn try_fetch(&mut self, region: Region) -> Result<Option<&[u8]>, Error> {
        #[cfg(feature = "cuda")]
        if let Some(session) = &mut self.session {
            return session.try_download(region);
        }
        Ok(Some(CpuArena::new(&mut self.arena, &self.plan).device_memory(region)))
    }
}

/// A run of `count` pieces of `len` floats each, from float `start` of `region` on. One piece fits
/// the staging area.
#[derive(Clone, Copy)]
pub(crate) struct Pieces {
    pub region: Region,
    pub start: u32,
    pub len: usize,
    pub count: usize,
}

impl Pieces {
    /// Each float of a region.
    pub fn floats(region: Region) -> Self {
        Self { region, start: 0, len: 1, count: region.bytes as usize / 4 }
    }

    /// As many pieces at a time as fit the staging area, with the number of the first.
    fn batches(self) -> impl Iterator<Item = (usize, Region)> {
        let piece_bytes = 4 * self.len as u64;
        let count = if self.len == 0 { 0 } else { self.count };
        let per_batch = (plan::STAGING_BYTES / piece_bytes.max(1)) as usize;
        (0..count).step_by(per_batch).map(move |first| {
            let offset =
                self.region.offset + 4 * u64::from(self.start) + first as u64 * piece_bytes;
            (first, Region { offset, bytes: per_batch.min(count - first) as u64 * piece_bytes })
        })
    }
}
