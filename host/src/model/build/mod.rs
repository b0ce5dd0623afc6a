//! From records to a program. Each kind declares its weights and ops, and pairs those weights with
//! its tensors.

mod attention;
mod feed_forward;
mod recurrent;
mod small;
mod tokens;

use deltastep_image::{self as format, Float, Layer, Layout, Record, Role};

use super::Source;
use super::error::{changed, refusal};
use super::load::{Load, Target};
use super::room::Room;
use crate::layers::{Experts, Frame, Gdn, Gqa, Kda, Mamba2, Mla, Mlp};
use crate::{
    Buffer, Builder, Cache, Dtype, Error, Footprint, Format, Matrix, MatrixShape, ModelOptions,
    Vector,
};

/// A whole program, and what to load into it.
pub(super) struct Plan<'p, 'n> {
    pub builder: &'p mut Builder<'n>,
    pub loads: &'p [Option<Load>],
    /// One of its caches, which all hold as many tokens.
    pub cache: Option<Cache>,
}

/// Builds an image's program in the front of `memory`, and gives `then` the plan and the rest.
pub(super) fn plan<T>(
    source: &Source<'_>,
    room: Room,
    options: ModelOptions,
    memory: &mut [u8],
    then: impl FnOnce(Plan<'_, '_>, &mut [u8]) -> Result<T, Error>,
) -> Result<T, Error> {
    if source.embedding().is_none() {
        options.check_for_policy()?;
    }
    let (mut lists, rest) = room.cut(memory)?;
    let mut builder = Builder::new(&mut lists.nodes, options.capacity);
    let mut build = Build {
        b: &mut builder,
        options: options.completed(),
        values: &mut lists.values,
        free_loads: lists.loads.iter_mut(),
        ports: [0; 2],
        context: options.context.unwrap_or(source.about().context as usize),
        cache_dtype: dtype(source.about().cache),
        cache: None,
        table: None,
    };
    for record in source.records() {
        build.add(&record.map_err(refusal)?)?;
    }
    let cache = build.cache;
    then(Plan { builder: &mut builder, loads: &lists.loads, cache }, rest)
}

/// The program's footprint, with the memory of set-up.
pub(super) fn footprint(
    source: &Source<'_>,
    room: Room,
    options: ModelOptions,
    memory: &mut [u8],
) -> Result<Footprint, Error> {
    let program = plan(source, room, options, memory, |plan, _| plan.builder.try_footprint())?;
    Ok(Footprint {
        host_bytes: program.host_bytes.saturating_add(room.set_up_bytes()),
        cuda_host_bytes: program.cuda_host_bytes.saturating_add(room.set_up_bytes()),
        ..program
    })
}

/// The most nodes that a record takes, whatever the options.
pub(super) fn most_nodes(record: &Record) -> usize {
    let inside = match record.layer {
        Layer::Embedding(_) | Layer::Head(_) => tokens::NODES,
        Layer::Gdn(_) => Gdn::NODES,
        Layer::Kda(_) => Kda::NODES,
        Layer::Mamba2(_) => Mamba2::NODES,
        Layer::Attention(_) => Gqa::NODES,
        Layer::Latent(_) => Mla::NODES,
        Layer::Mlp(_) => Mlp::NODES,
        Layer::Experts(_) => Experts::NODES,
        _ => small::most_nodes(record),
    };
    // One more is its value.
    inside + 1
}

/// A program that is being built.
struct Build<'b, 'n> {
    b: &'b mut Builder<'n>,
    options: ModelOptions,
    /// By the number of their record.
    values: &'b mut [Option<Buffer>],
    free_loads: core::slice::IterMut<'b, Option<Load>>,
    /// A policy's inputs so far, and its outputs.
    ports: [usize; 2],
    context: usize,
    cache_dtype: Dtype,
    /// The last one.
    cache: Option<Cache>,
    /// The embedding's, which a tied head shares.
    table: Option<Matrix>,
}

impl Build<'_, '_> {
    fn add(&mut self, record: &Record) -> Result<(), Error> {
        let widths = self.inputs(record).flatten().map(|value| value.width() as u64);
        let blame = |problem| refusal(format::Error::Record { record: record.value.0, problem });
        record.layer.check_widths(widths).map_err(blame)?;

        let value = match record.layer {
            Layer::Attachment(_) => None,
            Layer::Embedding(embedding) => Some(self.embedding(record, embedding)),
            Layer::Input(port) => Some(self.input(port)),
            layer => {
                let x = self.inputs(record).next().ok_or_else(changed)??;
                self.apply(record, layer, x)?
            }
        };
        *self.values.get_mut(record.value.0 as usize).ok_or_else(changed)? = value;
        Ok(())
    }

    /// Adds a layer whose first input is `x`, and gives its value.
    fn apply(&mut self, record: &Record, layer: Layer, x: Buffer) -> Result<Option<Buffer>, Error> {
        let Some(width) = layer.gives() else {
            match layer {
                Layer::Head(head) => self.head(record, head, x)?,
                Layer::Output(port) => self.output(port, x),
                _ => {}
            }
            return Ok(None);
        };
        if let Layer::Slice(slice) = layer {
            return Ok(Some(x.slice(slice.start as usize, width as usize)));
        }
        let out = self.b.scratch(width as usize, Dtype::F32);
        match layer {
            Layer::Gdn(gdn) => self.gdn(record, gdn, x, out),
            Layer::Kda(kda) => self.kda(record, kda, x, out),
            Layer::Mamba2(mamba2) => self.mamba2(record, mamba2, x, out),
            Layer::Attention(attention) => self.attention(record, attention, x, out),
            Layer::Latent(latent) => self.latent(record, latent, x, out),
            Layer::Mlp(mlp) => self.mlp(record, mlp, x, out),
            Layer::Experts(experts) => self.experts(record, experts, x, out),
            _ => self.small(record, x, out)?,
        }
        Ok(Some(out))
    }

    fn inputs(&self, record: &Record) -> impl Iterator<Item = Result<Buffer, Error>> {
        record.inputs.iter().map(|&input| self.value(input))
    }

    fn value(&self, value: format::Value) -> Result<Buffer, Error> {
        self.values.get(value.0 as usize).copied().flatten().ok_or_else(changed)
    }

    /// Notes that a tensor is for these weights. Weights that get none are reported as not loaded.
    fn load(&mut self, record: &Record, role: Role, target: Option<Target>) {
        if let Some((tensor, target)) = record.tensor(role).zip(target)
            && let Some(free) = self.free_loads.next()
        {
            *free = Some(Load { tensor, target });
        }
    }

    /// Loads the matrices that were declared for `maps`, in that order.
    fn load_maps<P, const N: usize>(
        &mut self,
        record: &Record,
        maps: [(Role, P); N],
        matrices: [Option<Matrix>; N],
    ) {
        for ((role, _), matrix) in maps.into_iter().zip(matrices) {
            self.load(record, role, matrix.map(Target::Matrix));
        }
    }

    fn load_vectors(&mut self, record: &Record, vectors: &[(Role, Option<Vector>)]) {
        vectors.iter().for_each(|&(role, it)| self.load(record, role, it.map(Target::Vector)));
    }

    /// Declares and loads the matrix in the role `weight`.
    fn weight(&mut self, record: &Record, name: &'static str, outputs: u32, inputs: u32) -> Matrix {
        let format = format_of(record, Role::Weight);
        let matrix =
            self.b.matrix(name, MatrixShape::new(outputs as usize, inputs as usize, format));
        self.load(record, Role::Weight, Some(Target::Matrix(matrix)));
        matrix
    }

    /// Declares and loads the vector in this role, if the record has one.
    fn vector(&mut self, record: &Record, role: Role) -> Option<Vector> {
        let vector = self.b.vector(role.name(), record.tensor(role)?.shape.columns as usize);
        self.load(record, role, Some(Target::Vector(vector)));
        Some(vector)
    }
}

pub(super) fn dtype(float: Float) -> Dtype {
    match float {
        Float::F32 => Dtype::F32,
        Float::Bf16 => Dtype::Bf16,
        Float::F16 => Dtype::F16,
    }
}

/// Any format will do for a matrix that the layer does not have.
fn format_of(record: &Record, role: Role) -> Format {
    match record.tensor(role).map(|tensor| tensor.layout) {
        Some(Layout::Float(float)) => Format::Float(dtype(float)),
        Some(Layout::Affine { bits, group, float }) => {
            Format::affine(bits.into(), group.into(), dtype(float))
        }
        Some(Layout::Bytes) | None => Format::Float(Dtype::F32),
    }
}

/// Gives each of a shape's projections the format of the tensor in its role.
fn with_formats<S, P: Copy>(
    record: &Record,
    shape: S,
    with_format: fn(S, P, Format) -> S,
    projections: &[(Role, P)],
) -> S {
    projections
        .iter()
        .fold(shape, |shape, &(role, it)| with_format(shape, it, format_of(record, role)))
}

/// The format that a shape starts with, before [`with_formats`].
const UNSET: Format = Format::Float(Dtype::F32);

fn frame(settings: format::layer::Frame) -> Frame {
    let shifted = settings.norm_shift;
    let with_norm = if shifted { Frame::with_shifted_norm } else { Frame::with_norm };
    Frame::new(settings.hidden as usize)
        .given(settings.norm_eps, with_norm)
        .when(settings.residual, Frame::with_residual)
}

/// Calls a `with_` method only if a setting asks for it.
trait Optionally: Sized {
    fn when(self, is_set: bool, with: impl FnOnce(Self) -> Self) -> Self {
        if is_set { with(self) } else { self }
    }

    fn given<T>(self, value: Option<T>, with: impl FnOnce(Self, T) -> Self) -> Self {
        if let Some(value) = value { with(self, value) } else { self }
    }
}

impl<T> Optionally for T {}

/// A size of which 0 means none.
fn size_if_any(size: u32) -> Option<usize> {
    (size > 0).then_some(size as usize)
}
