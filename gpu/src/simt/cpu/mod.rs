//! The CPU executor: the kernels' own source, one warp at a time.

mod arithmetic;
mod atomic;
mod bare;
mod float_mode;
mod memory;
mod order;
mod tiles;
mod vectorise;

use core::cell::Cell;
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering};

pub(super) use arithmetic::*;
pub(super) use memory::*;
pub(crate) use tiles::Kept;
pub(super) use tiles::*;

use super::{Crew, Kernel, Shared, Span, Table, WARP};
pub use atomic::BLOCKS_MAY_OVERLAP;
pub use float_mode::with_standard_floats;
use order::Shuffler;
pub(crate) use vectorise::{call_routine, perform, routine};

/// Elements of a `Lanes` that one call works on.
pub(super) const WIDTH: usize = WARP as usize;

/// Nothing overlaps here, but these are the richer paths through a kernel, so the ones to test.
pub(crate) const STARTS_EARLY: bool = true;
pub(crate) const COPIES_IN_BACKGROUND: bool = true;

/// Small processors would be slow to imitate tensor cores.
const MULTIPLIES_TILES: bool = cfg!(target_pointer_width = "64");

/// Imitating a prefill on those is of use to tests alone. It is slow to compile, and takes much stack.
pub(crate) const PREFILLS_ON_TILES: bool = cfg!(feature = "emulation");

/// In Rust a data race is undefined, even if its value is thrown away.
pub(crate) const LOADS_MAY_RACE: bool = false;

/// No kernel has this many points to pause at.
const NOT_PAUSED: u32 = u32::MAX;

/// Alignment of each piece of the workspace.
const ALIGN: usize = 64;

/// Entry points exist only in the PTX.
macro_rules! entry_point {
    ($module:literal, $name:ident, |$block:ident, $params:ident: &$type:ty| $body:expr) => {};
}
pub(crate) use entry_point;

/// Here one copy of `$body` serves every `$case`.
macro_rules! specialised {
    ($name:ident = $value:expr, [$($case:literal),+] => $body:expr) => {{
        let $name = $value;
        assert!([$($case),+].contains(&$name), "a kernel has no copy for this case");
        $body
    }};
}
pub(crate) use specialised;

pub(super) fn each_lane(count: u32) -> impl Iterator<Item = u32> {
    0..count.min(WARP)
}

/// How the CPU executor runs a kernel.
#[derive(Clone, Copy, Debug)]
pub struct CpuLaunch {
    /// Blocks in the launch.
    pub blocks: u32,
    /// Warps in a block.
    pub warps: u32,
    /// Shared memory of a block.
    pub shared_bytes: u32,
    /// Picks the order of the blocks, and of the warps in each phase.
    pub seed: u64,
    /// The clock of a resident kernel.
    pub now_ns: fn() -> u64,
}

/// The workspace that a launch needs, given what its crews keep between phases.
pub const fn workspace_bytes(shared_bytes: u32, register_bytes: usize) -> usize {
    ALIGN - 1 + (shared_bytes as usize).next_multiple_of(ALIGN) + register_bytes
}

/// What `warps` warps of a crew keep between phases.
pub(crate) const fn register_bytes<C: Crew>(warps: u32) -> usize {
    warps as usize * size_of::<C::Registers>().next_multiple_of(ALIGN)
}

/// Runs the block whose turn has this number, in this workspace.
pub type RunBlock<'r> = dyn Fn(u32, &mut [u8]) + Sync + 'r;

/// What runs the blocks of a launch. A plain workspace runs them on the calling thread.
pub trait Workers {
    /// Calls `run_block` once with each number below `blocks`, and with a workspace that is large
    /// enough. Calls may overlap if [`BLOCKS_MAY_OVERLAP`].
    fn run(&mut self, blocks: u32, run_block: &RunBlock<'_>);
}

impl Workers for &mut [u8] {
    fn run(&mut self, blocks: u32, run_block: &RunBlock<'_>) {
        (0..blocks).for_each(|turn| run_block(turn, self));
    }
}

/// Runs every block of a launch.
///
/// Not all blocks run at once, so one that would wait for the others pauses. Once all have, each
/// resumes, with nothing left in its shared memory.
///
/// # Safety
///
/// Each view in `params` must be memory of this process that nothing else uses during the call,
/// aligned for its elements, and writable if the kernel writes to it. `workers` must do as their
/// trait says.
///
/// # Panics
///
/// If the kernel reaches outside a view or the workspace, which is a bug in the kernel.
pub unsafe fn run_on_cpu<K: Kernel<Params: Sync> + Sync>(
    kernel: &K,
    params: &K::Params,
    launch: CpuLaunch,
    workers: &mut dyn Workers,
) {
    let (shuffler, params_address) = (Shuffler::new(launch.seed), ptr::from_ref(params).addr());
    let mut resumes_at = None;
    loop {
        let (order, paused_at) = (shuffler.order(launch.blocks), AtomicU32::new(NOT_PAUSED));
        workers.run(launch.blocks, &|turn, workspace| {
            // All ones is a NaN, which makes a read of something never written fail the step.
            workspace[..workspace_bytes(launch.shared_bytes, 0)].fill(0xff);
            let block = Block::new(order.get(turn), launch, params_address, resumes_at, workspace);
            with_standard_floats(|| kernel.run(&block, params));
            if let Some(point) = block.paused_at.get() {
                paused_at.store(point, Ordering::Relaxed);
            }
        });
        match paused_at.into_inner() {
            NOT_PAUSED => break,
            point => resumes_at = Some(point),
        }
    }
}

/// The running block.
pub struct Block {
    index: u32,
    launch: CpuLaunch,
    params_address: usize,
    shuffler: Shuffler,
    resumes_at: Option<u32>,
    paused_at: Cell<Option<u32>>,
    /// Where the workspace holds the shared memory.
    shared: usize,
    /// The rest of the workspace.
    registers: Span<u8>,
}

impl Block {
    /// `workspace` must stay borrowed while the block runs.
    fn new(
        index: u32,
        launch: CpuLaunch,
        params_address: usize,
        resumes_at: Option<u32>,
        workspace: &mut [u8],
    ) -> Self {
        let padding = workspace.as_ptr().addr().wrapping_neg() % ALIGN;
        let shared_bytes = (launch.shared_bytes as usize).next_multiple_of(ALIGN);
        let (shared, registers) = workspace[padding..].split_at_mut(shared_bytes);
        let register_bytes = registers.len() as u64;
        Self {
            index,
            launch,
            params_address,
            shuffler: Shuffler::new(launch.seed ^ u64::from(index + 1) << 32),
            resumes_at,
            paused_at: Cell::new(None),
            shared: shared.as_mut_ptr().expose_provenance(),
            registers: Span::new(registers.as_mut_ptr().expose_provenance() as u64, register_bytes),
        }
    }

    pub(crate) fn index(&self) -> u32 {
        self.index
    }

    /// Blocks in the launch.
    pub(crate) fn count(&self) -> u32 {
        self.launch.blocks
    }

    /// The SM that runs the block.
    pub(crate) fn sm(&self) -> u32 {
        self.index
    }

    /// A clock.
    pub(crate) fn now_ns(&self) -> u64 {
        (self.launch.now_ns)()
    }

    /// Every other block has them, so that tests take both ways through a kernel.
    pub(crate) fn has_tensor_cores(&self) -> bool {
        MULTIPLIES_TILES && self.index.is_multiple_of(2)
    }

    /// Warps have no registers here between phases, so each calls `load` when it needs the result.
    #[inline(always)]
    pub(crate) fn early<T: Copy, F: Fn(u32) -> T>(&self, load: F) -> F {
        load
    }

    /// A barrier for the lanes of one warp, which here never part.
    pub(crate) fn join_lanes(&self) {}

    /// `array`, which lies at `offset` bytes in the launch's argument.
    pub(crate) fn table<T: Copy>(&self, offset: usize, array: &[T]) -> Table<T> {
        let address = array.as_ptr().expose_provenance();
        assert_eq!(address, self.params_address + offset, "a table has the wrong offset");
        Table::in_argument(address as u64, array)
    }

    /// One warp's part in copying the launch's argument to shared memory: `WARP` pairs of floats.
    pub(crate) fn copy_argument<P>(&self, argument: &P, to: Shared, part: u32) {
        let (to, part_bytes) = (to.part(0, size_of::<P>() as u32 / 4).address, 8 * WIDTH);
        let start = size_of::<P>().min(part as usize * part_bytes);
        // SAFETY: both have the size of the argument.
        unsafe {
            let to = ptr::with_exposed_provenance_mut::<u8>(to as usize + start);
            let from = ptr::from_ref(argument).cast::<u8>().add(start);
            to.copy_from_nonoverlapping(from, part_bytes.min(size_of::<P>() - start));
        }
    }

    /// The block's shared memory, of which the launch provides `len` floats.
    #[inline(always)]
    pub(crate) fn shared(&self, len: u32) -> Shared {
        Shared { address: self.shared as u64, len: self.launch.shared_bytes / 4 }.part(0, len)
    }

    /// Runs `count` phases, at least one.
    #[inline(always)]
    pub(crate) fn phases(&self, count: u32, crews: impl Crews) {
        for phase in core::iter::once(None).chain((0..count).map(Some)) {
            for warp in self.shuffler.shuffle(self.launch.warps) {
                // SAFETY: the registers are the block's own, and the phases run in order.
                unsafe { crews.work(phase, warp, self.registers, 0) };
            }
        }
    }

    /// The warps, for a loop that is one phase. A barrier follows it.
    pub(crate) fn phase(&self) -> impl Iterator<Item = u32> + use<> {
        self.warps()
    }

    /// The warps, for a loop that no barrier follows.
    pub(crate) fn warps(&self) -> impl Iterator<Item = u32> + use<> {
        self.shuffler.shuffle(self.launch.warps)
    }

    /// Singles out one warp, between phases. Here such code runs once anyway.
    pub(crate) fn is_warp(&self, _warp: u32) -> bool {
        true
    }

    /// Runs `body`, which captures nothing.
    pub(crate) fn apart<R>(&self, a: u32, b: u32, body: impl Fn(&Self, u32, u32) -> R) -> R {
        body(self, a, b)
    }

    /// Whether the block must return before it waits for the others. All of them pause at the same
    /// `point`.
    pub(crate) fn pauses_at(&self, point: u32) -> bool {
        self.paused_at.set(Some(point));
        true
    }

    /// Where the block paused, unless this is its start.
    pub(crate) fn resumes_at(&self) -> Option<u32> {
        self.resumes_at
    }
}

/// A list of crews.
pub(crate) trait Crews {
    /// Runs one phase of one warp, or with `None` its start.
    ///
    /// # Safety
    ///
    /// `registers` is aligned memory, left as the last phase left it. These crews' part of it starts
    /// at `offset`.
    unsafe fn work(&self, phase: Option<u32>, warp: u32, registers: Span<u8>, offset: usize);
}

impl Crews for () {
    unsafe fn work(&self, _phase: Option<u32>, _warp: u32, _registers: Span<u8>, _offset: usize) {
        panic!("a block has more warps than its crews");
    }
}

impl<C: Crew, Rest: Crews> Crews for (C, Rest) {
    #[inline(always)]
    unsafe fn work(&self, phase: Option<u32>, warp: u32, registers: Span<u8>, offset: usize) {
        const { assert!(align_of::<C::Registers>() <= ALIGN) };
        let (crew, rest) = self;
        // SAFETY: the caller's contract. The start initialises the registers.
        unsafe {
            if warp >= crew.warps() {
                let offset = offset + register_bytes::<C>(crew.warps());
                return rest.work(phase, warp - crew.warps(), registers, offset);
            }
            let offset = (offset + register_bytes::<C>(warp)) as u64;
            let address = registers.part(offset, size_of::<C::Registers>() as u32).address();
            let registers = ptr::with_exposed_provenance_mut::<C::Registers>(address as usize);
            match phase {
                None => registers.write(start(crew, warp)),
                Some(phase) => run_phase(crew, phase, warp, &mut *registers),
            }
        }
    }
}

// Without optimisation every inlined value has its own place on the stack, so there these two keep
// the crews' frames apart.
#[cfg_attr(not(debug_assertions), inline(always))]
fn start<C: Crew>(crew: &C, warp: u32) -> C::Registers {
    crew.start(warp)
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn run_phase<C: Crew>(crew: &C, phase: u32, warp: u32, registers: &mut C::Registers) {
    crew.phase(phase, warp, registers);
}

#[cfg(test)]
mod tests;
