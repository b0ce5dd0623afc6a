//! From a builder's nodes to the kernel's instructions.

use deltastep_gpu::op::MAX_OPERANDS;
use deltastep_gpu::ops::{Read, Settings, Transfer};
use deltastep_gpu::program::{Head, Instruction, Operand, Portion};
use deltastep_gpu::simt;

use super::footprint::ProgramPlan;
use super::node::{Access, Content, Node, Op, Role};
use super::ports::Extent;
use crate::executor::{Plan, Region};
use crate::{CacheShape, Capacity};

/// The base of the program's own device memory.
pub(super) const MEMORY: usize = 0;
/// The base of all inputs in the mailbox.
pub(super) const MAILBOX: usize = 1;
/// The base of the first input or output.
pub(super) const PORTS: usize = 2;

/// What starting an op costs a block, as the bytes that it could have read in that time.
const START_BYTES: u64 = 32 << 10;

/// A block with less than this spends most of its time on latencies. Then, given four blocks for each op,
/// even the smallest gets one to itself. In a longer stage that block would idle.
const SMALL_SHARE_BYTES: u64 = 256 << 10;

pub(super) fn ops(nodes: &[Node]) -> impl Iterator<Item = &Op> + Clone {
    nodes
        .iter()
        .filter_map(|node| if let Content::Op(op) = &node.content { Some(op) } else { None })
}

/// The ops of each stage.
pub(super) fn stages(
    nodes: &[Node],
) -> impl Iterator<Item = impl Iterator<Item = &Op> + Clone> + Clone {
    let mut rest = ops(nodes).peekable();
    core::iter::from_fn(move || {
        let (from_here, stage) = (rest.clone(), rest.peek()?.stage);
        while rest.next_if(|op| op.stage == stage).is_some() {}
        Some(from_here.take_while(move |op| op.stage == stage))
    })
}

/// The whole list: the transfer of the inputs as stage 0, the ops, and a profiler's read.
pub(super) fn instructions<'n>(
    nodes: &'n [Node],
    plan: &'n ProgramPlan,
) -> impl Iterator<Item = Instruction> + Clone + 'n {
    let max_len = (plan.inbox.bytes / 4) as u32;
    let mut transfer = alone(0, Settings::Transfer(Transfer { max_len }));
    transfer.operands[0] = Operand { base: MAILBOX as u8, bytes: u64::MAX, ..Operand::ABSENT };
    transfer.operands[1] = in_memory(plan.inbox, 0);

    let plan = &plan.plan;
    let mut read = alone(limit_stage(nodes), Settings::Read(Read { bytes: limit_bytes(plan) }));
    read.operands[0] = in_memory(plan.weights, 0);

    let all = stages(nodes).flat_map(move |stage| {
        let costs = stage.clone().map(|op| op.cost);
        let (count, total) = (stage.clone().count() as u16, costs.clone().sum::<u64>());
        let ample_blocks =
            (total / SMALL_SHARE_BYTES).clamp(4 * u64::from(count), u32::MAX.into()) as u32;
        let edge = move |ops| costs.clone().take(ops as usize).sum::<u64>() as f32 / total as f32;
        (0..).zip(stage).map(move |(index, op)| Instruction {
            head: Head {
                portion: Portion {
                    from: edge(index),
                    to: edge(index + 1),
                    index,
                    count,
                    ample_blocks,
                },
                stage: op.stage + 1,
                settings: op.settings,
            },
            operands: operands(nodes, plan, op),
        })
    });
    core::iter::once(transfer).chain(all).chain(plan.capacity.profiles.then_some(read))
}

/// The stage of a profiler's read.
pub(super) fn limit_stage(nodes: &[Node]) -> u32 {
    stages(nodes).count() as u32 + 1
}

/// What it reads: far more than any cache holds, if there are so many weights.
pub(super) fn limit_bytes(plan: &Plan) -> u32 {
    plan.weights.bytes.min(1 << 30) as u32 / 16 * 16
}

/// An op that has a stage to itself, and no operands yet.
fn alone(stage: u32, settings: Settings) -> Instruction {
    Instruction {
        head: Head { portion: Portion::WHOLE, stage, settings },
        operands: [Operand::ABSENT; MAX_OPERANDS],
    }
}

fn operands(nodes: &[Node], plan: &Plan, op: &Op) -> [Operand; MAX_OPERANDS] {
    op.operands.map(|access| access.map_or(Operand::ABSENT, |access| operand(nodes, plan, access)))
}

/// The same for an op that is launched alone, over these bases.
pub(super) fn tensors(
    nodes: &[Node],
    plan: &Plan,
    op: &Op,
    bases: &[simt::Tensor],
) -> [simt::Tensor; MAX_OPERANDS] {
    let base = |number: u8| bases.get(usize::from(number)).copied().unwrap_or(simt::Tensor::EMPTY);
    operands(nodes, plan, op).map(|operand| operand.link(base(operand.base)))
}

fn operand(nodes: &[Node], plan: &Plan, access: Access) -> Operand {
    let Some(Node { region, content, .. }) = nodes.get(access.node as usize) else {
        return Operand::ABSENT;
    };
    let whole = match content {
        Content::Buffer(rows) => {
            let place = match rows.role {
                Role::Scratch => {
                    in_memory(plan.scratch.part(region.offset, region.bytes), rows.width)
                }
                Role::Input(port) | Role::Output(port) => {
                    Operand { base: PORTS as u8 + port, bytes: u64::MAX, ..Operand::ABSENT }
                }
            };
            Operand { dtype: rows.dtype.for_kernel(), ..place }
        }
        Content::State { .. } => {
            let bytes = plan.banks.bytes - plan.bank_bytes + region.bytes;
            in_memory(plan.banks.part(region.offset, bytes), (plan.bank_bytes / 4) as u32)
        }
        Content::Cache(_) => in_memory(plan.caches.part(region.offset, region.bytes), 0),
        _ => in_memory(plan.weights.part(region.offset, region.bytes), 0),
    };
    let skipped = u64::from(access.start * whole.dtype.bytes());
    Operand { offset: whole.offset + skipped, bytes: whole.bytes - skipped, ..whole }
}

fn in_memory(Region { offset, bytes }: Region, row_stride: u32) -> Operand {
    Operand { offset, bytes, row_stride, base: MEMORY as u8, dtype: simt::Dtype::F32 }
}

/// Works out each op's cost.
pub(super) fn weigh(nodes: &mut [Node], plan: &Plan) {
    for index in 0..nodes.len() {
        if let Content::Op(op) = nodes[index].content {
            nodes[index].content = Content::Op(Op { cost: cost(nodes, plan, &op), ..op });
        }
    }
}

/// At full capacity, with caches that are half full.
fn cost(nodes: &[Node], plan: &Plan, op: &Op) -> u64 {
    let Capacity { batch: sequences, tokens, .. } = plan.capacity;
    let rows = plan.capacity.rows() as u64;
    let positions = |shape: &CacheShape| rows * shape.capacity() as u64 / 2;
    let is_buffer = |it: &&Access| matches!(nodes[it.node as usize].content, Content::Buffer(_));
    let columns = op.operands.iter().flatten().filter(is_buffer).map(|it| it.end - it.start);
    let buffer_bytes = 4 * rows * columns.map(u64::from).sum::<u64>();
    START_BYTES + buffer_bytes + needed_bytes(nodes, op, Extent { sequences, tokens }, positions)
}

/// The weights, state and cache entries that an op must move. `positions` gives those of a cache that
/// all rows attend to.
pub(super) fn needed_bytes(
    nodes: &[Node],
    op: &Op,
    Extent { sequences, tokens }: Extent,
    positions: impl Fn(&CacheShape) -> u64,
) -> u64 {
    let rows = (sequences * tokens) as u64;
    let bytes = op.operands.iter().flatten().map(|access| {
        let Node { region, content, .. } = &nodes[access.node as usize];
        let some_of =
            |parts: u32, used: u64| region.bytes / u64::from(parts) * used.min(parts.into());
        match (content, &op.settings) {
            (Content::Weights { .. }, Settings::Embedding(table)) => some_of(table.rows(), rows),
            (Content::Weights { parts, .. }, Settings::Linear(linear)) => {
                some_of(*parts, rows * u64::from(linear.routes.get()))
            }
            (Content::Weights { .. }, _) => region.bytes,
            (Content::State { .. }, _) => 2 * region.bytes * sequences as u64,
            (Content::Cache(shape), Settings::Attention(attention)) if attention.attends => {
                shape.slot_bytes() / shape.capacity() as u64 * positions(shape)
            }
            _ => 0,
        }
    });
    bytes.sum()
}
