//! `deltastep pack` for a policy, and `--check`.

use std::iter::zip;
use std::path::{Path, PathBuf};

use deltastep::{Image, PrefillMode};
use deltastep_pack::{Draft, Options, OutputFile, Policy};

use super::comparison::{self, Comparison};
use super::sequences::Sequences;
use crate::device::Choice;
use crate::failure::Failure;
use crate::{console, images, pack};

/// The most steps that an image keeps. They fill a convolution's window many times over.
const PIECE_STEPS: usize = 32;

/// With wide observations it keeps fewer, of about this size in all.
const PIECE_BYTES: usize = 256 << 10;

// The options of `pack` that only a policy has.
#[derive(clap::Args)]
pub struct Check {
    /// Compare a policy's outputs with this PyTorch rollout, and embed its first steps for selftest
    #[arg(long, value_name = "ROLLOUT.safetensors")]
    check: Option<PathBuf>,

    /// The largest difference that passes, as a share of the output's root mean square
    #[arg(long, value_name = "X", requires = "check", default_value_t = 1e-3)]
    #[arg(value_parser = tolerance, allow_hyphen_values = true)]
    tolerance: f32,
}

impl Check {
    /// Refuses a check of a source that is no policy.
    pub fn refuse_for(&self, source: &Path) -> Result<(), Failure> {
        let reason = "is neither a layer list nor a folder with a policy.json, and only a policy \
                      takes --check";
        let refusal = || Failure::Input(format!("{} {reason}", source.display()));
        if self.check.is_some() { Err(refusal()) } else { Ok(()) }
    }
}

fn tolerance(text: &str) -> Result<f32, &'static str> {
    let is_usable = |tolerance: &f32| *tolerance > 0.0 && tolerance.is_finite();
    text.parse().ok().filter(is_usable).ok_or("expected a number above 0")
}

/// Writes the image, unless it fails the check.
pub fn run(
    choice: Choice,
    mut policy: Policy,
    output: &Path,
    options: &Options,
    args: &Check,
) -> Result<(), Failure> {
    let output = OutputFile::new(output)?;
    let mut rollout = None;
    if let Some(path) = &args.check {
        output.spare(path)?;
        let rollout = rollout.insert(Rollout::read(path, &policy, args.tolerance)?);
        policy.embed_rollout(&rollout.piece());
    }
    let mut bar = pack::Bar::new();
    let (draft, report) = policy.draft(&output, options, |progress| bar.show(progress))?;
    drop(bar);
    match rollout {
        Some(rollout) => rollout.check(choice, &draft)?,
        None => console::note("nothing has compared the image with PyTorch; --check does"),
    }
    draft.commit()?;
    pack::print_report(&report)
}

/// What the user's own code made of some inputs.
struct Rollout {
    inputs: Sequences,
    outputs: Sequences,
    tolerance: f32,
}

impl Rollout {
    fn read(path: &Path, policy: &Policy, tolerance: f32) -> Result<Self, Failure> {
        let mut inputs = Sequences::read(path, policy.inputs().chain(policy.outputs()))?;
        let outputs = inputs.split_off(policy.inputs().count());
        Ok(Self { inputs, outputs, tolerance })
    }

    fn piece_steps(&self) -> usize {
        let tracks = self.inputs.tracks.iter().chain(&self.outputs.tracks);
        let step_bytes: usize = tracks.map(|track| size_of_val(track.row(0))).sum();
        (PIECE_BYTES / step_bytes).clamp(2, PIECE_STEPS).min(self.inputs.steps())
    }

    /// The start of the first sequence, as the image's `rollout` has it.
    fn piece(&self) -> Vec<f32> {
        let mut numbers = vec![self.tolerance];
        numbers.extend(self.outputs.tracks.iter().map(|track| comparison::size(&track.values)));
        for step in 0..self.piece_steps() {
            let tracks = self.inputs.tracks.iter().chain(&self.outputs.tracks);
            numbers.extend(tracks.flat_map(|track| track.row(step)));
        }
        numbers
    }

    /// Runs the finished image, and prints the error of each output.
    fn check(&self, choice: Choice, draft: &Draft) -> Result<(), Failure> {
        let unreadable = |error| Failure::Input(format!("cannot read the image back: {error}"));
        let file = draft.file().try_clone().map_err(unreadable)?;
        let image = Image::open_with(file, &mut vec![0; images::PIECE_BYTES])?;
        let processor = choice.open(usize::MAX)?;
        let actual = self.inputs.through(&image, &processor, PrefillMode::Exact)?;

        console::field("checked on", &processor.device)?;
        let (extent, kept) = (self.inputs.extent(), self.piece_steps());
        console::field("rollout", format_args!("{extent}; {kept} steps are embedded"))?;
        let mut failed = Vec::new();
        for (actual, expected) in zip(&actual.tracks, &self.outputs.tracks) {
            let (name, width) = (&expected.name, expected.width);
            let Comparison { error, index, relative_l2 } =
                Comparison::new(&actual.values, &expected.values);
            let passes = error <= self.tolerance;
            let place = format!("{}, element {}", self.outputs.place(index / width), index % width);
            console::field(
                if passes { "ok" } else { "FAIL" },
                format_args!("{name}: error {error:.1e} ({place}), relative L2 {relative_l2:.1e}"),
            )?;
            failed.extend((!passes).then_some(&**name));
        }
        if failed.is_empty() {
            return Ok(());
        }
        Err(Failure::Check(format!(
            "the error of `{}` is above the tolerance of {:e}, so no image is written; compare the \
             layer list with the module, or raise --tolerance if the weights or the rollout are \
             rounded",
            failed.join("`, `"),
            self.tolerance
        )))
    }
}
