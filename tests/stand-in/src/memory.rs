//! Device and pinned memory, both taken from the host's heap.

use std::alloc::{Layout, alloc, dealloc};
use std::ptr::with_exposed_provenance_mut;

use crate::driver::{Answer, Driver, Refusal, require, status};

/// What a real driver promises.
const ALIGN: usize = 256;

/// New memory starts as NaNs up to here. The pages of a huge table stay untouched.
const DIRTY_BYTES: usize = 64 << 20;

/// `CU_MEMHOSTALLOC_DEVICEMAP`.
const DEVICE_MAP: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Device,
    Pinned,
    /// Pinned, and kernels can address it.
    Mapped,
}

pub const DEVICE: &[Kind] = &[Kind::Device];
pub const PINNED: &[Kind] = &[Kind::Pinned, Kind::Mapped];
pub const KERNEL_VISIBLE: &[Kind] = &[Kind::Device, Kind::Mapped];

pub struct Allocation {
    kind: Kind,
    layout: Layout,
}

pub fn pointer(address: u64) -> *mut u8 {
    with_exposed_provenance_mut(address as usize)
}

impl Driver {
    pub fn allocate(&mut self, kind: Kind, bytes: usize) -> Answer<u64> {
        require(bytes > 0, "an empty allocation")?;
        let out_of_memory = Err(Refusal::Status(status::OUT_OF_MEMORY));
        if bytes as u64 > self.board.memory_bytes.saturating_sub(self.allocated_bytes(|_| true)) {
            return out_of_memory;
        }
        let Ok(layout) = Layout::from_size_align(bytes, ALIGN) else { return out_of_memory };
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc(layout) };
        if start.is_null() {
            return out_of_memory;
        }
        // SAFETY: it stays inside the new allocation.
        unsafe { start.write_bytes(0xff, bytes.min(DIRTY_BYTES)) };
        let address = start.expose_provenance() as u64;
        self.allocations.insert(address, Allocation { kind, layout });
        Ok(address)
    }

    pub fn allocate_pinned(&mut self, bytes: usize, flags: u32) -> Answer<u64> {
        let is_mapped = flags & DEVICE_MAP != 0;
        require(self.board.mapped_memory || !is_mapped, "this GPU cannot map memory")?;
        self.allocate(if is_mapped { Kind::Mapped } else { Kind::Pinned }, bytes)
    }

    pub fn mapped_address(&self, address: u64) -> Answer<u64> {
        self.check_range(&[Kind::Mapped], address, 1).map(|()| address)
    }

    pub fn free(&mut self, kinds: &[Kind], address: u64) -> Answer {
        let end = address + self.allocations.get(&address).map_or(0, |it| it.layout.size() as u64);
        let mut used = self.residents.iter().filter(|it| it.is_running()).flat_map(|it| &it.views);
        require(
            !used.any(|(start, _)| (address..end).contains(start)),
            "a resident kernel is using it",
        )?;
        match self.allocations.remove(&address) {
            Some(Allocation { kind, layout }) if kinds.contains(&kind) => {
                // SAFETY: `allocate` made it with this layout, and it was live until now.
                unsafe { dealloc(pointer(address), layout) };
                Ok(())
            }
            _ => require(false, "no such allocation"),
        }
    }

    /// A copy that has ended on return. Its host side may be any memory.
    ///
    /// # Safety
    ///
    /// The one of `to` and `from` that is not `device` is valid for `bytes`.
    pub unsafe fn copy_now(&self, device: u64, to: u64, from: u64, bytes: usize) -> Answer {
        self.check_range(DEVICE, device, bytes as u64)?;
        // SAFETY: one side is checked, and the caller vouches for the other.
        unsafe { pointer(to).copy_from(pointer(from), bytes) };
        Ok(())
    }

    /// A violation unless the range is empty, or inside one live allocation of one of these kinds.
    pub fn check_range(&self, kinds: &[Kind], address: u64, bytes: u64) -> Answer {
        let is_inside =
            self.allocations.range(..=address).next_back().is_some_and(|(start, it)| {
                kinds.contains(&it.kind) && address - start + bytes <= it.layout.size() as u64
            });
        if is_inside || bytes == 0 {
            return Ok(());
        }
        Err(Refusal::Violation(format!(
            "{bytes} bytes at {address:#x} are not in {kinds:?} memory"
        )))
    }

    pub fn allocated_bytes(&self, counts: fn(Kind) -> bool) -> u64 {
        let counted = self.allocations.values().filter(|it| counts(it.kind));
        counted.map(|it| it.layout.size() as u64).sum()
    }
}
