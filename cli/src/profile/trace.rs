//! One step in the Trace Event format, which Perfetto opens. Each block has a track.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::steps::Step;
use super::summary::Summary;

/// The text of the file.
pub fn render(summary: &Summary, step: &Step) -> String {
    let mut events = vec![name("process_name", 0, &summary.device)];
    let blocks = step.ops.iter().flat_map(|op| &op.blocks).map(|times| times.block);
    for block in BTreeSet::from_iter(blocks) {
        events.push(name("thread_name", block, &format!("block {block}")));
    }
    let us = |ns: u64| ns as f64 / 1e3;
    for (op, row) in step.ops.iter().zip(&summary.ops) {
        let args = json!({
            "stage": op.stage,
            "bytes": op.bytes,
            "share_of_limit": row.figures.share_of_limit,
        });
        for times in &op.blocks {
            let slices = [
                ("barrier", "wait", times.entered_ns, times.started_ns),
                (&*op.label, "op", times.started_ns, times.ended_ns),
            ];
            for (label, category, from_ns, to_ns) in slices {
                if category == "op" || from_ns < to_ns {
                    events.push(json!({
                        "ph": "X", "name": label, "cat": category, "pid": 1, "tid": times.block + 1,
                        "ts": us(from_ns.saturating_sub(step.began_ns())),
                        "dur": us(to_ns.saturating_sub(from_ns)),
                        "args": args,
                    }));
                }
            }
        }
    }
    json!({ "displayTimeUnit": "ns", "traceEvents": events }).to_string()
}

/// Tracks count from 1, since Perfetto takes thread 0 for a system's idle task.
fn name(what: &str, block: usize, name: &str) -> Value {
    json!({ "ph": "M", "name": what, "pid": 1, "tid": block + 1, "args": { "name": name } })
}
