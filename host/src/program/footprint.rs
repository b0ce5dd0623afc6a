//! The end of a build: the last checks, the places of the scratch buffers, and the sizes.

use deltastep_gpu::commit::MAX_SHARES;
use deltastep_gpu::delta::Variant;
use deltastep_gpu::native;
use deltastep_gpu::ops::{Read, Settings};
use deltastep_gpu::program::{self as kernel, Instruction};
use deltastep_gpu::simt::workspace_bytes;

use super::node::{Access, Content, Node, Role, Rows, is_written};
use super::{Builder, Fault, profile};
use crate::executor::{ALIGN, Needs, Plan, Region, max};
use crate::prefill::PieceNeeds;
use crate::recording::Sizes;
use crate::state::snapshot::{HEADER_BYTES, SECTION_BYTES};
use crate::{Error, Footprint, Memory, Origin};

/// A program's plan, with the pieces of its extra device memory.
#[derive(Clone, Copy)]
pub(super) struct ProgramPlan {
    pub plan: Plan,
    pub barrier: Region,
    /// The transfer of the inputs, and then one for each op. With a profiler, a last one only reads.
    pub instructions: Region,
    /// A profiler's notes on each of those.
    pub clocks: Region,
    /// Where the transfer puts the inputs.
    pub inbox: Region,
    /// What the ops of a piece pass on among their launches.
    pub piece_scratch: Region,
    /// The most floats of shared memory that an op needs.
    pub shared_len: u32,
}

impl Builder<'_> {
    /// The memory that the program takes, for sizing a `static`.
    ///
    /// # Panics
    ///
    /// If the program has a mistake, which in a constant fails the build. At run time, use
    /// [`Self::try_footprint`].
    pub const fn footprint(&mut self) -> Footprint {
        match self.try_footprint() {
            Ok(footprint) => footprint,
            Err(error) => error.fail_the_build(),
        }
    }

    /// The memory that the program takes.
    ///
    /// # Errors
    ///
    /// The first mistake: [`Error::Op`], or [`Error::Shape`] for the capacity or a program without
    /// ops.
    pub const fn try_footprint(&mut self) -> Result<Footprint, Error> {
        match self.plan() {
            Ok(plan) => Ok(plan.plan.footprint()),
            Err(error) => Err(error),
        }
    }

    /// Leaves the builder open for more ops.
    pub(super) const fn plan(&mut self) -> Result<ProgramPlan, Error> {
        if let Some(error) = self.error {
            return Err(error);
        } else if let Err(error) =
            Error::check_range("the number of ops", self.ops, 1, Self::MAX_NODES)
        {
            return Err(error);
        }
        let (mut input_bytes, mut output_bytes, mut inbox_bytes) = (0, 0, 0);
        let mut pieces = PieceNeeds::NONE;
        let mut recording = Sizes {
            origin_bytes: Origin::MODEL_BYTES,
            snapshot_bytes: HEADER_BYTES as u64,
            input_bytes: 0,
        };
        let (mut shared_len, mut register_bytes, mut native_bytes, mut index) = (0, 0, 0, 0);
        while index < self.len {
            let Node { name, region, content, .. } = self.nodes[index];
            let bytes = region.bytes.next_multiple_of(ALIGN);
            if let Some(op) = self.nodes[index].op_of_pieces() {
                pieces = pieces.with(&op.settings, &self.capacity);
            }
            match content {
                Content::Buffer(Rows { role: Role::Input(_), width, dtype, .. }) => {
                    let own_bytes =
                        self.capacity.tokens as u64 * width as u64 * dtype.bytes() as u64;
                    input_bytes += bytes;
                    inbox_bytes += (self.capacity.batch as u64 * own_bytes).next_multiple_of(ALIGN);
                    recording.input_bytes += own_bytes;
                }
                Content::Buffer(Rows { role: Role::Output(_), width, .. }) => {
                    let all = Access { node: index as u32, start: 0, end: width, writes: false };
                    if !is_written(self.used(), all) {
                        return Err(self.mistake("output", Fault::Unwritten { operand: name }));
                    }
                    output_bytes += bytes;
                }
                Content::State { is_stepped: false, .. } => {
                    return Err(self.mistake(name, Fault::StateUse));
                }
                Content::State { shape: Some(shape), .. } => {
                    recording.snapshot_bytes += SECTION_BYTES as u64 + 4 * shape.len() as u64;
                }
                Content::Cache(shape) => {
                    let entry_bytes = (shape.entry_len() * shape.dtype().bytes()) as u64;
                    recording.snapshot_bytes +=
                        SECTION_BYTES as u64 + shape.capacity() as u64 * entry_bytes;
                }
                Content::Op(op) => {
                    shared_len = max(shared_len, op.settings.shared_len() as u64);
                    let rows = self.capacity.rows() as u32;
                    native_bytes =
                        max(native_bytes, native::workspace_bytes(&op.settings, rows) as u64);
                    if let Settings::Step(step) = op.settings {
                        let best = Variant::of(&step.layout).register_bytes(&step.layout);
                        let general = Variant::GENERAL.register_bytes(&step.layout);
                        register_bytes = max(register_bytes, max(best as u64, general as u64));
                    }
                }
                _ => {}
            }
            index += 1;
        }

        let barrier = Region::first(8);
        let (profiles, count) = (self.capacity.profiles as u64, self.ops as u64 + 1);
        let instructions = barrier.then((count + profiles) * size_of::<Instruction>() as u64);
        let clocks = instructions.then(profiles * (count + 1) * profile::INSTRUCTION_BYTES);
        let inbox = clocks.then(if self.ops > 1 { inbox_bytes } else { 0 });
        shared_len =
            max(shared_len, profiles * Settings::Read(Read { bytes: 0 }).shared_len() as u64);
        let shared_bytes = 4 * (kernel::Program::SHARED_LEN + shared_len as u32);
        let plain_bytes = workspace_bytes(shared_bytes, register_bytes as usize);
        let buffers = Region::first(self.place_scratch());
        let piece_scratch = if pieces.scratch_bytes > 0 {
            buffers.then(pieces.scratch_bytes)
        } else {
            buffers.part(buffers.bytes, 0)
        };
        let needs = Needs {
            weights_bytes: self.weights.end(),
            bank_bytes: self.bank.end().next_multiple_of(ALIGN),
            scratch_bytes: piece_scratch.end(),
            extra_bytes: inbox.end(),
            cache_bytes: self.caches.end(),
            input_bytes,
            output_bytes,
            max_blocks: MAX_SHARES as u64,
            recording,
            workspace_bytes: max(max(plain_bytes as u64, native_bytes), pieces.workspace_bytes),
            kept_bytes: Memory::kept_bytes::<Node>(self.len) as u64,
        };
        let plan = Plan::new(&needs, self.capacity);
        Ok(ProgramPlan {
            plan,
            barrier: plan.extra.part(barrier.offset, barrier.bytes),
            instructions: plan.extra.part(instructions.offset, instructions.bytes),
            clocks: plan.extra.part(clocks.offset, clocks.bytes),
            inbox: plan.extra.part(inbox.offset, inbox.bytes),
            piece_scratch: plan.scratch.part(piece_scratch.offset, piece_scratch.bytes),
            shared_len: shared_len as u32,
        })
    }

    /// Places the scratch buffers, the largest first so that small ones split no gap. Gives their end.
    const fn place_scratch(&mut self) -> u64 {
        let (mut end, mut size) = (0, u64::MAX);
        while size > 0 {
            let (mut next_size, mut index) = (0, 0);
            while index < self.len {
                if let Some((life, bytes)) = scratch_of(&self.nodes[index]) {
                    if bytes == size {
                        self.nodes[index].region = first_gap(self.used(), index, life, bytes);
                        end = max(end, self.nodes[index].region.end());
                    } else if bytes < size {
                        next_size = max(next_size, bytes);
                    }
                }
                index += 1;
            }
            size = next_size;
        }
        end
    }

    const fn mistake(&self, op: &'static str, fault: Fault) -> Error {
        Error::Op { index: self.ops, op, fault }
    }
}

/// The first and last stage and the size of a scratch buffer that is used.
const fn scratch_of(node: &Node) -> Option<((u32, u32), u64)> {
    match node.content {
        Content::Buffer(Rows { role: Role::Scratch, life: Some(life), .. }) => {
            Some((life, node.region.bytes))
        }
        _ => None,
    }
}

/// The lowest place for scratch buffer number `own` that is free throughout its life of those placed
/// so far: the larger ones, and the earlier ones of its size.
///
/// Two buffers share memory only if a barrier lies between their lives, so sharing adds none.
const fn first_gap(nodes: &[Node], own: usize, (first, last): (u32, u32), bytes: u64) -> Region {
    let (mut place, mut index) = (Region::first(bytes), 0);
    while index < nodes.len() {
        let other = nodes[index].region;
        if let Some(((from, to), size)) = scratch_of(&nodes[index])
            && (size > bytes || (size == bytes && index < own))
            && from <= last
            && first <= to
            && other.offset < place.end()
            && place.offset < other.end()
        {
            (place, index) = (other.then(bytes), 0);
        } else {
            index += 1;
        }
    }
    place
}
