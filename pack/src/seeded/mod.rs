//! Images with the shapes of published models and seeded weights, to time a board without a
//! download.
//!
//! The source `seeded:NAME` stands for a whole model, and `seeded:NAME:N` for its first N layers
//! between the same embedding and head.

mod draw;
mod shapes;
#[cfg(test)]
mod tests;

use std::path::Path;

use deltastep_image::layer::Embedding;
use deltastep_image::{Float, Layer, Layout};

use crate::Options;
use crate::error::{Result, refuse};
use crate::plan::Plan;
use crate::storage::Storage;
use draw::Draw;
use shapes::{SHAPES, Shape};

/// What follows `seeded:`, if the source starts with that.
pub(crate) fn wish(source: &Path) -> Option<&str> {
    source.to_str()?.strip_prefix("seeded:")
}

/// The plan for `NAME` or `NAME:N`.
pub(crate) fn plan(wish: &str, options: &Options) -> Result<Plan> {
    plan_of(&shape(wish)?, options)
}

fn shape(wish: &str) -> Result<Shape> {
    let (name, count) = wish.split_once(':').map_or((wish, None), |(name, n)| (name, Some(n)));
    let Some((_, describe)) = SHAPES.iter().find(|shape| shape.0.eq_ignore_ascii_case(name)) else {
        let names = SHAPES.map(|shape| shape.0).join(", ");
        refuse!("there is no seeded shape `{name}`; choose one of {names}");
    };
    let mut shape = describe();
    if let Some(count) = count {
        let most = shape.layers.len();
        let Some(count) = count.parse().ok().filter(|count| (1..=most).contains(count)) else {
            refuse!("{name} cannot be cut to `{count}` layers; choose 1 to {most}");
        };
        shape.layers.truncate(count);
    }
    Ok(shape)
}

/// The weights count as stored in bf16, as those of the published models are.
fn plan_of(shape: &Shape, options: &Options) -> Result<Plan> {
    let embedding = Embedding { vocabulary: shape.head.vocabulary, hidden: shape.head.hidden };
    let mut records = vec![("embedding".to_owned(), Layer::Embedding(embedding))];
    for (number, layers) in shape.layers.iter().enumerate() {
        records.extend(layers.map(|layer| (format!("layers.{number}.{}", layer.kind()), layer)));
    }
    records.push(("head".to_owned(), Layer::Head(shape.head)));

    let (mut plan, mut storage) = (Plan::new("seeded"), Storage::new(options));
    let (mut last, mut seed) = (None, 0);
    for (name, layer) in records {
        last = Some(plan.push(&name, layer, last.as_slice(), |need| {
            seed += 1;
            let (draw, name) = (Draw { need, seed }, format!("{name}.{}", need.role));
            let floats = draw.weights(&name, Layout::Float(Float::Bf16));
            Ok(match storage.choose(need, &floats) {
                layout @ Layout::Affine { .. } => draw.weights(&name, layout),
                _ => floats,
            })
        })?);
    }
    Ok(plan)
}
