//! The small records that policies are made of.

use deltastep_image::layer::{self, Function};
use deltastep_image::{Layer, Record, Role};

use super::{Build, Optionally, changed, dtype};
use crate::{Activation, Buffer, Builder, Error, LayerNorm, Linear, RmsNorm};

/// The names of a policy's ports in errors, which cannot hold an image's own.
macro_rules! names {
    ($list:literal) => {
        names!($list: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
    };
    ($list:literal: $($index:literal)*) => {
        [$(concat!($list, "[", $index, "]")),*]
    };
}
static NAMES: [[&str; Builder::MAX_PORTS]; 2] = [names!("inputs"), names!("outputs")];

/// Without its value.
pub(super) fn most_nodes(record: &Record) -> usize {
    let ops = match record.layer {
        // A wide norm takes three nodes, and the bias of an RMSNorm one more.
        Layer::RmsNorm(_) | Layer::LayerNorm(_) => 4,
        Layer::Normalize(_) | Layer::Rescale(_) => 2,
        _ => record.inputs.len(),
    };
    ops + record.tensors.len()
}

impl Build<'_, '_> {
    pub(super) fn input(&mut self, port: layer::Port) -> Buffer {
        let (chosen, name) = (self.options.input_type(self.ports[0]), self.next_name(0));
        self.b.input(name, port.width as usize, chosen.unwrap_or(dtype(port.dtype)))
    }

    pub(super) fn output(&mut self, port: layer::Port, x: Buffer) {
        let name = self.next_name(1);
        let output = self.b.output(name, port.width as usize, dtype(port.dtype));
        self.b.copy(x, output);
    }

    /// The builder refuses a port too many.
    fn next_name(&mut self, side: usize) -> &'static str {
        self.ports[side] += 1;
        NAMES[side].get(self.ports[side] - 1).unwrap_or(&"")
    }

    pub(super) fn small(&mut self, record: &Record, x: Buffer, out: Buffer) -> Result<(), Error> {
        match record.layer {
            Layer::Normalize(_) => {
                let (offset, scale) = self.offset_and_scale(record)?;
                self.b.add(x, offset, out);
                self.b.multiply(out, scale, out);
            }
            Layer::Rescale(_) => {
                let (offset, scale) = self.offset_and_scale(record)?;
                self.b.multiply(x, scale, out);
                self.b.add(out, offset, out);
            }
            Layer::Join(_) => {
                let mut start = 0usize;
                for &input in &record.inputs {
                    let part = self.value(input)?;
                    self.b.copy(part, out.slice(start, part.width()));
                    start = start.saturating_add(part.width());
                }
            }
            Layer::Linear(linear) => {
                let matrix = self.weight(record, "linear.weight", linear.outputs, linear.inputs);
                let bias = self.vector(record, Role::Bias);
                self.b.linear(Linear::new(matrix).given(bias, Linear::with_bias), x, out);
            }
            Layer::RmsNorm(norm) => {
                let weight = self.vector(record, Role::Weight);
                self.b.rms_norm(RmsNorm::new(norm.eps).given(weight, RmsNorm::with_weight), x, out);
                if let Some(bias) = self.vector(record, Role::Bias) {
                    self.b.add(out, bias.as_buffer(), out);
                }
            }
            Layer::LayerNorm(norm) => {
                let norm = LayerNorm::new(norm.eps)
                    .given(self.vector(record, Role::Weight), LayerNorm::with_weight)
                    .given(self.vector(record, Role::Bias), LayerNorm::with_bias);
                self.b.layer_norm(norm, x, out);
            }
            Layer::Activation(settings) => self.b.activation(activation(settings), x, out),
            Layer::Add(_) | Layer::Multiply(_) => {
                let other = self.inputs(record).nth(1).ok_or_else(changed)??;
                let is_sum = matches!(record.layer, Layer::Add(_));
                if is_sum { self.b.add(x, other, out) } else { self.b.multiply(x, other, out) }
            }
            Layer::Clamp(layer::Clamp { min, max, .. }) => {
                let (min, max) = (min.unwrap_or(f32::NEG_INFINITY), max.unwrap_or(f32::INFINITY));
                self.b.clamp(min, max, x, out);
            }
            _ => return Err(changed()),
        }
        Ok(())
    }

    fn offset_and_scale(&mut self, record: &Record) -> Result<(Buffer, Buffer), Error> {
        let mut buffer = |role| self.vector(record, role).map(|vector| vector.as_buffer());
        buffer(Role::Offset).zip(buffer(Role::Scale)).ok_or_else(changed)
    }
}

fn activation(settings: layer::Activation) -> Activation {
    match settings.function {
        Function::Relu => Activation::Relu,
        Function::Silu => Activation::Silu,
        Function::Sigmoid => Activation::Sigmoid,
        Function::Tanh => Activation::Tanh,
        Function::Elu => Activation::Elu(settings.alpha),
        Function::Gelu => Activation::Gelu,
        Function::GeluTanh => Activation::GeluTanh,
    }
}
