//! A model's file, in the caller's memory.

use std::ffi::{c_char, c_void};

use deltastep::{Error, Image, Port};

use crate::raw::{self, Handle};
use crate::status::{DeltastepStatus, Failure, call};
use crate::tensor;

/// The memory that an image's handle takes, in every release.
pub const DELTASTEP_IMAGE_BYTES: usize = 2048;

/// A file that `deltastep pack` wrote, and whose checksums are right. It needs no closing.
pub struct DeltastepImage(pub Image<&'static [u8]>);

impl Handle for DeltastepImage {
    const NAME: &'static str = "image";
    const TAG: [u8; 8] = *b"ds_image";
}

const _: () = assert!(DeltastepImage::BYTES <= DELTASTEP_IMAGE_BYTES);

/// What an image says of itself.
#[repr(C)]
pub struct DeltastepImageInfo {
    /// Its SHA-256, as its header states it.
    pub identity: [u8; 32],
    /// The number of token ids, or 0 for a policy.
    pub vocabulary: usize,
    /// The tokens that fill its caches, or 0 if it can run for ever.
    pub context: usize,
    pub input_count: usize,
    pub output_count: usize,
    /// What `deltastep_model_footprint` borrows.
    pub planning_bytes: usize,
    pub reserved: [u64; 8],
}

/// One of an image's inputs or outputs.
#[repr(C)]
pub struct DeltastepPort {
    /// In UTF-8, with a NUL.
    pub name: [c_char; 128],
    /// Its elements for each token.
    pub width: usize,
    pub dtype: u32,
}

/// Verifies the image in `bytes`, and opens it in `DELTASTEP_IMAGE_BYTES` of memory. The bytes must not
/// change while it is used. A model needs neither once it is open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_image_open(
    bytes: *const c_void,
    len: usize,
    memory: *mut c_void,
    memory_bytes: usize,
    out: *mut *mut DeltastepImage,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    call(|| unsafe {
        raw::open((memory, memory_bytes), out, |_| {
            Ok(DeltastepImage(Image::open_with(
                raw::many("bytes", bytes.cast(), len)?,
                &mut [0; 4096],
            )?))
        })
    })
}

/// Checks that the identity is the SHA-256 of the image's contents. Against a forgery, then compare it
/// with one that you trust.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_image_verify_identity(
    image: *const DeltastepImage,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    call(|| Ok(unsafe { raw::opened(image) }?.0.verify_identity(&mut [0; 4096])?))
}

/// Describes an image.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_image_info(
    image: *const DeltastepImage,
    out: *mut DeltastepImageInfo,
) -> DeltastepStatus {
    let info = |DeltastepImage(image): &DeltastepImage| DeltastepImageInfo {
        identity: image.identity().0,
        vocabulary: image.vocabulary().unwrap_or(0),
        context: image.context().unwrap_or(0),
        input_count: image.inputs().count(),
        output_count: image.outputs().count(),
        planning_bytes: image.planning_bytes(),
        reserved: [0; 8],
    };
    // SAFETY: the header's contract.
    call(|| unsafe { raw::give("out", out, || raw::opened(image).map(info)) })
}

/// Describes the input with this number, from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_image_input(
    image: *const DeltastepImage,
    index: usize,
    out: *mut DeltastepPort,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    call(|| unsafe {
        raw::give("out", out, || describe(raw::opened(image)?.0.inputs().nth(index)))
    })
}

/// Describes the output with this number, from 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_image_output(
    image: *const DeltastepImage,
    index: usize,
    out: *mut DeltastepPort,
) -> DeltastepStatus {
    // SAFETY: the header's contract.
    call(|| unsafe {
        raw::give("out", out, || describe(raw::opened(image)?.0.outputs().nth(index)))
    })
}

/// Says whether a token ends a reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn deltastep_image_is_stop_token(
    image: *const DeltastepImage,
    token: u32,
    out: *mut bool,
) -> DeltastepStatus {
    let is_stop = |image: &DeltastepImage| {
        image.0.stop_tokens().try_fold(false, |is, id| Ok(is || id? == token))
    };
    // SAFETY: the header's contract.
    call(|| unsafe { raw::give("out", out, || is_stop(raw::opened(image)?)) })
}

fn describe(port: Option<Result<Port, Error>>) -> Result<DeltastepPort, Failure> {
    let port = port.ok_or(Failure::Argument("index", "is past the last port"))??;
    let mut name = [0; 128];
    name[..127].iter_mut().zip(port.name().bytes()).for_each(|(to, byte)| *to = byte as c_char);
    Ok(DeltastepPort { name, width: port.width(), dtype: tensor::code(port.dtype()) })
}
