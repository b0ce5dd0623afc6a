//! Runs a flight recorder's dump again, and names the first step that differs.

use std::collections::BTreeMap;

use deltastep::{
    DeltaShape, DeltaStep, DeltaWeights, Event, ModelOptions, Origin, Recording, Replay,
};

use super::transcript::Transcript;
use super::{Args, archive};
use crate::device::Choice;
use crate::failure::Failure;
use crate::{console, images, memory};

const SLOT: usize = 0;

/// Runs the command on a dump.
pub fn run(choice: Choice, args: &Args) -> Result<(), Failure> {
    let in_dump = |failure: Failure| failure.within(args.file.display());
    let refusal = |reason: &str| Err(in_dump(Failure::Input(reason.into())));
    let bytes = archive::read(&args.file).map_err(in_dump)?;
    let recording = Recording::open(&bytes).map_err(|error| in_dump(error.into()))?;
    if args.tolerance.is_some() {
        return refusal("is a dump, whose digests must agree exactly, so it takes no --tolerance");
    } else if args.prefill {
        return refusal("is a dump, which is run as it was recorded, so it takes no --prefill");
    } else if args.events {
        describe(&recording)?;
        return recording.events().try_for_each(|event| console::line(line(event)));
    }
    let (out, mut transcript) = (args.output_file()?, Transcript::new(args.out.is_some()));
    let replay = match recording.origin() {
        Origin::Step { .. } if args.image.is_some() => {
            return refusal(
                "is the dump of a step, which holds its own weights; leave out --image",
            );
        }
        Origin::Step { shape, weights, .. } => {
            replay_step(choice, &recording, (shape, &weights), &mut transcript)
        }
        Origin::Model { options, .. } => {
            replay_model(choice, &recording, options, args, &mut transcript)
        }
        _ => {
            return refusal(
                "is the dump of a program, which only its own code can make again: give it to \
                 `Program::replay`, or list it with --events",
            );
        }
    };
    let replay = replay.map_err(in_dump)?;
    describe(&recording)?;
    if let Some(out) = out {
        out.write(&transcript.serialize()?)?;
    }
    judge(&recording, replay)
}

fn replay_step(
    choice: Choice,
    recording: &Recording<'_>,
    (shape, weights): (DeltaShape, &DeltaWeights<'_>),
    transcript: &mut Transcript,
) -> Result<Replay, Failure> {
    let processor = choice.open(shape.value_heads())?;
    let capacity = processor.fit(recording.capacity());
    let mut arena = memory::arena(&processor.device, shape.try_footprint(capacity)?)?;
    let mut step = DeltaStep::new(&processor.device, &mut arena[..], shape, capacity, weights)?;
    step.set_threads(Some(&processor.pool));
    console::field("device", &processor.device)?;
    transcript.names = ["q", "k", "v", "g", "beta", "z", "output"].map(String::from).into();
    Ok(step.replay(recording, SLOT, |step| transcript.add(step))?)
}

fn replay_model(
    choice: Choice,
    recording: &Recording<'_>,
    options: ModelOptions,
    args: &Args,
    transcript: &mut Transcript,
) -> Result<Replay, Failure> {
    let wanted =
        format!("was made by the model whose image has the identity {}", recording.identity());
    let path = args
        .image
        .as_ref()
        .ok_or_else(|| Failure::Input(format!("{wanted}; name that with --image")))?;
    let image = images::open(path)?;
    if image.identity() != recording.identity() {
        return Err(Failure::Input(format!(
            "{wanted}, but {} has {}",
            path.display(),
            image.identity()
        )));
    }
    let (processor, mut arena) = (choice.open(usize::MAX)?, Vec::new());
    let options = options.with_capacity(processor.fit(options.capacity()));
    let mut model = images::start(&image, options, &processor, &mut arena)?;
    console::field("device", &processor.device)?;
    if image.vocabulary().is_none() {
        let names =
            image.inputs().chain(image.outputs()).map(|port| port.map(|it| it.name().into()));
        transcript.names = names.collect::<Result<_, _>>()?;
    }
    Ok(model.replay(recording, SLOT, |step| transcript.add(step))?)
}

fn describe(recording: &Recording<'_>) -> Result<(), Failure> {
    let origin = match recording.origin() {
        Origin::Step { .. } => "a step".into(),
        Origin::Model { .. } => format!("the model {}", recording.identity()),
        _ => "a program".into(),
    };
    console::field("recording", format_args!("slot {} of {origin}", recording.slot()))?;

    let (mut numbers, mut counts, mut is_open) = (None, BTreeMap::new(), false);
    for event in recording.events() {
        is_open = matches!(event, Event::Step(_));
        match event {
            Event::Step(step) => numbers.get_or_insert([step.number(); 2])[1] = step.number(),
            Event::Done { .. } | Event::Snapshot { .. } => {}
            other => *counts.entry(line(other).trim().to_owned()).or_insert(0u64) += 1,
        }
    }
    let open = if is_open { "; the last was not seen to end" } else { "" };
    let steps = numbers.map_or("none".into(), |[first, last]| format!("{first} to {last}{open}"));
    console::field("steps", steps)?;
    console::field(
        "events",
        console::list(counts.iter().map(|(what, count)| format!("{count} {what}"))),
    )
}

fn line(event: Event<'_>) -> String {
    match event {
        Event::Step(step) => {
            let piece = step.piece_tokens().map(|tokens| format!(", {tokens} tokens of a prefill"));
            return format!("step {}{}", step.number(), piece.unwrap_or_default());
        }
        Event::Done { digest, .. } => return format!("  done, digest {digest:016x}"),
        Event::Snapshot { bytes: Some(_), .. } => "snapshot",
        Event::Snapshot { .. } => "snapshot, not yet whole",
        Event::Failed => "  failed",
        Event::Stalled => "  stalled",
        Event::Dropped => "  dropped",
        Event::Undone => "undone",
        Event::Reset => "reset",
        Event::Replaced => "replaced",
        Event::DriverFault => "driver fault",
        _ => "other",
    }
    .into()
}

fn judge(recording: &Recording<'_>, replay: Replay) -> Result<(), Failure> {
    let Replay { steps, compared, skipped, first_difference, .. } = replay;
    let all = steps + skipped;
    let skipped =
        (skipped > 0).then(|| format!("; {skipped} have no state on record to start from"));
    console::field("replayed", format_args!("{steps} steps{}", skipped.unwrap_or_default()))?;
    if let Some(number) = first_difference {
        console::field("result", format_args!("FAIL: step {number} is the first that differs"))?;
        return Err(Failure::Check(format!("step {number} does not give what was recorded")));
    }
    let version = recording.arithmetic_version();
    let result = if compared == 0 {
        "nothing to compare".into()
    } else if recording.has_same_arithmetic() {
        format!("ok: {compared} of {all} steps were compared, and end as recorded, to the bit")
    } else {
        format!(
            "not compared: it was made with version {version} of the arithmetic, so its digests cannot be compared"
        )
    };
    console::field("result", result)
}
