//! The two ends of a language model. `decode` supplies the ports in the order in which they are
//! declared here.

use deltastep_image::layer::{Embedding, Head};
use deltastep_image::{Record, Role};

use super::{Build, Optionally, changed};
use crate::{Buffer, Dtype, Error, Linear, Norm, RmsNorm};

/// The most nodes of either end.
pub(super) const NODES: usize = 16;

impl Build<'_, '_> {
    pub(super) fn embedding(&mut self, record: &Record, settings: Embedding) -> Buffer {
        let table = self.weight(record, "embedding", settings.vocabulary, settings.hidden);
        self.table = Some(table);
        self.b.index_input("tokens", 1);
        let rows = self.b.scratch(settings.hidden as usize, Dtype::F32);
        let (what, must_be) = ("the image", "a policy until the embedding op exists");
        self.b.fail("embedding", crate::Fault::Setting { what, must_be });
        if self.options.embeddings {
            // A call gives 1 and zeros with its ids, or 0 with its embeddings. Either sum is exact.
            let is_token = self.b.input("is_token", 1, Dtype::F32);
            let given = self.b.input("embeddings", rows.width(), Dtype::F32);
            self.b.multiply(rows, is_token, rows);
            self.b.add(rows, given, rows);
        }
        rows
    }

    pub(super) fn head(&mut self, record: &Record, head: Head, x: Buffer) -> Result<(), Error> {
        let weight = self.vector(record, Role::InputNorm).ok_or_else(changed)?;
        if self.options.hidden {
            let norm = RmsNorm::new(head.norm_eps).with_weight(weight);
            let hidden = self.b.output("hidden", x.width(), Dtype::F32);
            self.b.rms_norm(norm.when(head.norm_shift, RmsNorm::with_shift), x, hidden);
        }
        if self.options.logits {
            let matrix = if head.tied {
                self.table.ok_or_else(changed)?
            } else {
                self.weight(record, "head", head.vocabulary, head.hidden)
            };
            let norm = Norm::new(weight, head.norm_eps).when(head.norm_shift, Norm::with_shift);
            let logits = self.b.output("logits", head.vocabulary as usize, Dtype::F32);
            self.b.linear(Linear::new(matrix).with_norm(norm), x, logits);
        }
        Ok(())
    }
}
