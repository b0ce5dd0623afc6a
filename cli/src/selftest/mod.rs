//! `deltastep selftest`: every op against the f64 reference and, on a GPU, the CPU's bits.
//!
//! An op joins by adding a case to the catalogue of `deltastep_check`.

mod delta;
mod programs;

use deltastep_reference::Digest;

use crate::console;
use crate::device::{Choice, Processor};
use crate::failure::Failure;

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
    digest: Digest,
}

/// Runs the command.
pub fn run(choice: Choice) -> Result<(), Failure> {
    let processor = choice.open(usize::MAX)?;
    let rows: Vec<Row> = TABLES.iter().flat_map(|rows| rows()).collect();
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
    let mut failed = 0;
    for row in rows {
        match run_row(row, processor, cpu) {
            Ok(Outcome { error, digest }) => {
                print(format!("ok    {error:<9.1e}{digest}  {}", row.name))?;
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
    let and_bits = if cpu.is_some() { " and the CPU's bits" } else { "" };
    print(format!("all {} cases match the f64 reference{and_bits}", rows.len()))
}

fn run_row(row: &Row, processor: &Processor, cpu: Option<&Processor>) -> Result<Outcome, Failure> {
    let outcome = (row.run)(processor)?;
    if let Some(cpu) = cpu {
        let cpu_digest = (row.run)(cpu).map_err(|failure| failure.within("on the CPU"))?.digest;
        if outcome.digest != cpu_digest {
            return Err(Failure::Check(format!(
                "digest {} differs from the CPU's {cpu_digest}",
                outcome.digest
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
            Ok(Outcome { error: 0.0, digest: digest.replace(next) })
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
