//! The CPU's body of the read. It fetches ahead as a linear map does, or it would be no limit.

use core::hint::black_box;

use super::{FROM, Read};
use crate::native::tuning::WEIGHTS_AHEAD_BYTES;
use crate::native::{Body, LINE_BYTES, Register, Room, Vector, prefetch};
use crate::op::Context;

impl Body<Context<'_>> for Read {
    #[inline(always)]
    fn run<R: Register>(&self, cx: &Context, _room: Room<'_>) {
        let (from, mut sum) = (cx.flat::<u8>(FROM).part(0u32, self.bytes), Vector::<R>::zero());
        for line in cx.share.of(self.bytes.div_ceil(LINE_BYTES)) {
            let start = line * LINE_BYTES;
            prefetch(
                from.address() + u64::from(start) + u64::from(WEIGHTS_AHEAD_BYTES),
                LINE_BYTES,
            );
            sum = sum.wrapping_add(from.vector(start));
        }
        black_box(sum.line());
    }
}
