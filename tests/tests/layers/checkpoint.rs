//! Named tensors, and their way into a program.

use std::collections::BTreeMap;
use std::ops::Index;

use deltastep::{Dtype, Error, Format, GateUp, Loader, Matrix, MatrixData, Vector};
use deltastep_check::{Values, rounded};
use deltastep_reference::affine::Affine;
use safetensors::SafeTensors;

/// Tensors by name. It indexes to their elements.
#[derive(Clone, Default)]
pub struct Checkpoint {
    tensors: BTreeMap<String, Vec<f32>>,
    /// How matrices are stored, if not as f32.
    formats: BTreeMap<String, Format>,
}

impl Checkpoint {
    /// Reads a safetensors file.
    pub fn read(file: &[u8]) -> Self {
        let mut checkpoint = Self::default();
        for (name, view) in SafeTensors::deserialize(file).unwrap().iter() {
            let mut values = Values::empty(match view.dtype() {
                safetensors::Dtype::F32 => Dtype::F32,
                safetensors::Dtype::BF16 => Dtype::Bf16,
                other => panic!("{name} is in {other}"),
            });
            values.extend_from_le_bytes(view.data());
            checkpoint.set(name, values.widened());
        }
        checkpoint
    }

    pub fn set(&mut self, name: &str, values: Vec<f32>) {
        self.tensors.insert(name.to_owned(), values);
    }

    pub fn take(&mut self, name: &str) -> Vec<f32> {
        self.tensors.remove(name).unwrap()
    }

    pub fn get(&self, name: &str) -> Option<&[f32]> {
        self.tensors.get(name).map(Vec::as_slice)
    }

    pub fn exact(&self, name: &str) -> Vec<f64> {
        self[name].iter().copied().map(f64::from).collect()
    }

    /// Stores each matrix as `pick` says for its number.
    pub fn store_matrices(&mut self, pick: impl Fn(usize) -> Format) {
        let is_matrix = |name: &&String| name.contains("proj") || name.ends_with("gate.weight");
        let names = self.tensors.keys().filter(is_matrix).filter(|name| !name.ends_with("bias"));
        self.formats = names.cloned().zip((0..).map(pick)).collect();
    }

    /// Puts in each matrix's place the f32 weights that its format stands for.
    pub fn dequantize(&mut self) {
        for (name, format) in std::mem::take(&mut self.formats) {
            let weights = match format {
                Format::Float(dtype) => Values::new(&self[&name], dtype).widened(),
                Format::Affine { bits, group, dtype, .. } => {
                    let affine = quantize(&self[&name], bits, group, dtype);
                    affine.dequantize().into_iter().map(|weight| weight as f32).collect()
                }
                _ => panic!("the tests do not know {format:?}"),
            };
            self.set(&name, weights);
        }
    }

    pub fn format(&self, name: &str) -> Format {
        self.formats.get(name).copied().unwrap_or(Format::Float(Dtype::F32))
    }

    pub fn load_vector(
        &self,
        load: &mut Loader,
        vector: impl Into<Option<Vector>>,
        name: &str,
    ) -> Result<(), Error> {
        vector.into().map_or(Ok(()), |vector| load.vector(vector, &self[name]))
    }

    pub fn load_matrix(
        &self,
        load: &mut Loader,
        matrix: impl Into<Option<Matrix>>,
        name: &str,
    ) -> Result<(), Error> {
        let Some(matrix) = matrix.into() else { return Ok(()) };
        self.with_data(name, &self[name], |data| load.matrix(matrix, data))
    }

    /// Loads gate and up from one tensor.
    pub fn load_joined(
        &self,
        load: &mut Loader,
        [gate, up]: [Matrix; 2],
        layout: GateUp,
        name: &str,
    ) -> Result<(), Error> {
        self.with_data(name, &self[name], |data| {
            load.matrix(gate, data.gate_of(layout))?;
            load.matrix(up, data.up_of(layout))
        })
    }

    pub fn load_one_by_one(
        &self,
        load: &mut Loader,
        stack: Matrix,
        experts: usize,
        name: &str,
    ) -> Result<(), Error> {
        self[name].chunks(self[name].len() / experts).enumerate().try_for_each(
            |(expert, weights)| {
                self.with_data(name, weights, |data| load.expert(stack, expert, data))
            },
        )
    }

    /// Lends `weights`, stored as the tensor `name` is.
    fn with_data<T>(&self, name: &str, weights: &[f32], lend: impl FnOnce(MatrixData) -> T) -> T {
        match self.format(name) {
            Format::Float(dtype) => lend(MatrixData::float(&Values::new(weights, dtype))),
            Format::Affine { bits, group, dtype, .. } => {
                let Affine { codes, scales, biases, .. } = quantize(weights, bits, group, dtype);
                let [scales, biases] = [scales, biases].map(|x| Values::new(&x, dtype));
                lend(MatrixData::affine(&codes[..], &scales, &biases))
            }
            format => panic!("the tests do not know {format:?}"),
        }
    }
}

impl Index<&str> for Checkpoint {
    type Output = [f32];

    fn index(&self, name: &str) -> &[f32] {
        self.get(name).unwrap_or_else(|| panic!("there is no tensor {name}"))
    }
}

fn quantize(weights: &[f32], bits: usize, group: usize, dtype: Dtype) -> Affine {
    Affine::quantize(weights, bits, group, |x| rounded(x.into(), dtype) as f32)
}
