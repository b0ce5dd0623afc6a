//! What `inspect` says. The fields are the keys of its JSON, so their names are for ever.

use std::collections::BTreeMap;
use std::fs::File;

use deltastep::{Device, Error, Footprint, Image};
use deltastep_image::{self as format, Record, Scalar};
use serde::Serialize;

use super::{Args, Feature};
use crate::failure::Failure;

/// An image as a whole.
#[derive(Serialize)]
pub struct Description {
    pub device: String,
    pub identity: String,
    pub label: String,
    pub family: String,
    pub size_bytes: u64,
    pub weights: u64,
    pub vocabulary: Option<usize>,
    pub context: Option<usize>,
    pub runs_for_ever: bool,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub stop_tokens: Vec<u32>,
    /// Their sizes, by name.
    pub attachments: BTreeMap<String, u64>,
    pub layers: Vec<Layer>,
    pub memory: Memory,
}

/// An input or an output.
#[derive(Serialize)]
pub struct Port {
    pub name: String,
    pub width: usize,
    pub dtype: String,
}

/// A record that takes part in a step.
#[derive(Serialize)]
pub struct Layer {
    pub number: u32,
    pub name: String,
    pub kind: &'static str,
    /// The numbers of the layers whose values it takes.
    pub inputs: Vec<u32>,
    pub settings: BTreeMap<&'static str, serde_json::Value>,
    pub tensors: Vec<Tensor>,
}

/// One of a layer's tensors.
#[derive(Serialize)]
pub struct Tensor {
    pub role: &'static str,
    /// Matrices, rows and columns.
    pub shape: [u32; 3],
    pub layout: String,
    pub bytes: u64,
}

/// A [`Footprint`], and what it is for.
#[derive(Serialize)]
pub struct Memory {
    pub batch: usize,
    pub context: Option<usize>,
    pub with: Vec<String>,
    pub host_bytes: usize,
    pub cuda_host_bytes: usize,
    pub device_bytes: u64,
    pub pinned_bytes: usize,
    pub weights_bytes: u64,
    pub state_bytes: u64,
    pub cache_bytes: u64,
    pub scratch_bytes: u64,
    pub snapshot_bytes: usize,
    pub recording_bytes: Option<usize>,
}

impl Description {
    /// Reads the image's directory.
    pub fn new(image: &Image<File>, device: &Device, memory: Memory) -> Result<Self, Failure> {
        let (mut layers, mut attachments, mut weights) = (Vec::new(), BTreeMap::new(), 0);
        for record in image.format().records() {
            let record = record.map_err(|error| Failure::Input(error.to_string()))?;
            if let format::Layer::Attachment(attachment) = record.layer {
                attachments.entry(record.name.to_string()).or_insert(attachment.bytes.into());
            } else {
                weights += record.tensors.iter().map(|it| it.shape.elements()).sum::<u64>();
                layers.push(Layer::new(&record));
            }
        }
        Ok(Self {
            device: device.to_string(),
            identity: image.identity().to_string(),
            label: image.label().into(),
            family: image.family().into(),
            size_bytes: image.size_bytes(),
            weights,
            vocabulary: image.vocabulary(),
            context: image.context(),
            runs_for_ever: image.context().is_none(),
            inputs: Port::all(image.inputs())?,
            outputs: Port::all(image.outputs())?,
            stop_tokens: image.stop_tokens().collect::<Result<_, _>>()?,
            attachments,
            layers,
            memory,
        })
    }
}

impl Port {
    fn all(
        ports: impl Iterator<Item = Result<deltastep::Port, Error>>,
    ) -> Result<Vec<Self>, Error> {
        let describe = |port: deltastep::Port| Self {
            name: port.name().into(),
            width: port.width(),
            dtype: format!("{:?}", port.dtype()).to_lowercase(),
        };
        ports.map(|port| port.map(describe)).collect()
    }
}

impl Layer {
    fn new(record: &Record) -> Self {
        let mut settings = BTreeMap::new();
        record.layer.settings(&mut |name, value| {
            // By way of text, an f32 keeps its few digits, and an infinity becomes a word.
            let text = value.to_string();
            let number = text.parse().ok().filter(|_| !matches!(value, Scalar::Text(_)));
            settings.insert(name, number.unwrap_or(text.into()));
        });
        let describe = |tensor: &format::Tensor| Tensor {
            role: tensor.role.name(),
            shape: [tensor.shape.stack, tensor.shape.rows, tensor.shape.columns],
            layout: tensor.layout.to_string(),
            bytes: tensor.bytes(),
        };
        Self {
            number: record.value.0,
            name: String::from(&*record.name),
            kind: record.layer.kind(),
            inputs: record.inputs.iter().map(|input| input.0).collect(),
            settings,
            tensors: record.tensors.iter().map(describe).collect(),
        }
    }
}

impl Memory {
    /// `context` is the size of the caches, if there are any.
    pub(super) fn new(
        footprint: Footprint,
        args: &Args,
        with: &[Feature],
        context: Option<usize>,
    ) -> Self {
        Self {
            batch: args.batch,
            with: with.iter().map(|feature| format!("{feature:?}").to_lowercase()).collect(),
            snapshot_bytes: footprint.snapshot_bytes,
            recording_bytes: args.record_steps.map(|steps| footprint.recording_bytes(steps)),
            context,
            host_bytes: footprint.host_bytes,
            cuda_host_bytes: footprint.cuda_host_bytes,
            device_bytes: footprint.device_bytes,
            pinned_bytes: footprint.pinned_bytes,
            weights_bytes: footprint.weights_bytes,
            state_bytes: footprint.state_bytes,
            cache_bytes: footprint.cache_bytes,
            scratch_bytes: footprint.scratch_bytes,
        }
    }
}
