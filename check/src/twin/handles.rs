//! A twin's handles, which outlast any one builder, and the way from them to a builder's.

use std::any::Any;
use std::marker::PhantomData;

use deltastep::{Buffer, Indices};

/// Columns of a twin's buffer of floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rows {
    pub(crate) item: usize,
    pub(crate) start: usize,
    pub(crate) width: usize,
}

impl Rows {
    /// `width` of these columns, from `start` on.
    #[must_use]
    pub fn slice(self, start: usize, width: usize) -> Self {
        Self { start: self.start + start, width, ..self }
    }

    /// The number of columns.
    pub fn width(self) -> usize {
        self.width
    }
}

/// A twin's buffer of indices.
#[derive(Clone, Copy, Debug)]
pub struct Ids(pub(crate) Rows);

impl Ids {
    /// Indices in a row.
    pub fn width(self) -> usize {
        self.0.width
    }
}

/// A twin's weight or state, which a builder knows as a `T`.
#[derive(Clone, Copy, Debug)]
pub struct Id<T> {
    pub(crate) item: usize,
    handle: PhantomData<T>,
}

impl<T> Id<T> {
    pub(crate) fn new(item: usize) -> Self {
        Self { item, handle: PhantomData }
    }
}

/// What one builder returned for each of a twin's declarations.
pub struct Handles(pub(super) Vec<Box<dyn Any>>);

impl Handles {
    /// That builder's counterpart of `handle`.
    pub fn get<H: Handle>(&self, handle: H) -> H::Built {
        handle.find(self)
    }
}

/// One of a twin's handles, or an `Option` of one.
pub trait Handle {
    /// Its counterpart in a builder.
    type Built;

    /// Looks that up.
    fn find(self, handles: &Handles) -> Self::Built;
}

impl<T: Copy + 'static> Handle for Id<T> {
    type Built = T;

    fn find(self, handles: &Handles) -> T {
        unwrap(&*handles.0[self.item])
    }
}

impl Handle for Rows {
    type Built = Buffer;

    fn find(self, handles: &Handles) -> Buffer {
        handles.get(Id::<Buffer>::new(self.item)).slice(self.start, self.width)
    }
}

impl Handle for Ids {
    type Built = Indices;

    fn find(self, handles: &Handles) -> Indices {
        handles.get(Id::new(self.0.item))
    }
}

impl<H: Handle> Handle for Option<H> {
    type Built = Option<H::Built>;

    fn find(self, handles: &Handles) -> Self::Built {
        self.map(|handle| handle.find(handles))
    }
}

pub(super) fn unwrap<T: Copy + 'static>(handle: &dyn Any) -> T {
    *handle.downcast_ref().expect("a handle of another twin")
}
