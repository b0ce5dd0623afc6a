//! The figures, for people.

use super::summary::{Figures, Summary};
use crate::console;
use crate::failure::Failure;

const FIGURES: &str = "   time µs       bytes  of limit    wait µs";

/// Prints each op, then each kind of stage, and last the whole step.
pub fn print(summary: &Summary) -> Result<(), Failure> {
    console::line(format_args!("stage  blocks  {FIGURES}  op"))?;
    for row in &summary.ops {
        let (stage, blocks, figures) = (row.stage, row.blocks, cells(row.figures));
        console::line(format_args!("{stage:5}  {blocks:6}  {figures}  {}", row.op))?;
    }
    console::line("")?;
    console::line(format_args!("       stages  {FIGURES}  ops"))?;
    for row in &summary.stages {
        console::line(format_args!("{:13}  {}  {}", row.count, cells(row.figures), row.ops))?;
    }

    let Figures { time_us, bytes, share_of_limit, .. } = summary.whole;
    console::line("")?;
    console::field("device", &summary.device)?;
    let context = summary.context.map(|tokens| format!(", from a context of {tokens}"));
    console::field("steps", format_args!("{}{}", summary.steps, context.unwrap_or_default()))?;
    let limit = summary.limit_bytes_per_us / 1e3;
    console::field("limit", format_args!("{limit:.1} GB/s, for an op that only reads"))?;
    let (size, percent) = (console::size(bytes), 100.0 * share_of_limit);
    console::field("step", format_args!("{time_us:.1} µs for {size}: {percent:.0}% of the limit"))
}

fn cells(Figures { time_us, bytes, share_of_limit, wait_us }: Figures) -> String {
    let (size, percent) = (console::size(bytes), 100.0 * share_of_limit);
    format!("{time_us:10.1}  {size:>10}  {percent:7.0}%  {wait_us:9.1}")
}
