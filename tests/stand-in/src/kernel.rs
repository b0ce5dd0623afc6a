//! The entry points, as the CPU executor runs them.

use std::ffi::CStr;

use deltastep_gpu::delta::{self, Variant};
use deltastep_gpu::op::Batch;
use deltastep_gpu::ops::{ENTRIES, Solo, SoloParams};
use deltastep_gpu::program::{self, Instruction, Program};
use deltastep_gpu::simt::{CpuLaunch, Span, Tensor, WARP, run_on_cpu, workspace_bytes};

use crate::driver::{Answer, require};
use crate::memory::pointer;

/// Above what the crews of any step keep between phases.
const REGISTER_BYTES: usize = 1 << 17;

#[derive(Clone, Copy)]
pub enum Kernel {
    Step(Variant),
    Program,
    /// With its place in `ENTRIES`.
    Solo(usize),
}

/// A kernel with its argument.
#[derive(Clone)]
pub enum Call {
    Step(Variant, Box<delta::Params>),
    Program(Box<program::Params>),
    Solo(Box<SoloParams>),
}

impl Kernel {
    pub fn all() -> impl Iterator<Item = Self> {
        let steps = Variant::ALL.into_iter().map(Self::Step);
        steps.chain([Self::Program]).chain((0..ENTRIES.len()).map(Self::Solo))
    }

    pub fn name(self) -> &'static CStr {
        match self {
            Self::Step(variant) => variant.name,
            Self::Program => Program::ENTRY.name,
            Self::Solo(place) => ENTRIES[place].name,
        }
    }

    pub fn max_threads(self) -> u32 {
        match self {
            Self::Step(variant) => variant.max_threads(),
            Self::Program => Program::ENTRY.warps * WARP,
            Self::Solo(place) => ENTRIES[place].warps * WARP,
        }
    }

    pub fn blocks_per_sm(self) -> u32 {
        if let Self::Step(variant) = self { variant.blocks_per_sm } else { 1 }
    }

    /// Copies the argument, and refuses what the CPU executor would not mind but a GPU faults on.
    ///
    /// # Safety
    ///
    /// `params` is this kernel's argument.
    pub unsafe fn call(self, params: *const u8) -> Answer<Call> {
        // SAFETY: the caller's contract.
        unsafe {
            match self {
                Self::Step(variant) => {
                    let params = Box::new(params.cast::<delta::Params>().read());
                    require(
                        !variant.is_tuned() || params.is_aligned(),
                        "a tuned kernel on misaligned rows",
                    )?;
                    Ok(Call::Step(variant, params))
                }
                Self::Program => {
                    Ok(Call::Program(Box::new(params.cast::<program::Params>().read())))
                }
                Self::Solo(place) => {
                    let params = Box::new(params.cast::<SoloParams>().read());
                    require(params.settings.entry() == Some(place), "another op's entry point")?;
                    Ok(Call::Solo(params))
                }
            }
        }
    }
}

impl Call {
    pub fn waits_for_blocks(&self) -> bool {
        let Self::Program(params) = self else { return false };
        let last = params.instructions.address() + params.instructions.bytes()
            - size_of::<Instruction>() as u64;
        // SAFETY: device memory is this process's, and the host has written the instructions.
        let stage = unsafe { (*pointer(last).cast::<Instruction>()).head.stage };
        self.is_resident() || stage != params.first_stage
    }

    pub fn is_resident(&self) -> bool {
        matches!(self, Self::Program(params) if params.vigil.is_resident())
    }

    /// The address and size of all that it may touch.
    pub fn views(&self) -> Vec<(u64, u64)> {
        let rows =
            |tensors: &[Tensor]| tensors.iter().map(|it| extent(it.bytes)).collect::<Vec<_>>();
        let words = |batch: &Batch| {
            [batch.ledgers, batch.report.failures, batch.report.receipts].map(extent).to_vec()
        };
        match self {
            Self::Step(_, it) => [
                rows(&it.qkv),
                rows(&[it.g, it.beta, it.z, it.output]),
                [it.ledgers, it.report.failures, it.report.receipts].map(extent).to_vec(),
                [it.banks, it.weights].map(extent).to_vec(),
            ]
            .concat(),
            Self::Program(it) => [
                rows(&it.bases),
                words(&it.batch),
                vec![extent(it.instructions), extent(it.barrier), extent(it.clocks)],
                [it.vigil.doorbell, it.vigil.farewell, it.vigil.words].map(extent).to_vec(),
            ]
            .concat(),
            Self::Solo(it) => [rows(&it.operands), words(&it.batch)].concat(),
        }
    }

    /// # Safety
    ///
    /// As for [`run_on_cpu`].
    pub unsafe fn run(&self, launch: CpuLaunch) {
        let mut memory = vec![0; workspace_bytes(launch.shared_bytes, REGISTER_BYTES)];
        let workspace = &mut &mut memory[..];
        // SAFETY: the caller's contract.
        unsafe {
            match self {
                Self::Step(variant, params) => run_on_cpu(variant, params, launch, workspace),
                Self::Program(params) => run_on_cpu(&Program, params, launch, workspace),
                Self::Solo(params) => run_on_cpu(&Solo, params, launch, workspace),
            }
        }
    }
}

fn extent<T: Copy>(span: Span<T>) -> (u64, u64) {
    (span.address(), span.bytes())
}
