//! The CPU executor: the kernels' own source, one warp at a time.

mod arithmetic;
mod float_mode;
mod memory;
mod order;

pub(super) use arithmetic::{all, from_f16, lane, mul_add, sqrt, swap, to_f16};
pub(super) use memory::*;

use super::{Crew, Kernel, Shared, Span, Table, WARP};
use float_mode::StandardFloats;
use order::Shuffler;

/// Elements of a `Lanes` that one call works on.
pub(super) const WIDTH: usize = WARP as usize;

/// Alignment of each part of the workspace.
const ALIGN: usize = 64;

/// Entry points exist only in the PTX.
macro_rules! entry_point {
    ($name:ident, $kernel:ty) => {};
}
pub(crate) use entry_point;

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
}

/// The workspace that a launch needs, given what all of a block's warps keep between phases.
pub const fn workspace_bytes(shared_bytes: u32, register_bytes: usize) -> usize {
    shared_bytes as usize + register_bytes + 3 * ALIGN
}

/// Runs every block of a launch on the calling thread.
///
/// # Safety
///
/// Each view in `params` must be memory of this process that nothing else uses during the call,
/// aligned for its elements, and writable if the kernel writes to it.
///
/// # Panics
///
/// If the kernel reaches outside a view or the workspace, which is a bug in the kernel.
pub unsafe fn run_on_cpu<K: Kernel>(params: &K::Params, launch: CpuLaunch, workspace: &mut [u8]) {
    let start = workspace.as_mut_ptr().expose_provenance();
    let mut block = Block {
        index: 0,
        launch,
        params_address: core::ptr::from_ref(params).addr(),
        shuffler: Shuffler::new(launch.seed),
        shared: start.next_multiple_of(ALIGN),
        end: start + workspace.len(),
    };
    assert!(block.registers() <= block.end, "the workspace is too small");
    let _restore = StandardFloats::enter();
    for index in block.shuffler.shuffle(launch.blocks) {
        block.index = index;
        // All ones is a NaN, which makes a read of something never written fail the step.
        let shared = core::ptr::with_exposed_provenance_mut::<u8>(block.shared);
        // SAFETY: the shared memory is inside the workspace.
        unsafe { shared.write_bytes(0xff, launch.shared_bytes as usize) };
        arithmetic::run_vectorised::<K>(&mut block, params);
    }
}

/// The running block.
pub struct Block {
    index: u32,
    launch: CpuLaunch,
    params_address: usize,
    shuffler: Shuffler,
    /// Where the workspace holds the shared memory. The warps' registers follow, up to `end`.
    shared: usize,
    end: usize,
}

impl Block {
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

    /// `array`, which lies at `offset` bytes in the launch's argument.
    pub(crate) fn table<T: Copy>(&self, offset: usize, array: &[T]) -> Table<T> {
        let address = array.as_ptr().expose_provenance();
        assert_eq!(address, self.params_address + offset, "a table has the wrong offset");
        Table(Span::new(address as u64, array.len() as u64))
    }

    /// The block's shared memory, of which the launch provides `len` floats.
    #[inline(always)]
    pub(crate) fn shared(&self, len: u32) -> Shared {
        Shared { address: self.shared as u64, len: self.launch.shared_bytes / 4 }.part(0, len)
    }

    /// Runs `warm_up` in each warp. Prefetches do nothing here, but their bounds are checked.
    #[inline(always)]
    pub(crate) fn while_waiting(&mut self, warm_up: impl Fn(u32)) {
        (0..self.launch.warps).for_each(warm_up);
    }

    /// Runs `count` phases, with `first_warps` warps in the first crew and the rest in the second.
    #[inline(always)]
    pub(crate) fn phases<A: Crew, B: Crew>(
        &mut self,
        count: u32,
        first_warps: u32,
        first: &A,
        second: &B,
    ) {
        let mut free = self.registers();
        let first_registers = self.fresh_registers(&mut free, first_warps);
        let second_registers = self.fresh_registers(&mut free, self.launch.warps - first_warps);
        for phase in 0..count {
            for warp in self.shuffler.shuffle(self.launch.warps) {
                match warp.checked_sub(first_warps) {
                    None => first.phase(phase, warp, &mut first_registers[warp as usize]),
                    Some(warp) => second.phase(phase, warp, &mut second_registers[warp as usize]),
                }
            }
        }
    }

    fn registers(&self) -> usize {
        self.shared + self.launch.shared_bytes as usize
    }

    /// Cuts the registers of `warps` warps from the workspace at `free`, for one call of `phases`.
    fn fresh_registers<'w, R: Default>(&self, free: &mut usize, warps: u32) -> &'w mut [R] {
        const { assert!(align_of::<R>() <= ALIGN) };
        let (start, warps) = (free.next_multiple_of(ALIGN), warps as usize);
        *free = start + warps * size_of::<R>();
        assert!(*free <= self.end, "the workspace is too small");
        let first = core::ptr::with_exposed_provenance_mut::<R>(start);
        // SAFETY: the range is aligned, inside the workspace, and handed out once.
        unsafe {
            (0..warps).for_each(|warp| first.add(warp).write(R::default()));
            core::slice::from_raw_parts_mut(first, warps)
        }
    }
}

#[cfg(test)]
mod tests;
