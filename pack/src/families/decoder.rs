//! What all language models share: an embedding, layers on a residual stream, a norm and a head.

use deltastep_image::layer::{Embedding, Frame, Head};
use deltastep_image::{Layer, MAX_RECORDS, Need, Role, Value};

use super::{Checkpoint, is_skipped};
use crate::error::{Result, refuse};
use crate::plan::Plan;
use crate::tensors::Tensors;
use crate::weights::Weights;

/// Each may take two records, and the ends and the attachments need some too.
const MAX_LAYERS: u32 = (MAX_RECORDS as u32 - 24) / 2;

const HEAD: &str = "lm_head.weight";

/// A language model that grows from its embedding to its head.
pub(super) struct Decoder<'c> {
    pub plan: Plan,
    /// What stands around each layer.
    pub frame: Frame,
    /// `num_hidden_layers`.
    pub layers: u32,
    tensors: &'c Tensors,
    /// What stands before `layers.0.` in the tensors' names.
    root: &'c str,
    vocabulary: u32,
    /// Unless it is tied.
    head: Option<Weights>,
    stream: Value,
}

/// The norms on the residual stream.
#[derive(Clone, Copy)]
pub(super) struct Norms {
    pub eps: f32,
    /// They multiply by 1 + their weights.
    pub shift: bool,
}

impl<'c> Decoder<'c> {
    /// Starts with the embedding, which has one of these names.
    pub fn new(checkpoint: &Checkpoint<'c>, embedding: &[&str], norms: Norms) -> Result<Self> {
        let Checkpoint { family, config, tensors } = *checkpoint;
        let (vocabulary, hidden) = (config.size("vocab_size")?, config.size("hidden_size")?);
        let layers = config.size("num_hidden_layers")?;
        if layers > MAX_LAYERS {
            return Err(config.unimplemented("num_hidden_layers", format!("at most {MAX_LAYERS}")));
        }
        let mut plan = Plan::new(family.name);
        plan.trained_context = match config.get("max_position_embeddings")? {
            None => config.get("model_max_length")?,
            context => context,
        }
        .filter(|&context| context > 0);

        // Wrappers and converters put the model under many prefixes.
        let names = || tensors.names().filter(|name| !is_skipped(name));
        let root =
            names().find_map(|name| name.split_once("layers.0.")).map_or("model.", |it| it.0);
        let usual_head =
            root.strip_suffix(".model.").map_or(HEAD.into(), |outer| format!("{outer}.{HEAD}"));
        let head = names().find(|name| name.ends_with(HEAD)).unwrap_or(&usual_head);
        let mut may_be_tied = false;
        for settings in [&family.outer, config] {
            may_be_tied |=
                settings.or("tie_word_embeddings", settings.or("tie_embeddings", false)?)?;
        }

        // Either name may stand for a tied pair, or both may be there.
        let table = |name: &str| tensors.weights(name, &[vocabulary, hidden]);
        let embedding = tensors.pick(root, embedding);
        let (embedding, head) = match (tensors.get(&embedding), tensors.get(head)) {
            (_, None) if may_be_tied => (table(&embedding)?, None),
            (None, Some(_)) if may_be_tied => (table(head)?, None),
            _ => {
                let (embedding, head) = (table(&embedding)?, table(head)?);
                let is_tied = may_be_tied && embedding.equals(&head)?;
                if may_be_tied && !is_tied {
                    let note = "the head differs from the embedding, so the two are not tied";
                    plan.notes.push(note.to_owned());
                }
                (embedding, (!is_tied).then_some(head))
            }
        };
        let layer = Layer::Embedding(Embedding { vocabulary, hidden });
        let stream = plan.push("embed_tokens", layer, &[], |_| Ok(embedding.clone()))?;
        let frame =
            Frame { hidden, norm_eps: Some(norms.eps), norm_shift: norms.shift, residual: true };
        Ok(Self { plan, frame, layers, tensors, root, vocabulary, head, stream })
    }

    /// Adds a mixer or a feed-forward layer of block `index`. `norm` is the module before it, and
    /// its own has one of the names `modules`. `find` gets that module's prefix.
    pub fn push(
        &mut self,
        (index, norm, modules): (u32, &str, &[&str]),
        layer: Layer,
        find: impl Fn(&Tensors, &str, Need) -> Result<Weights>,
    ) -> Result<()> {
        let (tensors, block) = (self.tensors, format!("{}layers.{index}.", self.root));
        let prefix = tensors.pick(&block, modules) + ".";
        let name = format!("layers.{index}.{}", modules[0]);
        self.stream = self.plan.push(&name, layer, &[self.stream], |need| match need.role {
            Role::InputNorm => tensors.for_need(&format!("{block}{norm}.weight"), need),
            _ => find(tensors, &prefix, need),
        })?;
        Ok(())
    }

    /// Ends with the module `norm` and the head, and checks that no layer has tensors left over.
    pub fn finish(self, norm: &str) -> Result<Plan> {
        let Self { mut plan, frame, tensors, root, vocabulary, mut head, .. } = self;
        let layer = Layer::Head(Head {
            vocabulary,
            hidden: frame.hidden,
            norm_eps: frame.norm_eps.unwrap_or_default(),
            norm_shift: frame.norm_shift,
            tied: head.is_none(),
        });
        plan.push("lm_head", layer, &[self.stream], |need| {
            match head.take_if(|_| need.role == Role::Weight) {
                Some(head) => Ok(head),
                None => tensors.for_need(&format!("{root}{norm}.weight"), need),
            }
        })?;

        let ours = [format!("{root}layers."), format!("{root}{norm}.")];
        let is_ours = |name: &&str| {
            ours.iter().any(|prefix| name.starts_with(prefix)) || name.contains("lm_head.")
        };
        let unused: Vec<_> = tensors.unused().filter(|name| !is_skipped(name)).collect();
        if let Some(name) = unused.iter().copied().find(is_ours) {
            refuse!(
                "the settings have no place for the tensor `{name}`, and the model would be \
                 another without it; check that config.json belongs to these weights"
            );
        }
        if !unused.is_empty() {
            plan.notes.push(crate::report::note("left out, as no part of the model", &unused));
        }
        Ok(plan)
    }
}
