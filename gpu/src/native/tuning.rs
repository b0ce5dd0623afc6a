//! The constants that tune the native bodies. None of them changes a bit.

/// Pieces of a stage for each thread. Each piece readies its op's inputs again and starts a new stream
/// from memory, which costs more than a finer balance gains.
pub const PIECES_PER_THREAD: u32 = 1;

/// The most that a linear map takes for the inputs of several routes. Of rounded inputs only half is
/// read for most tiles, which leaves room for the weights in the 256 KiB of L2 of an Orin's core.
pub const MAX_INPUTS_BYTES: u32 = 256 << 10;

/// The most routes that share one read of the weights. With this many, arithmetic sets the pace.
pub const MAX_ROUTES: u32 = 16;

/// How far ahead of its loads a linear map fetches weights. On Zen 4, half of this loses a quarter of
/// the rate, and twice as much gains nothing.
pub const WEIGHTS_AHEAD_BYTES: u32 = 8 << 10;

/// Likewise the step, for its state: two tiles of a head of 128.
pub const STATE_AHEAD_BYTES: u32 = 8 << 10;

/// Classes of the step's sums that advance together. Two hide the latency of a multiply-add, and still
/// fit in the registers of AVX2.
pub const CLASSES_AT_ONCE: usize = 2;

/// Heads of attention that share one read of the cache. With this many, arithmetic sets the pace.
pub const BAND: u32 = 8;
