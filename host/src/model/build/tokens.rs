//! The two ends of a language model. `decode` supplies the ports in the order in which they are
//! declared here.

use deltastep_image::layer::{Embedding, Head};
use deltastep_image::{Record, Role};

use super::{Build, Optionally, changed};
use crate::program::Scope;
use crate::{Buffer, Dtype, Error, Linear, Norm, RmsNorm, Sampler, Sampling, StateShape};

/// The most nodes of either end.
pub(super) const NODES: usize = 15 + Sampler::NODES;

impl Build<'_, '_> {
    pub(super) fn embedding(&mut self, record: &Record, settings: Embedding) -> Buffer {
        let table = self.weight(record, "embedding", settings.vocabulary, settings.hidden);
        self.table = Some(table);
        let ids = self.b.index_input("tokens", 1);
        let rows = self.b.scratch(settings.hidden as usize, Dtype::F32);
        self.b.embedding(table, ids, rows);
        if self.options.embeddings {
            // A call gives 1 and zeros with its ids, or 0 with its embeddings. Either sum is exact.
            let is_token = self.b.input("is_token", 1, Dtype::F32);
            let given = self.b.input("embeddings", rows.width(), Dtype::F32);
            self.b.multiply(rows, is_token, rows);
            self.b.add(rows, given, rows);
        }
        rows
    }

    /// A prefill has no use for it but at its last token, which is a step.
    pub(super) fn head(&mut self, record: &Record, head: Head, x: Buffer) -> Result<(), Error> {
        self.b.set_scope(Scope::Steps);
        let added = self.results(record, head, x);
        self.b.set_scope(Scope::All);
        added
    }

    fn results(&mut self, record: &Record, head: Head, x: Buffer) -> Result<(), Error> {
        let weight = self.vector(record, Role::InputNorm).ok_or_else(changed)?;
        if self.options.hidden {
            let norm = RmsNorm::new(head.norm_eps).with_weight(weight);
            let hidden = self.b.output("hidden", x.width(), Dtype::F32);
            self.b.rms_norm(norm.when(head.norm_shift, RmsNorm::with_shift), x, hidden);
        }
        if !self.options.logits && !self.options.sampling {
            return Ok(());
        }
        let matrix = if head.tied {
            self.table.ok_or_else(changed)?
        } else {
            self.weight(record, "head", head.vocabulary, head.hidden)
        };
        let norm = Norm::new(weight, head.norm_eps).when(head.norm_shift, Norm::with_shift);
        let (linear, vocabulary) = (Linear::new(matrix).with_norm(norm), head.vocabulary as usize);
        let output = self.options.logits.then(|| self.b.output("logits", vocabulary, Dtype::F32));
        // An output may lie in host memory, which is slow for the sampler to read.
        let direct = output.filter(|_| !self.options.sampling);
        let logits = direct.unwrap_or_else(|| self.b.scratch(vocabulary, Dtype::F32));
        self.b.linear(linear, x, logits);
        if self.options.sampling {
            output.into_iter().for_each(|output| self.b.copy(logits, output));
            self.sample(logits);
        }
        Ok(())
    }

    fn sample(&mut self, logits: Buffer) {
        let settings = self.b.index_input("sampling", Sampling::WORDS);
        let mask =
            self.options.mask.then(|| self.b.index_input("mask", logits.width().div_ceil(32)));
        let (state, token) =
            (self.b.state(StateShape::sampler()), self.b.index_output("sampled", 1));
        self.b.sample(Sampler::new(settings).given(mask, Sampler::with_mask), state, logits, token);
        if self.b.prefills() {
            self.b.skip_sampling(state);
        }
    }
}
