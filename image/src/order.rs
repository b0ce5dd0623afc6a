//! The rules that hold between records, which the reader and the writer both apply.

use crate::layer::Embedding;
use crate::{About, Layer, MAX_PORTS, MAX_RECORDS, Problem, Record};

pub(crate) const TOO_MANY_RECORDS: &str = "an image has at most 1,024 records";
pub(crate) const WRONG_COUNT: &str = "it takes the wrong number of values";

/// What the records so far allow of the next.
#[derive(Clone, Debug, Default)]
pub(crate) struct Order {
    /// A bit for each record that gives a value.
    gives_value: [u32; MAX_RECORDS / 32],
    embedding: Option<Embedding>,
    has_head: bool,
    has_cache: bool,
    inputs: usize,
    outputs: usize,
}

impl Order {
    pub fn accept(&mut self, record: &Record) -> Result<(), Problem> {
        let number = record.value.0 as usize;
        Problem::unless(number < MAX_RECORDS, TOO_MANY_RECORDS)?;
        Problem::unless(record.layer.arity().contains(&record.inputs.len()), WRONG_COUNT)?;
        for input in &record.inputs {
            let word = self.gives_value.get(input.0 as usize / 32);
            let exists = word.is_some_and(|word| word >> (input.0 % 32) & 1 == 1);
            Problem::unless(exists, "it takes a value that no earlier record gives")?;
        }
        match record.layer {
            Layer::Embedding(embedding) => {
                let is_first = self.embedding.replace(embedding).is_none();
                Problem::unless(is_first, "an image has at most one embedding")?;
            }
            Layer::Head(head) => {
                let own = Embedding { vocabulary: head.vocabulary, hidden: head.hidden };
                let fits = !self.has_head && self.embedding == Some(own);
                Problem::unless(fits, "one head follows an embedding of the same sizes")?;
                self.has_head = true;
            }
            Layer::Attention(_) | Layer::Latent(_) => self.has_cache = true,
            Layer::Input(_) => self.inputs += 1,
            Layer::Output(_) => self.outputs += 1,
            _ => {}
        }
        self.gives_value[number / 32] |= u32::from(record.layer.gives().is_some()) << (number % 32);
        let ports = self.inputs + self.outputs;
        Problem::unless(ports <= MAX_PORTS, "an image has at most 32 inputs and outputs")
    }

    pub fn finish(&self, about: &About) -> Result<(), Problem> {
        let is_whole = if self.embedding.is_some() {
            self.has_head && self.inputs + self.outputs == 0
        } else {
            self.inputs > 0 && self.outputs > 0
        };
        Problem::unless(is_whole, "it must have an embedding and a head, or inputs and outputs")?;
        let rule = "it must have a context if it has attention, and only then";
        Problem::unless(self.has_cache == (about.context > 0), rule)
    }

    pub fn embedding(&self) -> Option<Embedding> {
        self.embedding
    }
}
