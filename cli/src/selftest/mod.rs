//! `deltastep selftest`: every op against the f64 reference and, on a GPU, the CPU's bits. The `fast` mode
//! of prefill is held against the exact one.
//!
//! An op joins by adding a case to the catalogue of `deltastep_check`.

mod delta;
mod fast;
mod programs;

use deltastep_reference::Digest;

use crate::device::{Choice, Processor};
use crate::failure::Failure;
use crate::{console, prefill};

/// The rows of the step by itself, then those of programs.
const TABLES: &[fn() -> Vec<Row>] = &[delta::rows, programs::rows];

/// One seeded run of an op.
struct Row {
    name: String,
    run: Box<Run>,
}

/// Runs on a device, and fails unless the results match the reference.
type Run = dyn Fn(&Processor) -> Result<Outcome, Failure>;

/// Results that match the reference.
struct Outcome {
    /// The largest relative L2 error among them.
    error: f64,
    /// `None` in the fast mode, whose reference is the exact one.
    digest: Option<Digest>,
}

/// Runs the command.
pub fn run(choice: Choice) -> Result<(), Failure> {
    let processor = choice.open(usize::MAX)?;
    let fast = fast::rows(&processor)?;
    if fast.is_empty() {
        console::note(format_args!(
            "some cases are left out: {}",
            prefill::lack(&processor.device)
        ));
    }
    let rows: Vec<Row> = TABLES.iter().flat_map(|rows| rows()).chain(fast).collect();
    let cpu = processor.device.gpu().map(|_| choice.cpu(usize::MAX));
    console::field("device", &processor.device)?;
    run_table(&rows, &processor, cpu.as_ref(), console::line)
}

/// Runs every row, also after one has failed, since the pattern of failures points to the cause.
fn run_table(
    rows: &[Row],
    processor: &Processor,
    cpu: Option<&Processor>,
    mut print: impl FnMut(String) -> Result<(), Failure>,
) -> Result<(), Failure> {
    print(format!("{:6}{:9}{:18}case", "", "error", "digest"))?;
    let (mut failed, mut fast) = (0, 0);
    for row in rows {
        match run_row(row, processor, cpu) {
            Ok(Outcome { error, digest }) => {
                fast += usize::from(digest.is_none());
                let digest = digest.map_or("-".into(), |digest| digest.to_string());
                print(format!("ok    {error:<9.1e}{digest:16}  {}", row.name))?;
            }
            Err(Failure::Check(reason)) => {
                failed += 1;
                print(format!("{:33}{}: {reason}", "FAIL", row.name))?;
            }
            Err(failure) => return Err(failure.within(&row.name)),
        }
    }
    if failed > 0 {
        return Err(Failure::Check(format!("{failed} of {} cases failed", rows.len())));
    }
    if fast > 0 {
        let tolerance = prefill::FAST_TOLERANCE;
        print(format!("{fast} cases of the fast mode are within {tolerance:e} of the exact mode"))?;
    }
    let and_bits = if cpu.is_some() { " and the CPU's bits" } else { "" };
    print(format!("all {} cases match the f64 reference{and_bits}", rows.len() - fast))
}

fn run_row(row: &Row, processor: &Processor, cpu: Option<&Processor>) -> Result<Outcome, Failure> {
    let outcome = (row.run)(processor)?;
    if let (Some(cpu), Some(digest)) = (cpu, outcome.digest) {
        let cpu_digest = (row.run)(cpu).map_err(|failure| failure.within("on the CPU"))?.digest;
        if let Some(cpu_digest) = cpu_digest.filter(|&it| it != digest) {
            return Err(Failure::Check(format!(
                "digest {digest} differs from the CPU's {cpu_digest}"
            )));
        }
    }
    Ok(outcome)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Matches the reference, but never with the same bits twice.
    fn drifting_row() -> Row {
        let digest = Cell::new(Digest::new());
        let run = move |_: &Processor| {
            let mut next = digest.get();
            next.update(&[1.0]);
            Ok(Outcome { error: 0.0, digest: Some(digest.replace(next)) })
        };
        Row { name: "drifting".into(), run: Box::new(run) }
    }

    #[test]
    fn bits_that_differ_from_the_cpus_fail_the_whole_table() {
        let processor = Processor::plain_cpu();
        assert!(run_row(&drifting_row(), &processor, None).is_ok());

        let mut failed_rows = 0;
        let result =
            run_table(&[drifting_row(), drifting_row()], &processor, Some(&processor), |line| {
                failed_rows += usize::from(line.starts_with("FAIL"));
                Ok(())
            });
        assert!(matches!(result, Err(Failure::Check(_))));
        assert_eq!(failed_rows, 2);
    }
}
