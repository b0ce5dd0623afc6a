//! The layout in which each tensor is stored.

use std::collections::BTreeMap;

use deltastep_image::{Class, Float, Layout, Need, Role};

use crate::weights::Weights;
use crate::{Options, quantise, report};

const GROUPS: [u8; 3] = [128, 64, 32];
const DEFAULT_GROUP: u8 = 64;

/// Chooses layouts, and remembers each matrix that is not stored as the user asked.
pub(crate) struct Storage {
    bits: Option<u8>,
    group: u8,
    /// The matrices' names, by what happened to them.
    exceptions: BTreeMap<String, Vec<String>>,
}

impl Storage {
    pub fn new(options: &Options) -> Self {
        let group = options.group.unwrap_or(DEFAULT_GROUP);
        Self { bits: options.bits, group, exceptions: BTreeMap::new() }
    }

    pub fn choose(&mut self, need: Need, weights: &Weights) -> Layout {
        let (layout, exception) = self.layout(need, weights);
        if let Some(exception) = exception {
            self.exceptions.entry(exception).or_default().push(weights.name().to_owned());
        }
        layout
    }

    pub fn notes(self) -> impl Iterator<Item = String> {
        self.exceptions.into_iter().map(|(exception, mut names)| {
            names.dedup();
            report::note(&exception, &names)
        })
    }

    fn layout(&self, need: Need, weights: &Weights) -> (Layout, Option<String>) {
        let (stored, columns) = (weights.layout(), need.shape.columns);
        let unchanged = |why: &str| (stored, Some(why.to_owned()));
        match (self.bits, stored) {
            _ if need.class != Class::Matrix => (stored, None),
            (Some(32), _) => (Layout::Float(Float::F32), None),
            (_, Layout::Float(_)) if weights.was_quantised => unchanged(
                "stored as f32, since an image cannot hold their codes and they are not rounded twice",
            ),
            (Some(asked), Layout::Affine { bits, group, .. })
                if (asked, self.group) != (bits, group) =>
            {
                unchanged(&format!("kept at {bits} bits in groups of {group}, not rounded twice"))
            }
            (Some(16), Layout::Float(Float::F32)) => (Layout::Float(Float::Bf16), None),
            // These are tiny, and a small error in them picks another expert.
            (Some(..=8), _) if matches!(need.role, Role::Router | Role::SharedScale) => {
                (stored, None)
            }
            (Some(bits @ ..=8), Layout::Float(float)) => {
                let fits =
                    |&group: &u8| group <= self.group && columns.is_multiple_of(group.into());
                let Some(group) = GROUPS.into_iter().find(fits) else {
                    return unchanged(&format!(
                        "left unquantised, since a width of {columns} fits no group"
                    ));
                };
                let exception = (group != self.group).then(|| {
                    format!("quantised in groups of {group}, to fit a width of {columns}")
                });
                (Layout::Affine { bits, group, float: quantise::scale_type(float) }, exception)
            }
            _ => (stored, None),
        }
    }
}
