//! The GPU executor: each primitive is a PTX instruction or two.
//!
//! Barriers, shuffles and votes go through LLVM's intrinsics, because inline assembly is not
//! convergent and the optimiser could move it into a branch. Memory goes through inline assembly,
//! because a Rust pointer does not name its address space.

mod arithmetic;
mod memory;
mod tiles;

use core::arch::{asm, global_asm, nvptx};

pub(super) use arithmetic::*;
pub(super) use memory::*;
pub(crate) use tiles::Kept;
pub(super) use tiles::*;

use super::{Crew, Shared, Table, WARP, Work};

/// Elements of a `Lanes` that one thread holds.
pub(super) const WIDTH: usize = 1;

/// Whether a block may start before the launch ahead of it in the stream has ended.
pub(crate) const STARTS_EARLY: bool = cfg!(target_feature = "sm_90");

/// Whether a warp can work while it copies to shared memory.
pub(crate) const COPIES_IN_BACKGROUND: bool = cfg!(target_feature = "sm_80");

/// Whether any block can [multiply tiles](super::U32::add_tile_products).
const MULTIPLIES_TILES: bool = cfg!(target_feature = "sm_80");

/// Whether the ops of a prefill that need them can run.
pub(crate) const PREFILLS_ON_TILES: bool = MULTIPLIES_TILES;

/// Whether a warp may load what another block is writing, if it then throws the value away.
pub(crate) const LOADS_MAY_RACE: bool = true;

const ALL_LANES: u32 = u32::MAX;

global_asm!(".extern .shared .align 16 .b8 block_memory[];");

unsafe extern "unadjusted" {
    #[link_name = "llvm.nvvm.barrier.cta.sync.all"]
    fn barrier(id: u32);
    #[link_name = "llvm.nvvm.barrier.cta.sync.aligned.all"]
    fn aligned_barrier(id: u32);
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    fn warp_barrier(lanes: u32);
    #[link_name = "llvm.nvvm.shfl.sync.bfly.f32"]
    fn shuffle_xor(lanes: u32, value: f32, distance: u32, last_lane: u32) -> f32;
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    fn shuffle(lanes: u32, value: u32, source: u32, last_lane: u32) -> u32;
    #[link_name = "llvm.nvvm.vote.all.sync"]
    fn vote_all(lanes: u32, value: bool) -> bool;
    #[link_name = "llvm.nvvm.vote.ballot.sync"]
    fn vote_ballot(lanes: u32, value: bool) -> u32;
    #[link_name = "llvm.nvvm.mma.m16n8k32.row.col.u8.s8"]
    fn multiply_bytes(
        a0: u32,
        a1: u32,
        a2: u32,
        a3: u32,
        b0: u32,
        b1: u32,
        c0: u32,
        c1: u32,
        c2: u32,
        c3: u32,
    ) -> Four;
    #[link_name = "llvm.nvvm.mma.m16n8k32.row.col.s8.u8"]
    fn multiply_signed_rows(
        a0: u32,
        a1: u32,
        a2: u32,
        a3: u32,
        b0: u32,
        b1: u32,
        c0: u32,
        c1: u32,
        c2: u32,
        c3: u32,
    ) -> Four;
}

/// What an intrinsic gives in four registers.
#[repr(C)]
struct Four(u32, u32, u32, u32);

/// Defines the PTX entry point `$name`, which only a build of `$module` exports and so compiles.
macro_rules! entry_point {
    ($module:literal, $name:ident, |$block:ident, $params:ident: &$type:ty| $body:expr) => {
        #[allow(unsafe_code, dead_code)]
        #[cfg_attr(module = $module, unsafe(no_mangle))]
        extern "ptx-kernel" fn $name(params: $type) {
            let params_address;
            // SAFETY: takes the address of the argument, under the name that LLVM gives it.
            unsafe {
                core::arch::asm!(concat!("mov.u64 {}, ", stringify!($name), "_param_0;"),
                    out(reg64) params_address, options(pure, nomem, nostack));
            }
            let ($block, $params) = (&$crate::simt::Block::new(params_address), &params);
            $body;
        }
    };
}
pub(crate) use entry_point;

/// Only the CPU keeps a routine apart.
macro_rules! routine {
    ($body:expr) => {
        $body
    };
}
pub(crate) use routine;

/// Has a copy of `$body` for each `$case`, in which `$name` is that constant. `$value` is one of them.
macro_rules! specialised {
    ($name:ident = $value:expr, [$case:literal] => $body:expr) => {{
        let $name = $case;
        $body
    }};
    ($name:ident = $value:expr, [$case:literal, $($rest:literal),+] => $body:expr) => {{
        let value = $value;
        if value == $case {
            $crate::simt::specialised!($name = value, [$case] => $body)
        } else {
            $crate::simt::specialised!($name = value, [$($rest),+] => $body)
        }
    }};
}
pub(crate) use specialised;

/// The running block.
pub struct Block {
    params_address: u64,
    warp: u32,
}

impl Block {
    #[inline(always)]
    pub(crate) fn new(params_address: u64) -> Self {
        Self { params_address, warp: warp() }
    }

    /// Blocks in the launch.
    #[inline(always)]
    pub(crate) fn count(&self) -> u32 {
        // SAFETY: reads a special register.
        unsafe { nvptx::_grid_dim_x() as u32 }
    }

    #[inline(always)]
    pub(crate) fn index(&self) -> u32 {
        // SAFETY: reads a special register.
        unsafe { nvptx::_block_idx_x() as u32 }
    }

    /// The SM that runs the block.
    #[inline(always)]
    pub(crate) fn sm(&self) -> u32 {
        let sm;
        // SAFETY: reads a special register.
        unsafe { asm!("mov.u32 {}, %smid;", out(reg32) sm, options(pure, nomem, nostack)) };
        sm
    }

    /// A clock, the same in all lanes.
    #[inline(always)]
    pub(crate) fn now_ns(&self) -> u64 {
        let now_ns;
        // SAFETY: reads a special register, and the whole warp is here.
        unsafe {
            asm!("mov.u64 {}, %globaltimer;", out(reg64) now_ns, options(nomem, nostack));
            of_first_lane(now_ns)
        }
    }

    /// Whether it can [multiply tiles](super::U32::add_tile_products).
    #[inline(always)]
    pub(crate) fn has_tensor_cores(&self) -> bool {
        MULTIPLIES_TILES
    }

    /// Starts each warp's `load` now, for a later phase. Nothing may write what it reads before then.
    #[inline(always)]
    pub(crate) fn early<T: Copy, F: Fn(u32) -> T>(&self, load: F) -> impl Fn(u32) -> T + use<T, F> {
        let loaded = load(self.warp);
        #[inline(always)]
        move |_| loaded
    }

    /// A barrier for the lanes of one warp.
    #[inline(always)]
    pub(crate) fn join_lanes(&self) {
        // SAFETY: the whole warp is here.
        unsafe { warp_barrier(ALL_LANES) };
    }

    /// `array`, which lies at `offset` bytes in the launch's argument.
    #[inline(always)]
    pub(crate) fn table<T: Copy>(&self, offset: usize, array: &[T]) -> Table<T> {
        Table::in_argument(self.params_address + offset as u64, array)
    }

    /// One warp's part in copying the launch's argument to shared memory: `WARP` pairs of floats.
    #[inline(always)]
    pub(crate) fn copy_argument<P>(&self, _argument: &P, to: Shared, part: u32) {
        let offset = 8 * (part * WARP + this_lane());
        if offset < size_of::<P>() as u32 {
            // SAFETY: both have the size of the argument, which is a multiple of 8 bytes.
            unsafe {
                let pair: u64 = read_table(self.params_address + u64::from(offset));
                asm!("st.shared.u64 [{}], {};", in(reg32) to.address + offset, in(reg64) pair,
                    options(nostack));
            }
        }
    }

    /// The block's shared memory, of which the launch provides `len` floats.
    #[inline(always)]
    pub(crate) fn shared(&self, len: u32) -> Shared {
        let address;
        // SAFETY: takes the address of a symbol.
        unsafe {
            asm!("mov.u32 {}, block_memory;", out(reg32) address, options(pure, nomem, nostack));
        }
        Shared { address, len }
    }

    /// Runs `count` phases, at least one.
    #[inline(always)]
    pub(crate) fn phases(&self, count: u32, crews: impl Crews) {
        crews.work(self.warp, count);
    }

    /// The warps, for a loop that is one phase. A barrier follows it.
    #[inline(always)]
    pub(crate) fn phase(&self) -> impl Iterator<Item = u32> + use<> {
        Phase(Some(self.warp))
    }

    /// The warps, for a loop that no barrier follows.
    #[inline(always)]
    pub(crate) fn warps(&self) -> impl Iterator<Item = u32> + use<> {
        Some(self.warp).into_iter()
    }

    /// Singles out one warp, between phases.
    #[inline(always)]
    pub(crate) fn is_warp(&self, warp: u32) -> bool {
        self.warp == warp
    }

    /// Runs `body`, which captures nothing, as a function of its own. It cannot use `table`.
    ///
    /// Inlined into one loop, all ops take the compiler many minutes, and `ptxas` lifts what each
    /// derives from its thread's number out of that loop, only to spill it.
    #[inline(always)]
    pub(crate) fn apart<R>(&self, a: u32, b: u32, body: impl Fn(&Self, u32, u32) -> R) -> R {
        #[inline(never)]
        fn kept_apart<R>(a: u32, b: u32, body: impl Fn(&Block, u32, u32) -> R) -> R {
            body(&Block::new(0), a, b)
        }
        kept_apart(a, b, body)
    }

    /// Blocks run side by side here, so none has to make way for the others.
    #[inline(always)]
    pub(crate) fn pauses_at(&self, _point: u32) -> bool {
        false
    }

    #[inline(always)]
    pub(crate) fn resumes_at(&self) -> Option<u32> {
        None
    }
}

struct Phase(Option<u32>);

impl Iterator for Phase {
    type Item = u32;

    #[inline(always)]
    fn next(&mut self) -> Option<u32> {
        self.0.take()
    }
}

impl Drop for Phase {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: kernel code starts a phase only where all of the block does. Without this form's
        // promise of that, `ptxas` prepares all that follows for warps that have split.
        unsafe { aligned_barrier(0) };
    }
}

#[inline(always)]
pub(crate) fn perform<A>(work: &impl Work<A>, argument: &A) {
    work.work(argument);
}

/// A list of crews.
pub(crate) trait Crews {
    fn work(&self, warp: u32, phases: u32);
}

impl Crews for () {
    #[inline(always)]
    fn work(&self, _warp: u32, _phases: u32) {}
}

impl<C: Crew, Rest: Crews> Crews for (C, Rest) {
    #[inline(always)]
    fn work(&self, warp: u32, phases: u32) {
        let (crew, rest) = self;
        if warp >= crew.warps() {
            return rest.work(warp - crew.warps(), phases);
        }
        let mut registers = crew.start(warp);
        let mut phase = 0;
        loop {
            // SAFETY: every warp passes the same number of barriers. This form of the instruction
            // lets them do so from different places in the code.
            unsafe { barrier(0) };
            crew.phase(phase, warp, &mut registers);
            phase += 1;
            if phase >= phases {
                break;
            }
        }
    }
}

#[inline(always)]
pub(super) fn each_lane(count: u32) -> impl Iterator<Item = u32> {
    (this_lane() < count).then_some(this_lane()).into_iter()
}

#[inline(always)]
pub(super) fn await_launch_ahead() {
    if STARTS_EARLY {
        // SAFETY: orders launches. The next launch is let in only after the wait, so that at most
        // one is ever idling on the SMs.
        unsafe {
            asm!("griddepcontrol.wait;", "griddepcontrol.launch_dependents;", options(nostack));
        }
    }
}

#[inline(always)]
fn thread() -> u32 {
    // SAFETY: reads a special register.
    unsafe { nvptx::_thread_idx_x() as u32 }
}

/// The shuffle tells `ptxas` that all lanes agree, so that it keeps what follows from this number
/// in uniform registers and does not prepare branches on it for divergence.
#[inline(always)]
fn warp() -> u32 {
    // SAFETY: the whole warp is here.
    unsafe { shuffle(ALL_LANES, thread() / WARP, 0, WARP - 1) }
}

/// # Safety
///
/// The whole warp is here.
#[inline(always)]
unsafe fn of_first_lane(word: u64) -> u64 {
    // SAFETY: the caller's contract.
    let half = |bits: u64| u64::from(unsafe { shuffle(ALL_LANES, bits as u32, 0, WARP - 1) });
    half(word >> 32) << 32 | half(word)
}

#[inline(always)]
fn this_lane() -> u32 {
    thread() % WARP
}
