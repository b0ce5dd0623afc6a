//! Policies: a layer list beside a PyTorch state dict. `docs/policies.md` describes the list.
//!
//! - `entry` reads the keys of one object, and refuses those that nothing reads.
//! - `graph` connects the layers by the names of their values.
//! - `plain` has the layers without state, and `recurrent` those with.

mod entry;
mod graph;
mod plain;
mod recurrent;

use std::path::{Component, Path, PathBuf};

use deltastep_image::{Layer, Need, attachment};
use serde_json::Value as Json;

use crate::error::{Result, refuse};
use crate::plan::Plan;
use crate::tensors::Tensors;
use crate::weights::Weights;
use crate::{Draft, Options, OutputFile, Progress, Report, json};
use entry::Entry;
use graph::Graph;

const LIST_FILE: &str = "policy.json";
const WEIGHTS_FILE: &str = "model.safetensors";

/// The largest size in a list, and the widest value.
const MAX_SIZE: u32 = 1 << 20;

/// The most tensors that one message names.
const NAMES_IN_A_MESSAGE: usize = 8;

/// A policy whose names and shapes have been checked, for the command to write and try out.
/// Not a stable interface.
#[doc(hidden)]
pub struct Policy {
    plan: Plan,
    files: [PathBuf; 2],
}

impl Policy {
    /// Reads `source` if it is a layer list, or a folder with a `policy.json`.
    pub fn find(source: &Path) -> Result<Option<Self>> {
        let list = if source.is_dir() { source.join(LIST_FILE) } else { source.to_owned() };
        let is_json = list.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
        // A checkpoint's config is a common slip, for which there is a better message elsewhere.
        if !is_json || !list.exists() || list.ends_with("config.json") {
            return Ok(None);
        }
        let json = json::read(&list)?;
        Self::new(&list, &json).map(Some).map_err(|error| error.within(list.display()))
    }

    /// The name and width of each input, in order.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, usize)> {
        self.plan.records.iter().filter_map(|record| match record.layer {
            Layer::Input(port) => Some((&*record.name, port.width as usize)),
            _ => None,
        })
    }

    /// The same of each output.
    pub fn outputs(&self) -> impl Iterator<Item = (&str, usize)> {
        self.plan.records.iter().filter_map(|record| match record.layer {
            Layer::Output(port) => Some((&*record.name, port.width as usize)),
            _ => None,
        })
    }

    /// Adds the numbers of an [`attachment::ROLLOUT`].
    pub fn embed_rollout(&mut self, numbers: &[f32]) {
        let bytes = numbers.iter().flat_map(|number| number.to_le_bytes());
        self.plan.attachments.push((attachment::ROLLOUT, bytes.collect()));
    }

    /// Writes the image, which has no name until the draft is committed.
    pub fn draft(
        &self,
        output: &OutputFile,
        options: &Options,
        mut watch: impl FnMut(Progress<'_>),
    ) -> Result<(Draft, Report)> {
        self.spare(output)?;
        let draft = output.draft()?;
        let report = self.plan.write_into(draft.file(), options, &mut watch)?;
        Ok((draft, report))
    }

    pub(crate) fn spare(&self, output: &OutputFile) -> Result<()> {
        self.files.iter().try_for_each(|file| output.spare(file))
    }

    fn new(path: &Path, json: &Json) -> Result<Self> {
        let list = Entry::new(json)?;
        let weights = list.text("weights")?.unwrap_or(WEIGHTS_FILE);
        let (inputs, layers) = (list.list("inputs")?, list.list("layers")?);
        let (outputs, ignored) = (list.texts("outputs")?, list.texts("ignore")?);
        list.finish()?;
        let (Some(inputs), Some(layers), Some(outputs)) = (inputs, layers, outputs) else {
            refuse!("a layer list needs `inputs`, `layers` and `outputs`");
        };

        let weights = weights_beside(path, weights)?;
        let tensors = Tensors::open(&[&weights])?;
        let plan = Graph::plan(&tensors, inputs, layers, &outputs)?;
        check_all_are_used(&tensors, &ignored.unwrap_or_default())?;
        Ok(Self { plan, files: [path.to_owned(), weights] })
    }
}

fn weights_beside(list: &Path, name: &str) -> Result<PathBuf> {
    let mut parts = Path::new(name).components();
    if !parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        refuse!("`weights` is `{name}`, but must name a file inside the list's own folder");
    }
    let path = list.with_file_name(name);
    if !path.exists() {
        refuse!(
            "there is no {}; write it with `safetensors.torch.save_file(policy.state_dict(), ..)`, \
             or name another file under `weights`",
            path.display()
        );
    }
    Ok(path)
}

/// A tensor that is left over most likely belongs to a layer that the list forgot.
fn check_all_are_used(tensors: &Tensors, ignored: &[&str]) -> Result<()> {
    let is_ignored = |name: &str| {
        let mut rests = ignored.iter().filter_map(|module| name.strip_prefix(module));
        rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let unused: Vec<_> = tensors.unused().filter(|name| !is_ignored(name)).collect();
    if !unused.is_empty() {
        refuse!(
            "no layer uses {}; add the layer or the setting that does, or list the tensor or its \
             module under `ignore`",
            some_of(&unused)
        );
    }
    Ok(())
}

/// The first few names, for a message.
fn some_of(names: &[&str]) -> String {
    let more = names.len().saturating_sub(NAMES_IN_A_MESSAGE);
    let more_words = if more > 0 { format!(" and {more} more") } else { String::new() };
    format!("`{}`{more_words}", names[..names.len() - more].join("`, `"))
}

/// What an entry of the list is read with.
struct Site<'s> {
    entry: &'s Entry<'s>,
    tensors: &'s Tensors,
    /// Of the value that the layer takes.
    width: u32,
}

/// A record's settings, and where its tensors are.
struct Part<'s> {
    layer: Layer,
    find: Box<dyn Fn(Need) -> Result<Weights> + 's>,
}

impl<'s> Site<'s> {
    /// What the names of the layer's tensors start with.
    fn prefix(&self) -> Result<String> {
        let Some(module) = self.entry.text("module")? else {
            refuse!("it needs `module`: the name under which the state dict has its weights");
        };
        let prefix = if module.is_empty() { String::new() } else { format!("{module}.") };
        if !module.is_empty() && !self.tensors.has_module(module) {
            let names: Vec<_> = self.tensors.unused().collect();
            let rest = if names.is_empty() { "none".into() } else { some_of(&names) };
            refuse!("the state dict has no module `{module}`; of its tensors, {rest} remain");
        }
        Ok(prefix)
    }

    /// Checks the argument that gives a module's input width, which the list need not repeat.
    fn check_width(&self, key: &'static str) -> Result<()> {
        if let Some(stated) = self.entry.size(key)?.filter(|&stated| stated != self.width) {
            refuse!("`{key}` is {stated}, but the layer is given {} elements", self.width);
        }
        Ok(())
    }

    /// A size that is stated, or else the rows of a matrix.
    fn rows(&self, key: &'static str, matrix: &str) -> Result<u32> {
        let stored = self.tensors.get(matrix).and_then(|tensor| tensor.shape.first());
        // A matrix that is missing or has no rows is named when it is looked for.
        let stored = stored.map_or(1, |&rows| rows.clamp(1, u32::MAX as usize) as u32);
        Ok(self.entry.size(key)?.unwrap_or(stored))
    }

    /// A tensor that one of the layer's flags calls for.
    fn optional(&self, name: &str, need: Need, flag: &str) -> Result<Weights> {
        if self.tensors.get(name).is_none() {
            refuse!(
                "the tensor `{name}` is missing; if the module has none, set `{flag}` to false"
            );
        }
        self.tensors.for_need(name, need)
    }
}

impl<'s> Part<'s> {
    fn new(layer: Layer, find: impl Fn(Need) -> Result<Weights> + 's) -> Result<Self> {
        Ok(Self { layer, find: Box::new(find) })
    }

    fn weightless(layer: Layer) -> Result<Self> {
        Self::new(layer, |need| refuse!("it has no tensor `{}`", need.role))
    }
}
