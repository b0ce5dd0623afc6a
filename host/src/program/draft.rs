//! One op while it is being added: the checks of its operands, and the barrier before it.
//!
//! A builder's method names each operand in the order in which the kernel numbers them, and ends with
//! the op's settings. Nothing that passes these checks can reach out of bounds.

use deltastep_gpu::op::{MAX_OPERANDS, MAX_SHARED_LEN};
use deltastep_gpu::ops::{ENTRIES, Image, Settings};
use deltastep_gpu::program::MAX_STAGE_OPS;

use super::builder::Stage;
use super::handles::Key;
use super::node::{Access, Content, Op, Role, Rows, Scope, is_written};
use super::{Buffer, Builder, Cache, Fault, Indices, State, StateShape, Vector};
use crate::Error;
use crate::executor::Region;

/// An op whose operands are being named.
pub(super) struct Draft<'d, 'n> {
    builder: &'d mut Builder<'n>,
    name: &'static str,
    operands: [Option<Access>; MAX_OPERANDS],
    names: [&'static str; MAX_OPERANDS],
    /// Whether an output may take the operand's place.
    is_replaceable: [bool; MAX_OPERANDS],
    count: usize,
}

impl<'n> Builder<'n> {
    pub(super) const fn begin(&mut self, name: &'static str) -> Draft<'_, 'n> {
        Draft {
            builder: self,
            name,
            operands: [None; MAX_OPERANDS],
            names: [""; MAX_OPERANDS],
            is_replaceable: [false; MAX_OPERANDS],
            count: 0,
        }
    }
}

impl Draft<'_, '_> {
    /// Until this is false, sizes may be anything, zero too.
    pub const fn has_failed(&self) -> bool {
        self.builder.has_failed()
    }

    /// The most rows of a step.
    pub const fn max_rows(&self) -> usize {
        self.builder.capacity.rows()
    }

    pub const fn fail(&mut self, fault: Fault) {
        self.builder.fail(self.name, fault);
    }

    /// Notes the error of a shape.
    pub const fn check(&mut self, checked: Result<(), Error>) {
        self.builder.check(self.name, checked);
    }

    pub const fn range(&mut self, what: &'static str, value: usize, min: usize, max: usize) {
        self.check(Error::check_range(what, value, min, max));
    }

    pub const fn require(&mut self, holds: bool, what: &'static str, must_be: &'static str) {
        if !holds {
            self.fail(Fault::Setting { what, must_be });
        }
    }

    pub const fn epsilon(&mut self, eps: f32) {
        self.require(eps > 0.0 && eps.is_finite(), "the norm's epsilon", "positive and finite");
    }

    /// The next operand is left out.
    pub const fn skips(&mut self) {
        self.count += 1;
    }

    /// The next operand is read, and has this width.
    pub const fn reads(&mut self, name: &'static str, buffer: Buffer, width: usize) {
        self.input(name, buffer, width, false);
    }

    /// `reads`, for an operand with a row for each slot, or not.
    pub const fn input(
        &mut self,
        name: &'static str,
        buffer: Buffer,
        width: usize,
        is_per_slot: bool,
    ) {
        let Some(access) = self.columns(name, buffer, width, false, is_per_slot) else {
            return self.skips();
        };
        if let Content::Buffer(Rows { role: Role::Scratch | Role::Output(_), .. }) =
            self.content(access)
            && !is_written(self.builder.used(), access)
        {
            self.fail(Fault::Unwritten { operand: name });
        }
        self.add(name, access);
    }

    /// `reads`, if it is given.
    pub const fn may_read(&mut self, name: &'static str, buffer: Option<Buffer>, width: usize) {
        if let Some(buffer) = buffer { self.reads(name, buffer, width) } else { self.skips() }
    }

    /// `may_read`, for weights.
    pub const fn may_use(&mut self, name: &'static str, vector: Option<Vector>, width: usize) {
        if let Some(vector) = vector { self.reads(name, vector.0, width) } else { self.skips() }
    }

    /// `may_read`, for indices.
    pub const fn may_index(&mut self, name: &'static str, indices: Option<Indices>, width: usize) {
        if let Some(indices) = indices { self.reads(name, indices.0, width) } else { self.skips() }
    }

    /// An output, named later, may be the very same columns as the operand just named: the kernel reads each
    /// element before it writes that one, in the same warp or an earlier phase.
    pub const fn in_place(&mut self) {
        self.is_replaceable[self.count - 1] = true;
    }

    /// All of the next operand is written, and it has this width.
    pub const fn writes(&mut self, name: &'static str, buffer: Buffer, width: usize) {
        self.output(name, buffer, width, false);
    }

    /// `writes`, for an operand with a row for each slot, or not.
    pub const fn output(
        &mut self,
        name: &'static str,
        buffer: Buffer,
        width: usize,
        is_per_slot: bool,
    ) {
        let Some(access) = self.columns(name, buffer, width, true, is_per_slot) else {
            return self.skips();
        };
        if !matches!(
            self.content(access),
            Content::Buffer(Rows { role: Role::Scratch | Role::Output(_), .. })
        ) {
            self.fail(Fault::ReadOnly { operand: name });
        }
        self.add(name, access);
    }

    /// The next operand is weights in a layout of their own.
    pub const fn uses(&mut self, name: &'static str, key: Key) {
        if self.owns(name, key) {
            self.add(name, Access { node: key.node, start: 0, end: 0, writes: false });
        } else {
            self.skips();
        }
    }

    /// The state has this shape. For an op that takes sizes from it before it is named.
    pub const fn expects(&mut self, state: State, shape: StateShape) {
        if self.owns("state", state.key) && !state.shape.is(&shape) {
            self.fail(Fault::StateShape);
        }
    }

    /// The next operand is a state of this shape, of which the op reads the committed bank.
    pub const fn recalls(&mut self, state: State, shape: StateShape) {
        self.expects(state, shape);
        self.uses("state", state.key);
    }

    /// The next operand is a state of this shape, which the op steps.
    pub const fn steps(&mut self, state: State, shape: StateShape) {
        self.recalls(state, shape);
        self.claim(state.key);
    }

    /// The next two operands are a cache's length, of which the op reads the committed bank, and its
    /// entries, which it may write.
    pub const fn appends_to(&mut self, cache: Cache) {
        self.uses("cache", cache.len);
        if self.owns("cache", cache.entries) {
            self.add("cache", Access { node: cache.entries.node, start: 0, end: 1, writes: true });
        } else {
            self.skips();
        }
    }

    /// The next operand is a cache's length, which the op steps.
    pub const fn extends(&mut self, cache: Cache) {
        self.uses("cache", cache.len);
        self.claim(cache.len);
    }

    /// Makes the op the one that writes the spare bank of an operand.
    const fn claim(&mut self, key: Key) {
        if self.has_failed() {
            return;
        }
        match &mut self.builder.nodes[key.node as usize].content {
            Content::State { is_stepped, .. } if !*is_stepped => *is_stepped = true,
            _ => self.fail(Fault::StateUse),
        }
    }

    /// Adds the op, behind a barrier if it depends on one since the last.
    pub const fn end(mut self, settings: Settings) {
        self.range("the shared memory", settings.shared_len() as usize, 0, MAX_SHARED_LEN as usize);
        if let Some(place) = settings.entry()
            && matches!(ENTRIES[place].image, Image::Backward)
        {
            self.require(!self.builder.prefills(), "a backward op", "in a program without prefill");
        }
        if self.has_failed() {
            return;
        }
        let (stage, scope) = (self.builder.stage, self.builder.scope);
        let is_in_steps = !matches!(scope, Scope::Pieces);
        if is_in_steps && (stage.ops == MAX_STAGE_OPS || self.depends_on(stage)) {
            self.builder.stage =
                Stage { number: stage.number + 1, first_node: self.builder.len, ops: 0 };
        }
        let (stage, mut number) = (self.builder.stage.number, 0);
        while number < self.count {
            if let Some(access) = self.operands[number]
                && let Content::Buffer(rows) = &mut self.builder.nodes[access.node as usize].content
            {
                rows.life =
                    Some((if let Some((first, _)) = rows.life { first } else { stage }, stage));
            }
            number += 1;
        }
        let op = Op { settings, scope, stage, cost: 0, operands: self.operands };
        let content = if is_in_steps { Content::Op(op) } else { Content::PieceOp(op) };
        self.builder.push(self.name, 0, Region::first(0), content);
        self.builder.stage.ops += is_in_steps as u32;
        self.builder.ops += is_in_steps as usize;
    }

    const fn depends_on(&self, stage: Stage) -> bool {
        let mut nodes = self.builder.used().split_at(stage.first_node).1;
        while let [node, rest @ ..] = nodes {
            let mut pair = 0;
            while let Content::Op(op) = &node.content
                && pair < MAX_OPERANDS * self.count
            {
                if let (Some(theirs), Some(own)) =
                    (op.operands[pair % MAX_OPERANDS], self.operands[pair / MAX_OPERANDS])
                    && own.conflicts_with(theirs)
                {
                    return true;
                }
                pair += 1;
            }
            nodes = rest;
        }
        false
    }

    /// `None` after a mistake.
    const fn columns(
        &mut self,
        name: &'static str,
        buffer: Buffer,
        width: usize,
        writes: bool,
        is_per_slot: bool,
    ) -> Option<Access> {
        if !self.owns(name, buffer.key) {
            return None;
        } else if buffer.start == usize::MAX || buffer.width == 0 {
            self.fail(Fault::Slice { operand: name });
        } else if buffer.width != width {
            self.fail(Fault::Width { operand: name, expected: width, actual: buffer.width });
        } else if let Content::Buffer(rows) = self.builder.nodes[buffer.key.node as usize].content
            && rows.is_per_slot != is_per_slot
        {
            let must_be =
                if is_per_slot { "a slot output" } else { "a buffer with a row for each token" };
            self.fail(Fault::Setting { what: name, must_be });
        }
        if self.has_failed() {
            return None;
        }
        let (start, end) = (buffer.start as u32, (buffer.start + width) as u32);
        Some(Access { node: buffer.key.node, start, end, writes })
    }

    /// False after any mistake.
    const fn owns(&mut self, name: &'static str, key: Key) -> bool {
        let (nodes, index) = (self.builder.used(), key.node as usize);
        if index >= nodes.len() || !nodes[index].key.is(key) {
            self.fail(Fault::Foreign { operand: name });
        }
        !self.has_failed()
    }

    const fn content(&self, access: Access) -> &Content {
        &self.builder.nodes[access.node as usize].content
    }

    const fn add(&mut self, name: &'static str, access: Access) {
        let mut number = 0;
        while number < self.count {
            if let Some(other) = self.operands[number]
                && access.conflicts_with(other)
                && !(self.is_replaceable[number]
                    && other.start == access.start
                    && other.end == access.end)
            {
                self.fail(Fault::Overlap { operand: name, other: self.names[number] });
            }
            number += 1;
        }
        (self.operands[self.count], self.names[self.count]) = (Some(access), name);
        self.count += 1;
    }
}
