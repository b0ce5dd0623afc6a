//! Tensors by name, in one or more safetensors files.

pub(crate) mod file;
pub(crate) mod foreign;
mod mlx;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use deltastep_image::{Class, Layout, Need, Shape};
pub(crate) use file::Stored;

use crate::error::{Result, refuse};
use crate::weights::Weights;

/// The tensors of a checkpoint. It remembers which have been asked for.
pub(crate) struct Tensors {
    stored: BTreeMap<String, Stored>,
    used: RefCell<BTreeSet<String>>,
}

impl Tensors {
    /// Reads the headers of these files.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut stored = BTreeMap::new();
        for path in paths.iter().map(AsRef::as_ref) {
            for tensor in file::list(path)? {
                if let Some(twin) = stored.insert(tensor.name.clone(), tensor) {
                    let (name, first, second) = (&twin.name, twin.path().display(), path.display());
                    refuse!("the tensor `{name}` is in {first} and in {second}; keep one of them");
                }
            }
        }
        Ok(Self { stored, used: RefCell::default() })
    }

    /// A tensor's type and shape, if there is one of this name. That is no use of it.
    pub fn get(&self, name: &str) -> Option<&Stored> {
        self.stored.get(name)
    }

    /// Whether any tensor's name starts with this one and a dot.
    pub fn has_module(&self, name: &str) -> bool {
        let prefix = format!("{name}.");
        self.stored.range(prefix.clone()..).next().is_some_and(|it| it.0.starts_with(&prefix))
    }

    /// `prefix` and the first of `names` that makes it a tensor or a module. If none does, the
    /// first of all, to be reported as missing.
    pub fn pick(&self, prefix: &str, names: &[&str]) -> String {
        let mut all = names.iter().map(|name| format!("{prefix}{name}"));
        let found = all.find(|name| self.get(name).is_some() || self.has_module(name));
        found.unwrap_or_else(|| format!("{prefix}{}", names[0]))
    }

    /// All names, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.stored.keys().map(String::as_str)
    }

    /// The names that nothing has asked for.
    pub fn unused(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|&name| !self.used.borrow().contains(name))
    }

    /// The tensor that fills a need as it is. The small tensors of a layer may have more axes of
    /// size 1, as convolutions do.
    pub fn for_need(&self, name: &str, need: Need) -> Result<Weights> {
        let Shape { stack, rows, columns } = need.shape;
        if need.class == Class::Matrix {
            return self.weights(name, &[stack, rows, columns][usize::from(stack == 1)..]);
        }
        let (tensor, shape) = (self.take(name)?, &[rows, columns][usize::from(rows == 1)..]);
        check_squeezed_shape(tensor, shape)?;
        floats(tensor, (rows.into(), columns))
    }

    /// The rows of a tensor that must have this shape: floats, or MLX's arrays for `NAME.weight`.
    pub fn weights(&self, name: &str, shape: &[u32]) -> Result<Weights> {
        let tensor = self.take(name)?;
        let Some((&columns, outer)) = shape.split_last().filter(|_| !shape.contains(&0)) else {
            refuse!("the tensor `{name}` would be empty, with the shape {shape:?}");
        };
        let size = (outer.iter().fold(1, |rows, &n| u64::saturating_mul(rows, n.into())), columns);
        match name.strip_suffix("weight") {
            Some(stem) if self.get(&format!("{stem}scales")).is_some() => {
                let array = |suffix| self.take(&format!("{stem}{suffix}"));
                mlx::weights([tensor, array("scales")?, array("biases")?], shape, size)
            }
            _ => tensor.float().and(check_shape(tensor, shape)).and_then(|()| floats(tensor, size)),
        }
    }

    /// The values of a small vector of f64, which may have more axes of size 1.
    pub fn doubles(&self, name: &str, len: u32) -> Result<Vec<f64>> {
        let (tensor, mut values) = (self.take(name)?, vec![[0; 8]; len as usize]);
        check_squeezed_shape(tensor, &[len])?;
        tensor.read(0, values.as_flattened_mut())?;
        Ok(values.into_iter().map(f64::from_le_bytes).collect())
    }

    fn take(&self, name: &str) -> Result<&Stored> {
        let Some(tensor) = self.get(name) else {
            refuse!(
                "the tensor `{name}` is missing; check that the checkpoint is complete and that \
                 the settings belong to it"
            );
        };
        self.used.borrow_mut().insert(name.to_owned());
        Ok(tensor)
    }
}

fn floats(tensor: &Stored, size: (u64, u32)) -> Result<Weights> {
    let (layout, stored) = (Layout::Float(tensor.float()?), tensor.clone());
    Ok(Weights::new(&tensor.name, size, layout, move |rows, bytes| {
        stored.read(rows.start * layout.row_bytes(size.1), bytes)
    }))
}

/// Passes over axes of size 1.
fn check_squeezed_shape(tensor: &Stored, expected: &[u32]) -> Result<()> {
    let sizes = expected.iter().map(|&size| size as usize).filter(|&size| size != 1);
    let fits = sizes.eq(tensor.shape.iter().copied().filter(|&size| size != 1));
    if fits { Ok(()) } else { check_shape(tensor, expected) }
}

fn check_shape(tensor: &Stored, expected: &[u32]) -> Result<()> {
    if !expected.iter().map(|&size| size as usize).eq(tensor.shape.iter().copied()) {
        refuse!(
            "the tensor `{}` has the shape {:?}, but the settings call for {expected:?}; check \
             that they belong to these weights",
            tensor.name,
            tensor.shape,
        );
    }
    Ok(())
}
