//! A row for each case of the catalogue, which covers every op of a program.

use deltastep_check::{Case, DTYPES, Room, Schedule, Twin, cases};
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
    let prefill = Row { name: "prefill of all these".into(), run: Box::new(prefill) };
    cases().into_iter().map(row).chain([prefill]).collect()
}

fn run(case: &Case, processor: &Processor) -> Result<Outcome, Failure> {
    let mut outcome = Outcome { error: 0.0, digest: None };
    for dtype in DTYPES {
        let twin = case.twin(dtype);
        // One token by itself, then the others in one launch.
        let launches = [1, twin.tokens() - 1].into_iter().filter(|&tokens| tokens > 0).collect();
        let schedule = Schedule::split(launches).with_batch(BATCH);
        add(&mut outcome, &twin, &schedule, processor)
            .map_err(|failure| failure.within(format_args!("in {dtype:?}")))?;
    }
    Ok(outcome)
}

/// Each case that can, in one of the types.
fn prefill(processor: &Processor) -> Result<Outcome, Failure> {
    let mut outcome = Outcome { error: 0.0, digest: None };
    for (case, dtype) in cases().iter().zip(DTYPES.into_iter().cycle()) {
        let twin = case.twin(dtype);
        if twin.prefills() {
            let schedule = Schedule::new(twin.tokens()).as_prefills(twin.tokens());
            add(&mut outcome, &twin, &schedule, processor)
                .map_err(|failure| failure.within(case.name()))?;
        }
    }
    Ok(outcome)
}

/// Runs a schedule, and holds it to the reference.
fn add(
    outcome: &mut Outcome,
    twin: &Twin,
    schedule: &Schedule,
    processor: &Processor,
) -> Result<(), Failure> {
    let room = &mut Room::default();
    let mut rig = twin.start(&processor.device, processor.fit(schedule.capacity()), room)?;
    rig.set_threads(Some(&processor.pool));
    let trace = rig.run(schedule)?;
    let error = twin.compare(&trace).map_err(|wrong| Failure::Check(wrong.to_string()))?;
    outcome.error = outcome.error.max(error);
    trace.add_to(outcome.digest.get_or_insert_with(Digest::new));
    Ok(())
}
