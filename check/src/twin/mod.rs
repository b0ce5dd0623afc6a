//! A program on record, with its meaning in f64.

mod handles;
mod matrix;
mod reference;

use std::any::Any;
use std::ops::Range;

use deltastep::{
    Builder, Cache, CacheShape, Capacity, Dtype, Error, Footprint, Loader, Node, State, StateShape,
    Taps, Vector,
};
use deltastep_reference::Rng;
pub use handles::{Handle, Handles, Id, Ids, Rows};
pub use matrix::Storage;
pub use reference::Reference;

/// The relative L2 error that f32 arithmetic must keep to against f64.
const TOLERANCE: f64 = 1e-5;

/// More than a usual convolution has taps, so that its window fills and moves on.
const TOKENS: usize = 5;

/// Names show only in errors, where a twin's are of no help.
const NAME: &str = "twin";

type Declare = dyn Fn(&mut Builder<'_>) -> Box<dyn Any>;
type Load = dyn Fn(&mut Loader<'_, '_>, &dyn Any) -> Result<(), Error>;
type DrawRow = dyn Fn(&mut Rng) -> Vec<f32>;
type Build = dyn Fn(&mut Builder<'_>, &Handles);
type Evaluate = dyn Fn(&mut Reference<'_>);

/// The record of a program: its buffers, weights, states and ops, each op with its f64 reference.
/// The program can be built from it any number of times, for any capacity and device.
pub struct Twin {
    pub(crate) items: Vec<Item>,
    ops: Vec<Op>,
    tokens: usize,
    allows_masks: bool,
    pub(crate) tolerance: f64,
    /// Of the inputs, and of the states that sequences start from.
    pub(crate) seed: u64,
    /// What later matrices multiply the size of their inputs by, roughly.
    pub matrix_gain: f32,
}

/// Anything that has a handle.
pub(crate) struct Item {
    declare: Box<Declare>,
    pub kind: Kind,
}

pub(crate) enum Kind {
    Buffer { width: usize, dtype: Dtype, role: Role },
    Weight { values: Vec<f64>, load: Box<Load> },
    State { len: usize, start: Range<f32> },
    Cache { shape: CacheShape, start_len: usize },
}

pub(crate) enum Role {
    Input(Box<DrawRow>),
    Output,
    SlotOutput,
    Scratch,
}

struct Op {
    build: Box<Build>,
    evaluate: Box<Evaluate>,
    sees_whole_launch: bool,
}

/// An input or an output.
#[derive(Clone, Copy, Debug)]
pub struct Port {
    pub(crate) item: usize,
    /// Elements in a row.
    pub width: usize,
    /// Their type.
    pub dtype: Dtype,
    is_per_slot: bool,
}

impl Port {
    /// The elements that one slot has in a launch of `tokens`.
    pub fn len(&self, tokens: usize) -> usize {
        if self.is_per_slot { self.width } else { tokens * self.width }
    }
}

impl Twin {
    /// A record of nothing yet.
    pub fn new() -> Self {
        Self {
            items: Vec::new(),
            ops: Vec::new(),
            tokens: TOKENS,
            tolerance: TOLERANCE,
            seed: 0,
            matrix_gain: 1.0,
            allows_masks: false,
        }
    }

    /// An input of values between −2 and 2.
    pub fn input(&mut self, width: usize, dtype: Dtype) -> Rows {
        self.input_with(width, dtype, move |rng| rng.uniform(width, -2.0, 2.0))
    }

    /// An input whose rows come from `draw_row`.
    pub fn input_with(
        &mut self,
        width: usize,
        dtype: Dtype,
        draw_row: impl Fn(&mut Rng) -> Vec<f32> + 'static,
    ) -> Rows {
        let role = Role::Input(Box::new(draw_row));
        self.buffer(width, dtype, role, move |b| b.input(NAME, width, dtype))
    }

    /// An output with a row for each token.
    pub fn output(&mut self, width: usize, dtype: Dtype) -> Rows {
        self.buffer(width, dtype, Role::Output, move |b| b.output(NAME, width, dtype))
    }

    /// An output with one row for each slot, which only a [`Self::launch_op`] can write.
    pub fn slot_output(&mut self, width: usize, dtype: Dtype) -> Rows {
        self.buffer(width, dtype, Role::SlotOutput, move |b| b.slot_output(NAME, width, dtype))
    }

    /// A buffer between ops.
    pub fn scratch(&mut self, width: usize, dtype: Dtype) -> Rows {
        self.buffer(width, dtype, Role::Scratch, move |b| b.scratch(width, dtype))
    }

    /// An input of indices whose rows come from `draw_row`.
    pub fn index_input(
        &mut self,
        width: usize,
        draw_row: impl Fn(&mut Rng) -> Vec<u32> + 'static,
    ) -> Ids {
        let as_floats = move |rng: &mut Rng| draw_row(rng).iter().map(|&id| id as f32).collect();
        let role = Role::Input(Box::new(as_floats));
        Ids(self.buffer(width, Dtype::U32, role, move |b| b.index_input(NAME, width)))
    }

    /// An output of indices.
    pub fn index_output(&mut self, width: usize) -> Ids {
        Ids(self.buffer(width, Dtype::U32, Role::Output, move |b| b.index_output(NAME, width)))
    }

    /// Indices between ops.
    pub fn indices(&mut self, width: usize) -> Ids {
        Ids(self.buffer(width, Dtype::U32, Role::Scratch, move |b| b.indices(width)))
    }

    /// A vector of these weights.
    pub fn vector(&mut self, values: Vec<f32>) -> Id<Vector> {
        let len = values.len();
        self.weight(
            widened(&values),
            move |b| b.vector(NAME, len),
            move |load, vector| load.vector(vector, &values[..]),
        )
    }

    /// A convolution's weights, `[channels, W]`.
    pub fn taps(&mut self, channels: usize, values: Vec<f32>) -> Id<Taps> {
        let count = values.len() / channels;
        self.weight(
            widened(&values),
            move |b| b.taps(NAME, channels, count),
            move |load, taps| load.taps(taps, &values[..]),
        )
    }

    /// Any weight: how to declare and load it, and the `values` that the reference gets for it.
    pub fn weight<T: Copy + 'static>(
        &mut self,
        values: Vec<f64>,
        declare: impl Fn(&mut Builder<'_>) -> T + 'static,
        load: impl Fn(&mut Loader<'_, '_>, T) -> Result<(), Error> + 'static,
    ) -> Id<T> {
        let load: Box<Load> = Box::new(move |loader, it| load(loader, handles::unwrap(it)));
        Id::new(self.item(Kind::Weight { values, load }, declare))
    }

    /// A state. Seeded sequences start from values in the range `start`.
    pub fn state(&mut self, shape: StateShape, start: Range<f32>) -> Id<State> {
        Id::new(self.item(Kind::State { len: shape.len(), start }, move |b| b.state(shape)))
    }

    /// A cache, which counts among the states. The first seeded sequence starts with `start_len`
    /// positions in it, and each other with one more than the last.
    pub fn cache(&mut self, shape: CacheShape, start_len: usize) -> Id<Cache> {
        self.loosen(unit(shape.dtype()));
        Id::new(self.item(Kind::Cache { shape, start_len }, move |b| b.cache(shape)))
    }

    /// Appends an op: how to `build` it, and how to `evaluate` one token of it in f64.
    pub fn op(
        &mut self,
        build: impl Fn(&mut Builder<'_>, &Handles) + 'static,
        evaluate: impl Fn(&mut Reference<'_>) + 'static,
    ) {
        let (build, evaluate) = (Box::new(build), Box::new(evaluate));
        self.ops.push(Op { build, evaluate, sees_whole_launch: false });
    }

    /// Appends an op whose result depends on which tokens share a launch, such as a sum over them.
    /// `evaluate` gets all the tokens that one sequence has in a launch.
    pub fn launch_op(
        &mut self,
        build: impl Fn(&mut Builder<'_>, &Handles) + 'static,
        evaluate: impl Fn(&mut Reference<'_>) + 'static,
    ) {
        let (build, evaluate) = (Box::new(build), Box::new(evaluate));
        self.ops.push(Op { build, evaluate, sees_whole_launch: true });
    }

    /// Sets the length of sequence that shows what the program does.
    pub fn set_tokens(&mut self, tokens: usize) {
        self.tokens = tokens;
    }

    /// That length.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// Lets results have a relative L2 error of up to `tolerance`.
    pub fn loosen(&mut self, tolerance: f64) {
        self.tolerance = self.tolerance.max(tolerance);
    }

    /// Notes that −∞ in an input is a mask, and no fault.
    pub fn allow_masks(&mut self) {
        self.allows_masks = true;
    }

    /// Whether it is.
    pub fn allows_masks(&self) -> bool {
        self.allows_masks
    }

    /// Whether it has a [`Self::launch_op`].
    pub fn depends_on_launches(&self) -> bool {
        self.ops.iter().any(|op| op.sees_whole_launch)
    }

    /// The inputs, in the order in which a step takes them.
    pub fn inputs(&self) -> Vec<Port> {
        self.ports(|role| matches!(role, Role::Input(_)))
    }

    /// The outputs, in the order in which a step takes them.
    pub fn outputs(&self) -> Vec<Port> {
        self.ports(|role| matches!(role, Role::Output | Role::SlotOutput))
    }

    /// The states, in the order of their declaration.
    pub fn states(&self) -> Vec<Id<State>> {
        let is_state = |&item: &usize| matches!(self.items[item].kind, Kind::State { .. });
        self.carried().into_iter().filter(is_state).map(Id::new).collect()
    }

    /// The items that are states or caches.
    pub(crate) fn carried(&self) -> Vec<usize> {
        let is_carried = |&item: &usize| {
            matches!(self.items[item].kind, Kind::State { .. } | Kind::Cache { .. })
        };
        (0..self.items.len()).filter(is_carried).collect()
    }

    /// The memory that the program takes.
    ///
    /// # Errors
    ///
    /// The first mistake in it.
    pub fn try_footprint(&self, capacity: Capacity) -> Result<Footprint, Error> {
        self.build(&mut Vec::new(), capacity).0.try_footprint()
    }

    pub(crate) fn build<'n>(
        &self,
        nodes: &'n mut Vec<Node>,
        capacity: Capacity,
    ) -> (Builder<'n>, Handles) {
        // What is one op or weight here may be a whole layer there.
        const NODES_EACH: usize = 16;
        *nodes = vec![Node::EMPTY; NODES_EACH * (self.items.len() + self.ops.len())];
        let mut builder = Builder::new(nodes, capacity);
        let handles = Handles(self.items.iter().map(|it| (it.declare)(&mut builder)).collect());
        self.ops.iter().for_each(|op| (op.build)(&mut builder, &handles));
        (builder, handles)
    }

    pub(crate) fn load(&self, loader: &mut Loader<'_, '_>, handles: &Handles) -> Result<(), Error> {
        self.items.iter().zip(&handles.0).try_for_each(|(item, handle)| match &item.kind {
            Kind::Weight { load, .. } => load(loader, &**handle),
            _ => Ok(()),
        })
    }

    fn ports(&self, is_wanted: impl Fn(&Role) -> bool) -> Vec<Port> {
        let port = |(item, it): (usize, &Item)| match it.kind {
            Kind::Buffer { width, dtype, ref role } if is_wanted(role) => {
                Some(Port { item, width, dtype, is_per_slot: matches!(role, Role::SlotOutput) })
            }
            _ => None,
        };
        self.items.iter().enumerate().filter_map(port).collect()
    }

    fn buffer<T: 'static>(
        &mut self,
        width: usize,
        dtype: Dtype,
        role: Role,
        declare: impl Fn(&mut Builder<'_>) -> T + 'static,
    ) -> Rows {
        Rows { item: self.item(Kind::Buffer { width, dtype, role }, declare), start: 0, width }
    }

    fn item<T: 'static>(
        &mut self,
        kind: Kind,
        declare: impl Fn(&mut Builder<'_>) -> T + 'static,
    ) -> usize {
        self.items.push(Item { declare: Box::new(move |b| Box::new(declare(b))), kind });
        self.items.len() - 1
    }
}

impl Default for Twin {
    fn default() -> Self {
        Self::new()
    }
}

/// How far a value moves if the slightest difference tips its rounding.
fn unit(dtype: Dtype) -> f64 {
    match dtype {
        Dtype::Bf16 => 1.0 / 256.0,
        Dtype::F16 => 1.0 / 2048.0,
        _ => 0.0,
    }
}

fn widened(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}
