//! Reading and writing the caches of a program's slot.

use half::{bf16, f16};

use super::node::Content;
use super::{Cache, Program};
use crate::executor::{Pieces, Region};
use crate::{Dtype, Error, Tensor};

impl Program<'_> {
    /// The tokens that a slot has in a cache, which is also the position of the next.
    ///
    /// # Errors
    ///
    /// [`Error::ForeignHandle`] or [`Error::SlotOutOfRange`].
    pub fn cache_len(&mut self, slot: usize, cache: Cache) -> Result<usize, Error> {
        let word = self.length_word(slot, cache)?;
        Ok(bytemuck::pod_read_unaligned::<u32>(self.executor.fetch(word)?) as usize)
    }

    /// Copies out all that a slot has in a cache, as `[cache_len, entry_len]`: see
    /// [`CacheShape::entry_len`](crate::CacheShape::entry_len). Keys are as attention meets them,
    /// after their norm and rotation.
    ///
    /// # Errors
    ///
    /// [`Error::ForeignHandle`], [`Error::Length`] or [`Error::SlotOutOfRange`].
    pub fn read_cache(
        &mut self,
        slot: usize,
        cache: Cache,
        values: &mut [f32],
    ) -> Result<(), Error> {
        let (len, shape) = (self.cache_len(slot, cache)?, cache.shape);
        Error::check_length("cache", len.saturating_mul(shape.entry_len()), values.len())?;
        for head in 0..shape.kv_heads {
            self.executor.read(self.entries(slot, cache, head, len)?, |position, words| {
                let entry = Tensor { bytes: bytemuck::cast_slice(words), dtype: shape.dtype() };
                let values = &mut values[plain_start(cache, position, head)..];
                values
                    .iter_mut()
                    .zip(shape.places())
                    .for_each(|(value, at)| *value = entry.get(at));
            })?;
        }
        Ok(())
    }

    /// Replaces all that a slot has in a cache with a whole number of positions, in the layout of
    /// [`Self::read_cache`]. The values are rounded to the cache's type, and not checked: with one
    /// that is not finite, every step fails until they are replaced or reset.
    ///
    /// # Errors
    ///
    /// As for [`Self::read_cache`], and [`Error::Shape`] for more positions than fit. After a fault of
    /// the GPU the cache may be part old and part new: write or reset it again.
    pub fn write_cache(&mut self, slot: usize, cache: Cache, values: &[f32]) -> Result<(), Error> {
        let (word, shape) = (self.length_word(slot, cache)?, cache.shape);
        let len = values.len() / shape.entry_len();
        Error::check_length("cache", len * shape.entry_len(), values.len())?;
        Error::check_range("the number of positions", len, 0, shape.capacity())?;
        for head in 0..shape.kv_heads {
            self.executor.write(self.entries(slot, cache, head, len)?, |position, words| {
                for (&value, at) in
                    values[plain_start(cache, position, head)..].iter().zip(shape.places())
                {
                    match shape.dtype() {
                        Dtype::Bf16 => bytemuck::cast_slice_mut(words)[at] = bf16::from_f32(value),
                        Dtype::F16 => bytemuck::cast_slice_mut(words)[at] = f16::from_f32(value),
                        _ => words[at] = value,
                    }
                }
            })?;
        }
        self.executor.put(word, |bytes| bytes.copy_from_slice(&(len as u32).to_ne_bytes()))
    }

    /// The error of a failed step. The mailbox says only that it failed, and the slot's ledger why.
    pub(super) fn explain(&mut self, error: Error) -> Result<Error, Error> {
        let capacities = self.nodes.iter().filter_map(|node| match node.content {
            Content::Cache { capacity } => Some(capacity),
            _ => None,
        });
        if let (Error::NonFinite { slot, failed }, Some(capacity)) = (error, capacities.min())
            && self.status(slot)?.cache_was_full
        {
            return Ok(Error::CacheFull { slot, capacity, failed });
        }
        Ok(error)
    }

    /// Where a slot's committed bank has the length of a cache.
    fn length_word(&mut self, slot: usize, cache: Cache) -> Result<Region, Error> {
        let Region { offset, bytes } = self.nodes[cache.len.find(&self.nodes)?].region;
        Ok(self.executor.committed_bank(slot)?.part(offset, bytes))
    }

    /// The first `count` entries of one head of a slot that exists.
    fn entries(
        &self,
        slot: usize,
        cache: Cache,
        head: usize,
        count: usize,
    ) -> Result<Pieces, Error> {
        let (all, layout) =
            (self.nodes[cache.entries.find(&self.nodes)?].region, cache.shape.layout(1));
        let start = all.offset + layout.head_start(slot as u32, head as u32);
        let region =
            self.plan.plan.caches.part(start, count as u64 * u64::from(layout.entry_bytes()));
        Ok(Pieces { region, start: 0, len: layout.entry_bytes() as usize / 4, count })
    }
}

/// Where one head's entry starts in the caller's values.
fn plain_start(Cache { shape, .. }: Cache, position: usize, head: usize) -> usize {
    (position * shape.kv_heads + head) * (shape.parts[0] + shape.parts[1])
}
