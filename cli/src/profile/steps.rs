//! The clocks of one profiled step.

use deltastep::{BlockTimes, Program};

use crate::failure::Failure;

/// The ops of one step in their order, and the read that follows them.
pub struct Step {
    pub ops: Vec<Op>,
    pub limit: Op,
}

/// One op of one step.
pub struct Op {
    /// Its kind, and its weights if it has any.
    pub label: String,
    pub stage: usize,
    pub bytes: u64,
    /// When the stage before it ended, or else when the step began.
    pub ready_ns: u64,
    /// At least one.
    pub blocks: Vec<BlockTimes>,
}

impl Step {
    /// The one that a program has just taken.
    pub fn last_of(program: &mut Program<'_>) -> Result<Self, Failure> {
        let mut ops = Vec::new();
        program.profile(|op| {
            let label =
                op.weights.map_or(op.name.into(), |weights| format!("{} {weights}", op.name));
            let blocks = op.blocks().collect();
            ops.push(Op { label, stage: op.stage, bytes: op.bytes, ready_ns: 0, blocks });
        })?;
        let entries = ops.iter().flat_map(|op| &op.blocks).map(|block| block.entered_ns);
        let mut ready_ns = entries.min().unwrap_or(0);
        for stage in ops.chunk_by_mut(|a, b| a.stage == b.stage) {
            stage.iter_mut().for_each(|op| op.ready_ns = ready_ns);
            ready_ns = stage.iter().map(Op::ended_ns).fold(ready_ns, u64::max);
        }
        let limit =
            ops.pop().ok_or_else(|| Failure::Check("the step has noted no clocks".into()))?;
        Ok(Self { ops, limit })
    }

    /// When its first block entered its first op.
    pub fn began_ns(&self) -> u64 {
        self.ops.first().unwrap_or(&self.limit).ready_ns
    }

    /// From then to the end of its last op.
    pub fn time_ns(&self) -> u64 {
        self.limit.ready_ns - self.began_ns()
    }
}

impl Op {
    fn ended_ns(&self) -> u64 {
        self.blocks.iter().map(|block| block.ended_ns).fold(self.ready_ns, u64::max)
    }

    /// From the end of the stage before, so that the stages' times add up to the step's.
    pub fn time_ns(&self) -> u64 {
        self.ended_ns() - self.ready_ns
    }

    /// How long its blocks stood at the barrier, on average.
    pub fn wait_ns(&self) -> u64 {
        let waits = self.blocks.iter().map(|it| it.started_ns.saturating_sub(it.entered_ns));
        waits.sum::<u64>() / self.blocks.len() as u64
    }
}

/// The step whose time is the median. There is at least one.
pub fn median(steps: &[Step]) -> &Step {
    let mut order = Vec::from_iter(steps);
    order.sort_by_key(|step| step.time_ns());
    order[order.len() / 2]
}
