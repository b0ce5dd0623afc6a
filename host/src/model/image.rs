//! An image, as a program sees it.

use core::fmt;

use deltastep_image::{self as format, Layer, Name, attachment};

use super::build::{self, dtype};
use super::error::refusal;
use super::room::Room;
use crate::{Dtype, Error, Footprint, Identity, ModelOptions, Reader};

/// A file that `deltastep pack` wrote, in a byte slice of any alignment or behind any [`Reader`].
///
/// Every byte of it has passed a checksum. It holds none of them: what is asked for is read then.
#[derive(Clone)]
pub struct Image<R> {
    format: format::Image<R>,
    room: Room,
}

impl<R: Reader> Image<R> {
    /// Reads all of an image once to verify it, in pieces of 512 bytes. That suits bytes in memory.
    ///
    /// # Errors
    ///
    /// [`Error::Image`].
    pub fn open(reader: R) -> Result<Self, Error> {
        Self::open_with(reader, &mut [0; 512])
    }

    /// The same in pieces of the size of `buffer`, for a reader whose calls are costly. 64 KiB is
    /// plenty for a file.
    ///
    /// # Errors
    ///
    /// [`Error::Image`].
    pub fn open_with(reader: R, buffer: &mut [u8]) -> Result<Self, Error> {
        let format = format::Image::open(reader, buffer).map_err(refusal)?;
        let room = format.records().try_fold(Room::default(), |room, it| Ok(room.and(&it?)));
        Ok(Self { room: room.map_err(refusal)?, format })
    }

    /// The memory that a [`Model`](crate::Model) of this image takes, exactly. This also makes every
    /// check of [`Model::new`](crate::Model::new), but for that of the weights' values.
    ///
    /// It works in the first [`planning_bytes`](Self::planning_bytes) of `memory`, which it only
    /// borrows: lend it the arena that the model is to have.
    ///
    /// # Errors
    ///
    /// - [`Error::Op`] or [`Error::Shape`]: a layer or the capacity is beyond the limits of the ops.
    /// - [`Error::NotInModel`]: a policy was given a language model's options.
    /// - [`Error::ArenaTooSmall`] or [`Error::Image`].
    pub fn footprint(&self, options: ModelOptions, memory: &mut [u8]) -> Result<Footprint, Error> {
        build::footprint(&self.format.erased(), self.room, options, memory)
    }

    /// Reads all of the image again, and checks that its identity is the SHA-256 of its contents.
    /// Checksums find accidents. Against a forgery, call this and compare the identity with one that
    /// you trust.
    ///
    /// # Errors
    ///
    /// [`Error::Image`].
    pub fn verify_identity(&self, buffer: &mut [u8]) -> Result<(), Error> {
        self.format.verify_identity(buffer).map_err(refusal)
    }

    /// Its inputs, in order. A language model has `tokens`.
    pub fn inputs(&self) -> impl Iterator<Item = Result<Port, Error>> {
        self.ports(|name, layer| match layer {
            Layer::Input(port) => [Port::new(name, port.width, dtype(port.dtype)), None],
            Layer::Embedding(_) => [Port::new("tokens", 1, Dtype::U32), None],
            _ => [None; 2],
        })
    }

    /// Its outputs, in order. A language model has `hidden` and `logits`.
    pub fn outputs(&self) -> impl Iterator<Item = Result<Port, Error>> {
        self.ports(|name, layer| match layer {
            Layer::Output(port) => [Port::new(name, port.width, dtype(port.dtype)), None],
            Layer::Head(head) => [
                Port::new("hidden", head.hidden, Dtype::F32),
                Port::new("logits", head.vocabulary, Dtype::F32),
            ],
            _ => [None; 2],
        })
    }

    /// The ids that end a reply.
    pub fn stop_tokens(&self) -> impl Iterator<Item = Result<u32, Error>> {
        let found = self.format.attachment(attachment::STOP_TOKENS);
        let ids = found.ok().flatten().into_iter().flat_map(move |tensor| {
            (0..tensor.bytes()).step_by(4).map(move |start| {
                let mut id = [0; 4];
                self.format.read(&tensor, start, &mut id).map(|()| u32::from_le_bytes(id))
            })
        });
        found.err().map(Err).into_iter().chain(ids).map(|id| id.map_err(refusal))
    }

    /// The size of an attachment, such as `tokenizer` or `chat_template`, if there is one.
    ///
    /// # Errors
    ///
    /// [`Error::Image`], if the reader fails.
    pub fn attachment_bytes(&self, name: &str) -> Result<Option<usize>, Error> {
        let tensor = self.format.attachment(name).map_err(refusal)?;
        Ok(tensor.map(|tensor| tensor.bytes() as usize))
    }

    /// Fills `buffer` with an attachment's bytes from `start` on.
    ///
    /// # Errors
    ///
    /// [`Error::NotInModel`] if there is no such attachment, [`Error::Shape`] if it ends sooner, or
    /// [`Error::Image`].
    pub fn read_attachment(
        &self,
        name: &str,
        start: usize,
        buffer: &mut [u8],
    ) -> Result<(), Error> {
        let remedy = "`attachment_bytes` tells whether there is one";
        let missing = Error::NotInModel { what: "attachment of that name", remedy };
        let tensor = self.format.attachment(name).map_err(refusal)?.ok_or(missing)?;
        let end = start.saturating_add(buffer.len());
        Error::check_range("the end of the read", end, 0, tensor.bytes() as usize)?;
        self.format.read(&tensor, start as u64, buffer).map_err(refusal)
    }

    fn ports(
        &self,
        of: fn(&str, Layer) -> [Option<Port>; 2],
    ) -> impl Iterator<Item = Result<Port, Error>> {
        let ports = self.format.records().flat_map(move |record| match record {
            Ok(record) => of(&record.name, record.layer).map(|port| port.map(Ok)),
            Err(error) => [Some(Err(refusal(error))), None],
        });
        ports.flatten()
    }
}

impl<R> Image<R> {
    /// The SHA-256 that names it, as its header states it.
    pub fn identity(&self) -> Identity {
        self.format.identity()
    }

    /// The user's own words, given when it was packed.
    pub fn label(&self) -> &str {
        &self.format.about().label
    }

    /// The kind of its source: a `model_type`, or `policy`.
    pub fn family(&self) -> &str {
        &self.format.about().family
    }

    /// The size of the file.
    pub fn size_bytes(&self) -> u64 {
        self.format.size_bytes()
    }

    /// The number of token ids, or `None` for a policy.
    pub fn vocabulary(&self) -> Option<usize> {
        self.format.embedding().map(|embedding| embedding.vocabulary as usize)
    }

    /// The tokens that fill its attention caches, or `None` if it can run for ever.
    pub fn context(&self) -> Option<usize> {
        Some(self.format.about().context as usize).filter(|&tokens| tokens > 0)
    }

    /// What [`footprint`](Self::footprint) borrows: about 15 KB for each layer. It is a part of the
    /// footprint.
    pub fn planning_bytes(&self) -> usize {
        self.room.planning_bytes()
    }

    /// The records and tensors, for deltastep's own tools. Not a stable interface.
    #[doc(hidden)]
    pub fn format(&self) -> &format::Image<R> {
        &self.format
    }

    pub(super) fn room(&self) -> Room {
        self.room
    }
}

impl<R> fmt::Debug for Image<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image")
            .field("identity", &format_args!("{}", self.identity()))
            .field("label", &self.label())
            .finish_non_exhaustive()
    }
}

/// An input or an output of an [`Image`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    name: Name,
    width: usize,
    dtype: Dtype,
}

impl Port {
    fn new(name: &str, width: u32, dtype: Dtype) -> Option<Self> {
        Some(Self { name: Name::new(name)?, width: width as usize, dtype })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its elements for each token.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Their type.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }
}
