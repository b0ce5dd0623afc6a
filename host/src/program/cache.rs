//! Reading and writing the caches of a program's slot.

use half::{bf16, f16};

use super::{Cache, Program};
use crate::{Dtype, Error, Tensor};

impl Program<'_> {
    /// The tokens that a slot has in a cache, which is also the position of the next.
    ///
    /// # Errors
    ///
    /// [`Error::ForeignHandle`] or [`Error::SlotOutOfRange`].
    pub fn cache_len(&mut self, slot: usize, cache: Cache) -> Result<usize, Error> {
        let (part, (home, _)) = (self.part(cache.entries)?, self.executor.committed(slot)?);
        Ok(self.executor.positions(&part, home.bank)? as usize)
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
        let (part, (home, _)) = (self.part(cache.entries)?, self.executor.committed(slot)?);
        let (len, dtype) = (self.executor.positions(&part, home.bank)?, cache.shape.dtype());
        let expected = (len as usize).saturating_mul(cache.shape.entry_len());
        Error::check_length("cache", expected, values.len())?;
        self.executor.read_part(&part, home, len, |index, bytes| {
            values[index] = Tensor { bytes, dtype }.get(0)
        })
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
        let (part, shape) = (self.part(cache.entries)?, cache.shape);
        let len = values.len() / shape.entry_len();
        Error::check_length("cache", len * shape.entry_len(), values.len())?;
        Error::check_range("the number of positions", len, 0, shape.capacity())?;
        self.executor.amend(slot, |executor, bank| {
            executor.write_part(&part, executor.home(slot, bank), len as u32, |index, to| {
                match shape.dtype() {
                    Dtype::Bf16 => to.copy_from_slice(&bf16::from_f32(values[index]).to_ne_bytes()),
                    Dtype::F16 => to.copy_from_slice(&f16::from_f32(values[index]).to_ne_bytes()),
                    _ => to.copy_from_slice(&values[index].to_ne_bytes()),
                }
            })
        })
    }
}
