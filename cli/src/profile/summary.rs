//! Medians over the profiled steps. These are also the keys of the JSON.

use serde::Serialize;

use super::steps::{Op, Step};

/// All figures.
#[derive(Serialize)]
pub struct Summary {
    pub device: String,
    pub context: Option<usize>,
    pub steps: usize,
    /// The rate of the op that only reads.
    pub limit_bytes_per_us: f64,
    #[serde(flatten)]
    pub whole: Figures,
    pub ops: Vec<OpRow>,
    /// The stages that have the same ops, added up; the slowest first.
    pub stages: Vec<StageRow>,
}

/// What is known of any piece of a step.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Figures {
    pub time_us: f64,
    pub bytes: u64,
    /// The time that the limit would take for these bytes, over the time.
    pub share_of_limit: f64,
    pub wait_us: f64,
}

/// One op.
#[derive(Serialize)]
pub struct OpRow {
    pub op: String,
    pub stage: usize,
    pub blocks: usize,
    #[serde(flatten)]
    pub figures: Figures,
}

/// All stages of one kind.
#[derive(Serialize)]
pub struct StageRow {
    pub ops: String,
    pub count: usize,
    #[serde(flatten)]
    pub figures: Figures,
}

impl Summary {
    /// There is at least one step, and all have the same ops.
    pub fn new(device: String, context: Option<usize>, steps: &[Step]) -> Self {
        let median_us = |of: &dyn Fn(&Step) -> u64| median(steps.iter().map(of)) as f64 / 1e3;
        let limit = rate(steps[0].limit.bytes, median_us(&|step| step.limit.time_ns()));
        let row = |(index, op): (usize, &Op)| {
            let figures = Figures {
                time_us: median_us(&|step| step.ops[index].time_ns()),
                bytes: median(steps.iter().map(|step| step.ops[index].bytes)),
                share_of_limit: 0.0,
                wait_us: median_us(&|step| step.ops[index].wait_ns()),
            };
            let (stage, blocks) = (op.stage, op.blocks.len());
            OpRow { op: op.label.clone(), stage, blocks, figures: figures.against(limit) }
        };
        let ops: Vec<_> = steps[0].ops.iter().enumerate().map(row).collect();
        let stages = stages(&ops, limit);
        let sum = stages.iter().fold(Figures::default(), |sum, row| sum.then(row.figures));
        let whole = Figures { time_us: median_us(&Step::time_ns), ..sum }.against(limit);
        Self { device, context, steps: steps.len(), limit_bytes_per_us: limit, whole, ops, stages }
    }
}

impl Figures {
    fn against(self, limit: f64) -> Self {
        let share = rate(self.bytes, self.time_us) / limit;
        Self { share_of_limit: if share.is_finite() { share } else { 0.0 }, ..self }
    }

    /// With work that follows.
    fn then(self, next: Self) -> Self {
        let (time_us, wait_us) = (self.time_us + next.time_us, self.wait_us + next.wait_us);
        Self { time_us, wait_us, bytes: self.bytes + next.bytes, ..self }
    }

    /// With work that runs at the same time.
    fn beside(self, other: Self) -> Self {
        let (time_us, wait_us) = (self.time_us.max(other.time_us), self.wait_us.max(other.wait_us));
        Self { time_us, wait_us, ..self.then(other) }
    }
}

fn stages(ops: &[OpRow], limit: f64) -> Vec<StageRow> {
    let mut rows = Vec::<StageRow>::new();
    for stage in ops.chunk_by(|a, b| a.stage == b.stage) {
        let ops = Vec::from_iter(stage.iter().map(|row| &*row.op)).join(", ");
        let figures = stage.iter().fold(Figures::default(), |sum, row| sum.beside(row.figures));
        match rows.iter_mut().find(|row| row.ops == ops) {
            Some(row) => (row.count, row.figures) = (row.count + 1, row.figures.then(figures)),
            None => rows.push(StageRow { ops, count: 1, figures }),
        }
    }
    rows.iter_mut().for_each(|row| row.figures = row.figures.against(limit));
    rows.sort_by(|a, b| b.figures.time_us.total_cmp(&a.figures.time_us));
    rows
}

/// Zero for a time that is too short for the clock.
fn rate(bytes: u64, time_us: f64) -> f64 {
    if time_us > 0.0 { bytes as f64 / time_us } else { 0.0 }
}

fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values[values.len() / 2]
}
