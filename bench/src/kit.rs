//! An order's parts, which a recipe picks by name.

use std::collections::HashMap;

use deltastep::{
    Buffer, Builder, DeltaWeights, Dtype, Error, Format, Indices, Loader, Matrix, MatrixData,
    MatrixShape, StepWeights, Taps, Vector,
};

use crate::Result;
use crate::order::{Array, Order};

type Loaded = std::result::Result<(), Error>;
type Load<'o> = Box<dyn FnOnce(&mut Loader<'_, '_>) -> Loaded + 'o>;

/// The handles of all ports, and the weights that the recipe has asked for so far.
pub struct Kit<'o> {
    order: &'o Order,
    buffers: HashMap<&'o str, Buffer>,
    indices: HashMap<&'o str, Indices>,
    loads: Vec<Load<'o>>,
}

impl<'o> Kit<'o> {
    /// Declares the ports. An output with fewer rows than the launch has one for each slot.
    pub fn new(order: &'o Order, builder: &mut Builder<'_>) -> Self {
        let (mut buffers, mut indices) = (HashMap::new(), HashMap::new());
        let inputs = order.ports.inputs.iter().map(|port| (port, true));
        for (port, is_input) in inputs.chain(order.ports.outputs.iter().map(|port| (port, false))) {
            let (name, width, dtype) = (port.name.get(), port.width, port.dtype());
            let label = String::from(name).leak();
            if dtype == Dtype::U32 {
                let declare = if is_input { Builder::index_input } else { Builder::index_output };
                indices.insert(name, declare(builder, label, width));
            } else {
                let declare = match (is_input, port.rows == builder.capacity().rows()) {
                    (true, _) => Builder::input,
                    (false, true) => Builder::output,
                    (false, false) => Builder::slot_output,
                };
                buffers.insert(name, declare(builder, label, width, dtype));
            }
        }
        Self { order, buffers, indices, loads: Vec::new() }
    }

    pub fn buffer(&self, name: &str) -> Result<Buffer> {
        found(name, self.buffers.get(name).copied())
    }

    pub fn buffers<const N: usize>(&self, names: [&str; N]) -> Result<[Buffer; N]> {
        let buffers = names.into_iter().map(|name| self.buffer(name));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|index| buffers[index]))
    }

    pub fn indices(&self, name: &str) -> Result<Indices> {
        found(name, self.indices.get(name).copied())
    }

    pub fn number(&self, name: &str) -> Result<f32> {
        let mut numbers = self.order.numbers.iter();
        Ok(found(name, numbers.find(|number| number.name.get() == name))?.value as f32)
    }

    pub fn size(&self, name: &str) -> Result<usize> {
        Ok(self.number(name)? as usize)
    }

    pub fn weight(&self, name: &str) -> Result<&'o Array> {
        found(name, self.order.weights.iter().find(|weight| weight.name.get() == name))
    }

    /// Declares a vector, to be loaded later.
    pub fn vector(&mut self, builder: &mut Builder<'_>, name: &'static str) -> Result<Vector> {
        let values = self.weight(name)?;
        let vector = builder.vector(name, values.len());
        self.loads.push(Box::new(move |loader| loader.vector(vector, values.on_host())));
        Ok(vector)
    }

    /// Declares a convolution's taps, to be loaded later.
    pub fn taps(&mut self, builder: &mut Builder<'_>, name: &'static str) -> Result<Taps> {
        let values = self.weight(name)?;
        let taps = builder.taps(name, values.rows, values.width);
        self.loads.push(Box::new(move |loader| loader.taps(taps, values.on_host())));
        Ok(taps)
    }

    /// Declares a matrix, to be loaded later. It is a stack if the order has a number of `experts`.
    pub fn matrix(&mut self, builder: &mut Builder<'_>, name: &'static str) -> Result<Matrix> {
        let matrix = builder.matrix(name, self.matrix_shape(name)?);
        self.fill([(matrix, name)])?;
        Ok(matrix)
    }

    pub fn matrix_shape(&self, name: &str) -> Result<MatrixShape> {
        let (values, experts) = (self.weight(name)?, self.size("experts").unwrap_or(1));
        let (inputs, format) = match self.weight(&format!("{name}.scales")) {
            Ok(scales) => {
                let group = self.size(&format!("{name}.group"))?;
                let inputs = scales.width * group;
                (inputs, Format::affine(32 * values.width / inputs, group, scales.dtype()))
            }
            Err(_) => (values.width, Format::Float(values.dtype())),
        };
        Ok(MatrixShape::new(values.rows / experts, inputs, format).with_experts(experts))
    }

    /// Has each declared matrix loaded from the weight that is named with it.
    pub fn fill<const N: usize>(&mut self, matrices: [(Matrix, &str); N]) -> Result<()> {
        for (matrix, name) in matrices {
            let part = |suffix| self.weight(&format!("{name}{suffix}")).map(Array::on_host);
            let data = match part(".scales") {
                Ok(scales) => MatrixData::affine(part("")?, scales, part(".biases")?),
                Err(_) => MatrixData::float(part("")?),
            };
            self.loads.push(Box::new(move |loader| loader.matrix(matrix, data)));
        }
        Ok(())
    }

    /// Has a fused step's weights loaded.
    pub fn fill_step(&mut self, handle: StepWeights) -> Result<()> {
        let part = |name| self.weight(name).map(Array::on_host);
        let weights = DeltaWeights::new(part("a_log")?, part("norm")?)
            .with_conv_weight(part("taps")?)
            .with_dt_bias(part("dt_bias")?);
        self.loads.push(Box::new(move |loader| loader.step_weights(handle, &weights)));
        Ok(())
    }

    /// Loads all that was asked for.
    pub fn load(self, loader: &mut Loader<'_, '_>) -> Loaded {
        self.loads.into_iter().try_for_each(|load| load(loader))
    }
}

fn found<T>(name: &str, part: Option<T>) -> Result<T> {
    part.ok_or_else(|| format!("the recipe needs `{name}`, which the job does not have").into())
}
