//! The sizes of an attention cache.

use deltastep_gpu::ops::attention::{Layout, MAX_POSITIONS};

use crate::error::attempt;
use crate::{Dtype, Error};

/// The sizes and type of a [`Cache`](crate::Cache).
///
/// No bit of a result depends on the capacity, and the time of a step follows the length in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CacheShape {
    pub(crate) kv_heads: usize,
    /// The elements of a head's key and value, or of the latent and the shared part.
    pub(crate) parts: [usize; 2],
    pub(crate) is_latent: bool,
    capacity: usize,
    dtype: Dtype,
}

impl CacheShape {
    /// The most positions.
    pub const MAX_CAPACITY: usize = MAX_POSITIONS as usize;

    /// The most heads, of queries too.
    pub const MAX_HEADS: usize = 1024;

    /// The most elements in a head, or in a latent and its shared part together.
    pub const MAX_DIM: usize = Layout::MAX_DIM as usize;

    /// For each of `capacity` positions, a key and a value for each of `kv_heads`.
    pub const fn new(kv_heads: usize, head_dim: usize, capacity: usize, dtype: Dtype) -> Self {
        Self { kv_heads, parts: [head_dim; 2], is_latent: false, capacity, dtype }
    }

    /// For each of `capacity` positions, a latent of `rank` that serves all heads as key and as
    /// value, and `shared_dim` more elements of the key.
    pub const fn latent(rank: usize, shared_dim: usize, capacity: usize, dtype: Dtype) -> Self {
        Self { kv_heads: 1, parts: [rank, shared_dim], is_latent: true, capacity, dtype }
    }

    /// The positions that it has room for.
    pub const fn capacity(&self) -> usize {
        self.capacity
    }

    /// How its elements are stored.
    pub const fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The elements of one position: for each head its key and then its value, or the latent and then
    /// the shared part.
    pub const fn entry_len(&self) -> usize {
        self.kv_heads.saturating_mul(self.parts[0].saturating_add(self.parts[1]))
    }

    pub(crate) const fn check(&self) -> Result<(), Error> {
        let [first, second] = self.parts;
        if self.is_latent {
            attempt!(Error::check_range("the rank", first, 1, Self::MAX_DIM - 1));
            attempt!(Error::check_range(
                "the shared part's size",
                second,
                1,
                Self::MAX_DIM - first
            ));
        }
        attempt!(Error::check_range("the size of a head", first, 1, Self::MAX_DIM));
        attempt!(Error::check_range("the number of KV heads", self.kv_heads, 1, Self::MAX_HEADS));
        if matches!(self.dtype, Dtype::U32) {
            let (what, must_be) = ("the cache's type", "F32, Bf16 or F16");
            return Err(Error::Setting { what, value: 0.0, must_be });
        }
        Error::check_range("the cache's capacity", self.capacity, 1, Self::MAX_CAPACITY)
    }

    /// With `group` query heads for each of its own, once it has been checked.
    pub(crate) const fn layout(&self, group: usize) -> Layout {
        let Self { kv_heads, parts: [first, second], is_latent, capacity, dtype } = *self;
        let (parts, dtype) = ([first as u32, second as u32], dtype.for_kernel());
        Layout::new(kv_heads as u32, group as u32, parts, is_latent, capacity as u32, dtype)
    }

    /// What one slot takes, once it has been checked.
    pub(crate) const fn slot_bytes(&self) -> u64 {
        self.layout(1).head_start(1, 0)
    }

    /// Where the second part starts in one head's entry, as it is stored.
    pub(super) const fn second_start(&self) -> usize {
        self.parts[0].next_multiple_of(Layout::PART_MULTIPLE as usize)
    }

    /// The elements of that entry.
    pub(super) const fn stored_entry_len(&self) -> usize {
        self.second_start() + self.parts[1].next_multiple_of(Layout::PART_MULTIPLE as usize)
    }
}
