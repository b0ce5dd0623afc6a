//! Accesses to words that are not plain floats: packed weights, and indices.

use super::{Dtype, F32, MAX_SUMMED_BYTES, Mask, Shared, Span, U32, lane, routine, target};

impl Span<u8> {
    /// For each lane, the `N` words at `start` plus its `offset`, in bytes. `N` is 2 or 4. The
    /// caches are told that nobody will want them again soon.
    #[inline(always)]
    pub(crate) fn stream<const N: usize>(self, start: u32, offset: U32) -> [U32; N] {
        routine!({
            self.part(u64::from(start) + u64::from(offset.largest()), 4 * N as u32);
            // SAFETY: the words are inside the view.
            unsafe { target::stream_words(self.address() + u64::from(start), offset) }
        })
    }

    /// The same for the lanes that are `active`. The others keep their `words`, of which there
    /// may also be just one.
    #[inline(always)]
    pub(crate) fn stream_into<const N: usize>(
        self,
        start: u32,
        offset: U32,
        active: Mask,
        words: &mut [U32; N],
    ) {
        *words = routine!({
            let ends = active.select_bits(offset + (start + 4 * N as u32), 0);
            self.part(0u32, ends.largest());
            // SAFETY: the words of the lanes that take part are inside the view.
            unsafe { target::stream_some(self.address(), start, offset, active, *words) }
        });
    }

    /// Starts moving to the L2 cache the line with each lane's `offset`, unless that is past the end.
    #[inline(always)]
    pub(crate) fn prefetch_lines(self, offset: U32) {
        target::prefetch_lines(self.address(), offset, offset.less_than(self.len()));
    }

    /// Reads every word as quickly as the device can, and adds each to the sum of some lane. The view
    /// is a multiple of 16 bytes.
    #[inline(always)]
    pub(crate) fn sum_words(self) -> U32 {
        target::check_bounds(0, self.bytes(), MAX_SUMMED_BYTES.into());
        // SAFETY: the view has this length.
        unsafe { target::sum_words(self.address(), self.len() / 16) }
    }
}

impl Span<f32> {
    /// For each lane, the `N` words at `start` plus its `offset`, which other warps will read too. `N`
    /// is 1, 2 or 4.
    #[inline(always)]
    pub(crate) fn words<const N: usize>(self, start: u32, offset: U32) -> [U32; N] {
        routine!({
            self.part(start + offset.largest(), N as u32);
            // SAFETY: the words are inside the view.
            unsafe { target::cached_words(self.address() + 4 * u64::from(start), offset * 4) }
        })
    }
}

impl Span<u32> {
    /// For each lane, the word that it names, or zero past the end.
    #[inline(always)]
    pub(crate) fn pick(self, index: U32) -> U32 {
        // SAFETY: the lanes that take part stay inside the view.
        unsafe { target::gather(self.address(), true, index, index.less_than(self.len())) }
    }

    /// Writes each lane's value to the word that it names, unless that is past the end. No two lanes
    /// name the same one.
    #[inline(always)]
    pub(crate) fn put(self, index: U32, value: U32) {
        // SAFETY: the lanes that take part stay inside the view.
        unsafe { target::scatter(self.address(), true, index, index.less_than(self.len()), value) }
    }

    /// One word, for all lanes.
    #[inline(always)]
    pub(crate) fn get(self, index: u32) -> u32 {
        self.cast::<f32>().get(index).to_bits()
    }

    /// The same, and `ptxas` then knows that the lanes agree on it, and on all branches that follow.
    #[inline(always)]
    pub(crate) fn uniform(self, index: u32) -> u32 {
        U32::splat(self.get(index)).in_lane(0)
    }

    /// Writes one word.
    #[inline(always)]
    pub(crate) fn set(self, index: u32, value: u32) {
        self.part(index, 1).put(lane(), value.into());
    }
}

impl Shared {
    /// Adds one to the integer that each lane names, or to the last if that is past the end. Any
    /// lanes of any warps may name the same one. All lanes take part, since a GPU would branch around
    /// the others.
    #[inline(always)]
    pub fn count(self, index: U32) {
        routine!({
            self.part(0, 1);
            // SAFETY: the view is not empty, so all lanes stay inside it.
            unsafe { target::count_shared(self.address, index.min(self.len - 1)) }
        })
    }

    /// For each lane, the `N` words at `start` plus its `offset`. `N` is 1, 2 or 4.
    #[inline(always)]
    pub fn words<const N: usize>(self, start: u32, offset: U32) -> [U32; N] {
        routine!({
            self.part(start + offset.largest(), N as u32);
            // SAFETY: the words are inside the view.
            unsafe { target::shared_words(self.after(start).address, offset * 4) }
        })
    }
}

/// Has a copy of `$body` for each type of 16 bits, in which `$dtype` is that constant.
macro_rules! with_known {
    ($dtype:ident => $body:expr) => {
        $crate::simt::specialised!(is_bf16 = $dtype == $crate::simt::Dtype::Bf16, [true, false] => {
            let $dtype = if is_bf16 { $crate::simt::Dtype::Bf16 } else { $crate::simt::Dtype::F16 };
            $body
        })
    };
}
pub(crate) use with_known;

impl Dtype {
    /// The two 16-bit floats in a word, low half first.
    #[inline(always)]
    pub(crate) fn widen_pair(self, pair: U32) -> [F32; 2] {
        if self == Self::Bf16 {
            [F32::from_bits(pair << 16), F32::from_bits(pair & 0xffff_0000)]
        } else {
            routine!([pair.map(target::from_f16), (pair >> 16).map(target::from_f16)])
        }
    }
}
