//! Runs a case file's tensors through the fused step, token by token or as a prefill.

use deltastep::{Capacity, DeltaShape, Error, Prefill, PrefillMode};
use deltastep_reference::{Digest, check};

use super::case::{Case, Op};
use super::{Args, archive};
use crate::device::{Choice, Processor};
use crate::failure::Failure;
use crate::{console, memory, prefill};

const SLOT: usize = 0;
const USUAL_TOLERANCE: f64 = 1e-4;

/// Every token's output, and the state after the last.
struct Results {
    output: Vec<f32>,
    state: Vec<f32>,
    conv_state: Vec<f32>,
    /// The one that gave them. Steps are exact.
    mode: PrefillMode,
}

/// Runs the command on a case file.
pub fn run(choice: Choice, args: &Args) -> Result<(), Failure> {
    let in_case = |failure: Failure| failure.within(args.file.display());
    let case = Case::load(&args.file).map_err(in_case)?;
    if args.image.is_some() || args.events {
        let refusal = "is a case file, and --image and --events are for a flight recorder's dump";
        return Err(in_case(Failure::Input(refusal.into())));
    }
    let out = args.output_file()?;
    let processor = choice.open(case.layer.shape.value_heads())?;

    console::field("device", &processor.device)?;
    console::field("case", describe(&case))?;
    let results = step_through(&case, &processor, args).map_err(in_case)?;
    console::field("digest", results.digest())?;
    // Before the comparison: results that miss the tolerance are the ones worth a look.
    if let Some(out) = out {
        out.write(&results.serialize(case.token_count, case.layer.shape)?)?;
    }
    let usual =
        if results.mode == PrefillMode::Fast { prefill::FAST_TOLERANCE } else { USUAL_TOLERANCE };
    compare(&case, &results, args.tolerance.unwrap_or(usual))
}

fn describe(case: &Case) -> String {
    let op = match case.op {
        Op::Kda => "kda",
        Op::Gdn => "gdn",
    };
    let shape = case.layer.shape;
    let (t, hk, h) = (case.token_count, shape.key_heads(), shape.value_heads());
    let (k, v, w) = (shape.key_dim(), shape.value_dim(), shape.taps());
    format!("{op}, T = {t}, Hk = {hk}, H = {h}, K = {k}, V = {v}, W = {w}")
}

fn step_through(case: &Case, processor: &Processor, args: &Args) -> Result<Results, Failure> {
    let shape = case.layer.shape;
    let piece_tokens = if args.prefill { processor.piece_tokens(case.token_count) } else { 0 };
    let capacity = Capacity::ONE.with_prefill(piece_tokens).with_prefill_mode(args.prefill_mode);
    let footprint = shape.try_footprint(processor.fit(capacity))?;
    let mut arena = memory::arena(&processor.device, footprint)?;
    let mut step = case.layer.start(processor, &mut arena, capacity)?;
    prefill::note_fallback(args.prefill_mode, step.prefill_mode(), &processor.device);
    step.write_state(SLOT, &case.state, &case.conv_state)?;

    let mut results = Results {
        output: memory::filled(f32::NAN, case.token_count * shape.value_len())?,
        state: memory::filled(f32::NAN, shape.state_len())?,
        conv_state: memory::filled(f32::NAN, shape.conv_state_len())?,
        mode: step.prefill_mode(),
    };
    let failure = |error, token| {
        let failure = match error {
            Error::NonFinite { .. } => Failure::Check(non_finite_cause(case, token)),
            error => error.into(),
        };
        failure.within(format_args!("token {token} (counting from 0)"))
    };
    if args.prefill {
        let (mut all, inputs) =
            (Prefill::new(case.token_count), case.tokens.rows(0..case.token_count));
        let taken = step.prefill(SLOT, &mut all, &inputs, &mut results.output[..]);
        taken.map_err(|error| failure(error, all.taken()))?;
        prefill::note_redone(all.redone());
    } else {
        for (token, output) in results.output.chunks_mut(shape.value_len()).enumerate() {
            let stepped = step.step(SLOT, &case.tokens.rows(token..token + 1), output);
            stepped.map_err(|error| failure(error, token))?;
        }
    }
    step.read_state(SLOT, &mut results.state, &mut results.conv_state)?;
    Ok(results)
}

/// The step only says that it failed; the inputs can say where.
fn non_finite_cause(case: &Case, token: usize) -> String {
    let row = case.tokens.widened_row(token);
    let tensors = [
        ("q", row.q),
        ("k", row.k),
        ("v", row.v),
        ("g", row.g),
        ("beta", row.beta),
        ("z", row.z.unwrap_or_default()),
    ];
    for (name, values) in tensors {
        if let Some(value) = values.iter().find(|value| !value.is_finite()) {
            return format!("`{name}` is not finite: it holds {value}");
        }
    }
    "its inputs are finite, but overflow f32 in the step".into()
}

/// Prints the error of each expected tensor, and fails if any is too large or cannot be measured.
fn compare(case: &Case, results: &Results, tolerance: f64) -> Result<(), Failure> {
    let pairs = [
        ("output", &results.output, &case.expected_output),
        ("state", &results.state, &case.expected_state),
    ];
    let mut failed = Vec::new();
    for (name, actual, expected) in pairs {
        let verdict = match expected.as_ref().map(|expected| check(actual, expected, tolerance)) {
            None => format!("not compared: the case has no `expected_{name}`"),
            Some(Ok(error)) => {
                format!("ok: relative L2 error {error:.2e}, tolerance {tolerance:e}")
            }
            Some(Err(mismatch)) => {
                failed.push(format!("`expected_{name}`"));
                format!("FAIL: {mismatch}")
            }
        };
        console::field(name, verdict)?;
    }
    if failed.is_empty() {
        Ok(())
    } else {
        Err(Failure::Check(format!("the results do not match {}", failed.join(" and "))))
    }
}

impl Results {
    fn digest(&self) -> Digest {
        let mut digest = Digest::new();
        for tensor in [&self.output, &self.state, &self.conv_state] {
            digest.update(tensor);
        }
        digest
    }

    fn serialize(&self, token_count: usize, shape: DeltaShape) -> Result<Vec<u8>, Failure> {
        let (heads, value_dim) = (shape.value_heads(), shape.value_dim());
        archive::serialize(&[
            ("output", &[token_count, heads, value_dim], &self.output),
            ("state", &[heads, shape.key_dim(), value_dim], &self.state),
            ("conv_state", &[shape.channels(), shape.taps() - 1], &self.conv_state),
        ])
    }
}
