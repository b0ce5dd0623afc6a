//! An image's records, with the place of every tensor's rows.

use deltastep_image::{Layer, Layout, MAX_RECORDS, Need, Value};

use crate::error::{Error, Result, refuse};
use crate::weights::Weights;

/// Everything that goes into an image but the choices in [`Options`](crate::Options).
#[derive(Default)]
pub(crate) struct Plan {
    pub family: String,
    pub records: Vec<Record>,
    pub attachments: Vec<(&'static str, Vec<u8>)>,
    /// The longest context that the model was made for, if the source says.
    pub trained_context: Option<u32>,
    /// For the [`Report`](crate::Report).
    pub notes: Vec<String>,
}

pub(crate) struct Record {
    pub name: String,
    pub layer: Layer,
    pub inputs: Vec<Value>,
    pub tensors: Vec<(Need, Weights)>,
}

impl Plan {
    pub fn new(family: &str) -> Self {
        Self { family: family.to_owned(), ..Self::default() }
    }

    /// Adds a record that takes these values, and gives its own. `find` is asked for each tensor
    /// that the settings call for.
    pub fn push(
        &mut self,
        name: &str,
        layer: Layer,
        inputs: &[Value],
        mut find: impl FnMut(Need) -> Result<Weights>,
    ) -> Result<Value> {
        if self.records.len() == MAX_RECORDS {
            refuse!("the model has too many layers: an image holds {MAX_RECORDS} records");
        }
        let mut tensors = Vec::new();
        for need in layer.needs() {
            // Any class of weights can be floats, so this checks the sizes alone.
            let sizes = need.check(Layout::Float(Default::default()));
            sizes.map_err(|problem| Error::new(problem).within(name))?;
            let weights = find(need)?;
            if weights.shape() != (need.shape.all_rows(), need.shape.columns) {
                let (source, actual) = (weights.name(), weights.shape());
                refuse!("{name}: `{source}` gives {actual:?} weights, not {}", need.shape);
            }
            tensors.push((need, weights));
        }
        self.records.push(Record {
            name: name.to_owned(),
            layer,
            inputs: inputs.to_vec(),
            tensors,
        });
        Ok(Value(self.records.len() as u32 - 1))
    }
}
