//! The builder, and its declarations of buffers, weights and states.

use core::fmt;
use core::panic::Location;

use deltastep_gpu::program::MAX_PORTS;

use super::handles::Key;
use super::node::{Content, Node, Role, Rows, Scope};
use super::{
    Buffer, Cache, CacheShape, Fault, Indices, Matrix, MatrixShape, State, StateShape, StepWeights,
    Taps, Vector,
};
use crate::executor::{Region, max};
use crate::{Capacity, DeltaShape, Dtype, Error};

// The kinds of declaration, for a stamp.
const BUFFER: usize = 0;
const VECTOR: usize = 1;
const TAPS: usize = 2;
const MATRIX: usize = 3;
const STEP: usize = 4;
const STATE: usize = 5;
const CACHE: usize = 6;

/// Describes a [`Program`](crate::Program): its buffers, weights and states, and its ops in order.
///
/// It holds shapes and no data, and every method is a `const fn`. So the function that builds a
/// program can also size its `static` arena, and a mistake in it then fails the build.
///
/// No method returns an error. The builder keeps the first mistake, and
/// [`try_footprint`](Self::try_footprint) or [`Program::new`](crate::Program::new) gives it as an
/// [`Error::Op`]:
///
/// ```
/// use deltastep::{Builder, Capacity, Dtype, Format, Linear, MatrixShape, Node};
///
/// let mut nodes = [Node::EMPTY; 8];
/// let mut b = Builder::new(&mut nodes, Capacity::ONE);
/// let (x, y) = (b.input("x", 64, Dtype::F32), b.output("y", 8, Dtype::F32));
/// let w = b.matrix("w", MatrixShape::new(8, 32, Format::Float(Dtype::Bf16)));
/// b.linear(Linear::new(w), x, y);
/// assert_eq!(
///     b.try_footprint().unwrap_err().to_string(),
///     "`linear` (after 0 ops): `x` has 64 elements, but needs 32"
/// );
/// ```
///
/// A handle from another builder is refused, unless that one was made by the same line of code and
/// has declared the same things. The handle then means the same in both.
pub struct Builder<'n> {
    pub(super) nodes: &'n mut [Node],
    /// Nodes in use.
    pub(super) len: usize,
    pub(super) capacity: Capacity,
    pub(super) error: Option<Error>,
    pub(super) ops: usize,
    pub(super) stage: Stage,
    /// That of the ops and buffers which are added now.
    pub(super) scope: Scope,
    /// The last piece of the weights, of a bank, and of the caches.
    pub(super) weights: Region,
    pub(super) bank: Region,
    pub(super) caches: Region,
    ports: usize,
    stamp: u32,
}

/// The ops since the last barrier.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    pub number: u32,
    pub first_node: usize,
    pub ops: u32,
}

impl<'n> Builder<'n> {
    /// The most nodes that a builder uses.
    pub const MAX_NODES: usize = 1 << 16;

    /// The most inputs and outputs together.
    pub const MAX_PORTS: usize = MAX_PORTS;

    /// An empty program. Each buffer, weight, state and op takes one of the `nodes`, which are needed
    /// only until the program has been made.
    #[track_caller]
    pub const fn new(nodes: &'n mut [Node], capacity: Capacity) -> Self {
        let caller = Location::caller();
        let place = (caller.line() as u64) << 32 | caller.column() as u64;
        Self {
            nodes,
            len: 0,
            capacity,
            error: if let Err(error) = capacity.check() { Some(error) } else { None },
            ops: 0,
            stage: Stage { number: 0, first_node: 0, ops: 0 },
            scope: Scope::All,
            weights: Region::first(0),
            bank: Region::first(0),
            caches: Region::first(0),
            ports: 0,
            stamp: hash(hash(0, caller.file().as_bytes()), &place.to_le_bytes()),
        }
    }

    /// The capacity that it was made for.
    pub const fn capacity(&self) -> Capacity {
        self.capacity
    }

    /// The nodes that it has used so far.
    pub const fn nodes_used(&self) -> usize {
        self.len
    }

    /// The program's next input, with `width` elements for each token. Ops cannot write it.
    pub const fn input(&mut self, name: &'static str, width: usize, dtype: Dtype) -> Buffer {
        self.require_float(name, dtype);
        self.rows(name, Role::Input(self.ports as u8), width, dtype, false)
    }

    /// The program's next output. Ops must write all of it, and later ones may read it.
    pub const fn output(&mut self, name: &'static str, width: usize, dtype: Dtype) -> Buffer {
        self.require_float(name, dtype);
        self.rows(name, Role::Output(self.ports as u8), width, dtype, false)
    }

    /// The program's next output, with one row for each slot however many tokens it takes. It
    /// receives gradients that are summed over tokens.
    #[cfg(feature = "grad")]
    pub const fn slot_output(&mut self, name: &'static str, width: usize, dtype: Dtype) -> Buffer {
        self.require_float(name, dtype);
        self.rows(name, Role::Output(self.ports as u8), width, dtype, true)
    }

    /// A buffer between ops. It takes memory only from its first use to its last.
    pub const fn scratch(&mut self, width: usize, dtype: Dtype) -> Buffer {
        self.require_float("scratch", dtype);
        self.rows("scratch", Role::Scratch, width, dtype, false)
    }

    /// Scratch of f32 within an op, which a mistake is blamed on.
    pub(super) const fn own_scratch(&mut self, op: &'static str, width: usize) -> Buffer {
        self.rows(op, Role::Scratch, width, Dtype::F32, false)
    }

    /// The same, of which a piece of a prefill uses only so many rows.
    pub(super) const fn round_scratch(
        &mut self,
        op: &'static str,
        width: usize,
        rows: u32,
    ) -> Buffer {
        if self.has_failed() {
            return Buffer { key: Key::NONE, start: 0, width };
        }
        let count = max(self.capacity.rows() as u64, rows as u64) as usize;
        self.counted_rows(op, Role::Scratch, [count, width], Dtype::F32, false)
    }

    /// The program's next input, of `u32`.
    pub const fn index_input(&mut self, name: &'static str, width: usize) -> Indices {
        Indices(self.rows(name, Role::Input(self.ports as u8), width, Dtype::U32, false))
    }

    /// The program's next output, of `u32`.
    pub const fn index_output(&mut self, name: &'static str, width: usize) -> Indices {
        Indices(self.rows(name, Role::Output(self.ports as u8), width, Dtype::U32, false))
    }

    /// Indices between ops, kept like [`scratch`](Self::scratch).
    pub const fn indices(&mut self, width: usize) -> Indices {
        Indices(self.rows("indices", Role::Scratch, width, Dtype::U32, false))
    }

    /// `width` weights.
    pub const fn vector(&mut self, name: &'static str, width: usize) -> Vector {
        self.check(name, Error::check_range("the width", width, 1, Buffer::MAX_WIDTH));
        let bytes = if self.has_failed() { 0 } else { 4 * width.next_multiple_of(4) as u64 };
        let key = self.weights(name, [VECTOR, width, 0, 0, 0, 0], width as u64, bytes, 1);
        Vector(Buffer { key, start: 0, width })
    }

    /// The `[channels, taps]` weights of a convolution.
    pub const fn taps(&mut self, name: &'static str, channels: usize, taps: usize) -> Taps {
        self.check(name, StateShape::convolution(channels, taps).check());
        let bytes =
            if self.has_failed() { 0 } else { (4 * taps * channels.next_multiple_of(4)) as u64 };
        Taps {
            key: self.weights(name, [TAPS, channels, taps, 0, 0, 0], bytes, bytes, 1),
            channels,
            taps,
        }
    }

    /// The weights of a linear map.
    pub const fn matrix(&mut self, name: &'static str, shape: MatrixShape) -> Matrix {
        if let Err(fault) = shape.check() {
            self.fail(name, fault);
        }
        let bytes = if self.has_failed() { 0 } else { shape.bytes() };
        let (bits, group, dtype) = shape.format().parts();
        let sizes = [MATRIX, shape.outputs(), shape.inputs(), bits, group, dtype as usize];
        Matrix { key: self.weights(name, sizes, bytes, bytes, shape.experts() as u32), shape }
    }

    /// The weights of a fused delta step.
    pub const fn step_weights(&mut self, name: &'static str, shape: DeltaShape) -> StepWeights {
        self.check(name, shape.check());
        let bytes = if self.has_failed() { 0 } else { 4 * shape.layout().weights_len() as u64 };
        let sizes = [
            STEP,
            shape.key_heads(),
            shape.key_dim(),
            shape.value_dim(),
            shape.taps(),
            shape.decay_len(),
        ];
        StepWeights { key: self.weights(name, sizes, bytes, bytes, 1), shape }
    }

    /// A state, for exactly one op to step. A slot's states may take 8 GiB together.
    pub const fn state(&mut self, shape: StateShape) -> State {
        self.check("state", shape.check());
        let bytes = if self.has_failed() { 0 } else { 4 * shape.stored_len() };
        self.mix([
            STATE,
            shape.heads,
            shape.depth,
            shape.lines,
            shape.len(),
            shape.kind.code() as usize,
        ]);
        State { key: self.banked("state", bytes, Some(shape)), shape }
    }

    /// An attention cache, for exactly one op to append to. It takes two nodes.
    pub const fn cache(&mut self, shape: CacheShape) -> Cache {
        /// Beyond any device, and far from an overflow.
        const MAX_BYTES: u64 = 1 << 48;

        self.check("cache", shape.check());
        let slot_bytes = if self.has_failed() { 0 } else { shape.slot_bytes() };
        let bytes = slot_bytes.saturating_mul(self.capacity.all_slots() as u64);
        if bytes.saturating_add(self.caches.end()) > MAX_BYTES {
            self.fail(
                "cache",
                Fault::Setting { what: "all caches together", must_be: "at most 256 TiB" },
            );
        } else {
            self.caches = self.caches.then(bytes);
        }
        let [first, second] = shape.parts;
        self.mix([
            CACHE,
            shape.kv_heads,
            first,
            second,
            shape.is_latent as usize,
            shape.dtype() as usize,
        ]);
        let entries = self.push("cache", bytes, self.caches, Content::Cache(shape));
        Cache { entries, len: self.banked("cache", 4, None), shape }
    }

    /// A piece of each bank.
    const fn banked(&mut self, name: &'static str, bytes: u64, shape: Option<StateShape>) -> Key {
        self.bank = self.bank.then(bytes);
        let len = crate::executor::saturate(self.bank.end() / 4);
        self.check(name, Error::check_range("the size of all states", len, 0, Buffer::MAX_LEN));
        self.push(name, bytes, self.bank, Content::State { shape, is_stepped: false })
    }

    pub(super) const fn rows(
        &mut self,
        name: &'static str,
        role: Role,
        width: usize,
        dtype: Dtype,
        is_per_slot: bool,
    ) -> Buffer {
        if self.has_failed() {
            return Buffer { key: Key::NONE, start: 0, width };
        }
        let count = match (is_per_slot, self.scope) {
            (true, _) => self.capacity.batch,
            (false, Scope::Steps) => self.capacity.rows(),
            (false, _) => self.capacity.rows_or_piece(),
        };
        self.counted_rows(name, role, [count, width], dtype, is_per_slot)
    }

    const fn counted_rows(
        &mut self,
        name: &'static str,
        role: Role,
        [count, width]: [usize; 2],
        dtype: Dtype,
        is_per_slot: bool,
    ) -> Buffer {
        let most = Buffer::MAX_LEN / count;
        let most = if most < Buffer::MAX_WIDTH { most } else { Buffer::MAX_WIDTH };
        self.check(name, Error::check_range("the width", width, 1, most));
        if !matches!(role, Role::Scratch) {
            self.ports += 1;
            let what = "the number of inputs and outputs";
            self.check(name, Error::check_range(what, self.ports, 1, MAX_PORTS));
        }
        let side = match role {
            Role::Scratch => 0,
            Role::Input(_) => 1,
            Role::Output(_) => 2,
        };
        self.mix([BUFFER, width, dtype as usize, side, is_per_slot as usize, 0]);
        let rows =
            Rows { role, width: width as u32, dtype, is_per_slot, scope: self.scope, life: None };
        let region = Region::first(count as u64 * rows.width as u64 * dtype.bytes() as u64);
        Buffer {
            key: self.push(name, width as u64, region, Content::Buffer(rows)),
            start: 0,
            width,
        }
    }

    /// Makes the stamps of later nodes depend on the kind and the sizes of the next.
    const fn mix(&mut self, sizes: [usize; 6]) {
        let mut index = 0;
        while index < sizes.len() {
            (self.stamp, index) = (hash(self.stamp, &sizes[index].to_le_bytes()), index + 1);
        }
    }

    const fn weights(
        &mut self,
        name: &'static str,
        sizes: [usize; 6],
        size: u64,
        bytes: u64,
        parts: u32,
    ) -> Key {
        self.mix(sizes);
        self.weights = self.weights.then(bytes);
        self.push(name, size, self.weights, Content::Weights { parts, loaded: 0 })
    }

    pub(super) const fn push(
        &mut self,
        name: &'static str,
        size: u64,
        region: Region,
        content: Content,
    ) -> Key {
        if self.len == self.nodes.len() || self.len == Self::MAX_NODES {
            self.fail(name, Fault::Full { nodes: self.len });
        }
        if self.has_failed() {
            return Key::NONE;
        }
        self.stamp = hash(hash(self.stamp, name.as_bytes()), &region.bytes.to_le_bytes());
        let key = Key { node: self.len as u32, stamp: self.stamp, size };
        self.nodes[self.len] = Node { key, name, region, content };
        self.len += 1;
        key
    }

    /// Keeps a buffer's memory from others until the latest op has run.
    pub(super) const fn keep(&mut self, buffer: Buffer) {
        if !self.has_failed()
            && let Content::Buffer(Rows { life: Some((_, last)), .. }) =
                &mut self.nodes[buffer.key.node as usize].content
        {
            *last = self.stage.number;
        }
    }

    /// Whether the capacity has room for a prefill.
    pub(crate) const fn prefills(&self) -> bool {
        self.capacity.prefill > 0
    }

    /// Sets the scope of later ops and buffers. Where pieces leave an op out, nothing that they run may
    /// need its results, and another op must step its state.
    pub(crate) const fn set_scope(&mut self, scope: Scope) {
        self.scope = scope;
    }

    pub(super) const fn used(&self) -> &[Node] {
        self.nodes.split_at(self.len).0
    }

    const fn require_float(&mut self, name: &'static str, dtype: Dtype) {
        if matches!(dtype, Dtype::U32) {
            self.fail(name, Fault::Setting { what: "the type", must_be: "F32, Bf16 or F16" });
        }
    }

    /// Notes the error of a shape.
    pub(crate) const fn check(&mut self, op: &'static str, checked: Result<(), Error>) {
        if let Err(error) = checked {
            self.fail(op, Fault::of(error));
        }
    }

    /// Notes a mistake, if it is the first.
    pub(crate) const fn fail(&mut self, op: &'static str, fault: Fault) {
        if !self.has_failed() {
            self.error = Some(Error::Op { index: self.ops, op, fault });
        }
    }

    /// From the first mistake on nothing is recorded, and handles may hold any sizes.
    pub(crate) const fn has_failed(&self) -> bool {
        self.error.is_some()
    }
}

impl fmt::Debug for Builder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("ops", &self.ops)
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}

/// FNV-1a, continued from `state`.
const fn hash(mut state: u32, mut bytes: &[u8]) -> u32 {
    while let [byte, rest @ ..] = bytes {
        (state, bytes) = ((state ^ *byte as u32).wrapping_mul(0x0100_0193), rest);
    }
    state
}
