//! Images with seeded weights, and models of them.

use std::io::Cursor;

use deltastep::{
    Device, Error, Feed, Image, Model, ModelOptions, Port, Reader, Results, bf16, f16,
};
use deltastep_image::{About, Class, Float, Layer, Layout, Need, Role, Value, WriteError, Writer};
use deltastep_reference::Rng;
use deltastep_tests::{POISON, Values};

/// What an image is to hold. Its weights follow from the places of their records and their roles.
#[derive(Clone, Default)]
pub struct Sketch {
    pub about: About,
    pub records: Vec<(String, Layer, Vec<Value>)>,
    /// Matrices take these in turn, or bf16 where one does not fit.
    pub layouts: Vec<Layout>,
    /// A tensor that gets other values, by its record.
    pub altered: Option<(usize, Role)>,
}

impl Sketch {
    pub fn add(&mut self, name: &str, layer: Layer, inputs: &[Value]) -> Value {
        self.records.push((name.into(), layer, inputs.into()));
        Value(self.records.len() as u32 - 1)
    }

    /// Adds a layer that takes the last value.
    pub fn then(&mut self, layer: Layer) -> Value {
        self.add(layer.kind(), layer, &[Value(self.records.len() as u32 - 1)])
    }

    pub fn try_bytes(&self) -> Result<Vec<u8>, WriteError> {
        let mut file = Cursor::new(Vec::new());
        let mut writer = Writer::new(&mut file, self.about)?;
        let mut layouts = self.layouts.iter().copied().cycle();
        for (number, (name, layer, inputs)) in self.records.iter().enumerate() {
            writer.layer(name, *layer, inputs)?;
            for (place, need) in layer.needs().enumerate() {
                let layout = match need.class {
                    Class::Matrix => layouts.next().filter(|&layout| need.check(layout).is_ok()),
                    Class::Floats => Some(Layout::Float([Float::F32, Float::F16][place % 2])),
                    Class::Bytes => Some(Layout::Bytes),
                };
                let layout = layout.unwrap_or(Layout::Float(Float::Bf16));
                writer.begin_tensor(need.role, layout)?;
                let is_altered = self.altered == Some((number, need.role));
                let seed = (number * 100 + place) as u64 + (u64::from(is_altered) << 32);
                writer.write(&seeded(need, layout, &mut Rng::new(seed)))?;
            }
        }
        writer.finish()?;
        Ok(file.into_inner())
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.try_bytes().unwrap()
    }
}

/// A tensor's bytes. A matrix keeps the magnitude of its input.
pub fn seeded(need: Need, layout: Layout, rng: &mut Rng) -> Vec<u8> {
    let columns = need.shape.columns;
    let bound = if need.class == Class::Matrix { (3.0 / columns as f32).sqrt() } else { 0.9 };
    let noise = |rng: &mut Rng, len| (0..len).map(|_| rng.next_u64() as u8).collect::<Vec<_>>();
    let row = |_| match layout {
        Layout::Bytes => noise(rng, columns.into()),
        Layout::Float(float) => encode(&rng.uniform(columns as usize, -bound, bound), float),
        Layout::Affine { bits, group, float } => {
            let (groups, step) =
                (columns as usize / usize::from(group), bound / (1 << bits) as f32);
            let codes = noise(rng, layout.row_parts_bytes(columns)[0]);
            let scales = encode(&rng.uniform(groups, 1.8 * step, 2.2 * step), float);
            [codes, scales, encode(&rng.uniform(groups, -bound, -0.8 * bound), float)].concat()
        }
    };
    (0..need.shape.all_rows()).flat_map(row).collect()
}

pub fn encode(values: &[f32], float: Float) -> Vec<u8> {
    let bytes = |&value: &f32| match float {
        Float::F32 => value.to_le_bytes().to_vec(),
        Float::Bf16 => bf16::from_f32(value).to_le_bytes().to_vec(),
        Float::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
    };
    values.iter().flat_map(bytes).collect()
}

pub fn decode(bytes: &[u8], float: Float) -> Vec<f32> {
    let value = |bytes: &[u8]| match float {
        Float::F32 => f32::from_le_bytes(bytes.try_into().unwrap()),
        Float::Bf16 => bf16::from_le_bytes(bytes.try_into().unwrap()).to_f32(),
        Float::F16 => f16::from_le_bytes(bytes.try_into().unwrap()).to_f32(),
    };
    bytes.chunks(float.bytes() as usize).map(value).collect()
}

/// The bytes of a tensor in an image, and its layout.
pub fn tensor(bytes: &[u8], record: Value, role: Role) -> (&[u8], Layout) {
    let image = deltastep_image::Image::open(bytes, &mut [0; 4096]).unwrap();
    let tensor = image.records().nth(record.0 as usize).unwrap().unwrap().tensor(role).unwrap();
    (&bytes[tensor.offset as usize..][..tensor.bytes() as usize], tensor.layout)
}

/// Makes a model in `memory`, which gets exactly the size of its footprint.
pub fn start<'a>(
    device: &'a Device,
    memory: &'a mut Vec<u8>,
    image: &Image<impl Reader>,
    options: ModelOptions,
) -> Result<Model<'a>, Error> {
    let footprint = image.footprint(options, &mut vec![0; image.planning_bytes()])?;
    let is_gpu = device.gpu().is_some();
    *memory = vec![0xa5; if is_gpu { footprint.cuda_host_bytes } else { footprint.host_bytes }];
    let mut model = Model::new(device, &mut memory[..], image, options)?;
    model.set_timeout_us(deltastep_check::TIMEOUT_US);
    Ok(model)
}

/// The logits after a token.
pub fn logits(model: &mut Model, slot: usize, vocabulary: u32, token: u32) -> Vec<f32> {
    let mut logits = vec![POISON; vocabulary as usize];
    model
        .decode(slot, Feed::tokens(&[token]), Results::new().with_logits(&mut logits[..]))
        .unwrap();
    logits
}

/// A policy's outputs for one observation, all as f32.
pub fn act(model: &mut Model, image: &Image<impl Reader>, inputs: &[Vec<f32>]) -> Vec<Vec<f32>> {
    let typed = |(port, values): (Port, &Vec<f32>)| Values::new(values, port.dtype());
    let inputs: Vec<_> = image.inputs().map(Result::unwrap).zip(inputs).map(typed).collect();
    let poisoned = |port: Port| Values::poisoned(port.width(), port.dtype());
    let mut outputs: Vec<_> = image.outputs().map(Result::unwrap).map(poisoned).collect();
    let inputs: Vec<_> = inputs.iter().map(Into::into).collect();
    model.step(0, &inputs, &mut outputs.iter_mut().map(Into::into).collect::<Vec<_>>()).unwrap();
    outputs.iter().map(Values::widened).collect()
}

/// Everything that an image's model gives over four seeded steps.
pub fn trace(device: &Device, reader: impl Reader) -> Vec<f32> {
    let (image, mut memory, mut rng) = (Image::open(reader).unwrap(), Vec::new(), Rng::new(7));
    let options = ModelOptions::new(deltastep::Capacity::ONE);
    let mut model = start(device, &mut memory, &image, options).unwrap();
    let step = |_| match image.vocabulary() {
        Some(ids) => logits(&mut model, 0, ids as u32, rng.below(ids) as u32),
        None => {
            let floats = image.inputs().map(Result::unwrap);
            let inputs: Vec<_> = floats.map(|port| rng.uniform(port.width(), -2.0, 2.0)).collect();
            act(&mut model, &image, &inputs).concat()
        }
    };
    (0..4).flat_map(step).collect()
}
