//! One entry of the directory.

use heapless::Vec;

use crate::layer::MAX_TENSORS;
use crate::wire::Cursor;
use crate::{Error, Layer, Layout, MAX_PORTS, Name, Problem, Role, Shape, Tensor, Word};

/// What a record gives to later ones, named by its place in the list, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub u32);

/// A layer in an image.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Its own value, and so its number.
    pub value: Value,
    /// The name of an input, an output or an attachment. For other kinds it is only a help to people.
    pub name: Name,
    /// Its kind and settings.
    pub layer: Layer,
    /// The values that it takes.
    pub inputs: Vec<Value, MAX_PORTS>,
    /// Those that [`Layer::needs`] lists, in the order of the file.
    pub tensors: Vec<Tensor, MAX_TENSORS>,
}

impl Record {
    /// Its tensor in this role.
    pub fn tensor(&self, role: Role) -> Option<Tensor> {
        self.tensors.iter().find(|tensor| tensor.role == role).copied()
    }

    /// The shape of a tensor that may be added in this role and layout.
    pub(crate) fn admit(&self, role: Role, layout: Layout) -> Result<Shape, Problem> {
        let need = self.layer.need(role).filter(|_| self.tensor(role).is_none());
        let need = need.ok_or(Problem::SurplusTensor(role))?;
        need.check(layout).map(|()| need.shape)
    }

    /// Adds a tensor that has been admitted.
    pub(crate) fn push(&mut self, tensor: Tensor) -> Result<(), Problem> {
        self.tensors.push(tensor).map_err(|_| Problem::SurplusTensor(tensor.role))
    }

    pub(crate) fn check_complete(&self) -> Result<(), Problem> {
        let missing = self.layer.needs().find(|need| self.tensor(need.role).is_none());
        missing.map_or(Ok(()), |need| Err(Problem::MissingTensor(need.role)))
    }

    pub(crate) fn decode(cursor: &mut Cursor<'_>, value: Value) -> Result<Self, Error> {
        let kind: Word = cursor.text()?;
        let (layer, name) = (Layer::of_kind(&kind)?, cursor.text()?);
        let mut record = Self { value, name, layer, inputs: Vec::new(), tensors: Vec::new() };
        for _ in 0..cursor.byte()? {
            let input = Value(cursor.word()?);
            record.inputs.push(input).map_err(|_| Problem::Rule(crate::order::WRONG_COUNT))?;
        }
        cursor.settings(|name, value| record.layer.set(name, value))?;
        for _ in 0..cursor.byte()? {
            let (role, layout): (Word, Word) = (cursor.text()?, cursor.text()?);
            let (role, layout) = (Role::named(&role)?, Layout::named(&layout)?);
            let shape = record.admit(role, layout)?;
            let actual =
                Shape { stack: cursor.word()?, rows: cursor.word()?, columns: cursor.word()? };
            if actual != shape {
                return Err(Problem::Shape { role, expected: shape, actual }.into());
            }
            let (offset, checksum) = (cursor.offset()?, cursor.word()?);
            record.push(Tensor { role, shape, layout, offset, checksum })?;
        }
        record.check_complete()?;
        Ok(record)
    }

    #[cfg(feature = "std")]
    pub(crate) fn encode(&self, out: &mut crate::wire::Encoder) {
        out.text(self.layer.kind());
        out.text(&self.name);
        out.count(self.inputs.len());
        self.inputs.iter().for_each(|input| out.word(input.0));
        out.settings(|visit| self.layer.settings(visit));
        out.count(self.tensors.len());
        for Tensor { role, shape, layout, offset, checksum } in &self.tensors {
            out.text(role.name());
            out.text(&layout.name());
            [shape.stack, shape.rows, shape.columns].into_iter().for_each(|size| out.word(size));
            out.offset(*offset);
            out.word(*checksum);
        }
    }
}
