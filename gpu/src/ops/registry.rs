//! From the list of ops to their settings' enum, their dispatch and their entry points.

use core::ffi::CStr;
use core::mem::offset_of;

use super::Settings;
use crate::op::{Batch, Context, MAX_OPERANDS, Op, Share, Wait};
use crate::simt::{Block, Tensor, perform};

/// Which kernel image holds an entry point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    /// That of the program kernel.
    Program,
    /// That of the ops' own entry points.
    Forward,
    /// That of the `grad` feature.
    Backward,
    /// That of the ops which only a prefill runs.
    Prefill,
    /// That of the ops which only its fast mode runs.
    Fast,
}

/// An entry point of programs.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Its name in the PTX.
    pub name: &'static CStr,
    /// Warps in a block.
    pub warps: u32,
    /// Where it is.
    pub image: Image,
}

impl Entry {
    /// `name` ends in a NUL.
    #[inline]
    pub(crate) const fn new(name: &'static str, warps: u32, image: Image) -> Self {
        match CStr::from_bytes_with_nul(name.as_bytes()) {
            Ok(name) => Self { name, warps, image },
            Err(_) => Self { name: c"", warps, image },
        }
    }
}

/// The argument of an op's own entry point. With the op in it, a block starts without a trip to
/// memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SoloParams {
    /// [`Share::WHOLE`] over the number of blocks, rounded up.
    pub share_each: u32,
    /// The op.
    pub settings: Settings,
    /// Its operands.
    pub operands: [Tensor; MAX_OPERANDS],
    /// The sequences.
    pub batch: Batch,
}

impl SoloParams {
    #[inline(always)]
    pub(super) fn run<O: Op>(&self, block: &Block, op: &O, shared_len: u32) {
        let cx = Context {
            block,
            warps: O::WARPS,
            share: Share::of_block(block.index(), self.share_each),
            has_grid: false,
            wait: Wait::Launch,
            shared: block.shared(shared_len),
            batch: &self.batch,
            slots: self.batch.slots(block, offset_of!(Self, batch)),
            operands: &self.operands,
        };
        perform(op, &cx);
        cx.await_inputs();
        self.batch.leave(block, O::WARPS, cx.slots, true);
    }
}

/// An op's own entry point: the kernel that runs the op in its argument.
#[derive(Clone, Copy, Debug)]
pub struct Solo;

macro_rules! ops {
    (
        inner { $($inner:ident($inner_op:ty),)* }
        forward { $($forward:ident($forward_op:ty) = $forward_entry:ident,)* }
        backward { $($backward:ident($backward_op:ty) = $backward_entry:ident,)* }
        prefill { $($prefill:ident($prefill_op:ty) = $prefill_entry:ident,)* }
        fast { $($fast:ident($fast_op:ty) = $fast_entry:ident,)* }
    ) => {
        /// Which op, with its settings.
        #[derive(Clone, Copy, Debug)]
        #[repr(C, u32)]
        #[allow(missing_docs)]
        pub enum Settings {
            $($inner($inner_op),)*
            $($forward($forward_op),)*
            $($backward($backward_op),)*
            $($prefill($prefill_op),)*
            $($fast($fast_op),)*
        }

        enum Kind {
            $($inner,)*
            $($forward,)*
            $($backward,)*
            $($prefill,)*
            $($fast,)*
        }

        /// The ops' own entry points.
        pub const ENTRIES: &[Entry] = &[
            $($crate::ops::registry::ops!(@entry $forward_entry $forward_op, Forward),)*
            $($crate::ops::registry::ops!(@entry $backward_entry $backward_op, Backward),)*
            $($crate::ops::registry::ops!(@entry $prefill_entry $prefill_op, Prefill),)*
            $($crate::ops::registry::ops!(@entry $fast_entry $fast_op, Fast),)*
        ];

        impl Settings {
            /// The place of the op's own entry point in [`ENTRIES`].
            #[inline]
            pub const fn entry(&self) -> Option<usize> {
                enum Place {
                    $($forward,)*
                    $($backward,)*
                    $($prefill,)*
                    $($fast,)*
                }
                match self {
                    $(Self::$inner(_) => None,)*
                    $(Self::$forward(_) => Some(Place::$forward as usize),)*
                    $(Self::$backward(_) => Some(Place::$backward as usize),)*
                    $(Self::$prefill(_) => Some(Place::$prefill as usize),)*
                    $(Self::$fast(_) => Some(Place::$fast as usize),)*
                }
            }

            /// The floats of shared memory that it needs.
            #[inline(always)]
            pub const fn shared_len(&self) -> u32 {
                match self {
                    $(Self::$inner(op) => op.shared_len(),)*
                    $(Self::$forward(op) => op.shared_len(),)*
                    $(Self::$backward(op) => op.shared_len(),)*
                    $(Self::$prefill(op) => op.shared_len(),)*
                    $(Self::$fast(op) => op.shared_len(),)*
                }
            }

            /// How many warps it can keep busy.
            #[inline]
            pub fn warps(&self, sequences: u32, tokens: u32) -> u64 {
                fn of<O: $crate::op::Op>(op: &O, sequences: u32, tokens: u32) -> u64 {
                    u64::from(op.blocks(sequences, tokens).max(1)) * u64::from(O::WARPS)
                }
                match self {
                    $(Self::$inner(op) => of(op, sequences, tokens),)*
                    $(Self::$forward(op) => of(op, sequences, tokens),)*
                    $(Self::$backward(op) => of(op, sequences, tokens),)*
                    $(Self::$prefill(op) => of(op, sequences, tokens),)*
                    $(Self::$fast(op) => of(op, sequences, tokens),)*
                }
            }

            /// Which op it is, as a number.
            #[inline(always)]
            pub(crate) const fn kind(&self) -> u32 {
                match self {
                    $(Self::$inner(_) => Kind::$inner as u32,)*
                    $(Self::$forward(_) => Kind::$forward as u32,)*
                    $(Self::$backward(_) => Kind::$backward as u32,)*
                    $(Self::$prefill(_) => Kind::$prefill as u32,)*
                    $(Self::$fast(_) => Kind::$fast as u32,)*
                }
            }

            /// Runs the op's plain body outside the program kernel.
            #[cfg(not(target_arch = "nvptx64"))]
            pub(crate) fn perform(&self, cx: &$crate::op::Context) {
                match self {
                    $(Self::$inner(op) => $crate::simt::perform(op, cx),)*
                    $(Self::$forward(op) => $crate::simt::perform(op, cx),)*
                    $(Self::$prefill(op) => $crate::simt::perform(op, cx),)*
                    $(Self::$fast(op) if $crate::simt::PREFILLS_ON_TILES => $crate::simt::perform(op, cx),)*
                    $(#[cfg(feature = "grad")]
                    Self::$backward(op) => $crate::simt::perform(op, cx),)*
                    _ => {}
                }
            }

            /// Runs the ticket's op in the program kernel.
            #[inline(always)]
            pub(crate) fn run(
                block: &$crate::simt::Block,
                ticket: $crate::program::Ticket,
            ) -> $crate::program::Ticket {
                // Most are this one, and each branch on the way misses the cache of instructions.
                $crate::ops::registry::ops!(@run Linear, block, ticket);
                core::hint::cold_path();
                $($crate::ops::registry::ops!(@run $inner, block, ticket);)*
                $($crate::ops::registry::ops!(@run $forward, block, ticket);)*
                ticket
            }
        }

        impl $crate::simt::Kernel for Solo {
            type Params = SoloParams;

            #[cfg_attr(target_arch = "nvptx64", inline(always))]
            fn run(&self, block: &$crate::simt::Block, params: &SoloParams) {
                match &params.settings {
                    $(Settings::$forward(op) => params.run(block, op, op.shared_len()),)*
                    $(Settings::$prefill(op) => params.run(block, op, op.shared_len()),)*
                    $(Settings::$fast(op) if $crate::simt::PREFILLS_ON_TILES => params.run(block, op, op.shared_len()),)*
                    $(#[cfg(feature = "grad")]
                    Settings::$backward(op) => params.run(block, op, op.shared_len()),)*
                    _ => {}
                }
            }
        }

        $($crate::ops::registry::ops!(@entry_point "ops" $forward_entry $forward);)*
        $($crate::ops::registry::ops!(@entry_point "grad" $backward_entry $backward);)*
        $($crate::ops::registry::ops!(@entry_point "prefill" $prefill_entry $prefill);)*
        $($crate::ops::registry::ops!(@entry_point "fast" $fast_entry $fast);)*
    };
    (@run $variant:ident, $block:expr, $ticket:expr) => {
        if $ticket.kind() == Kind::$variant as u32 {
            return $crate::program::enter($block, $ticket, 0, #[inline(always)] |settings, cx, _| {
                let Settings::$variant(op) = settings else {
                    // SAFETY: the ticket has the kind of these settings.
                    #[allow(unsafe_code)]
                    unsafe { core::hint::unreachable_unchecked() }
                };
                $crate::simt::perform(op, cx);
            });
        }
    };
    (@entry $name:ident $op:ty, $image:ident) => {
        Entry::new(concat!(stringify!($name), "\0"), <$op as $crate::op::Op>::WARPS, Image::$image)
    };
    (@entry_point $module:literal $name:ident $variant:ident) => {
        $crate::simt::entry_point!($module, $name, |block, params: &SoloParams| {
            // The host launches it for this op alone, so no load has to wait for a test of that.
            let Settings::$variant(op) = &params.settings else {
                // SAFETY: the launch's contract.
                unsafe { core::hint::unreachable_unchecked() }
            };
            params.run(block, op, op.shared_len());
        });
    };
}
pub(super) use ops;
