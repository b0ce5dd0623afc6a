//! A row for each case of the catalogue, which covers every op of a program.

use deltastep::Error;
use deltastep_check::{Case, DTYPES, Room, Schedule, Trace, Twin, cases};
use deltastep_reference::Digest;

use super::{Outcome, Row};
use crate::device::Processor;
use crate::failure::Failure;

/// More than one, so that a row that is mistaken for another shows.
const BATCH: usize = 2;

pub fn rows() -> Vec<Row> {
    let row = |case: Case| Row {
        name: case.name().into(),
        run: Box::new(move |processor| run(&case, processor)),
    };
    cases().into_iter().map(row).collect()
}

fn run(case: &Case, processor: &Processor) -> Result<Outcome, Failure> {
    let mut outcome = Outcome { error: 0.0, digest: Digest::new() };
    for dtype in DTYPES {
        let twin = case.twin(dtype);
        let in_type = |failure: Failure| failure.within(format_args!("in {dtype:?}"));
        let trace = trace(&twin, processor).map_err(|error| in_type(error.into()))?;
        let error =
            twin.compare(&trace).map_err(|wrong| in_type(Failure::Check(wrong.to_string())))?;
        outcome.error = outcome.error.max(error);
        trace.add_to(&mut outcome.digest);
    }
    Ok(outcome)
}

/// One token by itself, then the others in one launch.
fn trace(twin: &Twin, processor: &Processor) -> Result<Trace, Error> {
    let launches = [1, twin.tokens() - 1].into_iter().filter(|&tokens| tokens > 0).collect();
    let (schedule, room) = (Schedule::split(launches).with_batch(BATCH), &mut Room::default());
    let mut rig = twin.start(&processor.device, processor.fit(schedule.capacity()), room)?;
    rig.set_threads(Some(&processor.pool));
    rig.run(&schedule)
}
