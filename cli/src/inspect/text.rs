//! A description, for people.

use std::cmp::Reverse;

use super::description::{Description, Layer, Memory, Port};
use crate::console::{field, line, list, size};
use crate::failure::Failure;

/// Prints the layers first, so that the summary stays on the screen.
pub fn print(image: &Description) -> Result<(), Failure> {
    print_layers(&image.layers)?;
    line("")?;
    field("device", &image.device)?;
    field("identity", format!("{}, verified", image.identity))?;
    if !image.label.is_empty() {
        field("label", &image.label)?;
    }
    field("family", &image.family)?;
    field("size", format!("{}, {} weights", size(image.size_bytes), image.weights))?;
    let port = |Port { name, width, dtype }: &Port| format!("{name} {dtype} [{width}]");
    field("inputs", list(image.inputs.iter().map(port)))?;
    field("outputs", list(image.outputs.iter().map(port)))?;
    if image.vocabulary.is_some() {
        field("stop tokens", list(&image.stop_tokens))?;
    }
    let attachment = |(name, &bytes)| format!("{name} {}", size(bytes));
    field("attachments", list(image.attachments.iter().map(attachment)))?;
    match image.context {
        Some(tokens) => field("sequence", format!("fills a cache after {tokens} tokens"))?,
        None => field("sequence", "can run for ever: its state does not grow")?,
    }
    print_memory(&image.memory)
}

fn print_layers(layers: &[Layer]) -> Result<(), Failure> {
    let width = layers.iter().map(|layer| layer.name.chars().count()).max().unwrap_or(0);
    for Layer { number, name, kind, tensors, .. } in layers {
        let bytes = size(tensors.iter().map(|tensor| tensor.bytes).sum());
        let largest = tensors.iter().min_by_key(|tensor| Reverse(tensor.bytes));
        let layout = largest.map_or("", |tensor| &tensor.layout);
        line(format!("{number:4}  {name:width$}  {kind:10}  {bytes:>10}  {layout}").trim_end())?;
    }
    Ok(())
}

fn print_memory(memory: &Memory) -> Result<(), Failure> {
    let caches = memory.context.map(|tokens| format!(", with caches of {tokens} tokens"));
    let with = (!memory.with.is_empty()).then(|| format!(", with {}", memory.with.join(" and ")));
    let (caches, with) = (caches.unwrap_or_default(), with.unwrap_or_default());
    field("memory", format!("for a batch of {}{caches}{with}", memory.batch))?;
    let recording = memory.recording_bytes.map(|bytes| ("  recording", bytes as u64));
    for (label, bytes) in [
        ("  CPU: arena", memory.host_bytes as u64),
        ("  GPU: arena", memory.cuda_host_bytes as u64),
        ("  GPU: pinned", memory.pinned_bytes as u64),
        ("  GPU: device", memory.device_bytes),
        ("    weights", memory.weights_bytes),
        ("    state", memory.state_bytes),
        ("    caches", memory.cache_bytes),
        ("    scratch", memory.scratch_bytes),
        ("  snapshot", memory.snapshot_bytes as u64),
    ]
    .into_iter()
    .chain(recording)
    {
        field(label, format!("{bytes:>12} bytes  {:>10}", size(bytes)))?;
    }
    Ok(())
}
