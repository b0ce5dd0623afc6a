//! The profiler: clocks that the program kernel reads around each op.

use deltastep_gpu::ops::Settings;
use deltastep_gpu::program::{MAX_NOTED_BLOCKS, Note};

use super::node::{Content, Node, Op};
use super::ports::Extent;
use super::{Program, link};
use crate::Error;

/// The notes of one block for one instruction, and those of all blocks.
const BLOCK_BYTES: u64 = 8 * Note::COUNT as u64;
pub(super) const INSTRUCTION_BYTES: u64 = MAX_NOTED_BLOCKS as u64 * BLOCK_BYTES;

/// One op of a profiled step.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OpProfile<'p> {
    /// The builder's method that added it; `transfer` for the copy of the inputs to the device, and
    /// `limit` for the op that [only reads](Self::is_limit).
    pub name: &'static str,
    /// The name of its largest weights.
    pub weights: Option<&'static str>,
    /// Ops of one stage run side by side, and a barrier leads to the next.
    pub stage: usize,
    /// The weights, state and cache entries that it had to move. Buffers are not counted.
    pub bytes: u64,
    /// Whether it is the last, which reads weights and does nothing else.
    pub is_limit: bool,
    step: u64,
    notes: &'p [[[u8; 8]; Note::COUNT as usize]],
}

/// One block's time in one op, in nanoseconds on the device's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockTimes {
    /// The block's number. On a GPU, each has an SM to itself.
    pub block: usize,
    /// From here on it fetched weights, and waited for the stage before.
    pub entered_ns: u64,
    /// When that wait ended.
    pub started_ns: u64,
    /// When it had done its share.
    pub ended_ns: u64,
}

impl OpProfile<'_> {
    /// The blocks that had a share of the op, among the first 256.
    pub fn blocks(&self) -> impl Iterator<Item = BlockTimes> {
        self.notes.iter().enumerate().filter_map(|(block, words)| {
            let [entered_ns, started_ns, ended_ns, step] =
                [Note::Entered, Note::Started, Note::Ended, Note::Step]
                    .map(|note| u64::from_le_bytes(words[note as usize]));
            (step == self.step).then_some(BlockTimes { block, entered_ns, started_ns, ended_ns })
        })
    }

    const fn new(name: &'static str, stage: u32, bytes: u64) -> Self {
        let stage = stage as usize;
        Self { name, weights: None, stage, bytes, is_limit: false, step: 0, notes: &[] }
    }
}

impl Program<'_> {
    /// Turns the profiler on or off. While it is on, each step from host slices reads a clock around
    /// every op, for [`Self::profile`]. It also ends with an op that only reads the weights, or their
    /// first GiB: that gives the limit of the memory, and makes the step longer. No result changes.
    ///
    /// This is set-up: it may load a module.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] without [`Capacity::with_profiler`](crate::Capacity::with_profiler),
    /// with a backward op, or with a [limit on launches](Self::set_launch_limit).
    pub fn set_profiling(&mut self, is_on: bool) -> Result<(), Error> {
        const WHAT: &str = "the profiler";
        if is_on {
            if !self.plan.plan.capacity.profiles {
                let why = "the capacity was not made `with_profiler`";
                return Err(Error::Unsupported { what: WHAT, why });
            } else if self.kernels.limit_bytes.is_some() {
                return Err(Error::Unsupported { what: WHAT, why: "launches are limited" });
            }
            self.kernels.program_for(WHAT, &self.executor, &self.plan)?;
        }
        self.kernels.profiles = is_on;
        self.executor.outdate_launches();
        Ok(())
    }

    /// Shows `visit` each op of the last step from host slices, in order, if that step was
    /// [profiled](Self::set_profiling). Call it right after the step, as the bytes follow from its slots
    /// as they are now. Without the `cuda` feature the clock stands at zero.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] while the step runs.
    pub fn profile(&mut self, mut visit: impl FnMut(&OpProfile<'_>)) -> Result<(), Error> {
        self.executor.settle()?;
        if !self.plan.plan.capacity.profiles {
            return Ok(());
        }
        let (step, mut number) = (self.executor.flight.sequence, 0);
        let mut show = |program: &mut Self, op: OpProfile| {
            let region = program.plan.clocks.nth(number, INSTRUCTION_BYTES);
            let notes = program.executor.fetch(region)?.as_chunks().0.as_chunks().0;
            let op = OpProfile { step, notes, ..op };
            if op.blocks().next().is_some() {
                visit(&op);
            }
            number += 1;
            Ok(())
        };
        show(self, OpProfile::new("transfer", 0, 0))?;
        for index in 0..self.nodes.len() {
            if let Node { name, content: Content::Op(op), .. } = self.nodes[index] {
                let own = OpProfile::new(name, op.stage + 1, self.bytes_of(&op)?);
                show(self, OpProfile { weights: largest_weights(&self.nodes, &op), ..own })?;
            }
        }
        let (stage, bytes) = (link::limit_stage(&self.nodes), link::limit_bytes(&self.plan.plan));
        show(self, OpProfile { is_limit: true, ..OpProfile::new("limit", stage, bytes.into()) })
    }

    /// What an op had to move in the last step.
    fn bytes_of(&mut self, op: &Op) -> Result<u64, Error> {
        let (slots, tokens) = (self.executor.flight.slots.clone(), self.executor.flight.tokens);
        let mut positions = 0;
        if let (Settings::Attention(_), Some(entries)) = (op.settings, op.operands[1]) {
            let part = self.part(self.nodes[entries.node as usize].key)?;
            for &slot in &slots {
                let (home, _) = self.executor.committed(slot.into())?;
                positions += u64::from(self.executor.positions(&part, home.bank)?);
            }
        }
        let extent = Extent { sequences: slots.len(), tokens };
        Ok(link::needed_bytes(&self.nodes, op, extent, |_| positions))
    }
}

fn largest_weights(nodes: &[Node], op: &Op) -> Option<&'static str> {
    let used = op.operands.iter().flatten().map(|access| &nodes[access.node as usize]);
    let weights = used.filter(|node| matches!(node.content, Content::Weights { .. }));
    // Of two that are alike, the first.
    weights.rev().max_by_key(|node| node.region.bytes).map(|node| node.name)
}
