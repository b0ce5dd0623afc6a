//! After set-up nothing allocates, on the heap or in the driver, whatever the loop does.

use deltastep::{Error, Residence};
use deltastep_tests::{Level, Reading, StandIn, Target, allocations, test_on};

test_on!([cpu, stand_in, gpu, unmapped]: no_call_of_a_loop_allocates);

fn no_call_of_a_loop_allocates(target: &Target) {
    let can_reside = target.gpu().is_none_or(|gpu| gpu.mapped_memory);
    for (level, is_resident) in
        Level::ALL.into_iter().flat_map(|it| [(it, false), (it, can_reside)])
    {
        let footprint = level.on_cpu().footprint;
        let (mut ring, mut snapshot) =
            (vec![0; footprint.recording_bytes(2)], vec![0; footprint.snapshot_bytes]);
        let (good, bad) = (level.reading(&[1]), level.reading(&[Reading::BAD]));
        let mut subject = level.on(target);
        subject.record(0, &mut ring).unwrap();
        match subject.set_resident(is_resident.then(Residence::new)) {
            Ok(()) | Err(Error::Unsupported { .. }) => {}
            Err(error) => panic!("{error}"),
        }
        let mut work = || {
            for _ in 0..4 {
                subject.submit(&[0], &good).and_then(|()| subject.finish()).unwrap();
                subject.snapshot(0, &mut snapshot).unwrap();
                subject.undo(0).and_then(|()| subject.fork(0, 1)).unwrap();
                subject.submit(&[0], &bad).and_then(|()| subject.finish()).unwrap_err();
                subject.submit(&[0], &good).and_then(|()| subject.discard()).unwrap();
                crate::deadlines::steps_of(&mut subject, 0);
                subject.restore(0, &snapshot).unwrap();
            }
        };
        assert_eq!(allocations::during(&mut work), 0);
        if let Some(calls) = target.as_stand_in().map(|stand_in| stand_in.calls_during(work)) {
            assert!(calls.keys().all(|call| StandIn::HARMLESS_CALLS.contains(call)), "{calls:?}");
        }
    }
}
