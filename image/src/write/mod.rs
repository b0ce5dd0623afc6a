//! Writing an image from front to back.

mod output;
mod parallel;

use std::io::{self, Seek, Write};
use std::string::{String, ToString};
use std::vec::Vec;

use output::Output;

use crate::header::Header;
use crate::layer::Attachment;
use crate::order::{Order, WRONG_COUNT};
use crate::settings::Field;
use crate::wire::Encoder;
use crate::{About, Identity, Layer, Layout, Name, Problem, Record, Role, Tensor, Value};

/// Why an image cannot be written. What has been written so far is no image.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The output failed.
    #[error("the image cannot be written: {0}")]
    Io(#[from] io::Error),
    /// A reader would refuse this record.
    #[error("`{name}`: {problem}")]
    Record {
        /// The record's name.
        name: String,
        /// What is wrong with it.
        problem: Problem,
    },
    /// A reader would refuse the image as a whole.
    #[error("the image is not valid: {0}")]
    Invalid(#[from] Problem),
}

/// Streams an image out, keeping only its directory in memory. The same calls give the same bytes,
/// however tensors are cut into pieces.
///
/// After each [`layer`](Self::layer) come the tensors that it [needs](Layer::needs), in any order.
///
/// ```
/// use deltastep_image::layer::{Linear, Port};
/// use deltastep_image::{About, Float, Image, Layer, Layout, Role, Writer};
///
/// let mut file = std::io::Cursor::new(Vec::new());
/// let mut writer = Writer::new(&mut file, About::default())?;
/// let port = Port { width: 1, dtype: Float::F32 };
/// let x = writer.layer("x", Layer::Input(port), &[])?;
/// let y = writer.layer("gain", Layer::Linear(Linear { inputs: 1, outputs: 1, bias: false }), &[x])?;
/// writer.tensor(Role::Weight, Layout::Float(Float::F32), &2.0f32.to_le_bytes())?;
/// writer.layer("y", Layer::Output(port), &[y])?;
/// let identity = writer.finish()?;
///
/// let image = Image::open(&file.get_ref()[..], &mut [0; 256])?;
/// assert_eq!((image.identity(), image.records().count()), (identity, 3));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Writer<W: Write> {
    output: Output<W>,
    about: About,
    order: Order,
    records: Vec<Record>,
    /// The tensor that is being written.
    open: Option<Tensor>,
}

impl<W: Write + Seek> Writer<W> {
    /// Starts an image in an empty `file`, which needs no buffering.
    pub fn new(file: W, about: About) -> Result<Self, WriteError> {
        check_settings(
            about,
            |visit| about.list("", visit),
            |it, name, value| it.set("", name, value),
        )?;
        let output = Output::new(file)?;
        Ok(Self { output, about, order: Order::default(), records: Vec::new(), open: None })
    }

    /// Starts the next record, which takes these values. Gives its own.
    pub fn layer(
        &mut self,
        name: &str,
        layer: Layer,
        inputs: &[Value],
    ) -> Result<Value, WriteError> {
        self.close_record()?;
        let value = Value(self.records.len() as u32);
        let record = self.describe(value, name, layer, inputs);
        self.records.push(record.map_err(|problem| blame(name, problem))?);
        Ok(value)
    }

    /// Writes a whole tensor of the last record.
    pub fn tensor(&mut self, role: Role, layout: Layout, bytes: &[u8]) -> Result<(), WriteError> {
        self.begin_tensor(role, layout)?;
        self.write(bytes)?;
        self.close_tensor()
    }

    /// Starts a tensor of the last record, for [`write`](Self::write) to fill. Gives its shape and
    /// sizes.
    pub fn begin_tensor(&mut self, role: Role, layout: Layout) -> Result<Tensor, WriteError> {
        self.close_tensor()?;
        let record = self.records.last().ok_or(Problem::SurplusTensor(role))?;
        let shape = record.admit(role, layout).map_err(|problem| blame(&record.name, problem))?;
        let offset = self.output.position();
        Ok(*self.open.insert(Tensor { role, shape, layout, offset, checksum: 0 }))
    }

    /// Adds a piece of any size to the tensor that has been begun.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), WriteError> {
        Problem::unless(self.open.is_some(), "bytes were written outside a tensor")?;
        Ok(self.output.write(bytes)?)
    }

    /// Adds an attachment, which is not empty.
    pub fn attach(&mut self, name: &str, bytes: &[u8]) -> Result<(), WriteError> {
        let attachment = Attachment { bytes: bytes.len().try_into().unwrap_or(u32::MAX) };
        self.layer(name, Layer::Attachment(attachment), &[])?;
        self.tensor(Role::Data, Layout::Bytes, bytes)
    }

    /// Writes the directory and then the header, without which the file is no image.
    pub fn finish(mut self) -> Result<Identity, WriteError> {
        self.close_record()?;
        self.order.finish(&self.about)?;
        let mut directory = Encoder::default();
        directory.settings(|visit| self.about.list("", visit));
        self.records.iter().for_each(|record| record.encode(&mut directory));
        let start = self.output.position();
        self.output.write(&directory.0)?;
        let header = Header {
            records: self.records.len() as u32,
            directory: start..self.output.position(),
            directory_checksum: self.output.take_checksum(),
            identity: self.output.identity(),
        };
        self.output.finish(&header)?;
        Ok(header.identity)
    }

    /// A record without tensors, if a reader would accept it here.
    fn describe(
        &mut self,
        value: Value,
        name: &str,
        layer: Layer,
        inputs: &[Value],
    ) -> Result<Record, Problem> {
        let name = Name::new(name).ok_or(Problem::Rule("a name has at most 63 bytes"))?;
        let inputs = inputs.try_into().map_err(|_| Problem::Rule(WRONG_COUNT))?;
        let record = Record { value, name, layer, inputs, tensors: heapless::Vec::new() };
        check_settings(layer, |visit| layer.settings(visit), Layer::set)?;
        self.order.accept(&record)?;
        let width = |input: &Value| self.records[input.0 as usize].layer.gives().map(u64::from);
        layer.check_widths(record.inputs.iter().filter_map(width))?;
        Ok(record)
    }

    fn close_tensor(&mut self) -> Result<(), WriteError> {
        let (Some(tensor), Some(record)) = (self.open.take(), self.records.last_mut()) else {
            return Ok(());
        };
        if self.output.position() - tensor.offset != tensor.bytes() {
            let rule = Problem::Rule("it was given the wrong number of bytes");
            return Err(blame(&std::format!("{}.{}", record.name, tensor.role), rule));
        }
        self.output.pad_to(tensor.extent().end)?;
        Ok(record.push(Tensor { checksum: self.output.take_checksum(), ..tensor })?)
    }

    fn close_record(&mut self) -> Result<(), WriteError> {
        self.close_tensor()?;
        let Some(record) = self.records.last() else { return Ok(()) };
        record.check_complete().map_err(|problem| blame(&record.name, problem))
    }
}

fn blame(name: &str, problem: Problem) -> WriteError {
    WriteError::Record { name: name.to_string(), problem }
}

/// Sets each setting again as a reader would, to find one that it refuses.
fn check_settings<T>(
    mut copy: T,
    list: impl FnOnce(crate::settings::Visitor<'_>),
    set: impl Fn(&mut T, &str, crate::Scalar<'_>) -> Result<bool, Problem>,
) -> Result<(), Problem> {
    let mut verdict = Ok(true);
    list(&mut |name, value| verdict = verdict.and_then(|_| set(&mut copy, name, value)));
    verdict.map(drop)
}
